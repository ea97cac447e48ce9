"""The manual's pages, as prose and fenced blocks."""

import re
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"^ *```(\S*).*\n((?:.*\n)*?) *```$", re.MULTILINE)
GAP = "// ..."


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    @property
    def place(self) -> str:
        return f"{self.page}:{self.line}"

    @property
    def is_program(self) -> bool:
        return re.search(r"^int main\(", self.text, re.MULTILINE) is not None


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def prose_of(page: Path) -> str:
    return FENCE.sub("", page.read_text("utf-8"))


def blocks_of(page: Path) -> list[Block]:
    text = page.read_text("utf-8")
    return [
        Block(str(page.relative_to(ROOT)), text.count("\n", 0, found.start(2)) + 1, found[1], textwrap.dedent(found[2]))
        for found in FENCE.finditer(text)
    ]


def files_in(*folders: str) -> list[Path]:
    """The C++ files under these folders of the repository."""
    return sorted(file for folder in folders for file in (ROOT / folder).rglob("*.[ch]pp"))


def quotable_files() -> list[Path]:
    """Those that the tests compile, and that a page may therefore quote."""
    return files_in("examples", "include", "tests")


def _bare_lines(text: str) -> str:
    """Each line that has anything, without its indentation, between two line ends."""
    return "".join(f"\n{line.strip()}\n" for line in text.splitlines() if line.strip())


@cache
def _quotable_texts() -> list[str]:
    return [_bare_lines(file.read_text("utf-8")) for file in quotable_files()]


def is_excerpt(block: Block) -> bool:
    """Whether one compiled file has all of the block's lines, in order, with others between them only at a GAP."""
    pieces = _bare_lines(block.text).split(f"\n{GAP}\n")
    pattern = re.compile(".*?".join(map(re.escape, pieces)), re.DOTALL)
    return any(pattern.search(text) for text in _quotable_texts())


def needs_compiling(block: Block) -> bool:
    return block.language in ("cpp", "c++") and not is_excerpt(block)
