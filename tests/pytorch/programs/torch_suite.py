"""Loads torch.testing._internal.distributed.distributed_test, which ships inside PyTorch, for any CPU backend.

It is imported as if for gloo, so that its decorators choose the same tests for every backend. Three kinds of skip are
lifted: tests that PyTorch keeps for 8 ranks, those of calls that it keeps for MPI or NCCL, and those that want a GPU,
which get the CPU in its place. No assertion is changed. This patches PyTorch, so it needs a process of its own.
"""

import functools
import importlib
import os
import re
import sys
import time
import types
import unittest
import warnings

import torch

LIFTED = re.compile("Only (MPI|NCCL) supports|NCCL (Batch )?Send Recv Only", re.IGNORECASE)
# Or else each rank of many tests would import them.
PRELOADED = ("_dynamo", "_inductor.config", "distributed.optim", "distributed.tensor", "profiler")


def stand_in_for_test_tools():
    """The suite derives from expecttest's TestCase and imports pytest, but these tests use nothing of either."""
    expecttest = sys.modules["expecttest"] = types.ModuleType("expecttest")
    expecttest.ACCEPT = False
    expecttest.TestCase = type("TestCase", (unittest.TestCase,), {})
    sys.modules["pytest"] = types.ModuleType("pytest")


def pass_through(test):
    return functools.wraps(test)(lambda *args, **kwargs: test(*args, **kwargs))


def use_cpu_for_cuda(common):
    """Most tests of DDP ask for a GPU only by `.cuda(rank)`, `device=rank` and `device_ids=[rank]`."""

    def on_cpu(device):
        return (
            "cpu"
            if type(device) is int or (isinstance(device, (str, torch.device)) and "cuda" in str(device))
            else device
        )

    def redirect(owner, name, positional=False):
        real = getattr(owner, name)

        def call(*args, **kwargs):
            if "device" in kwargs:
                kwargs["device"] = on_cpu(kwargs["device"])
            return real(*(map(on_cpu, args) if positional else args), **kwargs)

        setattr(owner, name, call)

    for name in "tensor empty zeros ones full rand randn randint arange eye zeros_like ones_like empty_like".split():
        redirect(torch, name)
    for owner in (torch.Tensor, torch.nn.Module):
        redirect(owner, "to", positional=True)
    torch.Tensor.cuda = lambda self, *_, **__: self.clone()
    torch.nn.Module.cuda = lambda self, *_, **__: self
    torch.cuda.set_device = torch.cuda.synchronize = lambda *_, **__: None
    torch.cuda.current_device = lambda: 0
    ddp = torch.nn.parallel.DistributedDataParallel
    init = ddp.__init__
    ddp.__init__ = lambda self, module, device_ids=None, output_device=None, **rest: init(self, module, **rest)
    common.init_multigpu_helper = lambda ranks, _backend: {rank: [rank] for rank in range(ranks)}
    common.skip_if_no_gpu = pass_through
    common.skip_if_lt_x_gpu = lambda *_, **__: pass_through


class AlsoGloo(str):
    """A backend's name, for the tests that choose a branch by `BACKEND == "gloo"`."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other == "gloo" or str.__eq__(self, other)

    def __ne__(self, other):
        return not self == other


def load(backend, ranks):
    """Returns the class of the tests, and the reason for each exit code that means a skip."""
    os.environ.update(BACKEND="gloo", WORLD_SIZE=str(ranks), MASTER_ADDR="127.0.0.1", TORCH_DISABLE_ADDR2LINE="1")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TUTTI_SOCKET_IFNAME="lo")
    warnings.simplefilter("ignore")
    stand_in_for_test_tools()
    from torch.testing._internal import common_distributed, common_utils

    for name in PRELOADED:
        importlib.import_module(f"torch.{name}")
    use_cpu_for_cuda(common_distributed)
    common_distributed.skip_if_small_worldsize = pass_through
    skip_if = common_utils.skip_but_pass_in_sandcastle_if
    common_utils.skip_but_pass_in_sandcastle_if = lambda skip, why: skip_if(skip and not LIFTED.search(why), why)
    from torch.testing._internal.distributed import distributed_test as suite

    suite.BACKEND, os.environ["BACKEND"] = AlsoGloo(backend), backend
    suite.PROFILING_SUPPORTED_BACKENDS.append(backend)
    suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append(backend)
    common_utils.SEED = 1234  # PyTorch's own main would set it.
    common_utils.set_rng_seed()  # The first call reads source files.

    # The suite's barrier looks at files every 100 ms. Only its sleep is shortened.
    sync = suite.Barrier.sync.__func__
    quick = types.SimpleNamespace(time=time.time, sleep=lambda _: time.sleep(0.003))
    suite.Barrier.sync = classmethod(
        types.FunctionType(sync.__code__, {**vars(suite), "time": quick}, "sync", (None, 60))
    )
    tests = type("Tests", (suite.TestDistBackend, suite.DistributedTest._DistTestBase), {})
    return tests, {skip.exit_code: skip.message for skip in suite.TEST_SKIPS.values()}
