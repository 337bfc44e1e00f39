"""An endless, seeded stream of static-shape batches that can start at any point."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nmt_core.data.context import keeps_context
from nmt_core.data.encoded import EncodedPairs, runs
from nmt_core.data.layout import Shelf, lay_out
from nmt_core.data.tokenizer import BOS

Tensors = tuple[Tensor, ...]
"""The arguments of `Batch.of`."""


class Rows(NamedTuple):
    """One side of a batch. Each tensor is [B, length], and zero where there is padding."""

    tokens: Tensor
    positions: Tensor
    """Restart with each sentence."""
    segments: Tensor
    """Which sentence of the row a position belongs to, from 1."""


class Batch(NamedTuple):
    source: Rows
    target: Rows
    vectors: Tensor | None = None
    """[B, E] of context. Rows then hold one sentence each."""
    shown: Tensor | None = None
    """[B, T] what the decoder reads, if that is not the target so far."""

    @classmethod
    def of(cls, source: Tensor, target: Tensor, vectors: Tensor | None = None) -> "Batch":
        """From two [3, B, length] tensors, the form in which a batch moves to its device."""
        return cls(Rows(*source), Rows(*target), vectors)

    def twice(self) -> "Batch":
        def doubled(part: Tensor | None) -> Any:
            return None if part is None else torch.cat([part, part])

        source, target = (Rows(*map(doubled, side)) for side in self[:2])
        return Batch(source, target, doubled(self.vectors), doubled(self.shown))

    def decoder_inputs(self) -> Tensor:
        """[B, T] the token before each target token, unless the model posed something else."""
        if self.shown is not None:
            return self.shown
        return self.target.tokens.roll(1, dims=1).masked_fill(self.target.positions == 0, BOS)


class Batches:
    def __init__(self, pairs: EncodedPairs, batch_tokens: int, packed: bool, seed: int = 0) -> None:
        self._pairs, self._starts, self._seed = pairs, pairs.starts(), seed
        self._shelves: list[tuple[Shelf, int, int]] = []
        """Each with the rows and the batches that an epoch takes from it."""
        start, tokens = 0, 0.0
        for size, weight in pairs.parts or [(len(pairs), 1)]:
            lengths = pairs.lengths[start : start + size]
            for shelf in lay_out(lengths, packed) if size else ():
                rows = math.ceil(weight * len(shelf))
                batches = math.ceil(rows / max(1, batch_tokens // shelf.widths[1]))
                self._shelves.append((replace(shelf, members=shelf.members + start), rows, batches))
            start, tokens = start + size, tokens + weight * int(lengths[:, 1].sum())
        self.per_epoch = sum(batches for _, _, batches in self._shelves)
        self.mean_tokens = tokens / self.per_epoch

    def epoch(self, number: int = 0, skip: int = 0) -> Iterator[Tensors]:
        """Every pair as often as its weight says."""
        random = np.random.default_rng([self._seed, number])
        plan = [
            (shelf, rows, math.ceil(count / batches))
            for shelf, count, batches in self._shelves
            for rows in np.array_split(np.resize(random.permutation(len(shelf)), count), batches)
        ]
        for index in random.permutation(len(plan))[skip:]:
            yield self._gather(*plan[index])

    def stream(self, start: int = 0) -> Iterator[Tensors]:
        first, skip = divmod(start, self.per_epoch)
        for number in count(first):
            yield from self.epoch(number, skip if number == first else 0)

    def _gather(self, shelf: Shelf, rows: NDArray[np.int64], height: int) -> Tensors:
        row_of_pair, segments = runs(shelf.bounds[rows + 1] - shelf.bounds[rows])
        pairs = shelf.members[shelf.bounds[rows][row_of_pair] + segments]
        sides = []
        for side, width in enumerate(shelf.widths):
            pair_of_token, positions = runs(self._pairs.lengths[pairs, side])
            row_of_token, columns = runs(np.bincount(row_of_pair[pair_of_token]))
            tokens = self._pairs.tokens[self._starts[pairs, side][pair_of_token] + positions]
            grid = np.zeros((3, height, width), np.int64)
            grid[:, row_of_token, columns] = tokens, positions, segments[pair_of_token] + 1
            sides.append(torch.from_numpy(grid))
        if self._pairs.vectors is not None and self._pairs.origins is not None:
            vectors = np.zeros((height, self._pairs.vectors.shape[1]), np.float32)
            origins = self._pairs.origins[pairs]
            vectors[row_of_pair] = self._pairs.vectors[origins] * keeps_context(origins)[:, None]
            sides.append(torch.from_numpy(vectors))
        return tuple(sides)


class Editions:
    """Batches from one sample of a corpus after another. Each gives as many batches as the first."""

    def __init__(
        self, draw: Callable[[int], EncodedPairs], batch_tokens: int, packed: bool, seed: int, share: float
    ) -> None:
        """`share` is a sample's size over that of the corpus."""
        self._edition = lru_cache(1)(lambda number: Batches(draw(number), batch_tokens, packed, seed + number))
        self._size = self._edition(0).per_epoch
        self.mean_tokens = self._edition(0).mean_tokens
        self.per_epoch = round(self._size / share)

    def stream(self, start: int = 0) -> Iterator[Tensors]:
        first, skip = divmod(start, self._size)
        for number in count(first):
            yield from islice(self._edition(number).stream(skip), self._size - skip)
            skip = 0
