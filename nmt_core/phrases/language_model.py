"""A 4-gram language model with interpolated, modified Kneser-Ney smoothing (Chen and Goodman, 1999).

An n-gram's key is built from its last token backwards, so the search for the longest match extends one key.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmt_core.data.encoded import runs
from nmt_core.data.tokenizer import BOS, PAD
from nmt_core.phrases.hashing import Floats, Index, Ints, Keys, compiled, extended, find

_ORDER = 4
_BITS = 20
"""A state is the last three tokens in one integer, the latest in its lowest bits, and PAD before the first."""
_TOKEN = (1 << _BITS) - 1


class LanguageModel(NamedTuple):
    ngrams: Index
    scores: Floats
    """[n-grams, 2] the log-probability of each, and its back-off weight as a context."""


def estimate(tokens: Ints, lengths: Ints, vocabulary_size: int) -> tuple[Keys, Floats]:
    """The keys and scores for sentences that lie end to end, each with its end token."""
    stream = np.insert(tokens.astype(np.int64), lengths.cumsum() - lengths, BOS)
    positions = runs(lengths + 1)[1]
    endings = [np.zeros_like(stream)]  # the key of the n tokens that end at each place
    for order in range(_ORDER):
        endings.append(extended(endings[-1], np.roll(stream, order)))

    keys, counts, places = list[Keys](), list[Keys](), list[Keys]()
    for order in range(1, _ORDER + 1):
        valid = np.flatnonzero(positions >= max(1, order - 1))
        distinct, firsts, raw = np.unique(endings[order][valid], return_index=True, return_counts=True)
        keys, counts, places = [*keys, distinct], [*counts, raw], [*places, valid[firsts]]
        if order > 1:  # a shorter n-gram counts the tokens that it followed, unless it opens a sentence
            followed = np.bincount(keys[-2].searchsorted(endings[order - 1][places[-1]]), minlength=len(keys[-2]))
            counts[-2] = np.where(followed > 0, followed, counts[-2])

    every = np.unique(np.concatenate([*keys, extended(0, np.arange(vocabulary_size))]))
    probabilities = np.full(len(every), 1 / vocabulary_size)
    backoffs = np.ones(len(every))
    for order, (own, count, at) in enumerate(zip(keys, counts, places, strict=True), start=1):
        contexts, context_of = np.unique(endings[order - 1][at - 1], return_inverse=True)
        discounts, totals = _discounts(count), np.bincount(context_of, count)
        left = np.bincount(context_of, discounts) / totals
        if order == 1:
            probabilities *= left[0]
            shorter = np.full(len(own), 1 / vocabulary_size)
        else:
            backoffs[every.searchsorted(contexts)] = left
            shorter = probabilities[every.searchsorted(endings[order - 1][at])]
        probabilities[every.searchsorted(own)] = (count - discounts) / totals[context_of] + left[context_of] * shorter
    return every, np.log(np.stack([probabilities, backoffs], axis=1)).astype(np.float32)


def _discounts(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """One for n-grams seen once, one for twice, and one for more."""
    seen, times = np.bincount(counts, minlength=5)[1:5] + 1, np.arange(1, 4)
    discounts = times - (times + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
    return discounts.clip(0.1 * times, 0.95 * times)[counts.clip(max=3) - 1]


@compiled
def after(state: int, token: int) -> int:
    return (state << _BITS | token) & ((1 << _BITS * (_ORDER - 1)) - 1)


@compiled
def log_probability(model: LanguageModel, state: int, token: int) -> float:
    key, context = extended(0, token), 0
    score, matching = model.scores[find(model.ngrams, key), 0], True
    for distance in range(_ORDER - 1):
        earlier = (state >> _BITS * distance) & _TOKEN
        if earlier == PAD:
            break
        key, context = extended(key, earlier), extended(context, earlier)
        longer = find(model.ngrams, key) if matching else -1
        if longer >= 0:
            score = model.scores[longer, 0]
            continue
        known, matching = find(model.ngrams, context), False
        if known < 0:
            break
        score += model.scores[known, 1]
    return score
