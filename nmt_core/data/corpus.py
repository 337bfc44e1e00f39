"""Finding a parallel corpus from its path pattern, and reading its pairs."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nmt_core.data.direction import LANGUAGE_CODE, Direction
from nmt_core.data.downloads import download, is_url, without_secrets
from nmt_core.data.formats.aligned import read_lines, read_segments
from nmt_core.data.formats.gettext import read_gettext
from nmt_core.data.formats.reading import File, Reading, Texts
from nmt_core.data.formats.records import read_json, read_json_lines, read_parquet
from nmt_core.data.formats.tables import read_table
from nmt_core.data.formats.xml import read_xml
from nmt_core.data.languages import AmbiguousLanguageError, match
from nmt_core.data.lines import DECOMPRESSORS
from nmt_core.data.splits import Pair
from nmt_core.data.text import normalise
from nmt_core.errors import InputError
from nmt_core.files import file_digest

Reader = Callable[..., Texts]

_BOTH_SIDES: dict[str, Reader] = {
    **dict.fromkeys(["tsv", "tab", "csv", "txt"], read_table),
    **dict.fromkeys(["jsonl", "ndjson"], read_json_lines),
    **dict.fromkeys(["tmx", "xlf", "xliff", "sdlxliff", "mqxliff", "mxliff", "xml"], read_xml),
    "json": read_json,
    "parquet": read_parquet,
    "po": read_gettext,
}
_ONE_SIDE: dict[str, Reader] = {"txt": read_lines, **dict.fromkeys(["sgm", "sgml", "xml"], read_segments)}
_UNSUPPORTED = {
    *("7z", "rar", "tar", "tgz", "zip", "zst"),
    *("doc", "docx", "htm", "html", "numbers", "ods", "odt", "pdf", "rtf", "xls", "xlsx"),
    *("arrow", "mo", "pkl", "properties", "sdltm", "srt", "tbx", "vtt", "yaml", "yml"),
}


@dataclass(frozen=True)
class Corpus:
    parts: list[tuple[File, ...]]
    """Each is a file with both sides, or a file for each side."""
    direction: Direction
    encoding: str
    columns: Mapping[str, str | int]

    @classmethod
    def locate(
        cls,
        pattern: str,
        direction: Direction,
        cache: Path,
        encoding: str = "utf-8",
        columns: Mapping[str, str | int] = {},
    ) -> Self:
        """Fill in {lang}, {pair} and *, and download what is a URL."""
        pairs = (str(direction), f"{direction.target}-{direction.source}")
        languages, missing = direction if "{lang}" in pattern else [""], []
        for candidate in dict.fromkeys(pattern.replace("{pair}", pair) for pair in pairs):
            sides = [find_files(candidate, language, direction, cache) for language in languages]
            if len(sides[0]) == len(sides[-1]) > 0:
                corpus = cls(list(zip(*sides, strict=True)), direction, encoding, columns)
                for part in corpus.parts:
                    _reader(part)
                return corpus
            fewer = min(zip(languages, sides, strict=True), key=lambda side: len(side[1]))[0]
            missing.append("partner for every " * all(sides) + without_secrets(candidate.replace("{lang}", fewer)))
        raise InputError(
            f"no data for {direction}: found no {' and no '.join(missing)}. Check the path and the direction."
        )

    @property
    def name(self) -> str:
        return self.parts[0][0].name

    def digest(self) -> list[list[str]]:
        """A name matters only where it could say how a file is read."""
        return [
            [_format(part[0]), *(file_digest(file.path) for file in part)] + [part[0].path.name] * (len(part) == 1)
            for part in self.parts
        ]

    def reading(self) -> Reading:
        return Reading(self.direction, self.encoding, self.columns)

    def is_read_by_position(self) -> bool:
        with suppress(InputError):  # a faulty file fails its own direction, later
            next(self.read(reading := self.reading()))
        return reading.by_position

    def __iter__(self) -> Iterator[Pair]:
        return self.read(self.reading())

    def read(self, reading: Reading) -> Iterator[Pair]:
        """Normalised pairs, before any filtering. What was skipped is noted in `reading`."""
        pair = None
        for part in self.parts:
            try:
                for source, target in _reader(part)(*part, reading):
                    yield (pair := Pair(normalise(source), normalise(target)))
            except (AmbiguousLanguageError, RecursionError) as cause:
                part[0].refuse(cause)
        if pair is None:
            skipped = ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in (+reading.skipped).items())
            found = ", ".join(reading.languages_seen()[:20])
            raise InputError(
                f"{self.name} has no translated {self.direction} pair (skipped: {skipped or 'nothing'}"
                f"{f'; its languages: {found}' * bool(found)}). Check the file and the direction."
            )


def _format(file: File) -> str:
    """Its name's ending, before any for compression. An unknown one, such as a language code, means text."""
    endings = [ending.lower() for ending in file.path.suffixes if ending.lower() not in DECOMPRESSORS]
    known = {*_BOTH_SIDES, *_ONE_SIDE, *_UNSUPPORTED}
    return endings[-1][1:] if endings and endings[-1][1:] in known else "txt"


def _reader(part: tuple[File, ...]) -> Reader:
    file, ending = part[0], _format(part[0])
    if reader := (_BOTH_SIDES if len(part) == 1 else _ONE_SIDE).get(ending):
        return reader
    if ending in _BOTH_SIDES:
        cause = "hold both sides, so name it without {lang}. {pair} stands for the direction"
    elif ending in _ONE_SIDE:
        cause = "hold one side. Put {lang} and * where the two files' names differ"
    else:
        cause = "are not supported. Unpack it, or export it as text, TSV, CSV, JSON, Parquet, TMX, XLIFF or PO"
    raise InputError(f"{file.name}: .{ending} files {cause}.")


def find_files(pattern: str, language: str, direction: Direction, cache: Path) -> list[File]:
    """With {lang} as this language: as written, or else in any case or with its region."""
    location = pattern.replace("{lang}", language)
    if is_url(location):
        return [File(without_secrets(location), path)] if (path := download(location, cache)) else []
    if (path := Path(location).expanduser()).is_file():
        return [File(location, path)]
    found = files_by_placeholder(str(Path(pattern).expanduser()))
    try:
        code = match(language, (fields["lang"] for fields in found.values()), direction) if language else None
    except AmbiguousLanguageError as ambiguity:
        raise InputError(f"{pattern}: {ambiguity}") from None
    return [File(name, Path(name)) for name, fields in found.items() if fields.get("lang") == code]


def files_by_placeholder(pattern: str) -> dict[str, dict[str, str]]:
    """The local files that match a pattern, each with what its {lang} and {pair} stood for."""
    shape = re.escape(pattern).replace(r"\*", "[^/]*?")
    for name, form in (
        ("lang", f"{LANGUAGE_CODE}(?:-[A-Za-z0-9]{{2,4}})?"),
        ("pair", f"{LANGUAGE_CODE}-{LANGUAGE_CODE}"),
    ):
        placeholder = re.escape(f"{{{name}}}")
        shape = shape.replace(placeholder, f"(?P<{name}>{form})", 1).replace(placeholder, f"(?P={name})")
    paths = glob.glob(re.sub(r"\{lang\}|\{pair\}|\[\*\]", "*", glob.escape(pattern)))  # noqa: PTH207
    return {
        path: hit.groupdict() for path in sorted(paths) if (hit := re.fullmatch(shape, path)) and Path(path).is_file()
    }
