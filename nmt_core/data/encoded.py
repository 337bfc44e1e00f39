"""Pairs as token ids. A corpus's are memory-mapped, and shared by all trials."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nmt_core.config import MAX_TOKENS
from nmt_core.data.splits import Pair
from nmt_core.data.tokenizer import Tokenizer
from nmt_core.errors import InputError

_TOKENS, _LENGTHS, _PARTS = "tokens.i32", "lengths.i32", "parts.json"
_PAIRS_AT_ONCE = 20_000


@dataclass(frozen=True, eq=False)
class EncodedPairs:
    tokens: NDArray[np.int32]
    """Each pair's source and then its target, end to end."""
    lengths: NDArray[np.int32]
    """[pairs, 2]"""
    parts: Sequence[tuple[int, float]] = ()
    """How many pairs in a row have each weight. With none, all count once."""

    @classmethod
    def of(cls, pairs: Iterable[Pair], tokenizer: Tokenizer) -> Self:
        """Encode pairs, leaving out those with a side of more than MAX_TOKENS."""
        sides = iter(tokenizer.encode(list(chain.from_iterable(pairs))))
        kept = [side for pair in zip(sides, sides, strict=True) if max(map(len, pair)) <= MAX_TOKENS for side in pair]
        lengths = np.fromiter(map(len, kept), np.int32).reshape(-1, 2)
        return cls(np.fromiter(chain.from_iterable(kept), np.int32), lengths)

    @classmethod
    def write(
        cls, folder: Path, pairs: Iterator[Pair], parts: Sequence[tuple[int, float]], tokenizer: Tokenizer
    ) -> Self:
        kept = []
        with (folder / _TOKENS).open("wb") as tokens, (folder / _LENGTHS).open("wb") as lengths:
            for size, weight in parts:
                own, count = islice(pairs, size), 0
                while chunk := list(islice(own, _PAIRS_AT_ONCE)):
                    encoded = cls.of(chunk, tokenizer)
                    tokens.write(encoded.tokens.tobytes())
                    lengths.write(encoded.lengths.tobytes())
                    count += len(encoded)
                kept.append((count, weight))
            if not lengths.tell():
                raise InputError(f"every training pair has over {MAX_TOKENS} tokens. Put a sentence on each line.")
        (folder / _PARTS).write_text(json.dumps(kept))
        return cls.open(folder)

    @classmethod
    def open(cls, folder: Path) -> Self:
        tokens, lengths = (np.asarray(np.memmap(folder / name, np.int32, "r")) for name in (_TOKENS, _LENGTHS))
        return cls(tokens, lengths.reshape(-1, 2), json.loads((folder / _PARTS).read_text()))

    def __len__(self) -> int:
        return len(self.lengths)

    def starts(self) -> NDArray[np.int64]:
        """[pairs, 2] where each sentence begins in `tokens`."""
        return self.lengths.cumsum(dtype=np.int64).reshape(-1, 2) - self.lengths
