"""Times libraries in interleaved rounds, so that a change in the machine's speed falls on all of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from report.results import KIB, MIB, Role, Row, Series

SIZES = (8, KIB, 16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB)
CROWDED_CPUS = 2  # For the rows with more ranks than cores.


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

    @property
    def tutti(self) -> Path:
        return self.build / "src/cli/tutti"

    @property
    def programs(self) -> Path:
        return self.build / "bench"


@dataclass(frozen=True)
class Call:
    size: int
    name: str = "all_reduce"  # A collective, or "decode".
    nonblocking: int = 0  # How many to start together and then wait for, or 0 for the blocking call.
    refills: bool = False  # Whether the input is rewritten before each call. Tutti's is then from `Group::zeros`.
    dtype: str = "f32"


class Contender(Protocol):
    """A library with its settings. Those that are equal are started once for all their calls."""

    def time(self, setup: Setup, calls: Sequence[Call]) -> tuple[str, list[float]]:
        """Its name, and the microseconds of each call. A wrong result raises CommandFailed."""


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
    rounds: dict[tuple[Contender, Call], list[float]] = defaultdict(list)
    order = list(calls)
    for _ in range(setup.rounds):
        for contender in order:
            names[contender], times = contender.time(setup, calls[contender])
            for call, time in zip(calls[contender], times, strict=True):
                rounds[contender, call].append(time)
        order = order[1:] + order[:1]  # Nobody is always the first.

    def series(entry: Entry) -> Series:
        return Series(names[entry.contender], rounds[entry.contender, entry.call], entry.role, variant=entry.variant)

    return [
        Row(heat.work, list(map(series, heat.entries)), heat.entries[0].call.size, heat.against, heat.must, heat.aim)
        for heat in heats
    ]
