"""Times Tutti's f32 all_reduce beside MPI's and Gloo's, in interleaved rounds, and prints the medians."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hosts import Setup, compare_tcp, measure_overlap, measure_start
from peers import CommandFailed, MpiCall, Peer, debian_peers, output_of, peer_in
from table import KIB, MIB, print_table, size_name

PARTS = ("memory", "tcp", "overlap", "start", "recovery", "mesh")
BURST = 256


@dataclass(frozen=True)
class Run:
    """One start of `tutti bench`, and the field of its results that is wanted."""

    sizes: tuple[int, ...]
    options: str = ""
    backend: str = "native"
    field: str = "time_us"


VECTORS = Run((8, KIB, 16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB))
ZEROS = Run((256 * KIB, 4 * MIB), "--memory zeros")
NATIVE_BURST = Run((256,), f"--burst {BURST}")
GLOO_FUSED = Run((256,), f"--burst {BURST}", backend="gloo")
GLOO_UNFUSED = Run((256,), f"--burst {BURST} --fusion-bytes 0", backend="gloo")
TIMER = Run((8, 64 * MIB), "--timer --seconds 0.5", field="timer_p99_late_us")
RUNS = (VECTORS, ZEROS, NATIVE_BURST, GLOO_FUSED, GLOO_UNFUSED, TIMER)

# Each row of the main table: its title, Tutti's run, and the MPI call of the same size that it is held against.
ROWS = (
    *(("vector", VECTORS, MpiCall(size, nonblocking=int(size <= KIB))) for size in VECTORS.sizes),
    *(("Group::zeros", ZEROS, MpiCall(size)) for size in ZEROS.sizes),
    (f"{BURST} together", NATIVE_BURST, MpiCall(256, nonblocking=BURST)),
)


class Samples:
    """Each round's microseconds."""

    def __init__(self) -> None:
        self.tutti: dict[tuple[Run, int], list[float]] = defaultdict(list)
        self.mpi: dict[str, dict[MpiCall, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.without_gloo: str | None = None  # Why, if that backend is not there.

    def add_tutti(self, tutti: Path, ranks: int, run: Run) -> None:
        if run.backend == "gloo" and self.without_gloo:
            return
        command = [str(tutti), "bench", "-n", str(ranks), "--json", "--sizes", ",".join(map(str, run.sizes))]
        try:
            report = json.loads(output_of(command + run.options.split(), {"TUTTI_BACKEND": run.backend}))
        except CommandFailed as failure:
            refusal = str(failure).splitlines()[1]
            if run.backend != "gloo" or not ("unsupported" in refusal or "invalid_argument" in refusal):
                raise
            self.without_gloo = refusal
            return
        for result in report["results"]:
            self.tutti[run, result["bytes"]].append(result[run.field])

    def add_mpi(self, peer: Peer, ranks: int) -> None:
        name, times = peer.time(ranks, list(dict.fromkeys(call for _, _, call in ROWS)))
        for call, time in times.items():
            self.mpi[name][call].append(time)

    def median(self, run: Run, size: int) -> float:
        return statistics.median(self.tutti[run, size])


def print_report(samples: Samples) -> None:
    table = [["Tutti's data", "MPI's call", "size", "Tutti", *samples.mpi, "best MPI / Tutti"]]
    for title, run, call in ROWS:
        ours = samples.median(run, call.size)
        theirs = [statistics.median(times[call]) for times in samples.mpi.values()]
        mpi_name = "MPI_Iallreduce" if call.nonblocking else "MPI_Allreduce"
        figures = [f"{time:.2f}" for time in (ours, *theirs)]
        table.append([title, mpi_name, size_name(call.size), *figures, f"{min(theirs) / ours:.2f}x"])
    print_table(table, text_columns=2)

    title = f"{BURST} of 256 B together on gloo"
    if samples.without_gloo:
        print(f"\n{title}: unavailable ({samples.without_gloo})")
    else:
        fused, unfused = (samples.median(run, 256) for run in (GLOO_FUSED, GLOO_UNFUSED))
        row = [title, f"{fused:.2f}", f"{unfused:.2f}", f"{unfused / fused:.2f}x"]
        print_table([["", "fused", "unfused", "unfused / fused"], row], text_columns=1)

    lateness = [[f"during calls of {size_name(size)}", f"{samples.median(TIMER, size):.0f}"] for size in TIMER.sizes]
    print_table([["A 1 ms timer on the same loop", "late at p99"], *lateness], text_columns=1)


def compare_shared_memory(setup: Setup, peers: Sequence[Peer]) -> None:
    samples = Samples()
    for index in range(setup.rounds):
        print(f"round {index + 1} of {setup.rounds}", file=sys.stderr)
        for run in RUNS:
            samples.add_tutti(setup.tutti, setup.ranks, run)
        for peer in peers:
            samples.add_mpi(peer, setup.ranks)

    print(f"\nf32 all_reduce on {setup.ranks} ranks, in microseconds: medians of {setup.rounds} rounds")
    print_report(samples)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--ranks", type=positive, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=positive, default=5, help="default: %(default)s")
    parser.add_argument("--tutti", type=Path, default=Path("build/src/cli/tutti"), help="default: %(default)s")
    parser.add_argument("--programs", type=Path, default=Path("build/bench"), help="default: %(default)s")
    parser.add_argument("--only", choices=PARTS, action="append", help="run only this part; may be repeated")
    parser.add_argument("--work", type=Path, default=Path("build/peers"), help="where to build the MPI programs")
    parser.add_argument("--prefix", type=Path, action="append", default=[], help="another Open MPI or MPICH to time")
    arguments = parser.parse_args()

    parts = arguments.only or PARTS
    setup = Setup(arguments.tutti, arguments.programs, arguments.ranks, arguments.rounds)
    peers = []
    if "memory" in parts or "tcp" in parts:
        peers = debian_peers(arguments.work) + [peer_in(prefix, arguments.work) for prefix in arguments.prefix]
    if "memory" in parts:
        compare_shared_memory(setup, peers)
    if "tcp" in parts:
        compare_tcp(setup, peers)
    if "overlap" in parts:
        measure_overlap(setup)
    if "start" in parts:
        measure_start(setup)
    if "recovery" in parts:
        print(output_of([setup.tutti, "run", "-n", "5", setup.programs / "recovery"]), end="")
    if "mesh" in parts:
        print(output_of([setup.tutti, "run", "-n", "4", setup.programs / "mesh"]), end="")


if __name__ == "__main__":
    try:
        main()
    except CommandFailed as error:
        sys.exit(f"bench: this failed: {error}")
