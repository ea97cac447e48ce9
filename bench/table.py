"""Prints the benchmarks' tables."""

from collections.abc import Sequence

KIB = 1 << 10
MIB = 1 << 20


def size_name(size: int) -> str:
    return next(f"{size // unit} {name}" for unit, name in ((MIB, "MiB"), (KIB, "KiB"), (1, "B")) if size >= unit)


def print_table(rows: Sequence[Sequence[str]], text_columns: int) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("  ".join(f"{cell:{'<' if i < text_columns else '>'}{widths[i]}}" for i, cell in enumerate(row)))
