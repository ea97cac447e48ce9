"""Builds mpi_peer.cpp against each MPI library, and runs it on this host's shared memory or loopback."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).with_name("mpi_peer.cpp")
TIMEOUT_SECONDS = 300

# Any data that uses a network stays on loopback. Open MPI runs as root, as in a container, only when told twice.
ENVIRONMENT = {
    "FI_TCP_IFACE": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "UCX_NET_DEVICES": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
OPEN_MPI_OPTIONS = "--oversubscribe --mca pml ob1".split()
OPEN_MPI_SHARED_MEMORY = "--mca btl self,vader".split()
OPEN_MPI_TCP = "--mca btl self,tcp --mca btl_tcp_if_include lo".split()
# Open MPI 5's launcher refuses to start with this, so only Debian's gets it.
OPEN_MPI_4_OPTIONS = "--mca oob_tcp_if_include lo".split()
MPICH_OPTIONS = "-hosts 127.0.0.1 -iface lo -bind-to core".split()


class CommandFailed(Exception):
    """Its text is the command on one line, and then what the command said."""


def output_of(command: Sequence[str | Path], variables: Mapping[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    environment = {**os.environ, **ENVIRONMENT, **(variables or {})}
    try:
        done = subprocess.run(
            words, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CommandFailed(f"{shlex.join(words)}\n{error}") from error
    if done.returncode != 0:
        raise CommandFailed(f"{shlex.join(words)}\n{done.stderr.strip() or f'status {done.returncode}'}")
    return done.stdout


@dataclass(frozen=True)
class MpiCall:
    """An all-reduce of `size` bytes: blocking, or `nonblocking` of them started together and then waited for."""

    size: int
    nonblocking: int = 0


@dataclass(frozen=True)
class Peer:
    program: Path
    launcher: tuple[str | Path, ...]
    tcp_launcher: tuple[str | Path, ...] = ()  # Only Open MPI has one.

    def time(self, ranks: int, calls: Sequence[MpiCall], over_tcp: bool = False) -> tuple[str, dict[MpiCall, float]]:
        """The library's name, and the microseconds of each call."""
        launcher = self.tcp_launcher if over_tcp else self.launcher
        pairs = [str(number) for call in calls for number in (call.nonblocking, call.size)]
        name, *times = output_of([*launcher, "-n", str(ranks), self.program, *pairs]).splitlines()
        return name, dict(zip(calls, map(float, times), strict=True))


def build(program: Path, compiler: Sequence[str], libraries: Sequence[str] = ()) -> Path:
    program.parent.mkdir(parents=True, exist_ok=True)
    output_of([*compiler, "-std=c++20", "-O3", SOURCE, "-o", program, *libraries])
    return program


def open_mpi(program: Path, *launcher: str | Path) -> Peer:
    common = (*launcher, *OPEN_MPI_OPTIONS)
    return Peer(program, (*common, *OPEN_MPI_SHARED_MEMORY), (*common, *OPEN_MPI_TCP))


def debian_peers(work: Path) -> list[Peer]:
    return [
        open_mpi(build(work / "openmpi", ["mpicxx.openmpi"]), "mpiexec.openmpi", *OPEN_MPI_4_OPTIONS),
        Peer(build(work / "mpich", ["mpicxx.mpich"]), ("mpiexec.mpich", *MPICH_OPTIONS)),
    ]


def peer_in(prefix: Path, work: Path) -> Peer:
    """The Open MPI or MPICH installed under `prefix`. conda's own mpicxx wants conda's compiler, so it is not used."""
    prefix = prefix.resolve()
    libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"]
    program = build(work / f"prefix-{prefix.name}", ["g++", f"-I{prefix}/include"], libraries)
    launcher = prefix / "bin/mpiexec"
    is_open_mpi = (prefix / "bin/ompi_info").exists()
    return open_mpi(program, launcher) if is_open_mpi else Peer(program, (launcher, *MPICH_OPTIONS))
