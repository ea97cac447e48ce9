"""Checks the direction of every #include in src/ and include/, and that they make no circle."""

import graphlib
import re
import unittest
from pathlib import Path

from pages import ROOT, files_in

# The folders of src/, lowest first. docs/architecture.md gives the job of each.
LAYERS = """
    base cuda tensor kernels async net store bootstrap transport control elastic algorithms call native backend
    scheduler trace operation runner fault world group functional mesh checkpoint testing cli plugins
""".split()
# What only src/ may include.
PRIVATE_LIBRARIES = ("gloo/", "nccl", "cuda", "liburing", "hwy/", "openssl/", "nlohmann/", "CLI/")


def includes_of(file: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include [<"](.*?)[>"]', file.read_text("utf-8"), re.MULTILINE)


def level_of(file: Path) -> int:
    layer = file.relative_to(ROOT / "src").parts[0]
    if layer not in LAYERS:
        raise AssertionError(f"src/{layer} has no place in LAYERS")
    return LAYERS.index(layer)


def module_of(file: Path) -> str:
    """A header and its source are one module."""
    return str(file.relative_to(ROOT).with_suffix(""))


def find_circle(uses: dict[str, set[str]]) -> list[str]:
    """Some modules that use each other in a circle, or none."""
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1])
    return []


class Layers(unittest.TestCase):
    def test_no_layer_includes_one_above_it(self) -> None:
        upward = [
            f"{file.relative_to(ROOT)}: {name}"
            for file in files_in("src")
            for name in includes_of(file)
            if name.startswith(".") or ((used := ROOT / "src" / name).is_file() and level_of(used) > level_of(file))
        ]
        self.assertEqual(upward, [])

    def test_no_modules_include_each_other_in_a_circle(self) -> None:
        uses: dict[str, set[str]] = {}
        for file in files_in("src") + files_in("include"):
            paths = [ROOT / folder / name for name in includes_of(file) for folder in ("src", "include")]
            used = {module_of(path) for path in paths if path.is_file()}
            uses.setdefault(module_of(file), set()).update(used - {module_of(file)})
        self.assertEqual(find_circle(uses), [])
        # The same graph with one include more, of the top from the bottom.
        uses["src/scheduler/scheduler"].add("src/world/world")
        self.assertIn("src/world/world", find_circle(uses))

    def test_only_the_binding_and_the_tutti_program_include_asio(self) -> None:
        with_asio = {
            str(file.relative_to(ROOT))
            for file in files_in("src") + files_in("include")
            if any(name.startswith(("asio", "boost")) for name in includes_of(file))
        }
        self.assertEqual(
            {name for name in with_asio if not name.startswith("src/cli/")}, {"include/tutti/asio/config.hpp"}
        )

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
