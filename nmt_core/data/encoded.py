"""Training pairs as memory-mapped token ids, cached beside the prepared text and shared by all trials."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nmt_core.config import MAX_TOKENS, TokenizerConfig
from nmt_core.data.corpus import Pair
from nmt_core.data.prepared import Prepared
from nmt_core.data.tokenizer import Tokenizer
from nmt_core.errors import InputError
from nmt_core.files import cached_folder, value_digest

_TOKENIZER_SAMPLE_CHARACTERS = 50_000_000
_PAIRS_AT_ONCE = 20_000


@dataclass(frozen=True, eq=False)
class EncodedPairs:
    tokens: NDArray[np.int32]
    """Each pair's source and then its target, end to end."""
    lengths: NDArray[np.int32]
    """[pairs, 2]"""

    @classmethod
    def of(cls, pairs: Iterable[Pair], tokenizer: Tokenizer) -> Self:
        """Encode pairs, leaving out those with a side of more than MAX_TOKENS."""
        sides = iter(tokenizer.encode(list(chain.from_iterable(pairs))))
        kept = [side for pair in zip(sides, sides, strict=True) if max(map(len, pair)) <= MAX_TOKENS for side in pair]
        lengths = np.fromiter(map(len, kept), np.int32).reshape(-1, 2)
        return cls(np.fromiter(chain.from_iterable(kept), np.int32), lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def starts(self) -> NDArray[np.int64]:
        """[pairs, 2] where each sentence begins in `tokens`."""
        return self.lengths.cumsum(dtype=np.int64).reshape(-1, 2) - self.lengths


def encode(prepared: Prepared, config: TokenizerConfig) -> tuple[Tokenizer, EncodedPairs]:
    key = f"tokens-{value_digest(config.flat())}"
    folder = cached_folder(prepared.folder / key, lambda new: _fill(new, prepared, config))
    tokens, lengths = (np.memmap(folder / name, np.int32, "r") for name in ("tokens.i32", "lengths.i32"))
    return Tokenizer((folder / "tokenizer.model").read_bytes()), EncodedPairs(tokens, lengths.reshape(-1, 2))


def _fill(folder: Path, prepared: Prepared, config: TokenizerConfig) -> None:
    stride = 1 + prepared.summary.characters // _TOKENIZER_SAMPLE_CHARACTERS
    sample = list(chain.from_iterable(islice(prepared.pairs("train"), 0, None, stride)))
    tokenizer = Tokenizer.train(sample, config.vocabulary_size)
    (folder / "tokenizer.model").write_bytes(tokenizer.model)
    with (folder / "tokens.i32").open("wb") as tokens, (folder / "lengths.i32").open("wb") as lengths:
        for chunk in _chunks(prepared.pairs("train")):
            encoded = EncodedPairs.of(chunk, tokenizer)
            tokens.write(encoded.tokens.tobytes())
            lengths.write(encoded.lengths.tobytes())
        if not lengths.tell():
            raise InputError(f"every training pair has over {MAX_TOKENS} tokens. Put a sentence on each line.")


def _chunks(pairs: Iterator[Pair]) -> Iterator[list[Pair]]:
    return iter(lambda: list(islice(pairs, _PAIRS_AT_ONCE)), [])
