"""Drives examples/inference_service over HTTP, with requests that hang up, time out and throw."""

import os
import random
import re
import select
import shutil
import signal
import socket
import subprocess
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from inference_job import KILLED, MAX_CONNECTIONS, PATIENCE_SECONDS, Service, listeners, request_of, wait_until

INPUTS = [request_of(seed).removeprefix(b"infer ") for seed in range(64)]
TIMED_OUT = (504, "the deadline passed")
Reply = tuple[int, str]


def post(connection: HTTPConnection, index: int, fault: str = "", deadline_ms: int | str | None = None) -> None:
    headers = {"X-Inject-Fault": fault} if fault else {}
    if deadline_ms is not None:
        headers["X-Deadline-Ms"] = str(deadline_ms)
    connection.request("POST", "/infer", INPUTS[index], headers)


def reply_on(connection: HTTPConnection) -> Reply:
    response = connection.getresponse()
    return response.status, response.read().decode().removesuffix("\n")


def raw_post(index: int, headers: bytes = b"") -> bytes:
    return b"POST /infer HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (headers, len(INPUTS[index]), INPUTS[index])


def replies_until_closed(client: socket.socket) -> list[Reply]:
    with client.makefile("rb") as stream:
        found = re.findall(r"HTTP/1\.[01] (\d+) .*?\r\n\r\n([^\n]*)", stream.read().decode(), re.DOTALL)
    return [(int(status), text) for status, text in found]


class HttpService(Service):
    def __init__(self, test: unittest.TestCase, ranks: int, timeout_seconds: int = 3600, faults: bool = True) -> None:
        super().__init__(test, ranks, timeout_seconds, "--http", "0", *(["--inject-faults"] if faults else []))
        self.http_port = int(self.line().removeprefix("serving http://127.0.0.1:"))

    def client(self) -> HTTPConnection:
        return self.test.enterContext(closing(HTTPConnection("127.0.0.1", self.http_port, PATIENCE_SECONDS)))

    def send_raw(self, data: bytes) -> socket.socket:
        client = self.test.enterContext(socket.create_connection(("127.0.0.1", self.http_port), PATIENCE_SECONDS))
        client.sendall(data)
        return client

    def metrics_text(self) -> str:
        with closing(self.client()) as client:
            client.request("GET", "/metrics")
            status, text = reply_on(client)
        self.test.assertEqual(status, 200)
        return text + "\n"

    def metric(self, name: str) -> float:
        """The sum of the series that start with `name`."""
        values = [float(line.split()[-1]) for line in self.metrics_text().splitlines() if line.startswith(name)]
        self.test.assertTrue(values, name)
        return sum(values)

    def ended(self, outcome: str) -> float:
        return self.metric(f'inference_requests_total{{outcome="{outcome}"}}')

    def await_in_flight(self, count: int) -> None:
        wait_until(lambda: self.status()["in_flight"] == count)

    def heap_kib(self) -> list[int]:
        texts = (Path(f"/proc/{process}/status").read_text() for process in self.processes)
        return [int(text.partition("RssAnon:")[2].split()[0]) for text in texts]


class InferenceHttpTest(unittest.TestCase):
    right: list[Reply] = []

    def setUp(self) -> None:
        """The right answers are those of a single rank, to one request at a time."""
        if not self.right:
            service = Service(self, 1)
            self.right += [(200, service.control.ask(b"infer " + text).removeprefix("ok ")) for text in INPUTS]
            self.assertEqual(len(set(self.right)), len(INPUTS))
            service.stop()

    def check_serves(self, client: HTTPConnection) -> None:
        post(client, 0)
        self.assertEqual(reply_on(client), self.right[0])

    def test_a_request_fails_alone_in_its_batch(self) -> None:
        service = HttpService(self, 3)
        clients = [service.client() for _ in range(9)]
        for client in clients:
            self.check_serves(client)
        for fault in ("exception 0", "exception 2", "stall 0", "stall 2"):
            with self.subTest(fault):
                splits = service.metric("inference_split_batches_total")
                service.freeze(0)  # It then finds all the requests waiting, and batches them.
                for index, client in enumerate(clients):
                    post(client, index, fault if index == 4 else "")
                service.thaw(0)
                for index in (0, 1, 2, 3, 5, 6, 7, 8):
                    self.assertEqual(reply_on(clients[index]), self.right[index])
                self.assertGreater(service.metric("inference_split_batches_total"), splits)
                if fault.startswith("exception"):
                    status, text = reply_on(clients[4])
                    self.assertEqual(status, 500)
                    self.assertIn("an injected exception", text)
                else:
                    service.await_in_flight(1)
                    clients[4].close()
                    service.await_in_flight(0)  # Only the hang-up can end it within the hour.
                self.check_serves(clients[4])
        self.assertEqual((service.ended("failed"), service.ended("cancelled")), (2, 2))
        self.assertEqual(service.status(), {"ranks": 3, "in_flight": 0, "retries": 0})
        service.stop()

    def test_each_request_has_its_own_deadline_and_hang_up(self) -> None:
        service = HttpService(self, 2)
        patient, hasty, leaving = clients = [service.client() for _ in range(3)]
        for client in clients:
            self.check_serves(client)
        service.freeze(1)
        service.freeze(0)
        post(leaving, 3)
        post(patient, 1)
        post(hasty, 2, deadline_ms=20)
        service.thaw(0)
        self.assertEqual(reply_on(hasty), TIMED_OUT)
        leaving.sock.shutdown(socket.SHUT_WR)
        self.assertEqual(reply_on(leaving), (499, "the client hung up"))
        service.thaw(1)
        self.assertEqual(reply_on(patient), self.right[1])
        self.check_serves(hasty)
        service.stop()

    def test_10000_requests_of_which_a_third_fail(self) -> None:
        service = HttpService(self, 3)
        clients = [service.client() for _ in range(40)]

        def ask(client: HTTPConnection, number: int) -> str:
            choose = random.Random(number)
            index, rank = choose.randrange(len(INPUTS)), choose.randrange(3)
            kind = "ok" if number % 3 else ("cancelled", "timed_out", "failed")[number // 3 % 3]
            if kind == "ok":
                post(client, index)
                self.assertEqual(reply_on(client), self.right[index])
            elif kind == "cancelled":
                post(client, index, f"stall {rank}")
                self.assertEqual(select.select([client.sock], [], [], choose.choice((0, 0.001, 0.02)))[0], [])
                client.close()
            elif kind == "timed_out":
                post(client, index, f"stall {rank}", deadline_ms=choose.randint(1, 30))
                self.assertEqual(reply_on(client), TIMED_OUT)
            else:
                post(client, index, f"exception {rank}")
                self.assertEqual(reply_on(client)[0], 500)
            return kind

        def apply_load(numbers: range) -> Counter[str]:
            def converse(first: int) -> list[str]:
                return [ask(clients[first], number) for number in numbers[first :: len(clients)]]

            with ThreadPoolExecutor(len(clients)) as threads:
                return Counter(kind for kinds in threads.map(converse, range(len(clients))) for kind in kinds)

        sent = apply_load(range(2000))
        warm = service.heap_kib()
        sent += apply_load(range(2000, 10_000))
        wait_until(lambda: service.ended("cancelled") == sent["cancelled"])
        service.await_in_flight(0)
        growth = [after - before for before, after in zip(warm, service.heap_kib(), strict=True)]
        print(f"KiB of heap after 2,000 requests: {warm}, and growth over 8,000 more: {growth}")
        if os.environ["SANITIZERS"] == "none":  # A sanitizer holds on to freed memory.
            self.assertLess(max(growth), 1024)  # A worker's heap levels off about 750 KiB higher.

        self.assertEqual({kind: service.ended(kind) for kind in sent}, sent)
        self.assertGreater(service.metric("inference_split_batches_total"), 0)
        self.assertEqual(service.status(), {"ranks": 3, "in_flight": 0, "retries": 0})
        service.stop()

    def test_promtool_accepts_the_metrics(self) -> None:
        if not shutil.which("promtool"):
            self.skipTest("only this check needs promtool, which is in Debian's package prometheus")
        service = HttpService(self, 2)
        client = service.client()
        for fault, deadline_ms, status in (("", None, 200), ("exception 1", None, 500), ("stall 1", 20, 504)):
            post(client, 0, fault, deadline_ms)
            self.assertEqual(reply_on(client)[0], status)
        text = service.metrics_text()
        done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
        self.assertEqual((done.returncode, done.stdout + done.stderr), (0, ""))
        service.stop()

    def test_requests_and_metrics_outlive_a_worker(self) -> None:
        service = HttpService(self, 3)
        client = service.client()
        self.check_serves(client)
        calls = service.metric("tutti_calls_total")
        post(client, 1, "stall 2")  # The survivors have no rank 2.
        service.await_in_flight(1)
        os.kill(service.processes[1], signal.SIGKILL)
        self.assertEqual(reply_on(client), self.right[1])
        self.assertEqual((service.metric("inference_ranks"), service.metric("inference_retries_total")), (2, 1))
        self.assertGreater(service.metric("tutti_calls_total"), calls)
        service.stop(KILLED)

    def test_sigterm_drains(self) -> None:
        for signalled in (1, 3):
            service = HttpService(self, 3)
            self.check_serves(service.client())  # This client is then idle.
            unfinished = service.send_raw(raw_post(0)[:-1])
            service.freeze(1)
            held = [service.send_raw(raw_post(index)) for index in range(8)]
            service.await_in_flight(len(held))
            (listener,) = listeners(service.http_port)
            for process in service.processes[:signalled]:
                os.kill(process, signal.SIGTERM)
            self.assertEqual(replies_until_closed(unfinished), [(503, "the service is stopping")])
            self.assertNotIn(listener, listeners(service.http_port))
            service.thaw(1)
            self.assertEqual([replies_until_closed(client) for client in held], [[one] for one in self.right[:8]])
            service.check_end(0)

    def test_a_client_that_never_reads_does_not_stop_the_drain(self) -> None:
        service = HttpService(self, 1)
        client = service.send_raw(b"")
        client.settimeout(0.2)
        with self.assertRaises(TimeoutError):
            while True:
                client.sendall(b"GET /metrics HTTP/1.1\r\n\r\n" * 1000)
        self.check_serves(service.client())
        service.stop()

    def test_pipelined_requests_are_answered_in_order(self) -> None:
        service = HttpService(self, 2)
        service.freeze(1)
        client = service.send_raw(raw_post(0))
        service.await_in_flight(1)
        indices = [number % len(INPUTS) for number in range(1, 300)]  # More than the service buffers.
        with ThreadPoolExecutor() as threads:
            threads.submit(client.sendall, b"".join(map(raw_post, indices)) + raw_post(0, b"Connection: close\r\n"))
            service.thaw(1)
            self.assertEqual(replies_until_closed(client), [self.right[index] for index in (0, *indices, 0)])
        service.stop()

    def test_other_forms_of_request(self) -> None:
        service = HttpService(self, 1)
        client = service.client()
        client.request("POST", "/infer?from=test", iter([INPUTS[1][:50], INPUTS[1][50:] + b"\n"]))  # In chunks.
        self.assertEqual(reply_on(client), self.right[1])
        old = service.send_raw(raw_post(2).replace(b"HTTP/1.1", b"HTTP/1.0"))
        self.assertEqual(replies_until_closed(old), [self.right[2]])
        asking = service.send_raw(raw_post(3, b"Expect: 100-continue\r\nConnection: close\r\n").removesuffix(INPUTS[3]))
        self.assertEqual(asking.recv(100), b"HTTP/1.1 100 Continue\r\n\r\n")
        asking.sendall(INPUTS[3])
        self.assertEqual(replies_until_closed(asking), [self.right[3]])
        service.stop()

    def test_a_bad_request_leaves_its_connection_usable(self) -> None:
        service = HttpService(self, 2, faults=False)
        client = service.client()
        self.check_serves(client)
        first_socket = client.sock
        for deadline in ("", "0", "-5", "1.5", "soon", "86400001", "9" * 30):
            post(client, 0, deadline_ms=deadline)
            text = f"X-Deadline-Ms is '{deadline[:20]}', not an integer from 1 to 86400000"
            self.assertEqual(reply_on(client), (400, text))
        post(client, 0, "exception 1")
        self.assertEqual(reply_on(client), (403, "X-Inject-Fault needs the option --inject-faults"))
        for method, target, body, reply in (
            ("POST", "/infer", b"", (400, "the input has 0 values, not 64")),
            ("POST", "/infer", b"1 \xff", (400, "a value is '?', not an integer from -127 to 127")),
            ("GET", "/infer", None, (405, "the method is not allowed")),
            ("HEAD", "/metrics", None, (405, "")),
            ("GET", "/", None, (404, "try POST /infer or GET /metrics")),
        ):
            client.request(method, target, body)
            self.assertEqual(reply_on(client), reply)
        self.check_serves(client)
        self.assertIs(client.sock, first_socket)
        service.stop()

    def test_what_cannot_be_read_gets_a_status_and_is_closed(self) -> None:
        service = HttpService(self, 2)
        start = b"POST /infer HTTP/1.1\r\n"
        for data, status in (
            (b"not HTTP\r\n\r\n", 400),
            (start + b"Content-Length: -1\r\n\r\n", 400),
            (start + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
            (start + b"Content-Length: 4097\r\n\r\n" + b"1" * 4097, 413),
            (start + b"Content-Length: 5000000\r\n\r\n" + b"1" * 5_000_000, 413),
            (start + b"Transfer-Encoding: chunked\r\n\r\n" + b"1\r\n1\r\n" * 5000, 413),
            (start + b"Padding: " + b"x" * 100_000, 431),
            (raw_post(0, b"X-Inject-Fault: fire\r\nConnection: close\r\n"), 400),
        ):
            self.assertEqual([reply[0] for reply in replies_until_closed(service.send_raw(data))], [status], data[:60])
        self.check_serves(service.client())
        service.stop()

    def test_a_slow_client_is_turned_away(self) -> None:
        service = HttpService(self, 1, timeout_seconds=1)
        idle, *slow = (service.send_raw(raw_post(0)[:size]) for size in (0, 10, -1))
        for client in slow:
            self.assertEqual(replies_until_closed(client), [(408, "the request did not arrive in time")])
        self.assertEqual(replies_until_closed(idle), [])
        service.stop()

    def test_connections_have_a_limit(self) -> None:
        service = HttpService(self, 1)
        clients = [service.send_raw(b"") for _ in range(MAX_CONNECTIONS + 1)]
        self.assertEqual(replies_until_closed(clients[-1]), [(503, "the server has its limit of 512 connections")])
        clients[-2].sendall(raw_post(0, b"Connection: close\r\n"))
        self.assertEqual(replies_until_closed(clients[-2]), [self.right[0]])
        service.stop()


if __name__ == "__main__":
    unittest.main()
