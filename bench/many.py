"""The section that holds Tutti against itself at 4,000 and at 40,000 groups, waits and traced calls."""

import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from commands import CommandFailed, output_of
from ours import NATIVE
from race import Setup
from report.results import Row, Section, Series
from scaling import GROWTH_AIM, GROWTH_MUST

COUNT = 4_000

Records = list[dict[str, Any]]
# From a rank and a count to the groups and the calls of that rank's dump.
MakeUp = Callable[[int, int], tuple[Records, Records]]


def group_record(number: int, calls_made: int) -> dict[str, Any]:
    return {"id": f"{number:016x}", "name": f"group {number}", "ranks": [0, 1], "calls_made": calls_made}


def call_record(group: int, kind: str, state: str, **fields: object) -> dict[str, Any]:
    return {"group": f"{group:016x}", "kind": kind, "call": kind, "file": "a.cpp", "line": 1, "state": state, **fields}


def pending_messages(rank: int, count: int) -> tuple[Records, Records]:
    """Each has a counterpart, so that all must be looked at, but for rank 0's newest."""
    kind, tags = ("send", range(count + 1)) if rank == 0 else ("recv", range(count))
    calls = [call_record(0, kind, "pending", peer=1 - rank, tag=tag, began_us=tag) for tag in reversed(tags)]
    return [group_record(0, 0)], calls


def stalled_groups(rank: int, count: int) -> tuple[Records, Records]:
    """In each, rank 0 waits in a second barrier that rank 1 has not called."""
    state = "pending" if rank == 0 else "done"
    calls = [
        call_record(group, "barrier", state, key=0, digest="0", number=1 - rank, began_us=group)
        for group in reversed(range(count))
    ]
    return [group_record(group, 2 - rank) for group in range(count)], calls


def time_trace(make_up: MakeUp, setup: Setup, count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for rank in (0, 1):
            groups, calls = make_up(rank, count)
            dump = {"format": "tutti-trace", "version": 1, "world": "1", "rank": rank, "world_size": 2}
            dump |= {"time_us": count, "calls_dropped": 0, "groups": groups, "calls": calls}
            Path(folder, f"rank{rank}.json").write_text(json.dumps(dump), encoding="utf-8")
        start = time.perf_counter()
        report = output_of([setup.tutti, "trace", folder, "--json", "--timeline", Path(folder, "timeline")])
        seconds = time.perf_counter() - start
    if [finding["culprits"] for finding in json.loads(report)["findings"]] != [[1]] * len(groups):
        raise CommandFailed("tutti trace\nit did not name rank 1 once for each group")
    return seconds * 1e6


def time_program(what: str, setup: Setup, count: int) -> float:
    return float(output_of([setup.tutti, "run", "-n", 2, setup.programs / "many", what, count], NATIVE))


# Each gives the microseconds for a count.
WORKS: dict[str, Callable[[Setup, int], float]] = {
    "Making, using and closing groups": partial(time_program, "groups"),
    "Noticing a death in all groups": partial(time_program, "death"),
    "Cancelling waits, oldest first": partial(time_program, "oldest-first"),
    "Cancelling waits, newest first": partial(time_program, "newest-first"),
    "Waiting for keys in a store": partial(time_program, "store"),
    "tutti trace of pending messages": partial(time_trace, pending_messages),
    "tutti trace of groups": partial(time_trace, stalled_groups),
}


def many(setup: Setup) -> Section:
    rows = []
    for work, measure in WORKS.items():
        rounds = [(measure(setup, COUNT), measure(setup, 10 * COUNT)) for _ in range(setup.rounds)]
        series = [
            Series(f"{10 * COUNT:,}", [round(large / 1e3, 3) for _, large in rounds], "ours", "ms"),
            Series(f"{COUNT:,}", [round(small / 1e3, 3) for small, _ in rounds], "peer", "ms"),
        ]
        rows.append(Row(work, series, must=GROWTH_MUST, aim=GROWTH_AIM))
    return Section("Growth with the groups, waits and traced calls", "growth", rows, ["The targets are upper limits."])
