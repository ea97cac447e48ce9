"""Drives examples/inference_service through its line protocol, and kills its ranks."""

import os
import signal
import socket
import subprocess
import unittest

from inference_job import (
    CLIENT,
    KILLED,
    MAX_CONNECTIONS,
    PATIENCE_SECONDS,
    SERVICE,
    TUTTI,
    WIDTH,
    Service,
    listeners,
    request_of,
    run,
    wait_until,
)


class InferenceServiceTest(unittest.TestCase):
    requests = [request_of(seed) for seed in range(16)]

    def answers_of(self, service: Service) -> list[str]:
        answers = [service.control.ask(request) for request in self.requests]
        self.assertTrue(all(answer.startswith("ok ") for answer in answers), answers)
        self.assertEqual(len(set(answers)), len(answers))
        return answers

    def test_answers_equal_a_single_ranks(self) -> None:
        answers = []
        for ranks in (1, 2, 3):
            service = Service(self, ranks)
            answers.append(self.answers_of(service))
            service.check_load()
            self.assertEqual(service.status(), {"ranks": ranks, "in_flight": 0, "retries": 0})
            service.stop()
        self.assertEqual(answers[1:], [answers[0]] * 2)

    def test_requests_in_flight_outlive_every_worker(self) -> None:
        service = Service(self, 4)
        expected = self.answers_of(service)
        for deaths, rank in enumerate((2, 1, 3), start=1):
            connections = service.hold_up(rank, self.requests)
            os.kill(service.processes[rank], signal.SIGKILL)
            self.assertEqual([connection.reply() for connection in connections], expected)
            self.assertEqual(service.status(), {"ranks": 4 - deaths, "in_flight": 0, "retries": deaths * len(expected)})
            service.check_load()
        service.stop(KILLED)

    def test_two_workers_die_under_load(self) -> None:
        service = Service(self, 4)
        expected = self.answers_of(service)
        connections = [service.connect() for _ in self.requests]
        for connection, request in zip(connections, self.requests, strict=True):
            connection.send(b"\n".join([request] * 10))
        for turn in range(10):
            self.assertEqual([connection.reply() for connection in connections], expected)
            if turn == 0:
                os.kill(service.processes[1], signal.SIGKILL)
                os.kill(service.processes[3], signal.SIGKILL)
        wait_until(lambda: service.status()["ranks"] == 2)
        service.stop(KILLED)

    def test_requests_outlive_a_frozen_worker(self) -> None:
        service = Service(self, 3, timeout_seconds=5)
        expected = self.answers_of(service)
        connections = service.hold_up(1, self.requests)
        self.assertEqual([connection.reply() for connection in connections], expected)
        self.assertEqual(service.status(), {"ranks": 2, "in_flight": 0, "retries": len(expected)})
        os.kill(service.processes[1], signal.SIGKILL)
        service.stop(KILLED)

    def test_an_idle_service_shrinks_by_itself(self) -> None:
        service = Service(self, 3)
        service.check_load()  # Every worker has then finished starting.
        os.kill(service.processes[1], signal.SIGKILL)
        self.assertRegex(service.line(), "^going on with 2 ranks .*rank 1")
        service.check_load()
        service.stop(KILLED)

    def test_workers_are_replaced_under_load(self) -> None:
        service = Service(self, 3, restarts=4)
        for rank in (1, 2, 1, 2):
            # Each death has a client of its own, since a request that meets three is refused.
            with subprocess.Popen([CLIENT, str(service.port), "16", "3000"], stdout=subprocess.DEVNULL) as client:
                wait_until(lambda: service.status()["in_flight"] > 0 or client.poll() is not None)
                service.replace(rank)
            self.assertEqual(client.returncode, 0)
        service.stop()

    def test_every_rank_of_an_idle_service_is_replaced(self) -> None:
        service = Service(self, 3, restarts=3)
        for rank in range(3):
            service.replace(rank)
            service.check_load()
        service.stop()

    def test_workers_end_when_rank_0_dies(self) -> None:
        service = Service(self, 3)
        service.check_load()
        os.kill(service.processes[0], signal.SIGKILL)
        service.check_end(KILLED)

    def test_bad_requests_harm_nobody(self) -> None:
        service = Service(self, 2)
        good = self.requests[0]
        expected = service.control.ask(good)
        unknown = "a request is 'status', or 'infer' and 64 values"
        too_long = "the request is longer than 4096 bytes"
        connection = service.connect()
        for request, message in (
            (b"", unknown),
            (b"GET / HTTP/1.1\r", unknown),
            (b"status please", unknown),
            (b"infer", "the input has 0 values, not 64"),
            (good + b" 1", "the input has 65 values, not 64"),
            (b"infer 1 128", "a value is '128', not an integer from -127 to 127"),
            (b"infer 1.5", "a value is '1.5', not an integer from -127 to 127"),
            (b"infer 99999999999", "a value is '99999999999', not an integer from -127 to 127"),
            (b"infer \x00\xff", "a value is '??', not an integer from -127 to 127"),
            (good.ljust(4096), too_long),
            (b"x" * 1_000_000 + good, too_long),
        ):
            self.assertEqual(connection.ask(request), f"error {message}")
            self.assertEqual(connection.ask(good), expected)
        self.assertEqual(connection.ask(good.ljust(4094) + b"\r"), expected)

        service.connect().socket.sendall(good[:20])  # This client stalls, and the next ones hang up.
        for impatient in service.hold_up(1, self.requests):
            impatient.close()
        service.thaw(1)
        service.check_load()
        wait_until(lambda: service.status() == {"ranks": 2, "in_flight": 0, "retries": 0})
        service.stop()

    def test_a_client_may_end_its_output_before_it_reads(self) -> None:
        service = Service(self, 2)
        expected = self.answers_of(service)
        connections = service.hold_up(1, self.requests)
        for connection in connections:
            connection.socket.shutdown(socket.SHUT_WR)
        service.thaw(1)
        self.assertEqual([connection.reply() for connection in connections], expected)
        service.stop()

    def test_sigterm_to_every_rank_drains(self) -> None:
        service = Service(self, 3)
        expected = self.answers_of(service)
        connections = service.hold_up(1, self.requests)
        (listener,) = listeners(service.port)
        for process in service.processes:
            os.kill(process, signal.SIGTERM)
        self.assertEqual(service.control.reply(), "")  # An idle connection is closed.
        self.assertNotIn(listener, listeners(service.port))
        service.thaw(1)
        self.assertEqual([connection.reply() for connection in connections], expected)
        service.check_end(0)

    def test_connections_have_a_limit(self) -> None:
        service = Service(self, 1)
        connections = [service.connect() for _ in range(MAX_CONNECTIONS)]  # `control` is one more.
        self.assertEqual(connections[-1].reply(), "error the server has its limit of 512 connections")
        self.assertRegex(connections[-2].ask(b"status"), "^ok ")
        service.stop()

    def test_bad_command_lines(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as taken:
            port = taken.getsockname()[1]
            refusals = [(run(TUTTI, "run", "-n", 2, SERVICE, port), f"cannot listen on port {port}")]
        refusals += [(run(SERVICE, 65536), "PORT is '65536'"), (run(CLIENT), "usage: inference_client")]
        refusals += [(run(SERVICE, "--http"), "HTTP_PORT is ''" if os.environ["HAS_HTTP"] == "true" else "Boost")]
        for done, message in refusals:
            self.assertNotEqual(done.returncode, 0)
            self.assertIn(message, done.stderr)

    def test_the_client_refuses_a_wrong_answer(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as impostor:
            impostor.settimeout(PATIENCE_SECONDS)
            command = [CLIENT, str(impostor.getsockname()[1]), "1", "1"]
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client, impostor.accept()[0] as peer:
                peer.sendall(b"ok" + b" 0" * WIDTH + b"\n")
                self.assertIn("not the model's answer", client.communicate(timeout=PATIENCE_SECONDS)[1])
                self.assertEqual(client.returncode, 1)


if __name__ == "__main__":
    unittest.main()
