"""The section that times PyTorch on the wheel's backend, beside its own gloo and beside no communication at all."""

import json
import tempfile
from pathlib import Path
from typing import Any

from commands import Words, output_of
from race import SIZES, Setup
from report.results import Row, Section, Series

PROGRAM = Path(__file__).with_name("torch_steps.py")
# With no spare core, gloo's short calls are several times as fast under this policy as under the default one.
BATCH_SCHEDULING: Words = ["chrt", "-b", 0]
NOTE = (
    "All run under `chrt -b 0`, with one thread for each rank's arithmetic. Against no communication, 0.8x is a step "
    "that takes 1.25 times as long as on PyTorch's `fake` backend, and 0.91x one that takes 1.1 times as long."
)


def rows_of(times: dict[str, Any], version: str) -> list[Row]:
    work, ours = times["work"], Series("Tutti", times["tutti"], "ours")
    gloo = Series(f"gloo of PyTorch {version}", times["gloo"], "peer")
    if times["bytes"]:
        return [Row(work, [ours, gloo], times["bytes"], "gloo", must=5)]
    silent = Series("No communication", times["fake"], "peer")
    return [
        Row(work, [ours, gloo], against="gloo", must=1.3),
        Row(work, [ours, silent], against="no communication", must=0.8, aim=0.91),
    ]


def pytorch(setup: Setup) -> Section:
    section = Section("PyTorch on Tutti, on 2 ranks", "speed-up")
    if setup.pytorch is None or setup.wheel is None:
        section.notes.append("Skipped: it needs both --pytorch PREFIX and --wheel FILE, built for that PyTorch.")
        return section
    chosen: Words = [size for size in SIZES if size in setup.sizes] if setup.sizes else ["--models", *SIZES]
    if not chosen:
        return section
    python = setup.pytorch / "bin/python"
    with tempfile.TemporaryDirectory() as folder:
        site = f"{folder}/site"
        output_of([python, "-m", "pip", "install", "--no-index", "--no-deps", "--target", site, setup.wheel])
        # After a barrier both ranks may wake on one core, which would decide a round as short as other sections'.
        command: Words = [*BATCH_SCHEDULING, python, PROGRAM, folder, setup.rounds, 2 * setup.seconds, *chosen]
        variables = {"PYTHONPATH": site, "OMP_NUM_THREADS": "1", "TUTTI_SOCKET_IFNAME": "lo"}
        version, *lines = output_of(command, variables).splitlines()
    section.rows = [row for line in lines for row in rows_of(json.loads(line), version)]
    section.notes.append(NOTE)
    return section
