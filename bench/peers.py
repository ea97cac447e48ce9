"""The other libraries as contenders: each MPI, Gloo and PyTorch. calls.hpp describes their programs."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from commands import Words, on_cpus, output_of
from programs import has_core_each, time_program
from race import Call, Setup, Timing

HERE = Path(__file__).parent
MPI_SOURCES = [HERE / name for name in ("mpi_peer.cpp", "../src/cli/bench/batches.hpp")] + sorted(HERE.glob("*.hpp"))

OPEN_MPI_OPTIONS = "--oversubscribe --mca pml ob1".split()
OPEN_MPI_SHARED_MEMORY = "--mca btl self,vader".split()
OPEN_MPI_TCP = "--mca btl self,tcp --mca btl_tcp_if_include lo".split()
# What it chooses itself when ranks outnumber the host's cores. It does not notice `taskset`.
OPEN_MPI_CROWDED = "--bind-to none --mca mpi_yield_when_idle 1".split()
# Open MPI 5's launcher refuses to start with this, so only Debian's gets it.
OPEN_MPI_4_OPTIONS = "--mca oob_tcp_if_include lo".split()
MPICH_OPTIONS = "-hosts 127.0.0.1 -iface lo -bind-to core".split()
INTEL_MPI_OPTIONS = "-bootstrap fork -hosts 127.0.0.1 -iface lo".split()


@dataclass(frozen=True)
class Mpi:
    program: Path
    launcher: tuple[str | Path, ...]
    is_open_mpi: bool
    options: tuple[str, ...] = ()  # For any other.
    # Only Open MPI takes the rest.
    over_tcp: bool = False
    ranks: int | None = None  # If not the set-up's.
    cpus: int | None = None  # Fewer than `ranks`, if not all.

    def command(self, setup: Setup) -> Words:
        """What comes before a program."""
        options = list(self.options)
        if self.is_open_mpi:
            options = OPEN_MPI_OPTIONS + (OPEN_MPI_TCP if self.over_tcp else OPEN_MPI_SHARED_MEMORY)
            options += OPEN_MPI_CROWDED if self.cpus else []
        return [*on_cpus(self.cpus), *self.launcher, *options, "-n", self.ranks or setup.ranks]

    def time(self, setup: Setup, calls: Sequence[Call]) -> tuple[str, list[Timing]]:
        is_roomy = has_core_each(self.ranks or setup.ranks, self.cpus)
        return time_program([*self.command(setup), self.program], setup, calls, is_roomy)


def build(setup: Setup, name: str, compiler: Words, libraries: Words = ()) -> Path:
    """mpi_peer.cpp, unless it is up to date."""
    program, layers = setup.build / "peers" / name, setup.programs / "liblayers.a"
    if not program.exists() or any(path.stat().st_mtime > program.stat().st_mtime for path in [*MPI_SOURCES, layers]):
        program.parent.mkdir(parents=True, exist_ok=True)
        output_of(
            [*compiler, "-std=c++20", "-O3", f"-I{HERE}/../src", MPI_SOURCES[0], layers, "-o", program, *libraries]
        )
    return program


def intel_mpi_in(setup: Setup, prefix: Path) -> Mpi:
    """Its runtime has no headers, but has the ABI of MPICH."""
    libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-l:libmpi.so.12"]
    headers = output_of(["pkg-config", "--cflags-only-I", "mpich"]).split()
    program = build(setup, "-".join(prefix.parts[1:]), ["g++", *headers], libraries)
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    variables = (f"I_MPI_ROOT={prefix}", "I_MPI_FABRICS=shm", f"I_MPI_PIN_PROCESSOR_LIST={cpus}")
    return Mpi(program, ("env", *variables, prefix / "bin/mpiexec"), False, tuple(INTEL_MPI_OPTIONS))


def mpi_in(setup: Setup, prefix: Path) -> Mpi:
    """The MPI installed under `prefix`. conda's own mpicxx wants conda's compiler, so it is not used."""
    if (prefix / "bin/impi_info").exists():
        return intel_mpi_in(setup, prefix)
    libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    program = build(setup, "-".join(prefix.parts[1:]), ["g++", f"-I{prefix}/include"], libraries)
    return Mpi(program, (prefix / "bin/mpiexec",), (prefix / "bin/ompi_info").exists(), tuple(MPICH_OPTIONS))


def debian_open_mpi(setup: Setup) -> Mpi:
    return Mpi(build(setup, "openmpi", ["mpicxx.openmpi"]), ("mpiexec.openmpi", *OPEN_MPI_4_OPTIONS), is_open_mpi=True)


def debian_mpich(setup: Setup) -> Mpi:
    return Mpi(build(setup, "mpich", ["mpicxx.mpich"]), ("mpiexec.mpich",), False, tuple(MPICH_OPTIONS))


def every_mpi(setup: Setup) -> list[Mpi]:
    others = [mpi_in(setup, prefix) for prefix in setup.prefixes]
    return sorted([debian_open_mpi(setup), debian_mpich(setup), *others], key=lambda mpi: not mpi.is_open_mpi)


def every_open_mpi(
    setup: Setup, over_tcp: bool = False, ranks: int | None = None, cpus: int | None = None
) -> list[Mpi]:
    return [replace(mpi, over_tcp=over_tcp, ranks=ranks, cpus=cpus) for mpi in every_mpi(setup) if mpi.is_open_mpi]


@dataclass(frozen=True)
class Gloo:
    is_bound: bool

    def time(self, setup: Setup, calls: Sequence[Call]) -> tuple[str, list[Timing]]:
        launcher: Words = [setup.tutti, "run", "-n", setup.ranks, *([] if self.is_bound else ["--no-bind"])]
        with tempfile.TemporaryDirectory() as folder:
            return time_program(
                [*launcher, setup.programs / "gloo_peer", folder], setup, calls, has_core_each(setup.ranks)
            )


@dataclass(frozen=True)
class PyTorch:
    prefix: Path

    def time(self, setup: Setup, calls: Sequence[Call]) -> tuple[str, list[Timing]]:
        launcher: Words = [setup.tutti, "run", "-n", setup.ranks, "--no-bind", self.prefix / "bin/python"]
        with tempfile.TemporaryDirectory() as folder:
            command = [*launcher, HERE / "torch_peer.py", folder, *(call.size for call in calls)]
            name, *times = output_of(command, {"OMP_NUM_THREADS": "1"}).splitlines()
        return name, [Timing(float(time)) for time in times]
