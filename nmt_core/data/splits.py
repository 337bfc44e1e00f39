"""Pairs, and prepared text on disk. Normalised text has no tab and no line end, so nothing is escaped."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

Row = Sequence[str]
"""A source, and then one reference or more."""


class Pair(NamedTuple):
    source: str
    target: str


def read_rows(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8", newline="\n") as file:
        yield from (line[:-1].split("\t") for line in file)


def read_pairs(path: Path) -> Iterator[Pair]:
    return (Pair(row[0], row[1]) for row in read_rows(path))


def write_rows(path: Path, rows: Iterable[Row], mode: str = "w") -> int:
    count = 0
    with path.open(mode, encoding="utf-8", newline="\n") as file:
        for row in rows:
            file.write("\t".join(row) + "\n")
            count += 1
    return count
