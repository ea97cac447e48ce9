"""Shows stored benchmark results as a user does, with `./dev bench --show`."""

import json
import statistics
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

DEV = Path(__file__).resolve().parents[2] / "dev"
SAMPLE = Path(__file__).with_name("results-v1.json")


def series(name: str, role: str, *rounds: object) -> dict[str, Any]:
    return {"name": name, "role": role, "rounds": rounds}


def with_rows(kind: str, *rows: dict[str, Any]) -> dict[str, Any]:
    return {**json.loads(SAMPLE.read_text()), "sections": {"made_up": {"title": "Title", "kind": kind, "rows": rows}}}


def cells(markdown: str) -> list[list[str]]:
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in markdown.splitlines() if line.startswith("|")]


class StoredResults(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def show(self, content: object, *options: str) -> subprocess.CompletedProcess[str]:
        """Paths are relative, since they must be taken from the caller's folder."""
        (self.folder / "stored.json").write_text(content if isinstance(content, str) else json.dumps(content))
        command = [str(DEV), "bench", "--show", "stored.json", *options]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def shown(self, content: object, *options: str) -> str:
        done = self.show(content, *options)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def test_version_1_gives_its_tables_and_plots(self) -> None:
        output = self.shown(SAMPLE.read_text(), "--plots", "pictures")
        sections = json.loads(SAMPLE.read_text())["sections"]
        for section in sections.values():
            self.assertIn(f"## {section['title']}\n", output)
            self.assertIn(section["text"], output)
        ours, *peers = (statistics.median(each["rounds"]) for each in sections["burst"]["rows"][0]["series"])
        ratio = f"{min(peers) / ours:.2f}x"
        self.assertIn(ratio, next(line for line in cells(output) if line[0] == "256 calls at once"))

        words = {
            plot.stem: list(ElementTree.parse(plot).getroot().itertext()) for plot in self.folder.glob("pictures/*.svg")
        }
        self.assertIn(ratio, words["headline"])
        self.assertIn(ratio, words["targets"])
        self.assertIn("Tutti, Group::zeros", words["bandwidth"])
        self.assertIn("64 layers of 256 x 256", words["decode"])

    def test_only_chooses_sections(self) -> None:
        output = self.shown(SAMPLE.read_text(), "--only", "burst,zeros", "decode")
        self.assertEqual(
            [line for line in output.splitlines() if line.startswith("## ")][1:-1],
            [
                "## all_reduce of Group::zeros memory",
                "## Small all_reduces started together",
                "## A tensor-parallel decode step",
            ],
        )

    def test_a_speed_up_is_over_the_best_median_of_any_peer(self) -> None:
        entries = [
            series("Tutti", "ours", 10, 1, 900),
            series("A", "peer", 30, 30, 2),
            series("B", "peer", 80),
            series("B", "peer", 25),
            series("Floor", "other", 5),
        ]
        targets = {"aim met": (2, 2.5), "must met": (2.5, 3), "MISSED": (3, 4)}
        rows = [{"work": "w", "series": entries, "must": must, "aim": aim} for must, aim in targets.values()]
        output = self.shown(with_rows("speed-up", *rows))
        for verdict, (must, aim) in targets.items():
            self.assertIn(["w", "10.0", "30.0", "25.0", "5.00", "2.50x", f"{must}x", f"{aim}x", verdict], cells(output))
        self.assertIn("Musts met: 2 of 3. Aims met: 1 of 3.", output)

    def test_near_rounds_are_compared_with_near_and_far_with_far(self) -> None:
        def line(ours: list[str], theirs: list[str]) -> list[str]:
            entries = [
                {**series("Tutti", "ours", 1, 10, 10), "placements": ours},
                {**series("A", "peer", 2, 2, 50), "placements": theirs},
            ]
            return cells(self.shown(with_rows("speed-up", {"work": "w", "series": entries})))[-1]

        near, far = "near", "far"
        self.assertEqual(line([near, far, far], [near, near, far]), ["w", "1.00", "2.00", "2.00x", near, "5.00x"])
        self.assertEqual(line([near, far, far], ["mixed", "mixed", far]), ["w", "10.0", "50.0", "5.00x", far])
        self.assertEqual(line([near] * 3, [far] * 3), ["w", "10.0", "2.00", "0.20x", "mixed"])

    def test_the_targets_of_growth_are_upper_limits(self) -> None:
        rows = [
            {"work": "w", "series": [series("Ten", "ours", ten), series("One", "peer", 1)], "must": 20}
            for ten in (10, 100)
        ]
        table = cells(self.shown(with_rows("growth", *rows)))
        self.assertIn(["w", "10.0", "1.00", "10.00x", "20x", "must met"], table)
        self.assertIn(["w", "100", "1.00", "100.00x", "20x", "MISSED"], table)

    def test_a_sweep_names_its_dips(self) -> None:
        def sweep(*times: float) -> str:
            points = zip((1024, 1028, 2048), times, strict=True)
            rows = [{"work": "w", "bytes": size, "series": [series("Tutti", "ours", time)]} for size, time in points]
            return self.shown(with_rows("sweep", *rows))

        self.assertEqual([line for line in cells(sweep(1, 2, 2)) if "%" in line[-1]], [["w, 1,028 B", "1 KiB", "50%"]])
        self.assertIn("No dip", sweep(1, 1.1, 2))

    def test_a_field_from_a_later_release_is_ignored(self) -> None:
        stored = json.loads(SAMPLE.read_text())
        stored["power"] = stored["sections"]["burst"]["rows"][0]["watts"] = [1]
        self.assertEqual(self.shown(stored), self.shown(SAMPLE.read_text()))

    def test_a_bad_file_gets_one_line_that_says_why(self) -> None:
        def with_rounds(*rounds: object) -> dict[str, Any]:
            return with_rows("speed-up", {"work": "w", "series": [series("Tutti", "ours", *rounds)]})

        place = "sections.made_up.rows[0]"
        cases: dict[str, object] = {
            "has format_version 2, and this release reads 1": {**with_rounds(1), "format_version": 2},
            "is not JSON": SAMPLE.read_text()[:500],
            "is not from ./dev bench": {"format_version": 1, "results": []},
            f"{place}.series must be given": with_rows("speed-up", {"work": "w"}),
            f"{place}.series[0].rounds must be at least one figure": with_rounds(),
            f"{place}.series[0].rounds[1] must be a number": with_rounds(1, "fast"),
            f"{place}.series[0].rounds[0] must be a number": with_rounds(float("nan")),
            "sections.made_up.kind must be one of": with_rows("pie"),
        }
        for complaint, content in cases.items():
            with self.subTest(complaint):
                done = self.show(content)
                self.assertEqual((done.returncode, done.stdout, done.stderr.count("\n")), (1, "", 1))
                self.assertIn("bench: stored.json ", done.stderr)
                self.assertIn(complaint, done.stderr)


if __name__ == "__main__":
    unittest.main()
