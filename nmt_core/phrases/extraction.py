"""From word alignments to a table of phrase pairs (Koehn et al., 2003), with reordering scores (Koehn et al., 2005)."""

import numpy as np
from numpy.typing import NDArray

from nmt_core.data.encoded import EncodedPairs, spans
from nmt_core.lexicon.alignment import NOTHING, Table, align, best_links
from nmt_core.phrases.hashing import Floats, Index, Ints, Keys, compiled, extended, find

MONOTONE, SWAPPED, APART = range(3)
DIRECT, INVERSE, LEXICAL, BEFORE, AFTER = 0, 1, 2, 3, 6
"""Columns of scores. The last two begin three each: by how a phrase lies to the one before it, and the one after."""

_MOST_TRANSLATIONS = 20
_DISCOUNT = 0.8  # off every count, since most pairs are seen once (Foster et al., 2006)
_ORIENTATION_PRIOR = 0.5
_PAIRS_AT_ONCE = 5000

Links = NDArray[np.bool]


@compiled
def symmetrised(sources: Ints, targets: Ints) -> Links:
    """grow-diag-final-and. `sources` has each target token's source position or -1, and `targets` the reverse."""
    either = np.zeros((len(targets), len(sources)), np.bool_)
    for j, i in enumerate(sources):
        either[i, j] |= i >= 0
    for i, j in enumerate(targets):
        either[i, j] |= j >= 0
    links = np.zeros_like(either)
    for j, i in enumerate(sources):
        links[i, j] |= i >= 0 and targets[i] == j
    candidates, growing = np.argwhere(either & ~links), True
    while growing:
        growing = False
        for i, j in candidates:
            if not (links[i].any() and links[:, j].any()) and links[max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2].any():
                links[i, j] = growing = True
    for i, j in candidates:
        links[i, j] |= not (links[i].any() or links[:, j].any())
    return links


@compiled
def consistent_spans(links: Links, longest: int) -> list[tuple[int, int, int, int]]:
    """(source start, source end, target start, target end) of every box that no link leaves."""
    found = []
    sources, targets = links.shape
    unaligned = links.sum(0) == 0
    for start in range(sources):
        low, high = targets, 0
        for end in range(start + 1, min(start + longest, sources) + 1):
            for j in np.flatnonzero(links[end - 1]):
                low, high = min(low, int(j)), max(high, int(j) + 1)
            if not 0 < high - low <= longest or links[:start, low:high].any() or links[end:, low:high].any():
                continue
            for first in range(low, -1, -1):
                if first < low and not unaligned[first]:
                    break
                for last in range(high, min(first + longest, targets) + 1):
                    if last > high and not unaligned[last - 1]:
                        break
                    found.append((start, end, first, last))
    return found


@compiled
def _orientation(links: Links, monotone: int, swapped: int, column: int) -> int:
    """By which corner of a box has a link. The sentences' own corners count as links."""
    if column in (-1, links.shape[1]):
        return MONOTONE if monotone in (-1, len(links)) else APART
    if 0 <= monotone < len(links) and links[monotone, column]:
        return MONOTONE
    return SWAPPED if 0 <= swapped < len(links) and links[swapped, column] else APART


@compiled
def key_of(tokens: Ints) -> int:
    key = 0
    for token in tokens:
        key = extended(key, token)
    return key


@compiled
def _occurrences(tokens: Ints, links_of: Ints, starts: Keys, lengths: Ints, longest: int) -> Keys:
    """Rows of: both keys, both starts in `tokens`, both lengths, and both orientations."""
    rows = []
    for pair in range(len(starts)):
        (source, target), (sources, targets) = starts[pair], lengths[pair] - 1
        links = symmetrised(links_of[target : target + targets], links_of[source : source + sources])
        for start, end, first, last in consistent_spans(links, longest):
            keys = key_of(tokens[source + start : source + end]), key_of(tokens[target + first : target + last])
            sides = _orientation(links, start - 1, end, first - 1), _orientation(links, end, start - 1, last)
            rows.append((*keys, source + start, target + first, end - start, last - first, *sides))
    return np.array(rows).reshape(-1, 8)


@compiled
def _lexical_weights(tokens: Ints, boxes: Keys, side: int, links: Index, probabilities: Floats) -> Floats:
    """For each box, the log-probability of one side's tokens, each given its likeliest partner or nothing."""
    weights = np.zeros(len(boxes), np.float32)
    for row, box in enumerate(boxes):
        given = tokens[box[1 - side] : box[1 - side] + box[3 - side]]
        for token in tokens[box[side] : box[side] + box[2 + side]]:
            best = probabilities[find(links, NOTHING << 32 | token)]
            for partner in given:
                best = max(best, probabilities[find(links, np.int64(partner) << 32 | token)])
            weights[row] += np.log(max(best, 1e-7))
    return weights


def phrase_table(pairs: EncodedPairs, longest: int) -> dict[str, NDArray[np.generic]]:
    """Entries ordered by `sources`, their keys. Entry n translates as `targets[bounds[n]:bounds[n + 1]]`."""
    starts, reverse = pairs.starts(), pairs.reversed()
    forward, backward = align(pairs), align(reverse)
    tokens, links_of = np.array(pairs.tokens), best_links(pairs, forward)
    reverse_targets = spans(reverse.starts()[:, 1], reverse.lengths[:, 1])
    links_of[spans(starts[:, 0], pairs.lengths[:, 0])] = best_links(reverse, backward)[reverse_targets]
    chunks = np.array_split(np.arange(len(pairs)), 1 + len(pairs) // _PAIRS_AT_ONCE)
    seen = np.concatenate([_occurrences(tokens, links_of, starts[own], pairs.lengths[own], longest) for own in chunks])

    _, firsts, entry_of, counts = np.unique(extended(seen[:, 0] * 31, seen[:, 1]), True, True, True)
    scores, boxes = np.zeros((len(firsts), AFTER + 3), np.float32), seen[firsts, 2:6]
    for column, side in ((DIRECT, 0), (INVERSE, 1)):
        phrase_of = np.unique(seen[firsts, side], return_inverse=True)[1]
        scores[:, column] = np.log((counts - _DISCOUNT) / np.bincount(phrase_of, counts)[phrase_of])
    for side, table in ((1, forward), (0, backward)):
        scores[:, LEXICAL] += _lexical_weights(tokens, boxes, side, _index(table), table.probabilities) / 2
    for column, orientations in ((BEFORE, seen[:, 6]), (AFTER, seen[:, 7])):
        tallies = np.bincount(3 * entry_of + orientations, minlength=3 * len(firsts)).reshape(-1, 3)
        smoothed = tallies + 3 * _ORIENTATION_PRIOR * (tallies.sum(0) + 1) / (len(seen) + 3)
        scores[:, column : column + 3] = np.log(smoothed / smoothed.sum(1, keepdims=True))

    order = np.lexsort([-scores[:, DIRECT] - 0.3 * scores[:, LEXICAL], seen[firsts, 0]])
    sources = seen[firsts[order], 0]
    kept = order[np.arange(len(order)) - sources.searchsorted(sources) < _MOST_TRANSLATIONS]
    return {
        "sources": seen[firsts[kept], 0],
        "scores": scores[kept].astype(np.float16),
        "bounds": np.append(0, boxes[kept, 3].cumsum()).astype(np.int32),
        "targets": tokens[spans(boxes[kept, 1], boxes[kept, 3])],
    }


def _index(table: Table) -> Index:
    return Index.of(table.sources << 32 | table.targets)
