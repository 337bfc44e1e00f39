"""Cuts a text into the sentences to translate and what lies between them, which is kept as it is."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import regex
import sentencex

from nmt_core.text.spans import Role, Span

# A span is masked by as many of one character, so that its dots end no sentence and its spaces are no place to cut.
_WORD, _ASIDE, _BREAK = "\ua7fd", "\ue000", "\n"
_MASKS = {Role.WORD: _WORD, Role.NUMBER: _WORD, Role.ASIDE: _ASIDE, Role.TAG: _ASIDE, Role.BREAK: _BREAK}
_OPENING = regex.compile(rf"(?:[\s{_ASIDE}\ufeff]++|[-*•>–#]{{1,6}}(?=\s)|\d{{1,3}}[.)](?=\s))*+")
_CLOSING = regex.compile(rf"[\s{_ASIDE}]*+", regex.REVERSE)
_AFTERTHOUGHT = regex.compile(rf"(?<=[\s{_ASIDE}]|^){_ASIDE}[\s{_ASIDE}{_WORD}]*$", regex.REVERSE)
_MASK = regex.compile(f"{_WORD}+|{_ASIDE}+")
_LETTER = regex.compile(rf"[\p{{L}}--{_WORD}]", regex.V1)
_MAY_END_INSIDE = regex.compile(r"[\p{Sentence_Terminal}…;]\s*+\S")
_UNSPACED_END = regex.compile(r"(?<=[A-Za-z0-9]\.)[A-Za-z0-9]")
_CUTS = [
    regex.compile(pattern)
    for pattern in (r"[;:,、，；]\s++|[、，；]|\s[-–—]\s", r"\s++", rf"[^{_WORD}{_ASIDE}](?=\P{{M}})")
]


@dataclass
class Sentence:
    text: str
    spans: list[Span] = field(default_factory=list)
    """Placed within `text`."""


def segment(text: str, spans: list[Span], language: str, fits: Callable[[str], bool]) -> Iterator[Sentence | str]:
    """All of `text` in order. A sentence that no longer `fits` the model is cut, at a comma if it has one."""
    masked = _masked(text, spans)
    starts = [span.start for span in spans]
    done = 0

    def within(start: int, end: int) -> list[Span]:
        own = spans[bisect_left(starts, start) : bisect_left(starts, end)]
        return [span._replace(start=span.start - start, end=span.end - start) for span in own]

    def kept(start: int, end: int) -> str:
        return substituted(text[start:end], within(start, end), lambda span: span.output)

    for first, last in _sentences(masked, language):
        for start, end in _fitted(masked, first, last, fits):
            yield from filter(None, [kept(done, start)])
            yield Sentence(text[start:end], within(start, end))
            done = end
    yield from filter(None, [kept(done, len(text))])


def substituted(text: str, spans: list[Span], replace: Callable[[Span], str]) -> str:
    parts, done = list[str](), 0
    for span in spans:
        parts += text[done : span.start], replace(span)
        done = span.end
    return "".join([*parts, text[done:]])


def _masked(text: str, spans: list[Span]) -> str:
    return substituted(text, spans, lambda span: _MASKS[span.role] * (span.end - span.start))


def _sentences(masked: str, language: str) -> Iterator[tuple[int, int]]:
    for line in regex.finditer(f"[^{_BREAK}]+", masked):
        start = line.start()
        if _MAY_END_INSIDE.search(line[0]):
            plain = line[0].replace(_WORD, "X").replace(_ASIDE, " ")
            for found in sentencex.get_sentence_boundaries(language, plain)[1:]:
                end = line.start() + found["start_index"]
                if end > start and not _UNSPACED_END.match(masked, pos=end) and not _splits_span(masked, end):
                    yield start, end
                    start = end
        yield start, line.end()


def _splits_span(masked: str, place: int) -> bool:
    return masked[place - 1] == masked[place] and masked[place] in (_WORD, _ASIDE)


def _fitted(masked: str, start: int, end: int, fits: Callable[[str], bool]) -> Iterator[tuple[int, int]]:
    """Without what stands at the edges, such as a bullet, an emoji and the tags after it."""
    start = _OPENING.match(masked, start, end).end()
    if afterthought := _ASIDE in masked[start:end] and _AFTERTHOUGHT.match(masked, start, end):
        end = afterthought.start()
    end = _CLOSING.match(masked, start, end).start()
    if not _LETTER.search(masked, start, end):
        return
    if not fits(_MASK.sub("x", masked[start:end])):
        reach = (end - start) // 5
        for pattern, margin in zip([*_CUTS, _CUTS[-1]], (reach, reach, reach, 0), strict=True):
            if cuts := [hit.end() for hit in pattern.finditer(masked, start + margin, end - margin) if hit.end() < end]:
                cut = min(cuts, key=lambda cut: abs(2 * cut - start - end))
                yield from _fitted(masked, start, cut, fits)
                yield from _fitted(masked, cut, end, fits)
                return
    yield start, end
