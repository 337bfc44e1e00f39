"""Which of a table's columns, or a record's keys, hold the two sides."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from nmt_core.data.formats.reading import File, Reading, Texts
from nmt_core.data.identification import prevailing
from nmt_core.data.languages import code_in, match, subtags

_SOURCE = {"source", "src", "original", "input"}
_TARGET = {"target", "trg", "tgt", "translation", "translated", "reference", "output"}
_LANGUAGE = {"lang", "language", "locale"}
_FILLERS = {"text", "texts", "sentence", "sentences", "segment", "string", "term", "phrase"}
_CODE = r"[a-z]{2,3}(?:_[a-z]{2,4})??"
_PAIR_IN_NAME = re.compile(rf"(?<![a-z])(?=({_CODE})(?:[-_]to[-_]|[-_.2])({_CODE})(?![a-z]))")
_NUMBER = re.compile(r"[-+\d.,:/ ]*")
_BOILERPLATE = 16  # characters with which most cells of a column of credits begin

Rows = Sequence[Sequence[str]]


class Columns(NamedTuple):
    source: int
    target: int
    languages: tuple[int, int] | None = None
    """The columns that give each row's own two languages."""

    def read(self, file: File, reading: Reading, row: Sequence[str]) -> Texts:
        if self.languages is None:
            yield row[self.source], row[self.target]
        else:
            first, second = self.languages
            yield from reading.pick(file, {row[first]: row[self.source], row[second]: row[self.target]})


class ColumnFinder:
    def __init__(self, file: File, reading: Reading, rows: Rows) -> None:
        """`rows` is a sample, all of one width. It may begin with the header."""
        self._file = file
        self._reading = reading
        self._direction = reading.direction
        self._rows = rows
        body = rows[1:] if len(rows) > 2 else []
        self._numeric = {
            at for at, cells in enumerate(zip(*body, strict=True)) if any(cells) and all(map(_NUMBER.fullmatch, cells))
        }

    def by_header(self, header: Sequence[str]) -> Columns | None:
        """None if it does not name both sides."""
        if self._reading.columns:
            names, given = [label.strip().lower() for label in header], self._given()
            places = [one - 1 if isinstance(one, int) else _index(names, one.lower()) for one in given]
            is_named = any(isinstance(one, str) for one in given) and min(places) >= 0
            return Columns(places[0], places[1]) if is_named else None
        source, target = self._by_language(header)
        if min(source, target) >= 0 and source != target:
            return Columns(source, target)
        words = [_words(label) for label in header]
        texts, codes = (
            [
                _index([len(own) == size and bool(own & role) and own <= role | more for own in words], True)
                for role in (_SOURCE, _TARGET)
            ]
            for size, more in ((1, set[str]()), (2, _LANGUAGE))
        )
        if min(texts) < 0:
            return None
        return Columns(texts[0], texts[1], (codes[0], codes[1])) if min(codes) >= 0 else self._oriented(texts)

    def by_content(self) -> Columns:
        """For a table whose header, if it has one, did not name both sides."""
        first = self._rows[0]
        if self._reading.columns:
            source, target = (one - 1 if isinstance(one, int) else -1 for one in self._given())
            if min(source, target) < 0 or max(source, target) >= len(first):
                self.refuse(first)
            return Columns(source, target)
        has_header = (
            max(self._by_language(first)) >= 0
            or all(map(self._code, first))
            or any(first[at].isidentifier() for at in self._numeric)
        )
        texts = [at for at in range(len(first)) if len(first) == 2 or self._is_prose(at)]
        if has_header or len(texts) < 2:
            self.refuse(first)
        return self._oriented(texts)

    def refuse(self, header: Sequence[str]) -> NoReturn:
        source, target = self._direction
        shown = ", ".join(label[:30] for label in header[:20])
        self._file.refuse(
            f"cannot tell which of its columns ({shown}) hold {source} and {target}. Check the direction, or name "
            f"them: data.columns.{source}=NAME and data.columns.{target}=NAME, or their numbers from 1."
        )

    def _given(self) -> list[str | int]:
        if missing := [code for code in self._direction if code not in self._reading.columns]:
            self._file.refuse(f"data.columns has no entry for {missing[0]}. Add it.")
        return [self._reading.columns[code] for code in self._direction]

    def _code(self, label: str) -> str | None:
        bare = " ".join(word for word in _split(label) if word not in _FILLERS | _SOURCE | _TARGET)
        return code_in(label, self._direction) or code_in(bare, self._direction)

    def _by_language(self, header: Sequence[str]) -> list[int]:
        """Each side's column, or -1. A column of numbers called id or no is neither Indonesian nor Norwegian."""
        codes = [None if at in self._numeric else self._code(label) for at, label in enumerate(header)]
        return [_index(codes, match(code, filter(None, codes), self._direction) or "") for code in self._direction]

    def _is_prose(self, column: int) -> bool:
        """Not numbers, and not credits. The first two columns get the benefit of the doubt."""
        ((_, alike),) = Counter(row[column][:_BOILERPLATE] for row in self._rows).most_common(1)
        is_empty = not any(row[column] for row in self._rows)
        return not (column in self._numeric or is_empty or (column > 1 and alike > max(1, 0.8 * len(self._rows))))

    def _oriented(self, candidates: list[int]) -> Columns:
        """By the languages of both sides, or else by a pair in the file's name, or by one side's, or in order."""
        first, second, *_ = candidates
        found = {at: prevailing(row[at] for row in self._rows) for at in candidates}
        wanted = [subtags(code)[0] for code in self._direction]
        source, target = (next((at for at in candidates if found[at] == language), None) for language in wanted)
        if source is not None and target is not None and source != target:
            return self._noted(Columns(source, target))
        for pair in map(list, _PAIR_IN_NAME.findall(self._file.path.name.lower())):
            if (sides := [match(code, pair, self._direction) for code in self._direction]) in (pair, pair[::-1]):
                return Columns(first, second) if sides == pair else Columns(second, first)
        self._reading.by_position |= source == target
        is_swapped = source != target and (source == second or target == first)
        return self._noted(Columns(second, first) if is_swapped else Columns(first, second))

    def _noted(self, columns: Columns) -> Columns:
        if columns.source > columns.target:
            cause = f"its columns are swapped for {self._direction}, so column {columns.source + 1} is the source"
            self._reading.note(f"{self._file.name}: {cause}")
        return columns


def _split(label: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z]{3})(?=[A-Z])", " ", label).lower())


def _words(label: str) -> set[str]:
    return {*_split(label)} - _FILLERS


def _index(values: Sequence[object], wanted: object) -> int:
    return values.index(wanted) if wanted in values else -1
