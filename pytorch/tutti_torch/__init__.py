"""Tutti as a backend of torch.distributed, for tensors on the CPU: `init_process_group("tutti")`.

PyTorch calls `register` when it is imported, so a script needs no import of this package.
"""

from __future__ import annotations

import atexit
import functools
import json
import os
from pathlib import Path
from typing import Any

__all__ = ["close_all", "dump_trace", "metrics", "register"]

_FOLDER = Path(__file__).parent
_is_loaded = False


def register() -> None:
    """Registers the name alone, since anything that this raises would break `import torch`."""
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu"])
        atexit.register(close_all)  # Now, so that it runs after the program's own exit handlers.


def close_all() -> None:
    """Closes every group of Tutti's, and lets the callbacks of their futures finish. It runs at exit."""
    if not _is_loaded:
        return
    import torch.distributed as dist

    for group in reversed(list(dist.distributed_c10d._world.pg_map)):
        _ops().close(_boxed(group))
    _ops().finish_callbacks()


def dump_trace(folder: str | os.PathLike[str] = "", group: Any = None) -> str:
    """Writes this rank's recent calls for `tutti trace`, to `folder` or TUTTI_TRACE_DIR. Returns the file's path."""
    return str(_ops().dump_trace(_boxed(group), os.fspath(folder)))


def metrics(group: Any = None) -> str:
    """This rank's metrics, in Prometheus's text format."""
    return str(_ops().metrics(_boxed(group)))


def _boxed(group: Any) -> Any:
    """`group` as an operator takes it, without the wrapper that TORCH_DISTRIBUTED_DEBUG=DETAIL gives its backend."""
    import torch
    import torch.distributed as dist

    group = group or dist.distributed_c10d._get_default_group()
    cpu = torch.device("cpu")
    if cpu in group._device_types and (backend := getattr(group._get_backend(cpu), "wrapped_pg", None)):
        group = dist.ProcessGroup(group.rank(), group.size())
        group._register_backend(cpu, dist.ProcessGroup.BackendType.CUSTOM, backend)
    return group.boxed()


@functools.cache
def _ops() -> Any:
    """Loads the library. PyTorch's C++ interface can change with any release, so only the one it was built for will do."""
    global _is_loaded
    import torch

    built_for = json.loads((_FOLDER / "built_for.json").read_text())["torch"]
    if torch.__version__.partition("+")[0] != built_for.partition("+")[0]:
        raise RuntimeError(
            f"this tutti-torch was built for PyTorch {built_for}, but {torch.__version__} is installed: "
            "build it again with this Python, as by `./dev wheel --python PATH`"
        )
    torch.ops.load_library(str(_FOLDER / "libtutti_torch.so"))
    torch.ops.tutti.set_torch_folder(os.path.dirname(torch.__file__))
    if not torch.accelerator.is_available():
        # DDP then asks the backend for its buckets. The variable would reach the backends of GPUs too.
        os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")
    _is_loaded = True
    return torch.ops.tutti


def _create(options: Any, _backend_options: Any) -> Any:
    import torch
    import torch.distributed as dist

    ops = _ops()
    ranks = options.global_ranks_in_group
    # Python can take a backend from C++ only out of a process group.
    holder = dist.ProcessGroup(options.store, options.group_rank, options.group_size)
    ops.attach(
        holder.boxed(), _boxed(None) if ranks else None, ranks, options.group_id, options.timeout.total_seconds()
    )
    return holder._get_backend(torch.device("cpu"))
