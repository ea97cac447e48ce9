"""Does what examples/quickstart.cpp does, with no import of Tutti's. Its argument is the backend."""

import os
import sys

import torch
import torch.distributed as dist


def main(backend):
    dist.init_process_group(backend)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    values = torch.full((1000,), rank + 1, dtype=torch.int32)
    dist.all_reduce(values)
    # One write, so that the ranks' lines do not mingle.
    os.write(1, f"rank {rank} of {ranks} put in {rank + 1} and got the sum {values.unique().item()}\n".encode())
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
