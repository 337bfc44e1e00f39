"""Finds the user's terms in a text."""

import unicodedata
from collections.abc import Iterator, Mapping

import regex

from nmt_core.data.text import SPACED_LETTER, normalise
from nmt_core.errors import InputError
from nmt_core.text.spans import Role, Span

Terms = Mapping[str, str]
"""Words or phrases, and their translations. One that maps to itself, or to nothing, is kept."""

MOST_TERMS = 100_000
_LONGEST_TERM = 500  # characters
_UNIT = regex.compile(rf"{SPACED_LETTER}++|\S", regex.V1)
_OTHER_SPACE = regex.compile(r"[\p{Zs}-- ]", regex.V1)
_INSIDE_A_WORD = regex.compile(rf"(?<={SPACED_LETTER}){SPACED_LETTER}", regex.V1)


class Glossary:
    """A term matches whole words, however spaces and accents are encoded. One in lower case matches in any case."""

    def __init__(self, terms: Terms) -> None:
        if len(terms) > MOST_TERMS or max(map(len, terms), default=0) > _LONGEST_TERM:
            raise InputError(f"there may be {MOST_TERMS:,} terms, of up to {_LONGEST_TERM} characters.")
        self._terms = dict[str, str | None]()
        """None for one that is kept as the text has it."""
        for term, output in (map(normalise, pair) for pair in terms.items()):
            for form in filter(None, (term, unicodedata.normalize("NFD", term))):
                self._terms.setdefault(form, output if output not in ("", term) else None)
        lengths: dict[str, set[int]] = {}
        for term in self._terms:
            lengths.setdefault(_UNIT.match(term)[0].lower(), set()).add(len(term))
        self._lengths = {start: sorted(own, reverse=True) for start, own in lengths.items()}
        """Of the terms that start with each word, the longest first."""

    def merge(self, text: str, spans: list[Span]) -> list[Span]:
        """These spans and the terms. A term wins over those that it holds whole, and loses to one that it cuts."""
        merged, place = list[Span](), 0
        for term in self._find(text) if self._terms else ():
            while place < len(spans) and spans[place].end <= term.start:
                merged.append(spans[place])
                place += 1
            after = place
            while after < len(spans) and term.start <= spans[after].start and spans[after].end <= term.end:
                after += 1
            if after == len(spans) or spans[after].start >= term.end:
                merged.append(term)
                place = after
        return [*merged, *spans[place:]]

    def _find(self, text: str) -> Iterator[Span]:
        end, plain = 0, _OTHER_SPACE.sub(" ", text)
        for word in _UNIT.finditer(text):
            start = word.start()
            for length in self._lengths.get(word[0].lower(), ()) if start >= end else ():
                written = plain[start : start + length]
                term = written if written in self._terms else written.lower()
                if term in self._terms and not _INSIDE_A_WORD.match(text, pos=start + length):
                    end = start + len(written)
                    yield Span(start, end, Role.WORD, self._terms[term] or text[start:end])
                    break
