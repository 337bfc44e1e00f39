"""Finding a parallel corpus from its path pattern, and reading its pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, Self

from nmt_core.data.direction import Direction
from nmt_core.data.downloads import download, is_url, without_secrets
from nmt_core.data.lines import file_lines
from nmt_core.data.text import normalise
from nmt_core.errors import InputError
from nmt_core.files import file_digest

_STRUCTURED = {".csv", ".json", ".jsonl", ".parquet", ".po", ".sgm", ".tmx", ".xlf", ".xliff", ".xml", ".zip"}


class Pair(NamedTuple):
    source: str
    target: str


class _Side(NamedTuple):
    name: str
    path: Path


@dataclass(frozen=True)
class Corpus:
    """Two line-aligned files."""

    source: _Side
    target: _Side
    encoding: str

    @classmethod
    def locate(cls, pattern: str, direction: Direction, cache: Path, encoding: str = "utf-8") -> Self:
        """Fill in {lang} and {pair}, and download what is a URL."""
        if "{lang}" not in pattern:
            raise InputError(
                f"{without_secrets(pattern)}: a corpus is two line-aligned files. Put {{lang}} where their "
                "names differ, as in train.{lang}.gz."
            )
        pairs = (str(direction), f"{direction.target}-{direction.source}")
        missing = []
        for candidate in dict.fromkeys(pattern.replace("{pair}", pair) for pair in pairs):
            locations = [candidate.replace("{lang}", language) for language in direction]
            source, target = (_find(location, cache) for location in locations)
            if source and target:
                return cls(source, target, encoding)
            missing.append(without_secrets(locations[bool(source)]))
        raise InputError(
            f"no data for {direction}: found no {' and no '.join(missing)}. Check the path and the direction."
        )

    def digest(self) -> list[str]:
        return [file_digest(side.path) for side in (self.source, self.target)]

    def __iter__(self) -> Iterator[Pair]:
        """Normalised pairs, line by line, empty sides included. Blank lines at the end do not count."""
        sides = self.source, self.target
        lines = zip_longest(*(file_lines(side.path, side.name, self.encoding) for side in sides))
        last_source = last_target = 0  # the last lines with text
        same_length = True
        for number, (source, target) in enumerate(lines, start=1):
            pair = Pair(normalise(source or ""), normalise(target or ""))
            same_length = source is not None and target is not None
            if any(pair):
                yield from [Pair("", "")] * (number - 1 - max(last_source, last_target))
                yield pair
                last_source = number if pair.source else last_source
                last_target = number if pair.target else last_target
        if last_source != last_target and not same_length:
            raise InputError(
                f"{self.source.name} has {last_source:,} lines but {self.target.name} has {last_target:,}. "
                "Line N of one must translate line N of the other."
            )
        if not (last_source or last_target):
            raise InputError(f"{self.source.name} and {self.target.name} are empty. Check the path.")


def _find(location: str, cache: Path) -> _Side | None:
    name = without_secrets(location)
    if formats := _STRUCTURED.intersection(Path(name.lower()).suffixes[-2:]):
        raise InputError(f"{name}: {formats.pop()} files are not supported. Export two line-aligned files.")
    path = download(location, cache) if is_url(location) else Path(location).expanduser()
    return _Side(name, path) if path and path.is_file() else None
