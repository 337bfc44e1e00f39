"""TSV and CSV, whatever the separator, with or without a header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from nmt_core.data.formats.columns import ColumnFinder
from nmt_core.data.formats.reading import File, Reading, Texts
from nmt_core.errors import InputError

_SAMPLE_LINES = 2000
_HEADER_WITHIN = 20  # rows; above it there may be a title
_MOST_MALFORMED = 0.1
_QUOTED = re.compile(r'"(?:[^"]|"")*"')

Row = tuple[int, list[str]]
"""Its first line's number, and its cells."""


def read_table(file: File, reading: Reading) -> Texts:
    lines = (line.replace("\r", " ") for line in reading.lines(file))
    sample = list(islice(lines, _SAMPLE_LINES))
    separator = _separator(file, sample)
    rows = _rows(file, chain(sample, lines), separator, _is_quoted(sample, separator))
    head = list(islice(rows, _SAMPLE_LINES))
    width = Counter(len(cells) for _, cells in head if len(cells) > 1).most_common(1)[0][0]
    finder = ColumnFinder(file, reading, [cells for _, cells in head if len(cells) == width])

    for titles, (_, header) in enumerate(head[:_HEADER_WITHIN]):
        if len(header) > 1 and (columns := finder.by_header(header)):
            width = len(header) if any(header[width:]) else max(width, columns.source + 1, columns.target + 1)
            del head[titles]
            break
    else:
        header, columns = [], finder.by_content()
        titles = next((place for place, (_, cells) in enumerate(head) if sum(map(bool, cells)) > 1), 0)
    for number, _ in head[:titles]:
        reading.note(f"{file.name}, line {number}: skipped as a title")

    count, malformed = 0, list[int]()
    for count, (number, cells) in enumerate(chain(head[titles:], rows), start=1):  # noqa: B007
        if len(cells) < width or any(cells[width:]):
            malformed.append(number)
            reading.note(f"{file.name}, line {number}: skipped, since it has {len(cells)} cells and not {width}")
        elif cells != header:
            yield from columns.read(file, reading, cells)
    reading.skipped["malformed_row"] += len(malformed)
    if len(malformed) > max(_HEADER_WITHIN, _MOST_MALFORMED * count):
        file.refuse(
            f"{len(malformed):,} of its rows do not have {width} cells, such as those at lines "
            f"{', '.join(map(str, malformed[:5]))}. Quote the cells that hold a {separator!r}."
        )


def _separator(file: File, sample: list[str]) -> str:
    """The one that gives the most rows of one width. Sentences have commas too, so a tab needs only half."""
    scores = {}
    for separator in "\t;|," if ".csv" in file.path.name.lower() else "\t;,":
        widths = Counter[int]()
        with suppress(InputError):  # the sample may end inside a quoted cell
            widths.update(len(cells) for _, cells in _rows(file, sample, separator, _is_quoted(sample, separator)))
        agreeing = max((count for width, count in widths.items() if width > 1), default=0)
        scores[separator] = agreeing * (2 if separator == "\t" else 1)
    best = max(scores, key=scores.__getitem__)
    filled = sum(bool(line.strip(" \t,;|")) for line in sample)
    if scores[best] <= (0 if best == "\t" or ".csv" in file.path.name.lower() else 0.8 * filled):
        file.refuse(
            "it is empty. Check the path."
            if not filled
            else "found no columns in it. If the sides are two files, put {lang} where their names differ, as in "
            "train.{lang}.gz."
        )
    return best


def _is_quoted(sample: list[str], separator: str) -> bool:
    """Between tabs, a quotation mark is usually just text. A spreadsheet's quoting shows by never being broken."""
    if separator != "\t":
        return True
    try:
        rows = [cells for cells in csv.reader((f"{line}\n" for line in sample), delimiter="\t", strict=True) if cells]
    except csv.Error:
        return False
    is_even = len({len(cells) for cells in rows if len(cells) > 1}) == 1
    is_needed = any("\n" in cell and "\t" not in cell for cells in rows for cell in cells)
    is_habit = len(rows) > 1 and all(
        _QUOTED.fullmatch(cell) for line in sample for cell in line.split("\t") if not cell.isdigit() and cell.strip()
    )
    return is_even and (is_needed or is_habit)


def _rows(file: File, lines: Iterable[str], separator: str, is_quoted: bool) -> Iterator[Row]:
    """Without the empty ones."""
    if not is_quoted:
        for number, line in enumerate(lines, start=1):
            if line.strip():
                yield number, [*map(_unquoted, line.split(separator))] if '""' in line else line.split(separator)
        return
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, strict=True, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        file.refuse(
            'a cell starts with a " that does not close at its end. Quote the cell, and double its own.', number
        )


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if '""' in cell[1:-1] and _QUOTED.fullmatch(cell) else cell
