"""Pairs as token ids. A corpus's are memory-mapped, and shared by all trials."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nmt_core.config import MAX_TOKENS
from nmt_core.data.splits import Row
from nmt_core.errors import InputError

_ARRAYS, _PARTS = ("tokens", "lengths", "origins"), "parts.json"
_PAIRS_AT_ONCE = 20_000

Encoder = Callable[[Sequence[str]], list[list[int]]]


@dataclass(frozen=True, eq=False)
class EncodedPairs:
    tokens: NDArray[np.int32]
    """Each pair's source and then its target, end to end."""
    lengths: NDArray[np.int32]
    """[pairs, 2]"""
    parts: Sequence[tuple[int, float]] = ()
    """How many pairs in a row have each weight. With none, all count once."""
    origins: NDArray[np.int32] | None = None
    """Each pair's number in the text that was encoded."""
    vectors: NDArray[Any] | None = None
    """Of context, by those numbers."""

    @classmethod
    def of(cls, rows: Sequence[Row], sources: Encoder, targets: Encoder) -> Self:
        """Encode pairs, leaving out those with a side of more than MAX_TOKENS."""
        pairs = zip(sources([row[0] for row in rows]), targets([row[1] for row in rows]), strict=True)
        kept = {number: pair for number, pair in enumerate(pairs) if max(map(len, pair)) <= MAX_TOKENS}
        sides = list(chain.from_iterable(kept.values()))
        lengths = np.fromiter(map(len, sides), np.int32).reshape(-1, 2)
        return cls(np.fromiter(chain.from_iterable(sides), np.int32), lengths, (), np.fromiter(kept, np.int32))

    @classmethod
    def gathered(cls, tokens: NDArray[np.int32], starts: NDArray[np.integer], lengths: NDArray[np.int32]) -> Self:
        """The pairs whose sides lie at `starts` [pairs, 2] in `tokens`."""
        return cls(tokens[spans(starts.ravel(), lengths.ravel())], np.ascontiguousarray(lengths))

    @classmethod
    def write(
        cls, folder: Path, rows: Iterator[Row], parts: Iterable[tuple[int, float, Encoder]], targets: Encoder
    ) -> Self:
        """Each part is a number of rows, their weight, and how to encode their sources."""
        kept, done = [], 0
        with ExitStack() as stack:
            files = [stack.enter_context((folder / f"{name}.i32").open("wb")) for name in _ARRAYS]
            for size, weight, sources in parts:
                own, count = islice(rows, size), 0
                while chunk := list(islice(own, _PAIRS_AT_ONCE)):
                    pairs = cls.of(chunk, sources, targets)
                    assert pairs.origins is not None
                    for file, array in zip(files, (pairs.tokens, pairs.lengths, pairs.origins + done), strict=True):
                        file.write(array.tobytes())
                    count, done = count + len(pairs), done + len(chunk)
                kept.append((count, weight))
        if not any(count for count, _ in kept):
            raise InputError(f"every training pair has over {MAX_TOKENS} tokens. Put a sentence on each line.")
        (folder / _PARTS).write_text(json.dumps(kept))
        return cls.open(folder)

    @classmethod
    def open(cls, folder: Path) -> Self:
        tokens, lengths, origins = (np.asarray(np.memmap(folder / f"{name}.i32", np.int32, "r")) for name in _ARRAYS)
        return cls(tokens, lengths.reshape(-1, 2), json.loads((folder / _PARTS).read_text()), origins)

    def __len__(self) -> int:
        return len(self.lengths)

    def starts(self) -> NDArray[np.int64]:
        """[pairs, 2] where each sentence begins in `tokens`."""
        return self.lengths.cumsum(dtype=np.int64).reshape(-1, 2) - self.lengths

    def reversed(self) -> Self:
        return self.gathered(self.tokens, self.starts()[:, ::-1], self.lengths[:, ::-1])


def runs(lengths: NDArray[np.integer]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For runs of these lengths laid end to end: each element's run, and its place in the run."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - (lengths.cumsum() - lengths)[owners]


def spans(starts: NDArray[np.integer], lengths: NDArray[np.integer]) -> NDArray[np.int64]:
    """Every place in each of these spans, in order."""
    owners, places = runs(lengths)
    return starts[owners] + places
