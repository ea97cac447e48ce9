"""PyTorch's parallel training gives the answers that it gives on gloo."""

import subprocess
import tempfile
import unittest
from pathlib import Path

import torch
import training
from commands import PROGRAMS, TORCHRUN, output_of
from ranks import BACKEND, job_folder, run_ranks

ON_HOSTS = Path(__file__).resolve().parents[2] / "hosts/on_hosts.sh"
SECONDS = 300


class Frameworks(unittest.TestCase):
    def compare(self, program, ranks=4):
        ours, gloos = (run_ranks(program, ranks, backend, SECONDS) for backend in (BACKEND, "gloo"))
        torch.testing.assert_close(ours, gloos)

    def test_ddp(self):
        self.compare(training.ddp, ranks=3)

    def test_fsdp2(self):
        self.compare(training.fsdp2)

    def test_fsdp2_with_tensor_parallel(self):
        self.compare(training.fsdp2_with_tensor_parallel)

    def test_dtensor_on_a_2d_mesh(self):
        self.compare(training.dtensor)

    def test_pipelining(self):
        self.compare(training.pipeline)

    def test_checkpoints(self):
        self.compare(lambda rank: training.checkpoint(rank, job_folder()))

    def test_fsdp2_with_tensor_parallel_under_torchrun_on_two_hosts(self):
        if subprocess.run([ON_HOSTS, "true"], capture_output=True).returncode == 77:
            self.skipTest("network namespaces cannot be made")
        agents = """
            agent() { ip netns exec "host$1" "${command[@]}" --node-rank="$1" "$0" "${arguments[@]}"; }
            arguments=("${@:1:2}") command=("${@:3}")
            agent 1 &
            agent 0 && wait $!
        """
        torchrun = [*TORCHRUN, "--nnodes=2", "--nproc-per-node=2", "--master-addr=10.77.0.1", "--master-port=29500"]
        with tempfile.TemporaryDirectory() as folder:
            script = [PROGRAMS / "train.py", BACKEND, folder]
            output_of(ON_HOSTS, "bash", "-c", agents, *script, *torchrun, seconds=SECONDS)
            ours = [torch.load(Path(folder, f"rank{rank}.pt")) for rank in range(4)]
        torch.testing.assert_close(ours, run_ranks(training.fsdp2_with_tensor_parallel, 4, "gloo", SECONDS))
