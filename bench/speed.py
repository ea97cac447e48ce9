"""The sections that hold Tutti against its peers, with the speed-up that each row must reach and aims for."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ours import Tutti, TuttiBench
from peers import Gloo, PyTorch, every_mpi, every_open_mpi
from race import CROWDED_CPUS, SIZES, Call, Contender, Entry, Heat, Setup, race
from report.results import KIB, MIB, Section

BURST = Call(256, nonblocking=256)
# For each kind of call in calls.hpp: its row's name, and what MPI runs.
WORKS = {
    "barrier": ("barrier", "MPI_Barrier"),
    "keyed": ("all_reduce, new keys", "MPI_Allreduce"),
    "receive_posted": ("all_reduce, receive posted", "MPI_Allreduce"),
    "late": ("all_reduce, peer 100 µs late", "MPI_Allreduce"),
    "functional": ("Functional all_reduce", "MPI_Allreduce"),
    "all_reduce": ("all_reduce", "MPI_Allreduce"),
    "all_gather": ("all_gather", "MPI_Allgather"),
    "reduce_scatter": ("reduce_scatter", "MPI_Reduce_scatter_block"),
    "all_to_all": ("all_to_all", "MPI_Alltoall"),
    "broadcast": ("broadcast", "MPI_Bcast"),
    "broadcast_in_turn": ("broadcast", "MPI_Bcast"),
    "send": ("send", "MPI_Send"),
    "ping_pong": ("Ping-pong", "MPI_Send"),
    "exchange": ("Batched exchange", "MPI_Isend"),
}
LARGE_COLLECTIVES = ("all_gather", "reduce_scatter", "all_to_all", "broadcast")


def versus(ours: Contender, call: Call, peers: Sequence[Contender]) -> list[Entry]:
    return [Entry(ours, call, "ours"), *(Entry(peer, call) for peer in peers)]


def raw_gloo(call: Call) -> list[Entry]:
    """Gloo has a second thread, so it gets the better of its times with ranks bound to cores and not."""
    return [Entry(Gloo(True), call, variant="bound"), Entry(Gloo(False), call, variant="not bound")]


def all_reduce(setup: Setup) -> Section:
    mpis = every_mpi(setup)
    heats = []
    for call in map(Call, SIZES):
        blocking = versus(Tutti(), call, mpis)
        if call.size <= KIB:
            waited = [blocking[0], *(Entry(mpi, replace(call, nonblocking=1)) for mpi in mpis)]
            heats.append(Heat("std::vector", waited, "MPI_Iallreduce", must=2))
            must, aim = (0.7, 1.2) if call.size < KIB else (1.0, 1.7)
            heats.append(Heat("std::vector", blocking, "MPI_Allreduce", must, aim))
        else:
            heats.append(Heat("std::vector", blocking, "MPI_Allreduce", must=1.5, aim=2.5))
    return Section("all_reduce on shared memory", "speed-up", race(setup, heats))


def zeros(setup: Setup) -> Section:
    heats = []
    for size in (256 * KIB, 4 * MIB):
        entries = [Entry(Tutti(), Call(size, input="refilled", memory="shared"), "ours")]
        for mpi in every_mpi(setup):
            entries.append(Entry(mpi, Call(size, input="refilled"), variant="refilled"))
            entries.append(Entry(mpi, Call(size), variant="back to back"))
        heats.append(Heat("Group::zeros", entries, "MPI_Allreduce", must=4, aim=7))
    note = "Tutti's input is refilled before each call. Each MPI gets the better of its times with and without that."
    return Section("all_reduce of Group::zeros memory", "speed-up", race(setup, heats), [note])


def burst(setup: Setup) -> Section:
    heat = Heat("256 calls at once", versus(Tutti(), BURST, every_mpi(setup)), "MPI_Iallreduce", must=3, aim=5)
    return Section("Small all_reduces started together", "speed-up", race(setup, [heat]))


def versus_mpi(mpis: Sequence[Contender], call: Call, must: float, aim: float) -> Heat:
    work, theirs = WORKS[call.name]
    work += ", fresh input" if call.input == "fresh" else ""
    return Heat(work, versus(Tutti(), call, mpis), theirs, must, aim)


def short(setup: Setup) -> Section:
    mpis = every_mpi(setup)
    names = ("keyed", "receive_posted", "functional", "all_gather", "reduce_scatter", "all_to_all", "broadcast_in_turn")
    heats = [versus_mpi(mpis, Call(0, "barrier"), 0.7, 1.2)]
    for size, targets, message_targets in ((8, (0.7, 1.2), (0.5, 1.0)), (KIB, (1.0, 1.7), (0.75, 1.3))):
        heats += [versus_mpi(mpis, Call(size, name), *targets) for name in names]
        heats += [versus_mpi(mpis, Call(size, name), *message_targets) for name in ("ping_pong", "exchange")]
    heats.append(versus_mpi(mpis, Call(KIB, "late"), 0.5, 1))
    note = "Each rank is the root in turn. A late peer's time is what the call adds to its 100 µs."
    return Section("Short calls", "speed-up", race(setup, heats), [note])


def collectives(setup: Setup) -> Section:
    mpis = every_mpi(setup)
    heats = [versus_mpi(mpis, Call(4 * MIB, name), 1, 1.5) for name in LARGE_COLLECTIVES]
    for size in (64 * KIB, 4 * MIB):
        calls = [Call(size, "ping_pong"), Call(size, "functional")]
        calls += [Call(size, name, input="fresh") for name in ("all_gather", "all_reduce")]
        heats += [versus_mpi(mpis, call, 1.2, 2) for call in calls]
    return Section("Other long calls", "speed-up", race(setup, heats))


def shared(setup: Setup) -> Section:
    mpis = every_mpi(setup)
    calls = [
        Call(size, name, memory="shared") for size in (256 * KIB, 4 * MIB) for name in (*LARGE_COLLECTIVES, "send")
    ]
    heats = [versus_mpi(mpis, call, 1.5, 2) for call in calls]
    note = "Tutti's inputs and outputs are from Group::zeros, and MPI's are vectors. No input changes between calls."
    return Section("Other calls on shared tensors", "speed-up", race(setup, heats), [note])


def tcp(setup: Setup) -> Section:
    heats = []
    for call in map(Call, SIZES):
        entries = versus(Tutti(transport="tcp"), call, every_open_mpi(setup, over_tcp=True))
        if setup.ranks > 2:  # With one peer there is nothing to batch, and io_uring plays no part.
            entries.append(Entry(Tutti("Without io_uring", transport="tcp", io_uring="off"), call, "other"))
        if call.size < 64 * MIB:
            heats.append(Heat("TCP", entries, "Open MPI", must=1, aim=1.3))
        else:
            entries += raw_gloo(call) + ([Entry(PyTorch(setup.pytorch), call)] if setup.pytorch else [])
            heats.append(Heat("TCP", entries, "every peer", must=1.5, aim=2))
    notes = [] if setup.pytorch else ["PyTorch was skipped: it is not installed. See --pytorch."]
    return Section("all_reduce over loopback TCP", "speed-up", race(setup, heats), notes)


def oversubscribed(setup: Setup) -> Section:
    rows = []
    for ranks in (4, 8):
        ours, peers = Tutti(ranks=ranks, cpus=CROWDED_CPUS), every_open_mpi(setup, ranks=ranks, cpus=CROWDED_CPUS)
        heats = [Heat(f"{ranks} ranks", versus(ours, Call(size), peers), "Open MPI", must=1, aim=2) for size in SIZES]
        # The largest size takes as long as all the others, several times over.
        rows += race(setup, heats[:-1]) + race(replace(setup, rounds=math.ceil(setup.rounds * 3 / 5)), heats[-1:])
    return Section(f"all_reduce with more ranks than the {CROWDED_CPUS} CPUs", "speed-up", rows)


def half(setup: Setup) -> Section:
    heats = []
    for dtype in ("bf16", "f16"):
        for size in (256 * KIB, 4 * MIB, 64 * MIB):
            entries = [
                Entry(TuttiBench(), Call(size, dtype=dtype), "ours"),
                Entry(TuttiBench("Tutti on f32"), Call(size)),
            ]
            heats.append(Heat(dtype, entries, "f32", must=0.7, aim=0.9))
    return Section("all_reduce of 16-bit floats, beside f32 at equal bytes", "speed-up", race(setup, heats))


def gloo(setup: Setup) -> Section:
    ours = Tutti(backend="gloo")
    heats = [
        Heat("gloo backend", [Entry(ours, call, "ours"), *raw_gloo(call)], "raw Gloo", must=0.95, aim=1)
        for call in map(Call, (4 * MIB, 16 * MIB, 64 * MIB))
    ]
    unfused = TuttiBench("Tutti unfused", backend="gloo", options=("--fusion-bytes", "0"))
    heats.append(Heat("256 calls at once", versus(TuttiBench(backend="gloo"), BURST, [unfused]), "no fusion"))
    return Section("all_reduce on the gloo backend", "speed-up", race(setup, heats))


def decode(setup: Setup) -> Section:
    heats = []
    for width in (256, 1024, 4096):
        call = Call(4 * width, "decode")
        alone = Entry(Tutti("Computing alone", computes_only=True), call, "other")
        heats.append(Heat(f"64 layers, {width} wide", [*versus(Tutti(), call, every_mpi(setup)), alone]))
    note = "Each layer is a product with 16 columns on each rank, and then an all_reduce of the size shown."
    return Section("A tensor-parallel decode step", "speed-up", race(setup, heats), [note])
