"""Starts programs as a user does, from a shell or under torchrun."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent / "programs"
SITE = Path(os.environ["WHEEL_SITE"])
TUTTI = SITE / "bin/tutti"
_script = Path(sys.executable).with_name("torchrun")
TORCHRUN = [_script] if _script.exists() else [sys.executable, "-m", "torch.distributed.run"]
STANDALONE = [*TORCHRUN, "--standalone", "--local-addr=127.0.0.1"]


@contextlib.contextmanager
def started(*words, seconds=120, **variables):
    """Yields a function that waits for the command to succeed, and returns what it wrote to its standard output."""
    words = list(map(str, words))
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            words, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, process_group=0
        )

        def finish():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            output.seek(0)
            errors.seek(0)
            if process.returncode != 0:
                how = "hung" if process.returncode is None else f"ended with status {process.returncode}"
                raise AssertionError(f"{' '.join(words)} {how}\n{output.read()}{errors.read()}")
            return output.read()

        try:
            yield finish
        finally:
            for number in (signal.SIGTERM, signal.SIGKILL):  # Only the first lets torchrun stop its ranks.
                if process.poll() is None:
                    os.killpg(process.pid, number)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(40)


def output_of(*words, **options):
    with started(*words, **options) as finish:
        return finish()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
