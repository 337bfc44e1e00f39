"""Where in a translation to put back what was taken out of its source, by the lexicon's word alignment."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from nmt_core.data.text import SPACED_LETTER
from nmt_core.lexicon.alignment import diagonal_prior
from nmt_core.vocabulary import Vocabulary

_UNIT = regex.compile(rf"{SPACED_LETTER}++(?:['’-]{SPACED_LETTER}++)*+|\X(?<!\s)", regex.V1)
_NEEDS_SPACE = regex.compile(SPACED_LETTER, regex.V1)
_UNRELATED = 1e-3


class Insertion(NamedTuple):
    place: int
    """In the source that the model read."""
    text: str
    spaced_before: bool
    spaced_after: bool
    is_tag: bool

    @property
    def opens(self) -> bool:
        return self.is_tag and (
            (self.text.startswith("<") and not self.text.startswith("</"))
            or (not self.spaced_after and self.spaced_before)
        )


def places(vocabulary: Vocabulary, source: str, translation: str, insertions: Sequence[Insertion]) -> list[int]:
    """For each insertion, a place between the translation's words. They stay in order, so that tags still nest."""
    sources, targets = (list(_UNIT.finditer(text)) for text in (source, translation))
    if not (sources and targets):
        return [len(translation)] * len(insertions)
    origins = _origins(vocabulary, [hit[0] for hit in sources], [hit[0] for hit in targets])
    gaps = np.searchsorted([hit.start() for hit in sources], [one.place for one in insertions]).tolist()
    before_the_stop = len(targets) - (targets[-1][0] in ".!?。！？")
    cuts = [
        _best_cut(origins, gap) if gap == len(sources) else min(_best_cut(origins, gap), before_the_stop)
        for gap in gaps
    ]
    for number, (one, following) in enumerate(pairwise(insertions)):
        if one.opens and following.is_tag and not following.opens and gaps[number] < gaps[number + 1]:
            cuts[number : number + 2] = _best_window(origins[:, gaps[number] : gaps[number + 1]].sum(1))
    ends = [0, *(hit.end() for hit in targets)]
    starts = [*(hit.start() for hit in targets), len(translation)]
    chosen = [(starts if one.opens else ends)[cut] for one, cut in zip(insertions, cuts, strict=True)]
    return np.maximum.accumulate(chosen).tolist()


def spaced(before: str, insertion: Insertion, after: str) -> str:
    """Its text, with the spaces that it had, or needs so as not to run into a word."""
    if insertion.is_tag:
        return insertion.text
    left = before[-1:].strip() and (insertion.spaced_before or _NEEDS_SPACE.match(insertion.text))
    right = after[:1].strip() and (_NEEDS_SPACE.match(after) or (insertion.spaced_after and after[0] not in ".,!?;:"))
    return " " * bool(left) + insertion.text + " " * bool(right)


def _origins(vocabulary: Vocabulary, sources: list[str], targets: list[str]) -> NDArray[np.float32]:
    """[T, S] the chance that each target word translates each source word."""
    lexicon, encode = vocabulary.lexicon, vocabulary.tokenizer.encode
    likelihoods = np.full((len(targets), len(sources)), _UNRELATED, np.float32)
    spellings = [tokens[:-1] for tokens in encode(targets)]
    for column, tokens in enumerate(encode(sources)):
        candidates, chances = (
            table[tokens[:-1]].ravel().tolist() for table in (lexicon.candidates, lexicon.probabilities)
        )
        chance = dict(sorted(zip(candidates, chances, strict=True)))
        likelihoods[:, column] += [max((chance.get(token, 0) for token in own), default=0) for own in spellings]
    likelihoods *= diagonal_prior(len(sources), len(targets))
    return likelihoods / likelihoods.sum(1, keepdims=True)


def _best_cut(origins: NDArray[np.float32], gap: int) -> int:
    """The number of target words that best matches the source's first `gap`."""
    return int(np.append(0, (origins[:, :gap].sum(1) - 0.5).cumsum()).argmax())


def _best_window(inside: NDArray[np.float32]) -> tuple[int, int]:
    """The run of at least one word with the most to be said for it."""
    totals = np.append(0, (inside - 0.5).cumsum())
    gains = np.where(np.tri(len(totals), dtype=bool), -np.inf, totals - totals[:, None])
    start, end = divmod(int(gains.argmax()), len(totals))
    return start, end
