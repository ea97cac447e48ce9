"""Results as Markdown, aligned so that it also reads well in a terminal."""

from collections.abc import Sequence

from report.results import DIP_SHARE, Results, Row, Section, figure, find_dips, least, size_name


def table(head: Sequence[str], body: Sequence[Sequence[str]], text_columns: int) -> str:
    """Leaves out the columns that are empty. Those after the first `text_columns` are aligned to the right."""
    columns = []
    for index, cells in enumerate(zip(head, *body, strict=True)):
        if any(cells[1:]):
            width = max(3, *map(len, cells))
            is_text = index < text_columns
            title, *rest = (cell.ljust(width) if is_text else cell.rjust(width) for cell in cells)
            columns.append([title, "-" * (width - 1) + ("-" if is_text else ":"), *rest])
    return "\n".join("| " + " | ".join(line) + " |" for line in zip(*columns, strict=True))


def times(ratio: float | None, style: str = ".2f") -> str:
    return "" if ratio is None else f"{ratio:{style}}x"


def verdict(section: Section, row: Row) -> str:
    if section.ratio(row) is None:
        return ""
    if section.reaches(row, row.aim):
        return "aim met"
    if row.must is None:
        return "" if row.aim is None else "short of aim"
    return "must met" if section.reaches(row, row.must) else "MISSED"


def far_ratio(section: Section, row: Row) -> str:
    far = row.at("far")
    return times(section.ratio(far)) if far and row.placement == "near" else ""


def rows_table(section: Section) -> str:
    units: dict[str, set[str]] = {}
    for role in ("ours", "peer", "other"):
        for series in (each for row in section.rows for each in row.series if each.role == role):
            units.setdefault(series.name, set()).add(series.unit)

    def cell(row: Row, name: str) -> str:
        best = least(each for each in row.compared if each.name == name)
        return "" if best is None else figure(best.median) + (f" {best.unit}" if len(units[name]) > 1 else "")

    head = [
        "Work",
        "Against",
        "Size",
        *(f"{name} ({min(its)})" if len(its) == 1 else name for name, its in units.items()),
    ]
    head += ["Growth" if section.kind == "growth" else "Speed-up", "Cores", "When far", "Must", "Aim", "Verdict"]
    body = [
        [row.work, row.against, size_name(row.bytes) if row.bytes else "", *(cell(row, name) for name in units)]
        + [times(section.ratio(row)), row.placement or "", far_ratio(section, row)]
        + [times(row.must, "g"), times(row.aim, "g"), verdict(section, row)]
        for row in section.rows
    ]
    return table(head, body, text_columns=2)


def sweep_tables(sweep: Section) -> str:
    works = list(dict.fromkeys(row.work for row in sweep.rows))
    speeds = {(row.work, row.bytes): figure(speed) for row in sweep.rows if (speed := row.bandwidth())}
    sizes = sorted({row.bytes for row in sweep.rows if row.bytes})
    body = [[size_name(size), *(speeds.get((work, size), "") for work in works)] for size in sizes]
    parts = [table(["Size", *(f"{work} (GB/s)" for work in works)], body, text_columns=0)]

    rule = f"under {DIP_SHARE:.0%} of the best bandwidth from half its size up"
    dips = [[dip.row.label, size_name(dip.before.bytes or 0), f"{dip.share:.0%}"] for dip in find_dips(sweep)]
    if dips:
        parts += [f"Dips, where a size has {rule}:", table(["Dip", "Beside", "Share"], dips, text_columns=1)]
    else:
        parts.append(f"No dip: no size has {rule}.")
    return "\n\n".join(parts)


def section_text(section: Section) -> str:
    parts = [f"## {section.title}"]
    if section.rows:
        parts.append(sweep_tables(section) if section.kind == "sweep" else rows_table(section))
    if section.text:
        parts.append(f"```text\n{section.text}\n```")
    return "\n\n".join(parts + section.notes) + "\n"


def head_text(results: Results) -> str:
    facts = {"date": results.date, **results.hardware, **results.versions, **results.settings}
    return "## The run\n\n" + table(["What", "Value"], [list(fact) for fact in facts.items()], text_columns=2) + "\n"


def summary_text(results: Results) -> str:
    """Empty if no row has a target."""
    rows = [(each, row) for each in results.sections.values() for row in each.rows if each.ratio(row) is not None]
    musts = [(section, row) for section, row in rows if row.must is not None]
    aims = [section.reaches(row, row.aim) for section, row in rows if row.aim is not None]
    if not musts and not aims:
        return ""
    missed = [
        [row.label, row.against, times(section.ratio(row)), times(row.must, "g")]
        for section, row in musts
        if not section.reaches(row, row.must)
    ]
    parts = [
        "## Targets",
        f"Musts met: {len(musts) - len(missed)} of {len(musts)}. Aims met: {sum(aims)} of {len(aims)}.",
    ]
    if missed:
        parts.append(table(["Missed", "Against", "Ratio", "Must"], missed, text_columns=2))
    return "\n\n".join(parts) + "\n"
