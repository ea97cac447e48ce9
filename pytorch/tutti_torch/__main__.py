"""Runs the `tutti` program that the wheel carries."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("tutti"), ["tutti", *sys.argv[1:]])


if __name__ == "__main__":
    main()
