"""Holds the manual to the tree: its links, its lists of names, and what its programs print."""

import os
import re
import shlex
import subprocess
import unittest
from pathlib import Path

from pages import ROOT, Block, blocks_of, files_in, is_excerpt, needs_compiling, pages, prose_of
from public_names import Name, public_names

REFERENCE = ROOT / "docs/reference.md"


def links_of(page: Path) -> list[str]:
    """Those that stay within the repository."""
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    links = re.findall(r'(?:\]\(|\bsrc=")([^)"\s]+)', prose)
    return [link for link in links if "://" not in link]


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page: Path, link: str) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def code_words(prose: str) -> set[str]:
    return {word for code in re.findall(r"`([^`]*)`", prose) for word in re.findall(r"\w+", code)}


def public_headers() -> list[str]:
    return [file.read_text("utf-8") for file in sorted(ROOT.glob("include/tutti/*.hpp*"))]


class Links(unittest.TestCase):
    maxDiff = None

    def test_every_link_resolves(self) -> None:
        broken = [f"{page.name}: {link}" for page in pages() for link in links_of(page) if not resolves(page, link)]
        self.assertEqual(broken, [])

    def test_the_readme_lists_every_page(self) -> None:
        readme, *others = pages()
        self.assertEqual([page.name for page in others if f"docs/{page.name}" not in links_of(readme)], [])


class Names(unittest.TestCase):
    maxDiff = None

    def test_the_reference_has_every_public_name(self) -> None:
        sections = [code_words(section) for section in prose_of(REFERENCE).split("\n## ")]
        missing = [
            f"{found.owner}::{found.name}"
            for header in public_headers()
            for found in public_names(header)
            if not any({found.owner or found.name, found.name} <= words for words in sections)
        ]
        self.assertEqual(sorted(missing), [])

    def test_the_reference_has_no_call_or_type_that_is_gone(self) -> None:
        words = set(re.findall(r"\w+", "".join(public_headers())))
        listed = re.findall(r"`(?:\w+::|\.)?([A-Z]\w+|\w+(?=[(<]))", prose_of(REFERENCE))
        self.assertEqual(sorted(set(listed) - words), [])

    def test_settings_has_every_variable(self) -> None:
        read = {name for file in files_in("src") for name in re.findall(r'"(TUTTI_\w+)"', file.read_text("utf-8"))}
        self.assertIn("TUTTI_INIT", read)
        self.assertEqual(read - code_words(prose_of(ROOT / "docs/settings.md")), set())

    def test_only_public_names_are_found(self) -> None:
        header = """
            #define TUTTI_MACRO 1
            namespace tutti {
            namespace detail { struct Hidden { int field; }; }
            enum class Kind : char { one = 1, two };
            template <class T> requires Small<T>
            class [[nodiscard]] Box : public Base<T> {
              int secret();
             public:
              Box() : first_(1), second_{2} {}
              bool operator<(const Box&) const;
              std::function<void(int)> hook{};
              int size() const { return helper(); }
             private:
              int first_;
            };
            using Alias = Box<int>;
            Work start(const Options& options = {});
            }
        """
        expected = {Name("", name) for name in ("TUTTI_MACRO", "Kind", "Box", "Alias", "start")}
        expected |= {Name("Kind", "one"), Name("Kind", "two")} | {Name("Box", name) for name in ("Box", "hook", "size")}
        self.assertEqual(public_names(header.strip()), expected)


class Code(unittest.TestCase):
    def test_an_excerpt_has_whole_lines_in_order(self) -> None:
        first, last = "#include <fmt/core.h>\n", "int main() { return tutti::run(quickstart); }\n"
        self.assertTrue(is_excerpt(Block("", 0, "cpp", f"{first}// ...\n  {last}")))
        for text in (first + last, f"{last}// ...\n{first}", last[4:]):
            self.assertFalse(is_excerpt(Block("", 0, "cpp", text)), text)

    def test_programs_print_what_the_pages_show(self) -> None:
        ran = set()
        for blocks in map(blocks_of, pages()):
            for block, following in zip(blocks, [*blocks[1:], None], strict=False):
                if block.is_program and needs_compiling(block):
                    with self.subTest(block.place):
                        self.check_run(block, following)
                    ran.add(block.page)
        self.assertIn("docs/tutorial.md", ran)

    def check_run(self, program: Block, console: Block | None) -> None:
        if console is None or console.language != "console":
            self.fail("a program needs a console block after it, with its command and its output")
        command, *shown = console.text.splitlines()
        words = shlex.split(command)
        self.assertEqual(words[:3], ["$", "tutti", "run"])
        # The last word is the program's name.
        arguments = [os.environ["TUTTI"], *words[2:-1], os.environ["PROGRAMS"], program.place]
        outcome = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        self.assertEqual(outcome.returncode, 0, outcome.stderr)
        self.assertEqual(sorted(outcome.stdout.splitlines()), sorted(shown))


if __name__ == "__main__":
    unittest.main()
