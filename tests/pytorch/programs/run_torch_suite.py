"""Usage: run_torch_suite.py BACKEND TEST...

Runs those of PyTorch's own tests, each rank of each in a fork. Prints a JSON object that has, for each test that
failed or was skipped, the reason.
"""

import gc
import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch_suite

RANKS = 4
TESTS_AT_ONCE = 4
TEST_SECONDS = 60


def be_rank(tests, name, rank, folder):
    code = 1
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        log = os.open(folder / f"rank{rank}.log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ.update(TEMP_DIR=str(folder), INIT_METHOD=f"file://{folder}/init_dir/shared_init_file")
        _kept_open, pipe = multiprocessing.Pipe()
        tests._run(rank, name, str(folder / "store"), pipe)
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


class Run:
    """The ranks of one test."""

    def __init__(self, tests, name):
        self.name, self.deadline = name, time.monotonic() + TEST_SECONDS
        self.folder = Path(tempfile.mkdtemp(prefix="torch-test-"))
        for part in ("barrier", "test_dir", "init_dir"):
            (self.folder / part).mkdir()
        self.pids = {rank: os.fork() or be_rank(tests, name, rank, self.folder) for rank in range(RANKS)}

    def problem(self, skips):
        """None while it runs, and empty once it has passed. Unlike PyTorch, it heeds every rank's exit code."""
        for rank, pid in list(self.pids.items()):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                del self.pids[rank]
                code = os.waitstatus_to_exitcode(status)
                if code in skips:
                    return f"skipped: {skips[code]}"
                if code != 0:
                    log = (self.folder / f"rank{rank}.log").read_text(errors="replace")
                    return f"rank {rank} exited with {code}\n{log[-4000:]}"
        if self.pids and time.monotonic() > self.deadline:
            return f"ranks {sorted(self.pids)} were still running after {TEST_SECONDS} s"
        return None if self.pids else ""

    def end(self):
        for pid in self.pids.values():
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        shutil.rmtree(self.folder, ignore_errors=True)


def main(backend, *names):
    tests, skips = torch_suite.load(backend, RANKS)
    problems, waiting, running = {}, [], []
    for name in names:
        if not hasattr(tests, name):
            problems[name] = "there is no such test"
        elif getattr(getattr(tests, name), "__unittest_skip__", False):
            problems[name] = f"skipped: {getattr(tests, name).__unittest_skip_why__}"
        else:
            waiting.append(name)

    gc.freeze()  # A collection in a fork would copy every page.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        while waiting or running:
            while waiting and len(running) < TESTS_AT_ONCE:
                running.append(Run(tests, waiting.pop(0)))
            time.sleep(0.005)
            for run in list(running):
                if (problem := run.problem(skips)) is not None:
                    running.remove(run)
                    run.end()
                    if problem:
                        problems[run.name] = problem
    finally:
        for run in running:
            run.end()
    print(json.dumps(problems, indent=1, sort_keys=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
