"""Checks the direction of every #include in src/ and include/."""

import re
import unittest
from pathlib import Path

from pages import ROOT, files_in

# The folders of src/, lowest first. docs/architecture.md gives the job of each.
LAYERS = (
    "base cuda tensor kernels rendezvous transport algorithms backend engine store group functional mesh testing cli"
).split()
# What only src/ may include.
PRIVATE_LIBRARIES = ("gloo/", "nccl", "cuda", "liburing", "hwy/", "openssl/", "nlohmann/", "CLI/")


def includes_of(file: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include [<"](.*?)[>"]', file.read_text("utf-8"), re.MULTILINE)


def level_of(file: Path) -> int:
    layer = file.relative_to(ROOT / "src").parts[0]
    if layer not in LAYERS:
        raise AssertionError(f"src/{layer} has no place in LAYERS")
    return LAYERS.index(layer)


def reached_from(file: Path) -> set[str]:
    """All that it includes, itself or through Tutti's headers."""
    reached: set[str] = set()
    unread = [file]
    while unread:
        for name in set(includes_of(unread.pop())) - reached:
            reached.add(name)
            unread += [path for path in (ROOT / "src" / name, ROOT / "include" / name) if path.is_file()]
    return reached


class Layers(unittest.TestCase):
    def test_no_layer_includes_one_above_it(self) -> None:
        upward = [
            f"{file.relative_to(ROOT)}: {name}"
            for file in files_in("src")
            for name in includes_of(file)
            if name.startswith(".") or ((used := ROOT / "src" / name).is_file() and level_of(used) > level_of(file))
        ]
        self.assertEqual(upward, [])

    def test_asio_begins_at_the_engine(self) -> None:
        # Every public header of the layers above has Asio too, so this also keeps those out of the layers below.
        with_asio = [file for file in files_in("src") if any(name.startswith("asio") for name in reached_from(file))]
        lowest = min(with_asio, key=level_of)
        self.assertEqual(LAYERS[level_of(lowest)], "engine", lowest)

    def test_public_headers_include_nothing_private(self) -> None:
        private = [
            f"{file.relative_to(ROOT)}: {name}"
            for file in files_in("include")
            for name in includes_of(file)
            if name.startswith(PRIVATE_LIBRARIES) or (ROOT / "src" / name).is_file()
        ]
        self.assertEqual(private, [])


if __name__ == "__main__":
    unittest.main()
