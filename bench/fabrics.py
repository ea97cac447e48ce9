"""The sections about the mpi and ucc backends, each beside the library that it runs on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from commands import Words, output_of
from hosts import columns, few_rounds
from ours import Tutti
from peers import Mpi, debian_mpich, debian_open_mpi
from programs import has_core_each, time_program
from race import Call, Contender, Entry, Heat, Setup, Timing, race
from report.results import MIB, Row, Section

SHORT_BYTES = 8
MOST_ADDED_MICROSECONDS = 5
LONG_SIZES = (4 * MIB, 16 * MIB, 64 * MIB)
LEAST_SPEED = 0.95


@dataclass(frozen=True)
class TuttiOnMpi:
    mpi: Mpi

    def time(self, setup: Setup, calls: Sequence[Call]) -> tuple[str, list[Timing]]:
        command = [*self.mpi.command(setup), setup.programs / "tutti_peer", "calls"]
        return "Tutti", time_program(command, setup, calls, has_core_each(setup.ranks), {"TUTTI_BACKEND": "mpi"})[1]


@dataclass(frozen=True)
class Ucc:
    def time(self, setup: Setup, calls: Sequence[Call]) -> tuple[str, list[Timing]]:
        command: Words = [setup.tutti, "run", "-n", setup.ranks, setup.programs / "ucc_peer"]
        return time_program(command, setup, calls, has_core_each(setup.ranks))


def has_plugin(setup: Setup, name: str) -> bool:
    return (setup.build / "src/plugins" / f"{name}.so").exists()


def built_mpis(setup: Setup) -> dict[str, Mpi]:
    known = {"Open MPI": ("mpi-openmpi", debian_open_mpi), "MPICH": ("mpi-mpich", debian_mpich)}
    return {name: make(setup) for name, (plugin, make) in known.items() if has_plugin(setup, plugin)}


def plugins(setup: Setup) -> Section:
    pairs: dict[str, tuple[Contender, Contender]] = {
        name: (TuttiOnMpi(mpi), mpi) for name, mpi in built_mpis(setup).items()
    }
    if has_plugin(setup, "ucc"):
        pairs["UCC"] = (Tutti(backend="ucc"), Ucc())
    heats = []
    for name, (ours, raw) in pairs.items():
        against = "its non-blocking call"
        for size in (SHORT_BYTES, *LONG_SIZES):
            peer = Entry(raw, Call(size, nonblocking=1))
            is_long = size in LONG_SIZES
            if is_long:
                shared = Entry(ours, Call(size, memory="shared"), "ours")
                heats.append(Heat(f"all_reduce on {name}, Group::zeros", [shared, peer], against, must=LEAST_SPEED))
            entries = [Entry(ours, Call(size), "ours"), peer]
            heats.append(Heat(f"all_reduce on {name}", entries, against, must=LEAST_SPEED if is_long else None))
        for call in (Call(4 * MIB, "broadcast"), Call(4 * MIB, "all_gather")) if name != "UCC" else ():
            heats.append(
                Heat(f"{call.name} on {name}", [Entry(ours, call, "ours"), Entry(raw, call)], "its blocking call")
            )
    rows = race(setup, heats)
    for index, row in enumerate(rows):
        if row.bytes == SHORT_BYTES and (best := row.best("peer")):
            rows[index] = replace(row, must=round(best.median / (best.median + MOST_ADDED_MICROSECONDS), 3))
    notes = [f"The must at {SHORT_BYTES} B is the library's own time and {MOST_ADDED_MICROSECONDS} µs."]
    notes += [
        f"{name} is skipped, for want of its plug-in." for name in ("Open MPI", "MPICH", "UCC") if name not in pairs
    ]
    return Section("The mpi and ucc backends", "speed-up", rows, notes)


def lanes(setup: Setup) -> Section:
    launchers: dict[str, tuple[str, Words]] = {"gloo": ("gloo", [setup.tutti, "run", "-n", setup.ranks])}
    launchers |= {f"mpi, {name}": ("mpi", mpi.command(setup)) for name, mpi in built_mpis(setup).items()}
    if has_plugin(setup, "ucc"):
        launchers["ucc"] = ("ucc", launchers["gloo"][1])
    section = Section("An all_reduce of 8 B that is made behind one of 512 MiB")
    for name, (backend, launcher) in launchers.items():
        outputs = [
            output_of([*launcher, setup.programs / "lanes"], {"TUTTI_BACKEND": backend}) for _ in few_rounds(setup)
        ]
        rounds = [[float(word) for word in output.split()] for output in outputs]
        section.rows.append(Row(name, columns({"The short call": "ms", "The long call": "ms"}, rounds)))
    return section
