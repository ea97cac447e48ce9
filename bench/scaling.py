"""The sections that hold Tutti against itself: from one size to the next, at ten times the work, and in scopes."""

from dataclasses import replace

from commands import Words, output_of
from ours import NATIVE, Tutti
from race import CROWDED_CPUS, Call, Entry, Heat, Setup, race
from report.results import KIB, MIB, Row, Section, Series

# Ten times the work should cost ten times as much. It also outgrows a cache, which the must allows for.
GROWTH_MUST = 20
GROWTH_AIM = 12
# Resident memory is counted in batches of pages, so less than this is noise.
LEAST_MEBIBYTES = 0.25
# The most that a scope should add to a request, within a host.
SCOPE_MICROSECONDS = 1


def sweep_sizes(least: int, largest: int) -> list[int]:
    """Each power of two, and one element more than it and than each quarter of the way to the next."""
    powers = [64 << shift for shift in range((largest // 64).bit_length())]
    odd = [power * quarters // 4 + 4 for power in powers for quarters in range(4, 8)]
    return [size for size in sorted(powers + odd) if least <= size <= largest]


def sweep(setup: Setup) -> Section:
    """One curve for each way in which the thresholds are set."""
    curves = (
        ("std::vector", Tutti(), Call(0), 0, 64 * MIB),
        ("Group::zeros", Tutti(), Call(0, input="refilled", memory="shared"), KIB, 16 * MIB),
        ("4 ranks", Tutti(ranks=4, cpus=CROWDED_CPUS), Call(0), KIB, MIB),
        ("TCP", Tutti(transport="tcp"), Call(0), KIB, MIB),
    )
    heats = [
        Heat(work, [Entry(ours, replace(call, size=size), "ours")])
        for work, ours, call, least, largest in curves
        for size in setup.sizes or sweep_sizes(least, largest)
    ]
    rows = race(replace(setup, seconds=setup.seconds / 5), heats)
    note = "Bandwidth also falls where the ranks' tensors outgrow a cache, and that is listed as a dip too."
    return Section("Bandwidth of all_reduce by size", "sweep", rows, [note])


def cost(setup: Setup, calls: int, size: int, keys: str) -> tuple[float, float]:
    """The microseconds of a backlog, and the MiB that it adds."""
    output = output_of([setup.tutti, "run", "-n", setup.ranks, setup.programs / "growth", calls, size, keys], NATIVE)
    time, memory = map(float, output.split())
    return round(time, 1), max(memory, LEAST_MEBIBYTES)


def growth(setup: Setup) -> Section:
    cases = [("One call of 64 MiB", (1, 64 * MIB, "one-key"), (1, 640 * MIB, "one-key"))]
    for what, keys in (("pending calls", "one-key"), ("keys", "own-keys")):
        cases += [(f"{calls:,} {what}", (calls, 256, keys), (10 * calls, 256, keys)) for calls in (256, 2560)]
    rows = []
    for work, usual, tenfold in cases:
        rounds = [(cost(setup, *usual), cost(setup, *tenfold)) for _ in range(setup.rounds)]
        for index, (what, unit) in enumerate((("time", "µs"), ("memory added", "MiB"))):
            series = [
                Series("Ten times that", [large[index] for _, large in rounds], "ours", unit),
                Series("As stated", [small[index] for small, _ in rounds], "peer", unit),
            ]
            rows.append(Row(f"{work}: {what}", series, must=GROWTH_MUST, aim=GROWTH_AIM))
    note = f"The targets are upper limits. Memory is beyond the tensors, and counts as at least {LEAST_MEBIBYTES} MiB."
    return Section("Growth at ten times the work", "growth", rows, [note])


def scopes(setup: Setup) -> Section:
    rows, notes = [], []
    for link, transport, in_flight in (("Shared memory", "auto", 1), ("Shared memory", "auto", 64), ("TCP", "tcp", 1)):
        command: Words = [setup.tutti, "run", "-n", setup.ranks, setup.programs / "scopes", in_flight]
        outputs = [output_of(command, Tutti(transport=transport).variables) for _ in range(setup.rounds)]
        on_keys, in_scopes = ([float(output.split()[column]) for output in outputs] for column in (0, 1))
        added = Series("Added", [round(scope - key, 3) for key, scope in zip(on_keys, in_scopes, strict=True)])
        row = Row(
            f"{link}, {in_flight} in flight", [Series("On a key", on_keys), Series("In a scope", in_scopes), added]
        )
        rows.append(row)
        if transport == "auto":
            verdict = "meets" if added.median <= SCOPE_MICROSECONDS else "misses"
            notes.append(f"{row.work} {verdict} the target of {SCOPE_MICROSECONDS} µs added.")
    return Section("A request of four all_reduces of 8 B", "figures", rows, notes)
