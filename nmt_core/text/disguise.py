"""One sentence as a model is shown it, and its translation with every span put back.

A span that acts as a word is swapped for a stand-in: a word that the model has learned to copy. If the
translation does not have each stand-in once, the next attempt hides more, and the last cannot fail: it takes
the spans out altogether and puts them back by alignment.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import regex

from nmt_core.data.text import normalise
from nmt_core.text.habits import Habits
from nmt_core.text.loops import without_loops
from nmt_core.text.placement import Insertion, places, spaced
from nmt_core.text.segments import Sentence, substituted
from nmt_core.text.spans import Role, Span
from nmt_core.vocabulary import Vocabulary

_NUMBER = regex.compile(r"\d++(?:[.,:/ \u00a0\u202f-]\d++)*+")
_NOT_A_DIGIT = regex.compile(r"\D")
_LOOSE_PUNCTUATION = regex.compile(r" +(?=[.,!?;:])")
_RUNS_ON = regex.compile(r"[\w/-]")
_SHORTEST_SHOUT = 4  # letters; fewer may be an acronym


class Attempt(IntEnum):
    NUMBERS_SHOWN = 0
    STAND_INS = 1
    REMOVED = 2


class _Edit(NamedTuple):
    start: int
    end: int
    order: int
    insertion: Insertion | str


class Disguise:
    def __init__(self, sentence: Sentence, habits: Habits, vocabulary: Vocabulary, attempt: Attempt) -> None:
        self._vocabulary = vocabulary
        self._habits = habits
        self._sentence = sentence
        self.attempt = attempt
        self._stand_ins: dict[str, str] = {}
        self._numbers: list[str] = []
        self._insertions: list[Insertion] = []
        prose = substituted(sentence.text, sentence.spans, lambda span: " ")
        self._shouts = prose.isupper() and sum(map(str.isalpha, prose)) >= _SHORTEST_SHOUT
        self._plain = self._hide(sentence.text, sentence.spans) if sentence.spans else sentence.text
        self.text, self._restore_manner = habits.conform(normalise(self._plain), self._shouts)

    def next_attempt(self) -> "Disguise":
        attempt = Attempt(self.attempt + 1) if self._numbers else Attempt.REMOVED
        return Disguise(self._sentence, self._habits, self._vocabulary, attempt)

    def reveal(self, translation: str) -> str | None:
        """None if the model lost or doubled something."""
        translation = without_loops(self._restore_manner(translation), self.text)
        translation = translation.upper() if self._shouts else translation
        if not self._sentence.spans:
            return translation
        digits = " ".join(_NOT_A_DIGIT.sub("", number) for number in _NUMBER.findall(translation)).split()
        if any(digits.count(number) != self._numbers.count(number) for number in self._numbers):
            return None
        edits = []
        for stand_in, output in self._stand_ins.items():
            hits = list(regex.finditer(rf"(?i)(?<![\p{{Latin}}\d]){stand_in}(?![\p{{Latin}}\d])", translation))
            if len(hits) != 1 or (translation.startswith("-", hits[0].end()) and f"{stand_in}-" not in self._plain):
                return None
            start, end = hits[0].span()
            is_address = "/" in output or output[0] in "@#"
            edits.append(_Edit(start, end, 0, output + " " * bool(is_address and _RUNS_ON.match(translation, end))))
        if self._insertions:
            chosen = places(self._vocabulary, self._plain, translation, self._insertions)
            edits += [
                _Edit(at, at, order, one) for order, (at, one) in enumerate(zip(chosen, self._insertions, strict=True))
            ]
        result, done = "", 0
        for start, end, _, new in sorted(edits):
            result += translation[done:start]
            result += new if isinstance(new, str) else spaced(result, new, translation[max(done, end) :])
            done = max(done, end)
        return result + translation[done:]

    def _hide(self, text: str, spans: list[Span]) -> str:
        unused = {
            role: (word for word in words if word.casefold() not in text.casefold() and word not in self._stand_ins)
            for role, words in (
                (Role.WORD, self._habits.names),
                (Role.NUMBER, self._habits.numbers + self._habits.names),
            )
        }
        shown, done = "", 0
        for start, end, role, output in _runs(text, spans):
            shown += text[done:start]
            before, after, done = text[start - 1 : start] or " ", text[end : end + 1] or " ", end
            if role == Role.NUMBER and self.attempt == Attempt.NUMBERS_SHOWN and len(output) < 20:
                self._numbers.append(_NOT_A_DIGIT.sub("", output))
                shown += output
            elif role in unused and self.attempt < Attempt.REMOVED and (stand_in := next(unused[role], None)):
                self._stand_ins[stand_in] = output
                shown += " " * shown[-1:].isalnum() + stand_in + " " * after.isalnum()
            else:
                self._insertions.append(
                    Insertion(len(shown), output, before.isspace(), after.isspace(), role == Role.TAG)
                )
                if role != Role.TAG:
                    shown = shown.rstrip() if _LOOSE_PUNCTUATION.match(f" {after}") else f"{shown} "
        return shown + text[done:]


def _runs(text: str, spans: list[Span]) -> Iterator[Span]:
    """Spans with only spaces between them become one, so that a sentence needs few stand-ins."""
    run = spans[0]
    for span in spans[1:]:
        between, roles = text[run.end : span.start], {run.role, span.role}
        if between.strip() or (between and Role.TAG in roles):
            yield run
            run = span
        else:
            role = Role.WORD if roles & {Role.WORD, Role.NUMBER} else min(roles, key=lambda role: role.value)
            run = Span(run.start, span.end, role, run.output + between + span.output)
    yield run
