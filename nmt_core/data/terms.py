"""Reads a list of terms: a glossary in any corpus format, or a plain list of words to keep."""

import tempfile
from pathlib import Path

from nmt_core.data.corpus import Corpus
from nmt_core.data.direction import Direction
from nmt_core.data.lines import file_lines


def read_terms(location: str, direction: Direction) -> dict[str, str]:
    """A .txt file has a term on each line, then a tab and its translation unless it is to be kept.

    A term with no translation is kept. Of several translations, the first counts.
    """
    if location.lower().endswith(".txt") and "{lang}" not in location:
        pairs = [line.partition("\t")[::2] for line in file_lines(Path(location), location)]
    else:
        with tempfile.TemporaryDirectory() as cache:
            pairs = [*Corpus.locate(location, direction, Path(cache))]
    return dict(reversed(pairs))
