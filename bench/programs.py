"""Runs the programs that calls.hpp describes, and tells near cores from far ones by their probe."""

import mmap
import os
import tempfile
from collections.abc import Mapping, Sequence

from commands import Words, output_of
from race import Call, Setup, Timing
from report.results import Placement

# A cache line's round trip takes less than this between cores that share a cache, and more between others.
NEAR_NANOSECONDS = 200


def placement_of(before: float, after: float) -> Placement:
    if max(before, after) < NEAR_NANOSECONDS:
        return "near"
    return "far" if min(before, after) >= NEAR_NANOSECONDS else "mixed"


def has_core_each(ranks: int, cpus: int | None = None) -> bool:
    """Whether two ranks have cores to probe."""
    return 2 <= ranks <= (cpus or len(os.sched_getaffinity(0)))


def time_program(
    command: Words, setup: Setup, calls: Sequence[Call], is_probed: bool, variables: Mapping[str, str] | None = None
) -> tuple[str, list[Timing]]:
    words = [str(word) for call in calls for word in (call.name, call.size, call.nonblocking, call.input, call.memory)]
    with tempfile.NamedTemporaryFile() as probe:
        probe.truncate(mmap.PAGESIZE)
        output = output_of([*command, probe.name if is_probed else "-", setup.seconds, *words], variables)
    name, *lines = output.splitlines()
    figures = [map(float, line.split()) for line in lines]
    return name, [Timing(time, placement_of(before, after) if is_probed else None) for time, before, after in figures]
