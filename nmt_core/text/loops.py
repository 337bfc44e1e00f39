"""Takes out the repetition that a model falls into on unfamiliar text. What the source repeats may stay."""

from collections import Counter
from itertools import groupby

import regex

from nmt_core.data.text import SPACED_LETTER, UNSPACED_LETTER

_WORD = regex.compile(rf"{UNSPACED_LETTER}|{SPACED_LETTER}++", regex.V1)
_STUTTER = regex.compile(r"(?|(\D)\1{3,}|(\w\w{1,11}?)(?<!\d)\1{2,}|(\D{2,12}?)\1{3,})")
_UNSPACED = regex.compile(UNSPACED_LETTER)
_LONGEST_PHRASE = 24


def without_loops(translation: str, source: str) -> str:
    if _STUTTER.search(translation):
        allowed = max((len(hit[0]) // len(hit[1]) for hit in _STUTTER.finditer(source)), default=0)
        translation = _STUTTER.sub(lambda hit: hit[0][: len(hit[1]) * (allowed or 1)], translation)
    words = _WORD.findall(translation.casefold())
    if len(set(words)) == len(words):
        return translation
    source_words = _WORD.findall(source.casefold())
    scale = 2 if _UNSPACED.search(translation) else 1  # a letter there is about half a word
    # A source that repeats a phrase may have its words repeated anywhere, since word order changes.
    run = _longest_run(source_words)
    allowed = max(run, _most_repeats(source_words, 4 if _UNSPACED.search(source) else 2))
    while (hits := list(_WORD.finditer(translation))) and (
        loop := _first_loop([hit[0].casefold() for hit in hits], run, allowed, scale)
    ):
        first, last = loop
        translation = translation[: hits[first - 1].end()] + translation[hits[last - 1].end() :]
    return translation


def _most_repeats(words: list[str], size: int) -> int:
    return max(Counter(zip(*(words[skip:] for skip in range(size)), strict=False)).values(), default=1)


def _longest_run(words: list[str]) -> int:
    return max((len(list(run)) for _, run in groupby(words)), default=1)


def _first_loop(words: list[str], run: int, allowed: int, scale: int) -> tuple[int, int] | None:
    """The words [first, last) of one repeat too many: of a phrase in a row, or of three words anywhere."""
    earlier: dict[str, list[int]] = {}
    seen = Counter[tuple[str, ...]]()
    for place, word in enumerate(words):
        for start in earlier.setdefault(word, [])[::-1]:
            size = place - start
            if size > _LONGEST_PHRASE:
                break
            # A doubled word can be grammar, as in German "die die", unless it is all there is.
            times = allowed if size > scale else max(run, 1 + (len(words) > 2 * size))
            if words[start : start + (times + 1) * size] == words[start:place] * (times + 1):
                return place, place + size
        earlier[word].append(place)
        seen[phrase := tuple(words[place : place + 3 * scale])] += 1
        if len(phrase) == 3 * scale and seen[phrase] > allowed + 1:
            return place, place + len(phrase)
    return None
