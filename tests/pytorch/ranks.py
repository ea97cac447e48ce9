"""Runs a function on several ranks. Each is a fork, since importing PyTorch takes seconds."""

import contextlib
import faulthandler
import functools
import gc
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
import unittest
import warnings
from datetime import timedelta
from pathlib import Path

import torch
import torch._dynamo  # noqa: F401 (Or else each rank with an optimizer would import it.)
import torch.distributed as dist

# With TEST_BACKEND=gloo, the tests that fail show where gloo differs.
BACKEND = os.environ.get("TEST_BACKEND", "tutti")
# No call takes nearly so long, unless it hangs.
CALL_TIMEOUT = timedelta(seconds=20)
JOB_SECONDS = 60

_outcome_file = None


def store():
    """The default group's store, through which ranks order their steps without a call on the backend."""
    return dist.distributed_c10d._get_default_store()


def announce(event):
    store().set(event, "yes")


def wait_for(*events):
    store().wait(list(events), CALL_TIMEOUT)


def wait_until(condition):
    deadline = time.monotonic() + CALL_TIMEOUT.total_seconds()
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)


def job_folder():
    """A folder that the ranks share, and which ends with them."""
    return _outcome_file.parent


def leave(result=None):
    """Ends this rank as a script does that never calls destroy_process_group."""
    import tutti_torch

    tutti_torch.close_all()
    _outcome_file.write_bytes(pickle.dumps((0, result)))
    os._exit(0)


def crash():
    """Ends this rank with nothing closed. The test does not fail for that."""
    _outcome_file.write_bytes(pickle.dumps((-signal.SIGKILL, None)))
    os.kill(os.getpid(), signal.SIGKILL)


def wait_for_end_of(rank):
    """Returns once that rank's process has gone."""
    wait_until((job_folder() / f"ended{rank}").exists)


def _be_rank(function, rank, ranks, backend, folder):
    global _outcome_file
    try:
        _outcome_file = folder / f"outcome{rank}"
        log = os.open(folder / f"log{rank}", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        faulthandler.enable(2)
        faulthandler.register(signal.SIGUSR1, 2, chain=True)
        warnings.simplefilter("ignore")
        os.environ.update(GLOO_SOCKET_IFNAME="lo", TUTTI_SOCKET_IFNAME="lo")
        if backend:
            dist.init_process_group(backend, f"file://{folder}/store", CALL_TIMEOUT, ranks, rank)
        leave(function(rank))
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(1)


def _reap(running, folder, seconds):
    """Takes ranks out of `running` as they end, and yields each with its exit code."""
    deadline = time.monotonic() + seconds
    while running and time.monotonic() < deadline:
        time.sleep(0.002)
        for rank, pid in list(running.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del running[rank]
                (folder / f"ended{rank}").touch()
                yield rank, os.waitstatus_to_exitcode(status)


def run_ranks(function, ranks=2, backend=BACKEND, seconds=JOB_SECONDS):
    """Returns each rank's `function(rank)`, or fails with their output. With no backend, it makes no default group."""
    sys.stdout.flush()
    gc.freeze()  # A collection in a fork would copy every page.
    with tempfile.TemporaryDirectory() as name:
        folder, running, results = Path(name), {}, {}
        try:
            for rank in range(ranks):
                running[rank] = os.fork() or _be_rank(function, rank, ranks, backend, folder)
            for rank, code in _reap(running, folder, seconds):
                file = folder / f"outcome{rank}"
                expected, results[rank] = pickle.loads(file.read_bytes()) if file.exists() else (None, None)
                if code != expected:
                    problem = f"rank {rank} ended with status {code}"
                    break
            else:
                if not running:
                    return [results[rank] for rank in range(ranks)]
                problem = f"ranks {sorted(running)} were still running after {seconds} s"
            for pid in running.values():
                os.kill(pid, signal.SIGUSR1)  # It prints its stacks, and ends.
            list(_reap(running, folder, 2))
        finally:
            for pid in running.values():
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        logs = (f"--- {log.name}\n{log.read_text(errors='replace')}" for log in sorted(folder.glob("log*")))
        raise AssertionError("\n".join([problem, *logs]))


def on_ranks(ranks=2, backend=BACKEND):
    """Makes a test of a method that each rank runs with its number."""

    def decorate(method):
        @functools.wraps(method)
        def test(self):
            run_ranks(functools.partial(method, self), ranks, backend)

        return test

    return decorate


@contextlib.contextmanager
def case(**parameters):
    """Names the case in a failure. `subTest` would keep that from leaving the rank."""
    try:
        yield
    except Exception as error:
        error.add_note(f"in the case {parameters}")
        raise


class RankTest(unittest.TestCase):
    def assert_holds(self, tensor, values):
        """`values` is a tensor, nested lists, or the one number in every element."""
        expected = torch.as_tensor(values, dtype=tensor.dtype)
        expected = expected if expected.dim() else expected.expand_as(tensor)
        torch.testing.assert_close(tensor, expected, rtol=0, atol=0)

    def assert_works(self, group=None):
        total = torch.ones(4)
        dist.all_reduce(total, group=group)
        self.assert_holds(total, dist.get_world_size(group))

    def assert_fails(self, pattern):
        return self.assertRaisesRegex(dist.DistBackendError, pattern)
