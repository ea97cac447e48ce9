"""Tutti's checkpoints against Python's safetensors, each reading what the other wrote."""

import importlib
import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

# By name, since the linters run without them.
numpy = importlib.import_module("numpy")
safetensors = importlib.import_module("safetensors.numpy")


def run_job(scenario: str, path: Path) -> None:
    command = [os.environ["TUTTI"], "run", "-n", "3", os.environ["SCENARIO"], scenario]
    subprocess.run(command, env={**os.environ, "CHECKPOINT": str(path)}, check=True)


class Safetensors(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_python_puts_a_checkpoint_together(self) -> None:
        run_job("save_for_python", self.folder)
        index = json.loads((self.folder / "tutti-checkpoint.json").read_text("utf-8"))
        found = {}
        for name, entry in index["tensors"].items():
            whole = numpy.zeros(entry["shape"])
            for shard in entry["shards"]:
                file = self.folder / index["save"] / f"rank-{shard['rank']}.safetensors"
                place = tuple(slice(at, at + size) for at, size in zip(shard["offset"], shard["shape"], strict=True))
                whole[place] = safetensors.load_file(file)[name]
            found[name] = whole.ravel().tolist()
        self.assertEqual(found, {"w": list(range(1, 16)), "step": [7], "halves": [0.5, -2]})

    def test_load_reads_a_plain_file(self) -> None:
        tensors = {"größe": numpy.arange(20, dtype="float32").reshape(4, 5), "flag": numpy.array(True)}
        safetensors.save_file(tensors, self.folder / "model.safetensors", metadata={"format": "np"})
        run_job("load_from_python", self.folder / "model.safetensors")


if __name__ == "__main__":
    unittest.main()
