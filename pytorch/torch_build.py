"""Prints what a build needs to know of this Python's PyTorch: `compile` or `link` for flags, or `describe` for JSON."""

import json
import sys
import sysconfig
from pathlib import Path

try:
    import torch
except ImportError as error:
    sys.exit(f"{sys.executable} cannot import PyTorch, so install that first: {error}")

OLDEST = (2, 13)


def check() -> None:
    if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST:
        sys.exit(f"Tutti's backend needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, but this is {torch.__version__}")
    if not torch.distributed.is_available():
        sys.exit("this PyTorch was built without torch.distributed")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        sys.exit(f"{sys.executable} has no Python.h: on Debian, install python3-dev")


def flags(kind: str) -> list[str]:
    package = Path(torch.__file__).parent
    if kind == "link":
        return [f"-L{package / 'lib'}", "-ltorch_python", "-ltorch_cpu", "-lc10"]
    # Conda keeps the headers beside the libraries, to which the package has links.
    roots = dict.fromkeys([package / "include", (package / "lib/libc10.so").resolve().parent.parent / "include"])
    folders = [root / part for root in roots for part in ("", "torch/csrc/api/include")]
    return [f"-isystem{folder}" for folder in (*folders, Path(sysconfig.get_path("include"))) if folder.is_dir()]


def describe() -> dict[str, str]:
    version = sysconfig.get_config_var("py_version_nodot")
    return {"torch": torch.__version__, "python": f"cp{version}", "abi": f"cp{version}{sys.abiflags}"}


if __name__ == "__main__":
    check()
    print(json.dumps(describe()) if sys.argv[1] == "describe" else "\n".join(flags(sys.argv[1])))
