"""The sections about what a real cluster needs: starting many ranks, heartbeats and encryption."""

import json
import math
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from commands import CommandFailed, output_of
from hosts import HOSTS, columns, few_rounds, output_on_link
from ours import Tutti
from race import SIZES, Call, Entry, Heat, Setup, race
from report.results import KIB, MIB, Row, Section, Series

RANKS_PER_HOST = 8
FEWEST_RANKS = 64
MORE_RANKS = (256, 1000)
LINK_MEGABITS = (1000, 10_000)
LINK_BYTES = 16 * MIB
TLS_SHARE = 0.5  # Of the plain speed, at least.
SKIPPED = "Skipped, for want of the right to make network namespaces."


def can_make_hosts() -> bool:
    try:
        output_of([HOSTS / "on_many_hosts.sh", 1, 1, "true"])
    except CommandFailed:
        return False
    return True


def time_start(setup: Setup, ranks: int) -> float:
    """The seconds from launching the first rank until the last has left a barrier."""
    with tempfile.NamedTemporaryFile() as launch:
        command = [HOSTS / "on_many_hosts.sh", str(ranks // RANKS_PER_HOST), str(ranks), setup.programs / "cluster"]
        started_at = float(output_of([*map(str, command), "start"], {"LAUNCH_TIME": launch.name}))
        return round(started_at - float(Path(launch.name).read_text()), 3)


def start_growth(setup: Setup) -> Section:
    section = Section(f"Starting ranks, {RANKS_PER_HOST} to a host, against starting {FEWEST_RANKS}", "growth")
    if not can_make_hosts():
        return replace(section, notes=[SKIPPED])
    rounds = [{ranks: time_start(setup, ranks) for ranks in (FEWEST_RANKS, *MORE_RANKS)} for _ in few_rounds(setup)]
    fewest = Series(f"{FEWEST_RANKS} ranks", [each[FEWEST_RANKS] for each in rounds], "peer", "s")
    for ranks in MORE_RANKS:
        more = Series("That many", [each[ranks] for each in rounds], "ours", "s")
        growth = ranks * math.log(ranks) / (FEWEST_RANKS * math.log(FEWEST_RANKS))
        section.rows.append(Row(f"{ranks:,} ranks", [more, fewest], must=round(growth, 1)))
    section.notes.append("The must is growth as n log n.")
    return section


def idle(setup: Setup) -> Section:
    section = Section("The share of a core that an idle world uses")
    if not can_make_hosts():
        return replace(section, notes=[SKIPPED])
    for hosts, ranks in ((1, 2), (1, 4), (4, 4), (32, 128)):
        command = [str(word) for word in (HOSTS / "on_many_hosts.sh", hosts, ranks, setup.programs / "cluster", "idle")]
        rounds = [[float(word) for word in output_of(command).split()] for _ in few_rounds(setup)]
        work = f"{ranks} ranks on {hosts} host{'s' if hosts > 1 else ''}"
        section.rows.append(Row(work, columns({"The busiest rank": "%", "All ranks": "%"}, rounds)))
    return section


def time_on_link(setup: Setup, megabits: int, tutti: Tutti) -> float:
    command = [str(word) for word in (setup.tutti, "bench", "--json", "--sizes", LINK_BYTES, "--seconds", 0.3)]
    return float(json.loads(output_on_link(megabits, command, tutti.variables))["results"][0]["time_us"])


def link_rows(setup: Setup, megabits: int, plain: Tutti, encrypted: Mapping[str, Tutti]) -> list[Row]:
    """A row for each of `encrypted`. They share the rounds of `plain`."""
    times: dict[Tutti, list[float]] = {each: [] for each in (plain, *encrypted.values())}
    for _ in range(setup.rounds):
        for each, rounds in times.items():
            rounds.append(time_on_link(setup, megabits, each))
    peer = Series(plain.name, times[plain], "peer")
    return [
        Row(
            f"A link of {megabits // 1000} Gb/s, {library}",
            [Series(each.name, times[each], "ours"), peer],
            LINK_BYTES,
            "plain TCP",
            must=TLS_SHARE,
        )
        for library, each in encrypted.items()
    ]


def tls(setup: Setup) -> Section:
    plain = Tutti("Plain", transport="tcp")
    under_tls = replace(plain, name="Under TLS", encryption="tls")
    encrypted = {"the system's OpenSSL": under_tls}
    if setup.openssl:
        version = output_of([setup.openssl / "bin/openssl", "version"]).split()[1]
        encrypted[f"OpenSSL {version}"] = replace(under_tls, openssl=setup.openssl)
    heats = [
        Heat(f"Loopback, {library}", [Entry(each, call, "ours"), Entry(plain, call)], "plain TCP", must=TLS_SHARE)
        for library, each in encrypted.items()
        for call in map(Call, SIZES)
        if call.size != KIB
    ]
    section = Section("all_reduce under TLS", "speed-up", race(setup, heats))
    if not can_make_hosts():
        return replace(section, notes=[f"The rows of links: {SKIPPED}"])
    for megabits in LINK_MEGABITS:
        section.rows += link_rows(setup, megabits, plain, encrypted)
    return section
