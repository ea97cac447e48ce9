"""Drives examples/http_service over loopback. Meson names the programs."""

import os
import select
import signal
import socket
import subprocess
import unittest
from http.client import HTTPConnection
from pathlib import Path

TUTTI, SERVICE = (os.environ[name] for name in ("TUTTI", "HTTP_SERVICE"))
TIMEOUT_SECONDS = 120
PRIMES_UP_TO = {0: 0, 2: 1, 3: 2, 100: 25, 1000: 168, 10_000: 1229, 1_000_000: 78_498}


def reply_on(connection: HTTPConnection) -> tuple[int, str]:
    response = connection.getresponse()
    return response.status, response.read().decode().strip()


class HttpService(unittest.TestCase):
    def start(self, ranks: int) -> None:
        # Each rank says who it is, and then becomes the service.
        script = 'echo "process $RANK $$" && exec "$0"'
        command = [TUTTI, "run", "-n", str(ranks), "--keep-going", "sh", "-c", script, SERVICE]
        self.job = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.addCleanup(self.job.kill)
        assert self.job.stdout is not None
        self.processes: dict[int, int] = {}
        self.port = 0
        while not self.port or len(self.processes) < ranks:
            words = self.job.stdout.readline().split()
            self.assertTrue(words, "the service ended before it listened")
            if words[0] == "process":
                self.processes[int(words[1])] = int(words[2])
            else:
                self.port = int(words[-1].removeprefix("127.0.0.1:"))

    def send(self, target: str, method: str = "GET") -> HTTPConnection:
        connection = HTTPConnection("127.0.0.1", self.port, TIMEOUT_SECONDS)
        self.addCleanup(connection.close)
        connection.request(method, target)
        return connection

    def freeze(self, rank: int) -> None:
        os.kill(self.processes[rank], signal.SIGSTOP)
        while "(stopped)" not in Path(f"/proc/{self.processes[rank]}/status").read_text("utf-8"):
            os.sched_yield()

    def test_many_requests_at_once_get_their_own_answers(self) -> None:
        for ranks in (1, 3):
            self.start(ranks)
            pending = [(self.send(f"/primes/{limit}"), count) for limit, count in list(PRIMES_UP_TO.items()) * 5]
            for connection, count in pending:
                self.assertEqual(reply_on(connection), (200, str(count)))
            os.kill(self.processes[0], signal.SIGTERM)
            self.assertEqual(self.job.wait(TIMEOUT_SECONDS), 0)

    def test_the_thread_serves_others_while_a_collective_is_pending(self) -> None:
        self.start(2)
        self.freeze(1)
        held = self.send("/primes/100")
        for _ in range(10):
            self.assertEqual(reply_on(self.send("/ranks")), (200, "2"))
        self.assertEqual(select.select([held.sock], [], [], 0)[0], [])
        os.kill(self.processes[1], signal.SIGCONT)
        self.assertEqual(reply_on(held), (200, "25"))

    def test_a_bad_request_harms_no_other(self) -> None:
        self.start(2)
        for limit in ("", "-1", "1x", "1000001", "9" * 30):
            self.assertEqual(reply_on(self.send(f"/primes/{limit}"))[0], 400, limit)
        self.assertEqual(reply_on(self.send("/"))[0], 404)
        self.assertEqual(reply_on(self.send("/ranks", "DELETE"))[0], 501)
        with socket.create_connection(("127.0.0.1", self.port), TIMEOUT_SECONDS) as connection:
            connection.sendall(b"not HTTP\r\n\r\n")
            self.assertEqual(connection.recv(1), b"")
        self.assertEqual(reply_on(self.send("/primes/100")), (200, "25"))

    def test_a_lost_rank_is_reported(self) -> None:
        self.start(2)
        os.kill(self.processes[1], signal.SIGKILL)
        status, text = reply_on(self.send("/primes/100"))
        self.assertEqual(status, 503)
        self.assertIn("rank 1", text)


if __name__ == "__main__":
    unittest.main()
