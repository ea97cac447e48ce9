"""Usage: train.py BACKEND FOLDER

Trains on a 2-D mesh of four ranks, and saves each one's results in FOLDER.
"""

import sys

import torch
import torch.distributed as dist
import training

backend, folder = sys.argv[1:]
dist.init_process_group(backend)
torch.save(training.fsdp2_with_tensor_parallel(dist.get_rank()), f"{folder}/rank{dist.get_rank()}.pt")
dist.destroy_process_group()
