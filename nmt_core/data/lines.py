"""Lines of text from plain or compressed files.

A line feed ends a line. A carriage return does so only in a file with no line feed: elsewhere a stray one would
shift one side of a corpus against the other.
"""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

from nmt_core.errors import InputError

MAX_LINE_CHARACTERS = 1_000_000
DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")  # undecodable bytes arrive as these surrogates


def not_text(encoding: str) -> str:
    return (
        f"this is not {encoding} text. Save the file as UTF-8 or, for a corpus, set data.encoding "
        "(to utf-16 or cp1252, say)."
    )


@contextmanager
def opened(path: Path, name: str) -> Iterator[IO[bytes]]:
    """The decompressed bytes of a file, which messages call `name`."""
    try:
        with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name}: cannot be read ({cause}). Check that the file is there and whole.") from None


def file_lines(path: Path, name: str, encoding: str = "utf-8") -> Iterator[str]:
    with opened(path, name) as file:
        yield from stream_lines(file, name, encoding)


def stream_lines(stream: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="\n")
    for number, line in enumerate(_lines(text), start=1):
        if _NOT_TEXT.search(line):
            raise InputError(f"{name}, line {number}: {not_text(encoding)}")
        line = line.rstrip("\r\n")
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{name}, line {number}: over {MAX_LINE_CHARACTERS:,} characters. Split the line.")
        yield line.removeprefix("\ufeff") if number == 1 else line


def _lines(text: IO[str]) -> Iterator[str]:
    """Of an overlong line, only enough is read to refuse it."""
    pieces = iter(lambda: text.readline(MAX_LINE_CHARACTERS + 2), "")
    first = next(pieces, "")
    if first.endswith("\n") or "\r" not in first:
        yield from filter(None, chain([first], pieces))
        return
    rest = ""
    for piece in chain([first], pieces):
        *whole, rest = re.split("\r\n?|\n", rest + piece)
        yield from whole
        if len(rest) > MAX_LINE_CHARACTERS:
            break
    yield from filter(None, [rest])
