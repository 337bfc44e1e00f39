"""Lines of text from plain or compressed files. Only a line feed ends a line."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 2), ""), start=1):
        if _NOT_TEXT.search(line):
            raise InputError(f"{name}, line {number}: {not_text(encoding)}")
        ended, line = line.endswith("\n"), line.rstrip("\r\n")
        if number == 1 and not ended and "\r" in line:
            raise InputError(f"{name}: lines end in a carriage return alone. Save it with LF or CRLF.")
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{name}, line {number}: over {MAX_LINE_CHARACTERS:,} characters. Split the line.")
        yield line.removeprefix("\ufeff") if number == 1 else line
