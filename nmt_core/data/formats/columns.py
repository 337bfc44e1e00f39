"""Which of a table's columns, or a record's keys, hold the two sides."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nmt_core.data.formats.reading import OTHER_LANGUAGES, File, Reading, Texts
from nmt_core.data.identification import prevailing
from nmt_core.data.languages import code_in, match, subtags

_ROLES = (
    {"source", "src", "original", "input"},
    {"target", "trg", "tgt", "translation", "translated", "reference", "output"},
)
_FILLERS = {"text", "texts", "sentence", "sentences", "segment", "string", "term", "phrase"}
_LANGUAGE = {"lang", "language", "locale"}
_PAIR_IN_NAME = re.compile(
    r"(?<![a-z])(?=([a-z]{2,3}(?:_[a-z]{2,4})?)(?:[-_]to[-_]|[-_.2])([a-z]{2,3}(?:_[a-z]{2,4})??)(?![a-z]))"
)
_NUMBER = re.compile(r"[-+\d.,:/ e]*")

Rows = Sequence[Sequence[str]]


class Columns(NamedTuple):
    source: int
    target: int
    languages: tuple[int, int] | None = None
    """The columns that give each row's own two languages."""

    def read(self, file: File, reading: Reading, row: Sequence[str]) -> Texts:
        if self.languages is None:
            yield row[self.source], row[self.target]
        elif all(codes := [row[column] for column in self.languages]):
            yield from reading.pick(file, dict(zip(codes, (row[self.source], row[self.target]), strict=True)))
        else:
            reading.skipped[OTHER_LANGUAGES] += 1


def _words(label: str) -> list[str]:
    return [
        word
        for word in re.findall(r"[^\W_]+", re.sub("(?<=[a-z]{3})(?=[A-Z])", " ", label).lower())
        if word not in _FILLERS
    ]


def _code(label: str, reading: Reading) -> str | None:
    bare = " ".join(word for word in _words(label) if not any(word in role for role in _ROLES))
    return code_in(label, reading.direction) or code_in(bare, reading.direction)


def named_columns(file: File, reading: Reading, header: Sequence[str], rows: Rows) -> Columns | None:
    """By the names in `header`, or None if it does not name both sides. `rows` is a sample of what follows."""
    if reading.columns:
        names, given = [label.strip().lower() for label in header], _given(file, reading)
        if all(isinstance(column, int) for column in given):
            return None
        if all(isinstance(column, int) or column.lower() in names for column in given):
            return Columns(*(one - 1 if isinstance(one, int) else names.index(one.lower()) for one in given))  # type: ignore[arg-type]
        return None
    codes = [_code(label, reading) for label in header]
    source, target = (match(code, filter(None, codes), reading.direction) for code in reading.direction)
    if source and target and source != target:
        return Columns(codes.index(source), codes.index(target))

    def find(role: set[str], extra: set[str]) -> int | None:
        words = [set(_words(label)) for label in header]
        return next(
            (at for at, own in enumerate(words) if own & role and own <= role | extra and (own & extra or not extra)),
            None,
        )

    (first, second), (first_code, second_code) = (
        [find(role, extra) for role in _ROLES] for extra in (set(), _LANGUAGE)
    )
    if first is None or second is None:
        return None
    if first_code is not None and second_code is not None:
        return Columns(first, second, (first_code, second_code))
    return _oriented(file, reading, [first, second], rows)


def unnamed_columns(file: File, reading: Reading, rows: Rows) -> Columns:
    """For a table whose header, if it has one, did not name both sides."""
    first, *rest = rows
    if reading.columns:
        given = _given(file, reading)
        if all(isinstance(column, int) and 0 < column <= len(first) for column in given):
            return Columns(int(given[0]) - 1, int(given[1]) - 1)
        refuse_columns(file, reading, first)
    numeric = [len(rest) > 1 and all(_NUMBER.fullmatch(row[at]) for row in rest) for at in range(len(first))]
    codes = [_code(label, reading) for label in first]
    names_a_side = any(match(code, filter(None, codes), reading.direction) for code in reading.direction)
    texts = [at for at, is_numeric in enumerate(numeric) if not is_numeric] if len(first) > 2 else [0, 1]
    has_header = names_a_side or any(
        is_numeric and cell.isidentifier() for is_numeric, cell in zip(numeric, first, strict=True)
    )
    if has_header or all(codes) or len(texts) < 2:
        refuse_columns(file, reading, first)
    return _oriented(file, reading, texts, rows)


def refuse_columns(file: File, reading: Reading, header: Sequence[str]) -> None:
    source, target = reading.direction
    shown = ", ".join(label[:30] for label in header[:20])
    file.refuse(
        f"cannot tell which of its columns ({shown}) hold {source} and {target}. Check the direction, or name them: "
        f"data.columns.{source}=NAME and data.columns.{target}=NAME, or their numbers from 1."
    )


def _given(file: File, reading: Reading) -> list[str | int]:
    if missing := [code for code in reading.direction if code not in reading.columns]:
        file.refuse(f"data.columns has no entry for {missing[0]}. Add it.")
    return [reading.columns[code] for code in reading.direction]


def _oriented(file: File, reading: Reading, candidates: list[int], rows: Rows) -> Columns:
    """By the languages of the text, or else by a pair in the file's name, or else in order."""
    direction, (first, second, *_) = reading.direction, candidates
    found = {at: prevailing(row[at] for row in rows) for at in candidates}
    wanted = [subtags(code)[0] for code in direction]
    source, target = (next((at for at in candidates if found[at] == language), None) for language in wanted)
    if source is not None and target is not None and source != target:
        if source > target:
            reading.note(f"{file.name}: its columns are swapped for {direction}, so column {source + 1} is the source")
        return Columns(source, target)
    for pair in _PAIR_IN_NAME.findall(file.path.name.lower()):
        sides = [match(code, pair, direction) for code in direction]
        if sides in ([*pair], [*pair[::-1]]):
            return Columns(first, second) if sides == [*pair] else Columns(second, first)
    if source != target and (source == second or target == first):
        reading.note(f"{file.name}: its columns are swapped for {direction}, so column {second + 1} is the source")
        return Columns(second, first)
    reading.by_position |= source == target
    return Columns(first, second)
