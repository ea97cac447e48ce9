"""What the installed wheel holds, and what it does beside another PyTorch than its own."""

import json
import re
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

import torch
from commands import SITE, TUTTI, output_of

RUNTIMES = r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so[.\d]*"
PYTORCHS = r"lib(c10|torch|torch_cpu|torch_python)\.so"

START_ON_TUTTI = """
import torch.distributed as dist
print("imported")
try:
    dist.init_process_group("tutti", store=dist.HashStore(), rank=0, world_size=1)
except Exception as error:
    print(error)
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
print("gloo started")
"""


class Wheel(unittest.TestCase):
    def binaries(self):
        found = [file for file in SITE.rglob("*") if file.is_file() and file.read_bytes().startswith(b"\x7fELF")]
        self.assertTrue(found)
        return found

    def test_binaries_need_only_the_runtimes_and_pytorch(self):
        binaries = self.binaries()
        for binary in binaries:
            needed = re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "--dynamic", binary, LC_ALL="C"))
            self.assertIn("libc.so.6", needed, binary)
            outside = set(needed) - {each.name for each in binaries}
            self.assertEqual([name for name in outside if not re.fullmatch(f"{RUNTIMES}|{PYTORCHS}", name)], [], binary)

    def test_binaries_hold_no_gloo(self):
        for binary in self.binaries():
            # The names of its types, and the paths in its assertions, survive stripping.
            self.assertEqual(re.findall(rb"N4gloo\w*|gloo/\w+[./]\w+", binary.read_bytes())[:5], [], binary)

    def test_the_tutti_command(self):
        self.assertRegex(output_of(TUTTI, "--version"), r"\d+\.\d+")

    def test_another_version_of_pytorch(self):
        with tempfile.TemporaryDirectory() as folder:
            site = shutil.copytree(SITE, Path(folder, "site"))
            record = site / "tutti_torch/built_for.json"
            record.write_text(json.dumps({**json.loads(record.read_text()), "torch": "1.99.0"}))
            output = output_of(sys.executable, "-c", START_ON_TUTTI, PYTHONPATH=site, GLOO_SOCKET_IFNAME="lo")
        self.assertRegex(output, r"(?s)^imported\n.*gloo started\n$")
        self.assertIn("1.99", output)
        self.assertIn(".".join(torch.__version__.split(".")[:2]), output)
