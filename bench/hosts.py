"""The sections about a job's life: its loop, overlap on a slow link, start-up, recovery, replacement and meshes."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from commands import CommandFailed, Words, output_of
from ours import NATIVE, TuttiBench
from race import Call, Setup
from report.results import MIB, Row, Section, Series

HOSTS = Path(__file__).parent.parent / "tests/hosts"
# Megabits a second, and a tensor that is far larger than the kernel's socket buffers.
LINKS = ((250, 16 * MIB), (1000, 64 * MIB))
OVERLAP_MODES = {"thread": "Progress::thread", "yield": "The loop runs each 1 ms", "block": "Neither"}
CROWD = 64


def few_rounds(setup: Setup) -> range:
    """For figures that take seconds each, and vary little."""
    return range(math.ceil(setup.rounds / 5))


def columns(units: dict[str, str], rounds: Sequence[Sequence[float]]) -> list[Series]:
    """A series for each name in `units`, from rounds that each have a figure for every name."""
    return [
        Series(name, [round(value, 3) for value in values], unit=unit)
        for (name, unit), values in zip(units.items(), zip(*rounds, strict=True), strict=True)
    ]


def timer(setup: Setup) -> Section:
    sizes = (8, 64 * MIB)
    tutti, longer = TuttiBench(options=("--timer",)), replace(setup, seconds=5 * setup.seconds)
    rounds = [[tutti.result(longer, Call(size)) for size in sizes] for _ in range(setup.rounds)]
    rows = [
        Row("Back-to-back all_reduces", [Series("Late at p99", [each["timer_p99_late_us"] for each in results])], size)
        for size, results in zip(sizes, zip(*rounds, strict=True), strict=True)
    ]
    command: Words = [setup.tutti, "run", "-n", setup.ranks, setup.programs / "object"]
    times = [[float(word) for word in output_of(command, NATIVE).split()] for _ in range(setup.rounds)]
    units = {"In the call": "ms", "Latest meanwhile": "ms", "Taking the result": "ms"}
    rows.append(Row("broadcast_object of a string", columns(units, times), 64 * MIB))
    return Section("A 1 ms timer on the same loop", rows=rows)


def output_on_link(megabits: int, command: Words, variables: Mapping[str, str] | None = None) -> str:
    """Runs `command` as two ranks in two network namespaces, with a link of that speed."""
    limit = f'tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 256kb latency 20ms && exec "$@"'
    job: Words = [HOSTS / "on_hosts.sh", HOSTS / "spread.sh", "0 1", "sh", "-c", limit, "sh", *command]
    return output_of(job, {"TUTTI_INIT": "tcp://10.77.0.1:29500", **(variables or {})})


def time_overlap(setup: Setup, megabits: int, size: int, mode: str) -> list[float]:
    """The milliseconds of the call, of the computing and of both, and the percentage of the shorter that was hidden."""
    output = output_on_link(megabits, [setup.programs / "overlap", mode, size])
    call, computing, both = (1e3 * float(word) for word in output.split())
    return [call, computing, both, 100 * (call + computing - both) / min(call, computing)]


def overlap(setup: Setup) -> Section:
    section = Section("An all_reduce beside computing, between two network namespaces")
    try:
        output_of([HOSTS / "on_hosts.sh", "true"])
    except CommandFailed:
        return replace(section, notes=["Skipped, for want of the right to make them."])
    units = {"Call": "ms", "Computing": "ms", "Both": "ms", "Hidden": "%"}
    for megabits, size in LINKS:
        for mode, name in OVERLAP_MODES.items():
            rounds = [time_overlap(setup, megabits, size, mode) for _ in few_rounds(setup)]
            section.rows.append(Row(f"{name}, at {megabits} Mb/s", columns(units, rounds), size))
    return section


def start(setup: Setup) -> Section:
    section = Section(f"Starting {CROWD} local ranks, and the resident memory of the largest")
    units = {"Start": "s", "Memory then": "MiB", "After large calls": "MiB"}
    for transport in ("auto", "tcp"):
        rounds = []
        for _ in few_rounds(setup):
            launched_at = time.clock_gettime(time.CLOCK_MONOTONIC)
            output = output_of(
                [setup.tutti, "run", "-n", CROWD, setup.programs / "start"], {"TUTTI_TRANSPORT": transport}
            )
            report = json.loads(output)
            rounds.append((report["started_at"] - launched_at, report["started_mib"], report["used_mib"]))
        section.rows.append(Row(f"TUTTI_TRANSPORT={transport}", columns(units, rounds)))
    return section


def recovery(setup: Setup) -> Section:
    return Section("Faults", text=output_of([setup.tutti, "run", "-n", 5, setup.programs / "recovery"]).strip("\n"))


def elastic(setup: Setup) -> Section:
    command: Words = [setup.tutti, "run", "-n", 4, "--max-restarts", 15, setup.programs / "elastic"]
    units = {"Full size again": "ms", "The worst of 15": "ms", "An empty grow": "µs", "all_reduce": "µs"}
    section = Section("Replacing one of 4 ranks, from the start of the new process's main")
    for name, variables in (("native", NATIVE), ("TCP", {**NATIVE, "TUTTI_TRANSPORT": "tcp"})):
        rounds = [[float(word) for word in output_of(command, variables).split()] for _ in range(setup.rounds)]
        section.rows.append(Row(name, columns(units, rounds)))
    return section


def mesh(setup: Setup) -> Section:
    return Section("Meshes", text=output_of([setup.tutti, "run", "-n", 4, setup.programs / "mesh"]).strip("\n"))
