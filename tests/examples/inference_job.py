"""Starts examples/inference_service for a test, and speaks its line protocol. Meson names the programs."""

import json
import os
import random
import signal
import socket
import subprocess
import time
import unittest
from collections.abc import Callable
from pathlib import Path

TUTTI, SERVICE, CLIENT = (os.environ[name] for name in ("TUTTI", "INFERENCE_SERVICE", "INFERENCE_CLIENT"))
PATIENCE_SECONDS = 120
WIDTH = 64
MAX_CONNECTIONS = 512
KILLED = 128 + signal.SIGKILL


def request_of(seed: int) -> bytes:
    return b"infer " + b" ".join(b"%d" % value for value in random.Random(seed).choices(range(-127, 128), k=WIDTH))


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never came to hold")
        time.sleep(0.002)


def run(*command: str | int) -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=PATIENCE_SECONDS)


def listeners(port: int) -> set[str]:
    """The inodes of the sockets that listen on a port. They tell the service from a program that has it later."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return {row[9] for row in rows if row[1] == f"0100007F:{port:04X}" and row[3] == "0A"}


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.replies = self.socket.makefile("rb")

    def send(self, request: bytes) -> None:
        self.socket.sendall(request + b"\n")

    def reply(self) -> str:
        return self.replies.readline().decode("ascii").removesuffix("\n")

    def ask(self, request: bytes) -> str:
        self.send(request)
        return self.reply()

    def close(self) -> None:
        self.replies.close()
        self.socket.close()


class Service:
    """A running job, which ends with the test. By default its calls never time out, so a slow host loses no rank."""

    def __init__(
        self, test: unittest.TestCase, ranks: int, timeout_seconds: int = 3600, *options: str, restarts: int = 0
    ) -> None:
        self.test = test
        launch = [TUTTI, "run", "-n", str(ranks), "--keep-going", "--max-restarts", str(restarts)]
        command = [*launch, SERVICE, "0", str(timeout_seconds), *options]
        self.launcher = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        test.enterContext(self.launcher)
        test.addCleanup(self.launcher.kill)
        self.processes = [int(self.line().removeprefix(f"rank {rank} is process ")) for rank in range(ranks)]
        self.port = int(self.line().removeprefix("listening on 127.0.0.1:"))
        self.control = self.connect()

    def line(self) -> str:
        assert self.launcher.stdout
        return self.launcher.stdout.readline()

    def connect(self) -> Connection:
        connection = Connection(self.port)
        self.test.addCleanup(connection.close)
        return connection

    def status(self) -> dict[str, int]:
        fields = (field.split("=") for field in self.control.ask(b"status").removeprefix("ok ").split())
        return {name: int(value) for name, value in fields}

    def replace(self, rank: int) -> None:
        """Kills a rank, and waits for the process that takes its place."""
        os.kill(self.processes[rank], signal.SIGKILL)
        self.processes[rank] = int(self.line_after(f"rank {rank} is process "))
        if rank == 0:
            self.port = int(self.line_after("listening on 127.0.0.1:"))
            self.control = self.connect()
        wait_until(lambda: self.status()["ranks"] == len(self.processes))

    def line_after(self, start: str) -> str:
        """The rest of the next line that has this start."""
        while not (line := self.line()).startswith(start):
            self.test.assertTrue(line, "the job has ended")
        return line.removeprefix(start)

    def freeze(self, rank: int) -> None:
        os.kill(self.processes[rank], signal.SIGSTOP)
        wait_until(lambda: "(stopped)" in Path(f"/proc/{self.processes[rank]}/status").read_text())

    def thaw(self, rank: int) -> None:
        os.kill(self.processes[rank], signal.SIGCONT)

    def hold_up(self, rank: int, requests: list[bytes]) -> list[Connection]:
        """Freezes a worker, so that the requests stay in flight."""
        self.freeze(rank)
        connections = [self.connect() for _ in requests]
        for connection, request in zip(connections, requests, strict=True):
            connection.send(request)
            if connection is connections[0]:  # The worker may have joined one batch, which if shared would be split.
                wait_until(lambda: self.status()["in_flight"] == 1)
        wait_until(lambda: self.status()["in_flight"] == len(requests))
        return connections

    def check_load(self) -> None:
        """The client compares each answer with that of the whole model."""
        done = run(CLIENT, "--json", self.port, 32, 200)
        self.test.assertEqual(done.returncode, 0, done.stderr)
        report = json.loads(done.stdout)
        self.test.assertEqual(report["requests"], 200)
        self.test.assertTrue(0 < report["p50_us"] <= report["p99_us"] and report["requests_per_second"] > 0, report)

    def check_end(self, status: int) -> None:
        """No rank may fail, apart from those that were killed."""
        _, errors = self.launcher.communicate(timeout=PATIENCE_SECONDS)
        self.test.assertEqual(self.launcher.returncode, status, errors)
        self.test.assertNotIn("exited with status", errors)

    def stop(self, status: int = 0) -> None:
        os.kill(self.processes[0], signal.SIGTERM)
        self.check_end(status)
