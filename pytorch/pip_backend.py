"""Lets `pip install` build the wheel from a clone or a git URL, for the PyTorch of the Python that runs pip."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    # pip hides the installed packages from a build through these two variables, and PyTorch is among them.
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    command = [str(ROOT / "dev"), "wheel", "--python", sys.executable, "--output", wheel_directory]
    built = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=False)
    if built.returncode != 0:
        sys.exit(built.returncode)
    return Path(built.stdout.splitlines()[-1]).name


def build_sdist(sdist_directory: str, config_settings: Any = None) -> str:
    sys.exit("tutti-torch has no source distribution: install it from a clone or a git URL")
