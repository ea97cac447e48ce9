"""The results of one run. These classes' fields are those of the stored JSON, so see `storage` before changing one."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

KIB = 1 << 10
MIB = 1 << 20

Role = Literal["ours", "peer", "other"]
Kind = Literal["speed-up", "growth", "sweep", "figures"]
# Whether the cores of ranks 0 and 1 shared a cache throughout a round, did not, or moved.
Placement = Literal["near", "far", "mixed"]


def size_name(size: int) -> str:
    """In the largest unit that gives it exactly."""
    return next(f"{size // unit:,} {name}" for unit, name in ((MIB, "MiB"), (KIB, "KiB"), (1, "B")) if size % unit == 0)


@dataclass
class Series:
    """One figure from each round. Series of one name are variants of a library's set-up, and the best one counts."""

    name: str
    rounds: list[float]
    role: Role = "other"
    unit: str = "µs"
    variant: str = ""
    placements: list[Placement] = field(default_factory=list)  # One for each round, if they were probed.

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    def at(self, placement: Placement) -> "Series":
        """Its rounds with that placement, which may be none. All of them if it was not probed."""
        if not self.placements:
            return self
        rounds = [value for value, its in zip(self.rounds, self.placements, strict=True) if its == placement]
        return replace(self, rounds=rounds, placements=[])


def least(series: Iterable[Series]) -> Series | None:
    ranked = sorted(series, key=lambda each: each.median)
    return ranked[0] if ranked else None


@dataclass
class Row:
    work: str
    series: list[Series]
    bytes: int | None = None
    against: str = ""  # What the peers ran, in words.
    must: float | None = None
    aim: float | None = None

    @property
    def label(self) -> str:
        return self.work if self.bytes is None else f"{self.work}, {size_name(self.bytes)}"

    def at(self, placement: Placement) -> "Row | None":
        """The row of the rounds with that placement. None unless it was probed, and every library has some."""
        kept = [each for each in (each.at(placement) for each in self.series) if each.rounds]
        is_whole = {each.name for each in kept} == {each.name for each in self.series}
        return replace(self, series=kept) if is_whole and any(each.placements for each in self.series) else None

    @property
    def placement(self) -> Placement | None:
        """That of the rounds which are compared. None if it was not probed."""
        if not any(each.placements for each in self.series):
            return None
        return "near" if self.at("near") else "far" if self.at("far") else "mixed"

    @property
    def compared(self) -> list[Series]:
        """The near rounds, or failing those the far ones, or else all."""
        return (self.at("near") or self.at("far") or self).series

    def best(self, role: Role) -> Series | None:
        return least(each for each in self.compared if each.role == role)

    def bandwidth(self, role: Role = "ours") -> float | None:
        """In GB/s."""
        best = self.best(role)
        return self.bytes / best.median / 1e3 if best and best.median > 0 and self.bytes else None


@dataclass
class Section:
    title: str
    kind: Kind = "figures"
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Sentences, such as why something was skipped.
    text: str = ""  # A program's own table.

    def ratio(self, row: Row) -> float | None:
        """How many times as fast as the best peer we are. For growth, how many times its figure ours is."""
        ours, peer = row.best("ours"), row.best("peer")
        if ours is None or peer is None:
            return None
        above, below = (ours, peer) if self.kind == "growth" else (peer, ours)
        return above.median / below.median if below.median > 0 else None

    def reaches(self, row: Row, target: float | None) -> bool:
        ratio = self.ratio(row)
        if ratio is None or target is None:
            return False
        return ratio <= target if self.kind == "growth" else ratio >= target


@dataclass
class Results:
    date: str
    hardware: dict[str, str]
    versions: dict[str, str]
    settings: dict[str, str]
    sections: dict[str, Section]


@dataclass(frozen=True)
class Dip:
    row: Row
    before: Row  # The fastest of the sizes from half of it up.
    share: float  # Of that one's bandwidth.


DIP_SHARE = 0.85


def find_dips(sweep: Section) -> list[Dip]:
    """The sizes that have clearly less bandwidth than a somewhat smaller one of the same work."""
    points = [(row, row.bytes, speed) for row in sweep.rows if row.bytes and (speed := row.bandwidth())]
    dips = []
    for row, size, speed in points:
        near = [(other, its) for other, at, its in points if other.work == row.work and size / 2 <= at < size]
        before, best = max(near, key=lambda pair: pair[1], default=(row, speed))
        if speed < DIP_SHARE * best:
            dips.append(Dip(row, before, speed / best))
    return dips


def figure(value: float) -> str:
    """To three digits, or more where they come before the point."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 3)}f}"
