"""Writes the manual's C++ as two translation units. The compiler's messages name the page and the line.

Usage: extract_code.py FRAGMENTS.cpp PROGRAMS.cpp DEPFILE
"""

import re
import sys
from pathlib import Path

from pages import ROOT, Block, blocks_of, needs_compiling, pages, quotable_files

INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
# A line that can only be outside a function: a template, a type, a test case, or the head of a function.
DEFINITION = re.compile(
    r"^(template|struct|class|namespace|TEST_CASE)\b|^\w[\w:<>,&* ]*[ &*]\w+\(.*\)( noexcept)? \{", re.MULTILINE
)


def includes_of(blocks: list[Block]) -> str:
    return "".join(f"{line}\n" for block in blocks for line in INCLUDE.findall(block.text))


def body_of(block: Block) -> str:
    return f'#line {block.line} "{block.page}"\n{INCLUDE.sub("", block.text)}'


def as_definition(block: Block, name: str) -> str:
    if DEFINITION.search(block.text):
        return body_of(block)
    if re.search(r"^return ", block.text, re.MULTILINE):
        return f"int {name}() {{\n{body_of(block)}}}\n"
    return f"asio::awaitable<void> {name}() {{\n{body_of(block)}co_return;\n}}\n"


def fragments_unit(blocks: list[Block]) -> str:
    definitions = [as_definition(block, f"fragment_{index}") for index, block in enumerate(blocks)]
    return '#include "tree/context.hpp"\n' + includes_of(blocks) + "".join(definitions)


def programs_unit(blocks: list[Block]) -> str:
    """Each program has a namespace. The real `main` runs the one whose place is its argument."""
    unit = includes_of(blocks) + "#include <string_view>\n"
    choices = ""
    for index, block in enumerate(blocks):
        unit += f"namespace program_{index} {{\n{body_of(block)}}}\n"
        choices += f'if (place == "{block.place}") return program_{index}::main();\n'
    return unit + f"int main(int, char** words) {{\nconst std::string_view place = words[1];\n{choices}return 2;\n}}\n"


def main(fragments: Path, programs: Path, depfile: Path) -> None:
    blocks = [block for page in pages() for block in blocks_of(page) if needs_compiling(block)]
    fragments.write_text(fragments_unit([block for block in blocks if not block.is_program]), "utf-8")
    programs.write_text(programs_unit([block for block in blocks if block.is_program]), "utf-8")
    # The folder is listed so that a new page is noticed.
    inputs = [ROOT / "docs", *pages(), *quotable_files()]
    depfile.write_text(f"{fragments}: " + " ".join(str(path).replace(" ", "\\ ") for path in inputs) + "\n", "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
