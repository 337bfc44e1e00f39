"""Stack decoding (Koehn, 2004): a stack for each number of source tokens covered, ranked with the cost to come."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmt_core.data.tokenizer import BOS, EOS
from nmt_core.phrases.extraction import AFTER, APART, BEFORE, DIRECT, INVERSE, LEXICAL, MONOTONE, SWAPPED, key_of
from nmt_core.phrases.hashing import Floats, Index, Ints, Keys, compiled, find
from nmt_core.phrases.language_model import LanguageModel, after, log_probability

COPY = -1
"""In place of an entry, for a source token that the table cannot translate alone."""
COPY_SCORE = -10.0
PARENT, START, END, ENTRY, _GAP, _COVERED, _STATE = range(7)
"""A hypothesis's columns. _GAP is the first token not covered, and _COVERED has a bit for each from there on."""
_SLACK = 3.0  # by how much a phrase may beat its estimate, in log-probability, and still be sure to be scored

Scores = NDArray[np.float64]


class PhraseTable(NamedTuple):
    sources: Index
    scores: Floats
    bounds: Ints
    targets: Ints
    longest: int


class Weights(NamedTuple):
    language_model: float
    inverse: float
    lexical: float
    reordering: float
    distortion: float
    word: float
    phrase: float
    distortion_limit: int


class _Options(NamedTuple):
    """The translations of each span [start, length - 1], the likeliest first."""

    entries: Keys
    scores: Scores
    estimates: Scores
    """With the language model's score out of context."""


@compiled
def _target(table: PhraseTable, entry: int, source: Ints, start: int) -> Ints:
    return source[start : start + 1] if entry == COPY else table.targets[table.bounds[entry] : table.bounds[entry + 1]]


@compiled
def _fluency(model: LanguageModel, state: int, tokens: Ints) -> tuple[float, int]:
    total = 0.0
    for token in tokens:
        total = total + log_probability(model, state, token)
        state = after(state, token)
    return total, state


@compiled
def _options(table: PhraseTable, model: LanguageModel, weights: Weights, source: Ints, most: int) -> _Options:
    shape = len(source), table.longest, most
    options = _Options(np.full(shape, COPY), np.full(shape, COPY_SCORE), np.full(shape, -np.inf))
    for start in range(len(source)):
        for size in range(min(table.longest, len(source) - start)):
            key = key_of(source[start : start + size + 1])
            entry, estimates = find(table.sources, key), options.estimates[start, size]
            if entry < 0 and not size:
                estimates[0] = COPY_SCORE + weights.language_model * _fluency(model, 0, source[start : start + 1])[0]
            while 0 <= entry < len(table.scores) and table.sources.keys[entry] == key:
                own, target = table.scores[entry], _target(table, entry, source, start)
                score = own[DIRECT] + weights.inverse * own[INVERSE] + weights.lexical * own[LEXICAL]
                score += weights.word * len(target) + weights.phrase
                estimate, rank = score + weights.language_model * _fluency(model, 0, target)[0], most
                entries, scores = options.entries[start, size], options.scores[start, size]
                while rank and estimates[rank - 1] < estimate:
                    if rank < most:
                        entries[rank], scores[rank] = entries[rank - 1], scores[rank - 1]
                        estimates[rank] = estimates[rank - 1]
                    rank -= 1
                if rank < most:
                    entries[rank], scores[rank], estimates[rank] = entry, score, estimate
                entry += 1
    return options


@compiled
def _future_scores(estimates: Scores) -> Scores:
    """[start, end] the best that any phrases covering a span are expected to score."""
    length, longest, _ = estimates.shape
    future = np.zeros((length + 1, length + 1))
    for end in range(length + 1):
        for start in range(end - 1, -1, -1):
            future[start, end] = -np.inf
            for size in range(min(longest, end - start)):
                future[start, end] = max(future[start, end], estimates[start, size, 0] + future[start + size + 1, end])
    return future


@compiled
def _still_to_come(future: Scores, gap: int, covered: int) -> float:
    total, start = 0.0, gap
    while covered:
        if covered & 1:
            total, start = total + future[start, gap], gap + 1
        covered, gap = covered >> 1, gap + 1
    return total + future[start, -1]


@compiled
def _reordering(table: PhraseTable, last: Keys, start: int, end: int, entry: int) -> float:
    orientation = MONOTONE if start == last[END] else SWAPPED if end == last[START] else APART
    ours = table.scores[entry, BEFORE + orientation] if entry != COPY else 0.0
    return ours + (table.scores[last[ENTRY], AFTER + orientation] if last[ENTRY] != COPY else 0.0)


@compiled
def _push(stack: Keys, ranks: Scores, hypothesis: tuple[int, ...], rank: float) -> int:
    """Take the place of a worse one with the same future, or else of the worst. Returns the place, or -1."""
    place = 0
    for other in range(len(ranks)):
        if (
            stack[other, _STATE] == hypothesis[_STATE]
            and stack[other, END] == hypothesis[END]
            and stack[other, _COVERED] == hypothesis[_COVERED]
            and stack[other, _GAP] == hypothesis[_GAP]
        ):
            place = other
            break
        if ranks[other] < ranks[place]:
            place = other
    if rank <= ranks[place]:
        return -1
    ranks[place] = rank
    for column, value in enumerate(hypothesis):
        stack[place, column] = value
    return place


@compiled
def decode(
    table: PhraseTable, model: LanguageModel, weights: Weights, source: Ints, beam: int, most_options: int
) -> tuple[Keys, Scores]:
    """Every stack's hypotheses [covered, beam, columns], and the scores of the last stack's."""
    length, limit = len(source), weights.distortion_limit
    options = _options(table, model, weights, source, most_options)
    future = _future_scores(options.estimates)
    stacks = np.zeros((length + 1, beam, 7), np.int64)
    scores = np.zeros((length + 1, beam))
    ranks = np.full((length + 1, beam), -np.inf)
    stacks[0, 0, ENTRY], stacks[0, 0, _STATE], ranks[0, 0], floors = COPY, BOS, 0, ranks[:, 0].copy()
    for count in range(length):
        for parent in np.argsort(-ranks[count]):
            last = stacks[count, parent]
            for start in range(last[_GAP], min(length, last[END] + limit + 1) if ranks[count, parent] > -np.inf else 0):
                for end in range(start + 1, min(length, start + table.longest) + 1):
                    if last[_COVERED] >> (end - 1 - last[_GAP]) & 1 or (
                        last[_GAP] < start and end - last[_GAP] > limit
                    ):
                        break
                    gap, covered = last[_GAP], last[_COVERED] | ((1 << end - start) - 1) << start - last[_GAP]
                    while covered & 1:
                        gap, covered = gap + 1, covered >> 1
                    base = scores[count, parent] - weights.distortion * abs(start - last[END])
                    # The jump back to a gap is counted at once, or reordering would look cheaper than it is.
                    ahead = _still_to_come(future, gap, covered) - weights.distortion * abs(end - gap)
                    total, size = count + end - start, end - start - 1
                    for option in range(most_options):
                        hope = base + ahead + options.estimates[start, size, option]
                        if hope + _SLACK * weights.language_model <= floors[total]:
                            break
                        entry = options.entries[start, size, option]
                        fluency, state = _fluency(model, last[_STATE], _target(table, entry, source, start))
                        fluency += log_probability(model, state, EOS) if total == length else 0.0
                        score = base + options.scores[start, size, option] + weights.language_model * fluency
                        score += weights.reordering * _reordering(table, last, start, end, entry)
                        if score + ahead > floors[total]:
                            hypothesis = parent, start, end, entry, gap, covered, state
                            place = _push(stacks[total], ranks[total], hypothesis, score + ahead)
                            if place >= 0:
                                scores[total, place], floors[total] = score, ranks[total].min()
    return stacks, ranks[length]
