"""Usage: exit_early.py BACKEND FOLDER

Forks pairs of ranks that reach the end of the script without destroy_process_group. Prints each way of ending,
with the exit statuses that it gave.
"""

import gc
import itertools
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

PAIRS = 4


def with_nothing_pending(rank):
    dist.barrier(dist.new_group([0, 1]))


def with_callbacks_pending(rank):
    for _ in range(50):
        dist.all_reduce(torch.ones(1 << 14), async_op=True).get_future().then(lambda done: done.value()[0].sum())


def with_a_callback_running(rank):
    time.sleep(0.02 * rank)
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    future.then(lambda _: time.sleep(0.1))
    future.wait()


def with_a_callback_on_a_call_that_no_peer_makes(rank):
    if rank == 0:
        dist.all_reduce(torch.ones(1), async_op=True).get_future().then(lambda done: done.value())


def with_receives_that_no_peer_answers(rank):
    dist.irecv(torch.ones(1), 1 - rank)


ENDINGS = [function for name, function in list(globals().items()) if name.startswith("with_")]


def main(backend, folder):
    gc.freeze()  # A collection in a fork would copy every page.
    for ending in ENDINGS:
        pids = []
        for pair, rank in itertools.product(range(PAIRS), range(2)):
            pids.append(os.fork())
            if pids[-1] == 0:
                signal.alarm(30)  # Ends a rank that hangs.
                dist.init_process_group(backend, f"file://{folder}/{ending.__name__}{pair}", rank=rank, world_size=2)
                dist.barrier()
                return ending(rank)
        print(ending.__name__, *{os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids}, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
