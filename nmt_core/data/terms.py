"""Reads a list of terms: a glossary in any corpus format, or a plain list of words to keep."""

import tempfile
from pathlib import Path

from nmt_core.data.corpus import Corpus
from nmt_core.data.direction import Direction
from nmt_core.data.lines import file_lines
from nmt_core.errors import InputError


def read_terms(location: str, direction: Direction) -> dict[str, str]:
    """A .txt file has a term on each line, then a tab and its translation unless it is to be kept.

    A term with no translation is kept. Of several translations, the first counts. Further columns are notes.
    """
    if location.lower().endswith(".txt") and "{lang}" not in location:
        rows = [[*map(str.strip, line.split("\t")), ""] for line in file_lines(Path(location), location)]
        header = [code.lower() for code in direction]
        pairs = [(term, output) for term, output, *_ in rows if [term.lower(), output.lower()] != header]
    else:
        with tempfile.TemporaryDirectory() as cache:
            pairs = [*Corpus.locate(location, direction, Path(cache))]
    if not any(term for term, _ in pairs):
        raise InputError(f"{location} has no {direction.source} term. Check the file and the direction.")
    return dict(reversed(pairs))
