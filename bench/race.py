"""Times libraries in interleaved rounds, so that a change in the machine's speed falls on all of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from report.results import KIB, MIB, Placement, Role, Row, Series

SIZES = (8, KIB, 16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB)
CROWDED_CPUS = 2  # For the rows with more ranks than cores.
LEAST_NEAR_ROUNDS = 3


@dataclass(frozen=True)
class Setup:
    """What every section is given."""

    build: Path
    ranks: int
    rounds: int
    seconds: float  # For each figure in each round.
    sizes: tuple[int, ...] = ()  # If there are any, `race` keeps only the rows of these.
    prefixes: tuple[Path, ...] = ()  # Of further MPIs.
    pytorch: Path | None = None  # A prefix whose Python has it.
    wheel: Path | None = None  # Of Tutti's backend, for that PyTorch.
    openssl: Path | None = None  # A prefix with another OpenSSL 3 than the system's.

    @property
    def tutti(self) -> Path:
        return self.build / "src/cli/tutti"

    @property
    def programs(self) -> Path:
        return self.build / "bench"


@dataclass(frozen=True)
class Call:
    size: int
    name: str = "all_reduce"  # As in calls.hpp.
    nonblocking: int = 0  # How many to start together and then wait for, or 0 for the blocking call.
    input: Literal["unchanged", "refilled", "fresh"] = "unchanged"
    memory: Literal["vector", "shared"] = "vector"
    dtype: str = "f32"


class Timing(NamedTuple):
    microseconds: float
    placement: Placement | None = None  # If it was probed.


class Contender(Protocol):
    """A library with its settings. Those that are equal are started once for all their calls."""

    def time(self, setup: Setup, calls: Sequence[Call]) -> tuple[str, list[Timing]]:
        """Its name, and the timing of each call. A wrong result raises CommandFailed."""


@dataclass(frozen=True)
class Entry:
    contender: Contender
    call: Call
    role: Role = "peer"
    variant: str = ""


@dataclass(frozen=True)
class Heat:
    """A row that is yet to be measured. Its size is that of its first entry."""

    work: str
    entries: Sequence[Entry]
    against: str = ""
    must: float | None = None
    aim: float | None = None


def race(setup: Setup, heats: Sequence[Heat]) -> list[Row]:
    heats = [heat for heat in heats if not setup.sizes or heat.entries[0].call.size in setup.sizes]
    calls: dict[Contender, list[Call]] = defaultdict(list)
    for entry in (entry for heat in heats for entry in heat.entries):
        if entry.call not in calls[entry.contender]:
            calls[entry.contender].append(entry.call)

    names: dict[Contender, str] = {}
    rounds: dict[tuple[Contender, Call], list[Timing]] = defaultdict(list)

    def run(contender: Contender, its_calls: Sequence[Call]) -> None:
        names[contender], timings = contender.time(setup, its_calls)
        for call, timing in zip(its_calls, timings, strict=True):
            rounds[contender, call].append(timing)

    order = list(calls)
    for _ in range(setup.rounds):
        for contender in order:
            run(contender, calls[contender])
        order = order[1:] + order[:1]  # Nobody is always the first.

    def near_rounds(timings: Sequence[Timing]) -> int:
        return sum(timing.placement == "near" for timing in timings)

    # On a host whose cores can be near, a figure that has had few such rounds gets more tries.
    wanted = min(LEAST_NEAR_ROUNDS, setup.rounds) if any(map(near_rounds, rounds.values())) else 0
    for contender in order * (2 * setup.rounds):
        timed = [(call, rounds[contender, call]) for call in calls[contender]]
        if lacking := [call for call, timings in timed if timings[0].placement and near_rounds(timings) < wanted]:
            run(contender, lacking)

    def series(entry: Entry) -> Series:
        timings = rounds[entry.contender, entry.call]
        placements = [timing.placement for timing in timings if timing.placement]
        times = [timing.microseconds for timing in timings]
        return Series(names[entry.contender], times, entry.role, variant=entry.variant, placements=placements)

    return [
        Row(
            heat.work,
            list(map(series, heat.entries)),
            heat.entries[0].call.size or None,
            heat.against,
            heat.must,
            heat.aim,
        )
        for heat in heats
    ]
