"""Times and checks PyTorch's f32 all_reduce on Gloo, for sizes so large that one call is a batch.

    tutti run -n 2 --no-bind python torch_peer.py FOLDER BYTES...

The ranks meet in FOLDER. It prints the library's name, and then the microseconds for each size: the better of the
medians with ranks free and bound to CPUs. Both are tried in one start, since importing PyTorch takes seconds.
"""

import importlib
import os
import statistics
import sys
import time
from typing import Any

# By name, since the linters run without it.
torch: Any = importlib.import_module("torch")
dist: Any = importlib.import_module("torch.distributed")

CALLS = 5


def time_sum(size: int, rank: int, ranks: int) -> float:
    pattern = (torch.arange(size // 4, dtype=torch.int32) % 251).float()
    data = pattern + rank
    dist.all_reduce(data)
    if not torch.equal(data, pattern * ranks + sum(range(ranks))):
        sys.exit(f"torch_peer: the sum of {size} bytes is wrong")
    seconds = torch.zeros(CALLS, dtype=torch.float64)
    for index in range(CALLS):
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(data)
        seconds[index] = time.perf_counter() - start
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return 1e6 * float(statistics.median(seconds.tolist()))


def bind(rank: int, ranks: int) -> None:
    cpus = sorted(os.sched_getaffinity(0))
    share = cpus[len(cpus) * rank // ranks : len(cpus) * (rank + 1) // ranks]
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), share or cpus)


def main() -> None:
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    folder, *sizes = sys.argv[1:]
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=ranks)
    free = [time_sum(int(size), rank, ranks) for size in sizes]
    bind(rank, ranks)
    bound = [time_sum(int(size), rank, ranks) for size in sizes]
    if rank == 0:
        print(f"PyTorch {torch.__version__}", *(f"{min(pair):.1f}" for pair in zip(free, bound, strict=True)), sep="\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
