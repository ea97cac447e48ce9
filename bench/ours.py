"""Tutti as a contender."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from commands import Words, on_cpus, output_of
from programs import has_core_each, time_program
from race import Call, Setup, Timing
from report.results import Placement

NATIVE = {"TUTTI_BACKEND": "native", "TUTTI_TRANSPORT": "auto"}


@dataclass(frozen=True)
class Tutti:
    """Through tutti_peer.cpp, by the same code as its peers."""

    name: str = "Tutti"
    backend: str = "native"
    transport: str = "auto"
    io_uring: str = "auto"
    encryption: str = "none"
    openssl: Path | None = None  # A prefix, if not the system's.
    ranks: int | None = None  # If not the set-up's.
    cpus: int | None = None  # If not all.
    computes_only: bool = False  # A decode step leaves out its sums.

    @property
    def variables(self) -> dict[str, str]:
        chosen = {"TUTTI_BACKEND": self.backend, "TUTTI_TRANSPORT": self.transport, "TUTTI_IO_URING": self.io_uring}
        if self.openssl:
            chosen["LD_LIBRARY_PATH"] = str(self.openssl / "lib")
        return {**chosen, "TUTTI_ENCRYPTION": self.encryption, "TUTTI_SECRET": "benchmark"}

    def time(self, setup: Setup, calls: Sequence[Call]) -> tuple[str, list[Timing]]:
        ranks = self.ranks or setup.ranks
        command = [*on_cpus(self.cpus), setup.tutti, "run", "-n", ranks, setup.programs / "tutti_peer"]
        command.append("computing" if self.computes_only else "calls")
        return self.name, time_program(command, setup, calls, has_core_each(ranks, self.cpus), self.variables)[1]


@dataclass(frozen=True)
class TuttiBench(Tutti):
    """Through `tutti bench`, for the dtypes and options that only it has. It is probed from outside."""

    options: tuple[str, ...] = ()

    def result(self, setup: Setup, call: Call) -> dict[str, Any]:
        """The JSON's entry for an all_reduce."""
        what: Words = ["--dtype", call.dtype, "--burst", max(call.nonblocking, 1), "--sizes", call.size, *self.options]
        command: Words = [setup.tutti, "bench", "--json", "--ranks", setup.ranks, "--seconds", setup.seconds, *what]
        return dict(json.loads(output_of(command, self.variables))["results"][0])

    def placement(self, setup: Setup) -> Placement | None:
        return Tutti().time(replace(setup, seconds=0.001), [Call(0, "barrier")])[1][0].placement

    def time(self, setup: Setup, calls: Sequence[Call]) -> tuple[str, list[Timing]]:
        timings = []
        before = self.placement(setup)
        for call in calls:
            time, after = self.result(setup, call)["time_us"], self.placement(setup)
            timings.append(Timing(time, after if after == before else "mixed"))
            before = after
        return self.name, timings
