"""Runs the benchmarks' programs, with all their traffic on this host."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

TIMEOUT_SECONDS = 300

# Any data that uses a network stays on loopback. Open MPI runs as root, as in a container, only when told twice.
ENVIRONMENT = {
    "FI_TCP_IFACE": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "UCX_NET_DEVICES": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}

Words = Sequence[str | Path | int | float]


class CommandFailed(Exception):
    """Its text is the command on one line, and then what the command said."""


def output_of(command: Words, variables: Mapping[str, str] | None = None) -> str:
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


def on_cpus(count: int | None) -> Words:
    """What to put before a command to confine it to so many of our CPUs. Nothing for None."""
    if count is None:
        return []
    return ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:count]))]
