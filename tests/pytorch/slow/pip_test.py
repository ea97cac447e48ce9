"""pip builds and installs the backend from this repository's last commit, with no index."""

import sys
import tempfile
import unittest
from pathlib import Path

from commands import PROGRAMS, STANDALONE, output_of

ROOT = Path(__file__).resolve().parents[3]


@unittest.skipUnless((ROOT / ".git").exists(), "this is no git checkout")
class Pip(unittest.TestCase):
    def test_install_from_a_git_url(self):
        with tempfile.TemporaryDirectory() as site:
            pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-cache-dir"]
            output_of(*pip, "--target", site, f"git+{ROOT.as_uri()}", seconds=3600, PYTHONPATH="")
            output = output_of(*STANDALONE, "--nproc-per-node=2", PROGRAMS / "add_up.py", "tutti", PYTHONPATH=site)
        expected = [f"rank {rank} of 2 put in {rank + 1} and got the sum 3" for rank in range(2)]
        self.assertCountEqual(output.splitlines(), expected)
