"""Draws results. A plot whose sections were not run is left out."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from report.results import Results, Row, Section, figure, find_dips, size_name
from report.svg import BLUE, GREEN, INK, ORANGE, PURPLE, Picture, Scale, round_steps

HEADLINE_SECTIONS = ("all_reduce", "zeros", "burst", "short", "collectives")
TOP = 62  # Below the titles.
PITCH = 22  # From one bar to the next.


def rated_rows(sections: Sequence[Section]) -> list[tuple[Section, Row, float]]:
    return [(section, row, ratio) for section in sections for row in section.rows if (ratio := section.ratio(row))]


def setting(results: Results) -> str:
    machine = f"{results.hardware.get('processor', 'an unknown processor')}, {results.hardware.get('cpus', '?')} CPUs"
    rounds = results.settings.get("rounds", "?")
    return f"{machine}; one round" if rounds == "1" else f"{machine}; medians of {rounds} rounds"


def headline(results: Results) -> Picture | None:
    rows = rated_rows([results.sections[name] for name in HEADLINE_SECTIONS if name in results.sections])
    if not rows:
        return None
    bottom = TOP + PITCH * len(rows)
    title = "Tutti: times as fast as the fastest MPI"
    picture = Picture(bottom + 26, title, f"f32 on {results.settings.get('ranks', '?')} ranks; {setting(results)}")
    steps = round_steps(max(1.0, *(ratio for _, _, ratio in rows)))
    x = Scale(0, steps[-1], 330, picture.width - 60)
    for step in steps:
        picture.grid_line((x(step), TOP), (x(step), bottom))
        if abs(x(step) - x(1)) > 30:
            picture.text((x(step), bottom + 17), f"{step:g}x", "middle")
    picture.line([(x(1), TOP - 4), (x(1), bottom + 4)], width=1.5)
    picture.text((x(1), bottom + 17), "MPI", "middle", bold=True)
    for index, (_, row, ratio) in enumerate(rows):
        y = TOP + PITCH * (index + 0.5)
        colour = BLUE if ratio >= 1 else ORANGE
        picture.text((8, y + 4), row.label, bold=True)
        picture.text((x(0) - 10, y + 4), f"vs {row.against}", "end", size=12)
        picture.bar(x(0), x(ratio), y, colour)
        picture.text((x(max(ratio, 1)) + 6, y + 4), f"{ratio:.2f}x", colour=colour, bold=True)
    return picture


def targets(results: Results) -> Picture | None:
    sections = [section for section in results.sections.values() if section.kind == "speed-up"]
    rows = [(section, row, ratio) for section, row, ratio in rated_rows(sections) if row.must or row.aim]
    if not rows:
        return None
    bottom = TOP + PITCH * len(rows)
    key = "A tick is the must, a ring the aim, and an orange bar misses its must."
    picture = Picture(bottom + 26, "Every target: times as fast as the best peer", f"{key} {setting(results)}")
    values = [1.0, *(value for _, row, ratio in rows for value in (ratio, row.must, row.aim) if value)]
    low, high = math.ceil(math.log2(min(values))) - 1, math.floor(math.log2(max(values))) + 1
    x = Scale(2.0**low, 2.0**high, 450, picture.width - 20, is_logarithmic=True)
    for power in range(low, high + 1):
        picture.grid_line((x(2.0**power), TOP), (x(2.0**power), bottom))
        picture.text((x(2.0**power), bottom + 17), f"{2.0**power:g}x", "middle")
    picture.line([(x(1), TOP), (x(1), bottom)])
    for index, (section, row, ratio) in enumerate(rows):
        y = TOP + PITCH * (index + 0.5)
        colour = BLUE if section.reaches(row, row.must or row.aim) else ORANGE if row.must else INK
        if index and rows[index - 1][0] is not section:
            picture.grid_line((8, y - PITCH / 2), (x.end, y - PITCH / 2))
        picture.text((8, y + 4), row.label, bold=True)
        picture.text((x.start - 62, y + 4), row.against, "end", size=12)
        picture.text((x.start - 10, y + 4), f"{ratio:.2f}x", "end", colour, bold=True)
        picture.bar(x(1), x(ratio), y, colour, height=7)
        if row.must:
            picture.line([(x(row.must), y - 8), (x(row.must), y + 8)], width=2.5)
        if row.aim:
            picture.dot((x(row.aim), y), INK, radius=7, is_hollow=True)
    return picture


def curve(rows: Sequence[Row], of_peers: bool = False) -> list[tuple[int, float]]:
    """The best bandwidth at each size."""
    points = sorted(
        (row.bytes, speed) for row in rows if row.bytes and (speed := row.bandwidth("peer" if of_peers else "ours"))
    )
    return list(dict(points).items())


def bandwidth(results: Results) -> Picture | None:
    sweep = results.sections.get("sweep", Section(""))
    works = dict.fromkeys(row.work for row in sweep.rows)
    curves = {f"Tutti, {work}": curve([row for row in sweep.rows if row.work == work]) for work in works}
    sizes = [size for points in curves.values() for size, _ in points]
    if len(set(sizes)) < 2:
        return None
    peers = curve(results.sections.get("all_reduce", Section("")).rows, of_peers=True)
    curves["The fastest MPI"] = [point for point in peers if min(sizes) <= point[0] <= max(sizes)]

    picture = Picture(420, "Bandwidth of all_reduce, in GB/s", f"A ring marks a dip. {setting(results)}")
    steps = round_steps(max(speed for points in curves.values() for _, speed in points))
    x = Scale(min(sizes), max(sizes), 44, picture.width - 34, is_logarithmic=True)
    y = Scale(0, steps[-1], picture.height - 28, TOP + 24)
    for step in steps:
        picture.grid_line((x.start, y(step)), (x.end, y(step)))
        picture.text((x.start - 8, y(step) + 4), f"{step:g}", "end")
    for size in (4**power for power in range(32) if min(sizes) <= 4**power <= max(sizes)):
        picture.grid_line((x(size), y.start), (x(size), y.end))
        picture.text((x(size), y.start + 18), size_name(size), "middle")
    left = x.start
    for index, (name, points) in enumerate(pair for pair in curves.items() if pair[1]):
        colour = (BLUE, GREEN, PURPLE, INK)[index % 4] if name.startswith("Tutti") else ORANGE
        picture.line([(x(size), y(speed)) for size, speed in points], colour, width=2)
        for size, speed in points:
            picture.dot((x(size), y(speed)), colour, radius=2.5)
        picture.bar(left, left + 12, TOP + 4, colour, height=4)
        picture.text((left + 16, TOP + 8), name, colour=colour, bold=True)
        left += 24 + 7.2 * len(name)
    for size, speed in (point for dip in find_dips(sweep) for point in curve([dip.row])):
        picture.dot((x(size), y(speed)), INK, radius=6, is_hollow=True)
    return picture


def decode(results: Results) -> Picture | None:
    rows = [row for row in results.sections.get("decode", Section("")).rows if row.bandwidth()]
    if not rows:
        return None
    # Slowest first, so that the best variant of each library comes last, and stays.
    bests = [{each.name: each for each in sorted(row.compared, key=lambda each: -each.median)} for row in rows]
    height = TOP + PITCH * sum(len(best) + 1.5 for best in bests)
    picture = Picture(
        height, "A tensor-parallel decode step, in microseconds", f"Shorter is better. {setting(results)}"
    )
    y = TOP + PITCH / 2
    for row, best in zip(rows, bests, strict=True):
        picture.text((8, y + 4), row.work, bold=True)
        # Gloo can take a hundred times as long, and would leave the other bars too short to compare.
        longest = 2 * max(each.median for each in row.compared if each.role == "ours")
        x = Scale(0, longest, 150, picture.width - 170)
        for series in sorted(best.values(), key=lambda each: each.median):
            y += PITCH
            colour = {"ours": BLUE, "peer": ORANGE, "other": INK}[series.role]
            end = x(min(max(series.median, 0), longest))
            picture.text((x(0) - 10, y + 4), series.name, "end")
            picture.bar(x(0), end, y, colour)
            words = figure(series.median) + (" (off the scale)" if series.median > longest else "")
            picture.text((end + 6, y + 4), words, colour=colour, bold=True)
        y += 1.5 * PITCH
    return picture


def draw_plots(results: Results, folder: Path) -> Iterator[Path]:
    """Gives each file as it is written."""
    for draw in (headline, targets, bandwidth, decode):
        if picture := draw(results):
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{draw.__name__}.svg"
            path.write_text(picture.finish(), encoding="utf-8")
            yield path
