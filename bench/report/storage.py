"""Writes results as JSON, and reads them back. Every later release must read what an earlier one wrote.

A new field with a default keeps the version, and older readers ignore it. Any other change raises the version, and
`load` then converts the older forms.
"""

import dataclasses
import json
import types
import typing
from pathlib import Path
from typing import Any, Literal

from report.results import Results, Row, Series

FORMAT = "tutti-bench-results"
FORMAT_VERSION = 1
# Figures outside these would overflow a ratio or a logarithmic axis, and no measurement gives one.
SMALLEST, LARGEST = 1e-30, 1e30


class BadResults(Exception):
    """Its text names the file, and what is wrong with it."""


def save(results: Results, path: Path) -> None:
    """Replaces the file at once, so that a run that is interrupted leaves a whole one."""
    stored = {"format": FORMAT, "format_version": FORMAT_VERSION, **dataclasses.asdict(results)}
    path.parent.mkdir(parents=True, exist_ok=True)
    builder = path.with_name(path.name + ".part")
    builder.write_text(layout(stored) + "\n", encoding="utf-8")
    builder.replace(path)


def layout(value: object, indent: str = "") -> str:
    """JSON with one series to a line."""
    inner = indent + "  "
    if isinstance(value, dict) and value and not isinstance(value.get("rounds"), list):
        lines = [f"{inner}{layout(key)}: {layout(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(inner + layout(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def load(path: Path) -> Results:
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise BadResults(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise BadResults(f"{path} is not JSON: {error}") from error
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise BadResults(f'{path} is not from ./dev bench: its "format" is not "{FORMAT}"')
    version = stored.get("format_version")
    if type(version) is not int or version != FORMAT_VERSION:
        raise BadResults(f"{path} has format_version {json.dumps(version)}, and this release reads {FORMAT_VERSION}")
    try:
        results: Results = parse(Results, stored, "")
    except ValueError as error:
        raise BadResults(f"{path} is broken: {error}") from error
    return results


def expect(holds: bool, place: str, what: str) -> None:
    if not holds:
        raise ValueError(f"{place.lstrip('.')} must be {what}")


def parse(form: Any, value: Any, place: str) -> Any:
    """`value` as the type `form`. Raises ValueError, with the `place` in the file, if it is not one."""
    origin, arguments = typing.get_origin(form), typing.get_args(form)
    if dataclasses.is_dataclass(form):
        return parse_record(form, value, place)
    if origin is types.UnionType:
        return None if value is None else parse(arguments[0], value, place)
    if origin is list:
        expect(isinstance(value, list), place, "a list")
        return [parse(arguments[0], item, f"{place}[{index}]") for index, item in enumerate(value)]
    if origin is dict:
        expect(isinstance(value, dict), place, "an object")
        return {parse(str, key, place): parse(arguments[1], item, f"{place}.{key}") for key, item in value.items()}
    if origin is Literal:
        expect(value in arguments, place, "one of " + ", ".join(arguments))
    elif form is float:
        is_number = type(value) in (int, float)
        expect(is_number and (value == 0 or SMALLEST < abs(value) < LARGEST), place, "a number of a sensible size")
    elif form is int:
        expect(type(value) is int and 0 < value < LARGEST, place, "a positive integer")
    else:
        expect(isinstance(value, str) and value.replace("\n", "").isprintable(), place, "printable text")
    return value


def parse_record(form: Any, value: Any, place: str) -> Any:
    expect(isinstance(value, dict), place, "an object")
    members = {}
    for member in dataclasses.fields(form):
        if member.name in value:
            members[member.name] = parse(member.type, value[member.name], f"{place}.{member.name}")
        else:
            has_default = member.default is not dataclasses.MISSING or callable(member.default_factory)
            expect(has_default, f"{place}.{member.name}", "given")
    record = form(**members)
    if isinstance(record, Series):
        expect(bool(record.rounds), f"{place}.rounds", "at least one figure")
        expect(record.role == "other" or min(record.rounds) >= 0, f"{place}.rounds", "0 or more")
        expect(len(record.placements) in (0, len(record.rounds)), f"{place}.placements", "one for each round")
    if isinstance(record, Row):
        expect(
            all(target is None or target > 0 for target in (record.must, record.aim)), f"{place}'s targets", "over 0"
        )
    return record
