"""Times PyTorch programs on gloo, on Tutti and with no communication, in turns on two ranks of this host.

    python torch_steps.py FOLDER ROUNDS SECONDS [--models] [BYTES...]

The ranks meet in FOLDER. It prints PyTorch's version, and then a line of JSON for the all_reduce of each size and for
each model: `work`, `bytes`, and for each backend the slower rank's mean microseconds in each round. It fails if the
backends' answers differ.
"""

import argparse
import importlib
import json
import os
import sys
import time
from typing import Any

from torch_workloads import MODELS, RANKS, Step, Workload, all_reduce

# By name, since the linters run without it.
torch: Any = importlib.import_module("torch")
dist: Any = importlib.import_module("torch.distributed")

SILENT = "fake"  # PyTorch's backend that communicates nothing.


def steps_in(seconds: float, step: Step) -> int:
    """The same on both ranks."""
    count = 1
    while True:
        began = time.perf_counter()
        for _ in range(count):
            step()
        dist.all_reduce(took := torch.tensor(time.perf_counter() - began), dist.ReduceOp.MAX)
        if took > seconds / 3:
            return max(2, round(count * seconds / float(took)))
        count *= 4


def check(work: str, steps: dict[str, Step]) -> None:
    answers = {name: [step() for _ in range(3)][-1].clone() for name, step in steps.items()}
    torch.testing.assert_close(answers["tutti"], answers["gloo"], msg=lambda text: f"{work} is wrong: {text}")
    if SILENT in answers and torch.equal(answers["tutti"], answers[SILENT]):
        sys.exit(f"torch_steps: {work} communicated nothing")


def measure(steps: list[Step], rounds: int, seconds: float) -> Any:
    counts = [steps_in(seconds, step) for step in steps]
    times = torch.zeros(len(steps), rounds, dtype=torch.float64)
    for number in range(rounds):
        for turn in range(len(steps)):
            index = (turn + number) % len(steps)  # Nobody is always the first.
            step = steps[index]
            dist.barrier()
            step()
            began = time.perf_counter()
            for _ in range(counts[index]):
                step()
            times[index, number] = (time.perf_counter() - began) / counts[index] * 1e6
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return times.tolist()


def be_rank(rank: int, arguments: argparse.Namespace) -> None:
    dist.init_process_group("gloo", init_method=f"file://{arguments.folder}/store", rank=rank, world_size=RANKS)
    groups = {name: dist.new_group(backend=name) for name in (SILENT, "gloo", "tutti")}

    def report(work: str, size: int | None, workload: Workload) -> None:
        steps = {name: workload(group) for name, group in groups.items() if name != SILENT or size is None}
        check(work, steps)
        times = measure(list(steps.values()), arguments.rounds, arguments.seconds)
        if rank == 0:
            print(json.dumps({"work": work, "bytes": size, **dict(zip(steps, times, strict=True))}), flush=True)

    for size in arguments.sizes:
        report("dist.all_reduce", size, all_reduce(size))
        if size == min(arguments.sizes):
            report("dist.all_reduce, async_op", size, all_reduce(size, is_async=True))
    for work, workload in MODELS.items() if arguments.models else ():
        report(work, None, workload)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("rounds", type=int)
    parser.add_argument("seconds", type=float)
    parser.add_argument("sizes", type=int, nargs="*")
    parser.add_argument("--models", action="store_true")
    arguments = parser.parse_intermixed_args()
    importlib.import_module("torch.testing._internal.distributed.fake_pg")  # It registers SILENT.
    importlib.import_module("torch._dynamo")  # Or else the optimizer would, in each rank.
    print(torch.__version__, flush=True)
    child = os.fork()
    be_rank(0 if child else 1, arguments)
    if child and os.waitpid(child, 0)[1] != 0:
        sys.exit("torch_steps: rank 1 failed")


if __name__ == "__main__":
    main()
