"""The benchmark of examples/inference_service: its throughput and latency under its own load client."""

import json
import shlex
import subprocess

from commands import CommandFailed, output_of
from race import Setup
from report.results import Row, Section, Series

CONNECTIONS = (1, 8, 64)
REQUESTS = 10_000
LISTENING = "listening on 127.0.0.1:"
# The client's name for each figure, and then ours and the unit.
FIGURES = {"requests_per_second": ("Throughput", "requests/s"), "p50_us": ("p50", "µs"), "p99_us": ("p99", "µs")}


def service(setup: Setup) -> Section:
    """A row for each number of connections, which bounds the size of a batch. A wrong answer is an error."""
    section = Section(f"The inference service on {setup.ranks} ranks, with its client on the same CPUs")
    programs = setup.build / "examples/inference_service"
    command = [str(setup.tutti), "run", "-n", str(setup.ranks), str(programs / "inference_service")]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as job:
        try:
            announcement = next((line for line in job.stdout or () if line.startswith(LISTENING)), None)
            if announcement is None:
                raise CommandFailed(f"{shlex.join(command)}\nit ended without listening")
            client = [str(programs / "inference_client"), "--json", announcement.removeprefix(LISTENING).strip()]
            for count in CONNECTIONS:
                reports = [json.loads(output_of([*client, count, REQUESTS])) for _ in range(setup.rounds)]
                series = [
                    Series(name, [report[key] for report in reports], unit=unit)
                    for key, (name, unit) in FIGURES.items()
                ]
                section.rows.append(Row(f"{count} in flight", series))
        finally:
            job.terminate()
    return section
