"""What every reader is given, and where it notes what it passed over."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple, NoReturn

from nmt_core.data.direction import Direction
from nmt_core.data.languages import AmbiguousLanguageError, match, subtags
from nmt_core.data.lines import file_lines, opened
from nmt_core.errors import InputError

Texts = Iterator[tuple[str, str]]

UNTRANSLATED, FUZZY, OTHER_LANGUAGES = "untranslated", "fuzzy", "other_languages"
_MOST_NOTES = 20


class File(NamedTuple):
    name: str
    """What messages call it."""
    path: Path

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return opened(self.path, self.name)

    def refuse(self, cause: object, line: int | None = None) -> NoReturn:
        raise InputError(f"{self.name}{f', line {line}' * bool(line)}: {cause}") from None


@dataclass
class Reading:
    direction: Direction
    encoding: str = "utf-8"
    columns: Mapping[str, str | int] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    by_position: bool = False
    """Whether only their order said which side is which."""
    _sides: dict[tuple[str, ...], list[str | None]] = field(default_factory=dict)

    def lines(self, file: File) -> Iterator[str]:
        return file_lines(file.path, file.name, self.encoding)

    def note(self, text: str) -> None:
        if len(self.notes) < _MOST_NOTES:
            self.notes.append(text)

    def sides(self, file: File, labels: Iterable[str]) -> list[str | None]:
        """Which of one unit's language codes are the source's and the target's. A corpus may not mix variants."""
        labels = tuple(labels)
        if labels not in self._sides:
            try:
                self._sides[labels] = [match(code, labels, self.direction) for code in self.direction]
                for side, code in enumerate(self.direction):
                    match(code, filter(None, (chosen[side] for chosen in self._sides.values())), self.direction)
            except AmbiguousLanguageError as ambiguity:
                file.refuse(ambiguity)
        return self._sides[labels]

    def pick(self, file: File, texts: Mapping[str, str]) -> Texts:
        """The pair in a unit that has its texts by language, if it has one."""
        source, target = self.sides(file, texts)
        if source and target and source != target and texts[source].strip() and texts[target].strip():
            yield texts[source], texts[target]
        else:
            self.skipped[UNTRANSLATED if source or target else OTHER_LANGUAGES] += 1

    def languages_seen(self) -> list[str]:
        return sorted({subtags(label): label for labels in self._sides for label in labels}.values())
