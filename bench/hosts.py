"""The benchmarks of many hosts and many ranks: TCP beside its peers, overlap on a slow link, and start-up."""

import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from peers import CommandFailed, MpiCall, Peer, output_of
from table import KIB, MIB, print_table, size_name

SIZES = (8, KIB, 16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB)
HOSTS = Path(__file__).parent.parent / "tests/hosts"
# Megabits a second, and a tensor that is far larger than the kernel's socket buffers.
LINKS = ((250, 16 * MIB), (1000, 64 * MIB))
OVERLAP_MODES = {"thread": "Progress::thread", "yield": "the loop runs each 1 ms", "block": "neither"}
CROWD = 64


@dataclass(frozen=True)
class Setup:
    tutti: Path
    programs: Path
    ranks: int
    rounds: int


def time_tutti(setup: Setup, io_uring: str) -> list[float]:
    command = [str(setup.tutti), "bench", "-n", str(setup.ranks), "--json", "--sizes", ",".join(map(str, SIZES))]
    report = output_of(command, {"TUTTI_BACKEND": "native", "TUTTI_TRANSPORT": "tcp", "TUTTI_IO_URING": io_uring})
    return [result["time_us"] for result in json.loads(report)["results"]]


def time_gloo(setup: Setup) -> tuple[str, list[float]]:
    """Gloo has a second thread, so it gets the better of its times with ranks bound to cores and not."""
    runs = []
    bindings: list[list[str]] = [[], ["--no-bind"]]
    for binding in bindings:
        with tempfile.TemporaryDirectory() as folder:
            program = [str(setup.programs / "gloo_peer"), folder, *map(str, SIZES)]
            name, *times = output_of([setup.tutti, "run", "-n", str(setup.ranks), *binding, *program]).splitlines()
        runs.append([float(text) for text in times])
    return name, [min(pair) for pair in zip(*runs, strict=True)]


def compare_tcp(setup: Setup, peers: Sequence[Peer]) -> None:
    rounds: dict[str, list[list[float]]] = defaultdict(list)
    for _ in range(setup.rounds):
        rounds["Tutti"].append(time_tutti(setup, "auto"))
        rounds["without io_uring"].append(time_tutti(setup, "off"))
        for peer in peers:
            if peer.tcp_launcher:
                name, by_call = peer.time(setup.ranks, [MpiCall(size) for size in SIZES], over_tcp=True)
                rounds[name].append(list(by_call.values()))
        name, times = time_gloo(setup)
        rounds[name].append(times)

    table = [["size", *rounds, "best MPI / Tutti", "Gloo / Tutti"]]
    for index, size in enumerate(SIZES):
        medians = [statistics.median(times[index] for times in column) for column in rounds.values()]
        ours, _, *mpi, gloo = medians
        ratios = [f"{theirs / ours:.2f}x" for theirs in (min(mpi), gloo)]
        table.append([size_name(size), *(f"{median:.1f}" for median in medians), *ratios])
    print(
        f"\nf32 all_reduce on {setup.ranks} ranks over loopback TCP, in microseconds: medians of {setup.rounds} rounds"
    )
    print_table(table, text_columns=0)


def time_overlap(setup: Setup, megabits: int, size: int, mode: str) -> list[float]:
    """The seconds of the call, of the computing and of both, and the share of the shorter that was hidden."""
    limit = f'tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 256kb latency 20ms && exec "$@"'
    job = [HOSTS / "on_hosts.sh", HOSTS / "spread.sh", "0 1", "sh", "-c", limit, "sh", setup.programs / "overlap"]
    output = output_of([*map(str, job), mode, str(size)], {"TUTTI_INIT": "tcp://10.77.0.1:29500"})
    call, computing, both = map(float, output.split())
    return [call, computing, both, (call + computing - both) / min(call, computing)]


def measure_overlap(setup: Setup) -> None:
    title = "\nAn all_reduce beside computing, between two network namespaces"
    try:
        output_of([HOSTS / "on_hosts.sh", "true"])
    except CommandFailed:
        print(f"{title}: skipped, for want of the right to make them")
        return
    table = [["progress", "Mb/s", "size", "call", "computing", "both", "hidden"]]
    for megabits, size in LINKS:
        for mode, name in OVERLAP_MODES.items():
            rounds = [time_overlap(setup, megabits, size, mode) for _ in range(setup.rounds)]
            *times, hidden = (float(statistics.median(column)) for column in zip(*rounds, strict=True))
            table.append([name, str(megabits), size_name(size), *(f"{1e3 * t:.0f}" for t in times), f"{hidden:.0%}"])
    print(f"{title}, in milliseconds: medians of {setup.rounds} rounds")
    print_table(table, text_columns=1)


def measure_start(setup: Setup) -> None:
    table = [["transport", "seconds to start", "MiB then", "MiB after large calls"]]
    for transport in ("auto", "tcp"):
        rounds = []
        for _ in range(setup.rounds):
            launched_at = time.clock_gettime(time.CLOCK_MONOTONIC)
            command = [str(setup.tutti), "run", "-n", str(CROWD), str(setup.programs / "start")]
            report = json.loads(output_of(command, {"TUTTI_TRANSPORT": transport}))
            rounds.append((report["started_at"] - launched_at, report["started_mib"], report["used_mib"]))
        seconds, started, used = map(statistics.median, zip(*rounds, strict=True))
        table.append([transport, f"{seconds:.2f}", f"{started:.1f}", f"{used:.1f}"])
    print(f"\n{CROWD} local ranks, and the resident memory of the largest: medians of {setup.rounds} rounds")
    print_table(table, text_columns=1)
