"""The sections that hold Tutti against its peers, with the speed-up that each row must reach and aims for."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ours import Tutti, TuttiDecode
from peers import Gloo, PyTorch, every_mpi, every_open_mpi
from race import CROWDED_CPUS, SIZES, Call, Contender, Entry, Heat, Setup, race
from report.results import KIB, MIB, Section

BURST = Call(256, nonblocking=256)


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
            heats.append(Heat("std::vector", blocking, "MPI_Allreduce", aim=1))
        else:
            heats.append(Heat("std::vector", blocking, "MPI_Allreduce", must=1.5, aim=2))
    return Section("all_reduce on shared memory", "speed-up", race(setup, heats))


def zeros(setup: Setup) -> Section:
    heats = []
    for size in (256 * KIB, 4 * MIB):
        entries = [Entry(Tutti(), Call(size, refills=True), "ours")]
        for mpi in every_mpi(setup):
            entries.append(Entry(mpi, Call(size, refills=True), variant="refilled"))
            entries.append(Entry(mpi, Call(size), variant="back to back"))
        heats.append(Heat("Group::zeros", entries, "MPI_Allreduce", must=4, aim=7))
    note = "Tutti's input is refilled before each call. Each MPI gets the better of its times with and without that."
    return Section("all_reduce of Group::zeros memory", "speed-up", race(setup, heats), [note])


def burst(setup: Setup) -> Section:
    heat = Heat("256 calls at once", versus(Tutti(), BURST, every_mpi(setup)), "MPI_Iallreduce", must=3, aim=5)
    return Section("Small all_reduces started together", "speed-up", race(setup, [heat]))


def collectives(setup: Setup) -> Section:
    calls = {
        "all_gather": "MPI_Allgather",
        "reduce_scatter": "MPI_Reduce_scatter_block",
        "all_to_all": "MPI_Alltoall",
        "broadcast": "MPI_Bcast",
    }
    heats = [
        Heat(name, versus(Tutti(), Call(4 * MIB, name), every_mpi(setup)), theirs, must=1, aim=1.5)
        for name, theirs in calls.items()
    ]
    return Section("Other collectives", "speed-up", race(setup, heats))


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
            entries = [Entry(Tutti(), Call(size, dtype=dtype), "ours"), Entry(Tutti("Tutti on f32"), Call(size))]
            heats.append(Heat(dtype, entries, "f32", must=0.7, aim=0.9))
    return Section("all_reduce of 16-bit floats, beside f32 at equal bytes", "speed-up", race(setup, heats))


def gloo(setup: Setup) -> Section:
    ours = Tutti(backend="gloo")
    heats = [
        Heat("gloo backend", [Entry(ours, call, "ours"), *raw_gloo(call)], "raw Gloo", must=0.95, aim=1)
        for call in map(Call, (4 * MIB, 16 * MIB, 64 * MIB))
    ]
    unfused = Tutti("Tutti unfused", backend="gloo", options=("--fusion-bytes", "0"))
    heats.append(Heat("256 calls at once", versus(ours, BURST, [unfused]), "no fusion"))
    return Section("all_reduce on the gloo backend", "speed-up", race(setup, heats))


def decode(setup: Setup) -> Section:
    heats = []
    for width in (128, 256, 1024):
        call = Call(4 * width, "decode")
        entries = [*versus(TuttiDecode(), call, every_mpi(setup)), *raw_gloo(call)]
        heats.append(Heat(f"64 layers of {width} x {width}", [*entries, Entry(TuttiDecode(sums=False), call, "other")]))
    note = "Each layer is a matrix-vector product, split by columns, and then an all_reduce of the size shown."
    return Section("A tensor-parallel decode step", "speed-up", race(setup, heats), [note])
