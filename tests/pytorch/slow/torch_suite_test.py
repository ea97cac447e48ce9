"""PyTorch's own tests of backends: those that gloo passes on 4 ranks, and those that need more than gloo has."""

import json
import sys
import unittest
from pathlib import Path

from commands import PROGRAMS, output_of
from ranks import BACKEND

ONLY_FOR_GLOO = "dist.monitored_barrier refuses every backend whose name is not gloo"
CANNOT_PASS = {
    "test_ddp_logging_data_cpu": "DDP logs the name of every backend from outside PyTorch as `custom`",
    "test_monitored_barrier_failure_order": ONLY_FOR_GLOO,
    "test_monitored_barrier_gloo": ONLY_FOR_GLOO,
    "test_monitored_barrier_gloo_subgroup": ONLY_FOR_GLOO,
    "test_monitored_barrier_wait_all_ranks": ONLY_FOR_GLOO,
}


def listed(file):
    return Path(__file__).with_name(file).read_text().split()


class TorchSuite(unittest.TestCase):
    def check(self, names, least):
        program = [sys.executable, PROGRAMS / "run_torch_suite.py", BACKEND]
        problems = json.loads(output_of(*program, *names, seconds=1800))
        print(f"{len(names) - len(problems)} of {len(names)} of PyTorch's tests passed", file=sys.stderr)
        for name in names:
            with self.subTest(name):
                if name in CANNOT_PASS:
                    self.assertTrue(name in problems, "it passes, so take it out of CANNOT_PASS")
                elif name in problems:
                    self.fail(problems[name])
        self.assertGreaterEqual(len(names) - len(problems), least)

    def test_those_that_gloo_passes(self):
        self.check(listed("passes_on_gloo.txt"), least=218)

    def test_those_that_gloo_fails(self):
        self.check(listed("passes_on_tutti_only.txt"), least=13)
