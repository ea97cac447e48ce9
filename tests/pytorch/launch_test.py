"""Whole programs: under torchrun, beside a C++ rank, and at their exit."""

import os
import sys
import tempfile
import unittest

from commands import PROGRAMS, STANDALONE, free_port, output_of, started
from programs import add_up
from ranks import BACKEND, run_ranks

QUICKSTART = os.environ["QUICKSTART"]


def sums(ranks):
    total = sum(range(ranks + 1))
    return [f"rank {rank} of {ranks} put in {rank + 1} and got the sum {total}" for rank in range(ranks)]


class Exit(unittest.TestCase):
    def test_exit_without_destroying_the_group(self):
        with tempfile.TemporaryDirectory() as folder:
            program = [sys.executable, PROGRAMS / "exit_early.py", BACKEND, folder]
            lines = output_of(*program, seconds=300, GLOO_SOCKET_IFNAME="lo", TUTTI_SOCKET_IFNAME="lo").splitlines()
        self.assertEqual([line for line in lines if line.split()[1:] != ["0"]], [])
        self.assertEqual(len(lines), 5)


@unittest.skipUnless(os.path.exists(QUICKSTART), f"there is no {QUICKSTART}")
class MixedJob(unittest.TestCase):
    def under_torchrun(self, cpp_rank):
        choice = f'if [ "$RANK" = {cpp_rank} ]; then exec "$0"; else exec "$@"; fi'
        python = [sys.executable, PROGRAMS / "add_up.py", BACKEND]
        output = output_of(*STANDALONE, "--nproc-per-node=2", "--no-python", "sh", "-c", choice, QUICKSTART, *python)
        self.assertCountEqual(output.splitlines(), sums(2))

    def without_a_launcher(self, cpp_rank):
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "3"}
        python_ranks = [rank for rank in range(3) if rank != cpp_rank]

        def python_rank(index):
            os.environ.update(job, RANK=str(python_ranks[index]))
            with tempfile.TemporaryFile("w+") as output:
                os.dup2(output.fileno(), 1)
                add_up.main(BACKEND)
                output.seek(0)
                return output.read()

        with started(QUICKSTART, RANK=cpp_rank, **job) as finish:
            outputs = [*run_ranks(python_rank, backend=None), finish()]
        self.assertCountEqual("".join(outputs).splitlines(), sums(3))

    def test_torchrun_with_cpp_as_rank_0(self):
        self.under_torchrun(cpp_rank=0)

    def test_torchrun_with_python_as_rank_0(self):
        self.under_torchrun(cpp_rank=1)

    def test_no_launcher_with_cpp_as_rank_0(self):
        self.without_a_launcher(cpp_rank=0)

    def test_no_launcher_with_python_as_rank_0(self):
        self.without_a_launcher(cpp_rank=1)
