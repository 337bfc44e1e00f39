"""IBM Model 2 with the diagonal prior of Dyer et al. (2013), trained by expectation-maximisation.

A target token comes from no source token with probability 0.08, and otherwise from position i with
probability proportional to exp(-4 |i / S - j / T|). Departs from the paper in keeping that 4 fixed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.tokenizer import PAD

NOTHING = PAD
"""Stands for the source of a token that translates none."""
_UNALIGNED = 0.08
_TENSION = 4
_CELLS_AT_ONCE = 2**20
_MOST_CELLS = 150_000_000  # at 4 bytes each; a larger corpus is sampled


class Table(NamedTuple):
    """p(target | source) for every two tokens that met in a pair, ordered by source."""

    sources: NDArray[np.int64]
    targets: NDArray[np.int64]
    probabilities: NDArray[np.float32]

    def best(self, count: int) -> tuple["Table", NDArray[np.int64]]:
        """Each source's `count` likeliest targets, and their ranks from 0."""
        order = np.argsort(2 * self.sources - self.probabilities.astype(float), kind="stable")
        ranks = np.arange(len(order)) - np.searchsorted(self.sources, self.sources)
        return Table(*(column[order[ranks < count]] for column in self)), ranks[ranks < count]  # type: ignore[arg-type]


def diagonal_prior(sources: int, targets: int) -> NDArray[np.float32]:
    """[T, S] how likely each source position is for each target position."""
    source, target = ((np.arange(length, dtype=np.float32) + 0.5) / length for length in (sources, targets))
    nearness = np.exp(-_TENSION * np.abs(target[:, None] - source))
    return nearness / nearness.sum(1, keepdims=True)


def align(pairs: EncodedPairs, iterations: int = 5) -> Table:
    keys, grids = _number_links(pairs)
    sources, targets = keys >> 32, keys & 0xFFFFFFFF
    probabilities = np.ones(len(keys), np.float32)
    for _ in range(iterations):
        counts = np.zeros(len(keys))
        for links in grids:
            posterior = probabilities[links] * _prior(*links.shape[1:])
            posterior /= posterior.sum(2, keepdims=True)
            np.add.at(counts, links.ravel(), posterior.ravel().astype(float))
        probabilities = (counts / np.bincount(sources, counts)[sources]).astype(np.float32).clip(min=1e-20)
    return Table(sources, targets, probabilities)


def best_links(pairs: EncodedPairs, table: Table) -> NDArray[np.int32]:
    """Beside each target token in `pairs.tokens`, the likeliest source position. Elsewhere, and for none, -1."""
    keys = table.sources << 32 | table.targets
    starts = pairs.starts()
    links = np.full(len(pairs.tokens), -1, np.int32)
    for group, grid in _grids(pairs):
        posterior = table.probabilities[keys.searchsorted(grid)] * _prior(*grid.shape[1:])
        links[starts[group, 1, None] + np.arange(grid.shape[1])] = posterior.argmax(2) - 1
    return links


def _prior(targets: int, columns: int) -> NDArray[np.float32]:
    """[T, 1 + S], with no source token first."""
    prior = np.full((targets, columns), _UNALIGNED, np.float32)
    prior[:, 1:] = (1 - _UNALIGNED) * diagonal_prior(columns - 1, targets)
    return prior


def _number_links(pairs: EncodedPairs) -> tuple[NDArray[np.int64], list[NDArray[np.int32]]]:
    """Every distinct (source << 32 | target), and grids [pairs, T, 1 + S] of places in that list."""
    keys, waiting = np.zeros(0, np.int64), list[NDArray[np.int64]]()
    for _, grid in _grids(pairs):
        waiting.append(_distinct(grid))
        if sum(map(len, waiting)) > len(keys):
            keys, waiting = _distinct(np.concatenate([keys, *waiting])), []
    keys, grids = _distinct(np.concatenate([keys, *waiting])), []
    for _, grid in _grids(pairs):
        own, places = np.unique(grid, return_inverse=True)  # looking sorted keys up is several times as fast
        grids.append(np.searchsorted(keys, own).astype(np.int32)[places])
    return keys, grids


def _distinct(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    ordered = np.sort(keys, axis=None)  # np.unique hashes, which is ten times as slow on these
    return ordered[np.diff(ordered, prepend=-1) > 0]


def _grids(pairs: EncodedPairs) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Pairs of one shape together, with their numbers and without their end tokens."""
    lengths, starts = pairs.lengths.astype(np.int64) - 1, pairs.starts()
    chosen = np.flatnonzero(lengths.min(1) > 0)[:: 1 + int(lengths.prod(1).sum()) // _MOST_CELLS]
    shapes = lengths[chosen, 0] << 32 | lengths[chosen, 1]
    order = np.argsort(shapes, kind="stable")
    for alike in np.split(chosen[order], np.flatnonzero(np.diff(shapes[order])) + 1) if len(chosen) else ():
        shape = lengths[alike[0]]
        for group in np.array_split(alike, 1 + len(alike) * shape.prod() // _CELLS_AT_ONCE):
            source, target = (pairs.tokens[starts[group, side, None] + np.arange(shape[side])] for side in (0, 1))
            source = np.pad(source.astype(np.int64), [(0, 0), (1, 0)], constant_values=NOTHING)
            yield group, source[:, None, :] << 32 | target[:, :, None]
