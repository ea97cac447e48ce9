"""Tutti as a contender."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from commands import on_cpus, output_of
from race import Call, Setup


@dataclass(frozen=True)
class Tutti:
    """Through `tutti bench`."""

    name: str = "Tutti"
    backend: str = "native"
    transport: str = "auto"
    io_uring: str = "auto"
    options: tuple[str, ...] = ()
    ranks: int | None = None  # If not the set-up's.
    cpus: int | None = None  # If not all.

    def results(self, setup: Setup, form: Call, sizes: Sequence[int]) -> list[dict[str, Any]]:
        """The JSON's entry for a call like `form` at each size."""
        command = [*on_cpus(self.cpus), setup.tutti, "bench", "--json", "--ranks", self.ranks or setup.ranks]
        command += ["--seconds", setup.seconds, "--collective", form.name, "--dtype", form.dtype]
        command += ["--memory", "zeros" if form.refills else "vector", "--burst", max(form.nonblocking, 1)]
        command += ["--sizes", ",".join(map(str, sizes)), *self.options]
        variables = {"TUTTI_BACKEND": self.backend, "TUTTI_TRANSPORT": self.transport, "TUTTI_IO_URING": self.io_uring}
        return list(json.loads(output_of(command, variables))["results"])

    def time(self, setup: Setup, calls: Sequence[Call]) -> tuple[str, list[float]]:
        sizes: dict[Call, list[int]] = defaultdict(list)
        for call in calls:
            sizes[replace(call, size=0)].append(call.size)
        times = {
            replace(form, size=size): result["time_us"]
            for form, its in sizes.items()
            for size, result in zip(its, self.results(setup, form, its), strict=True)
        }
        return self.name, [times[call] for call in calls]


NATIVE = {"TUTTI_BACKEND": "native", "TUTTI_TRANSPORT": "auto"}


@dataclass(frozen=True)
class TuttiDecode:
    """Through decode.cpp."""

    sums: bool = True

    def time(self, setup: Setup, calls: Sequence[Call]) -> tuple[str, list[float]]:
        command = [setup.tutti, "run", "-n", str(setup.ranks), setup.programs / "decode"]
        arguments = ["sum" if self.sums else "compute", str(setup.seconds), *(str(call.size) for call in calls)]
        times = output_of([*map(str, command), *arguments], NATIVE).split()
        return "Tutti" if self.sums else "Computing alone", list(map(float, times))
