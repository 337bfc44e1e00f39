"""Each source token's likely translations, and the reduced vocabularies that they give."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.polynomial.polynomial import polyadd
from numpy.typing import NDArray

from nmt_core.config import MOST_CANDIDATES
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.tokenizer import EOS, PAD
from nmt_core.lexicon.alignment import NOTHING, Table, align
from nmt_core.search.decoder import VOCABULARY_BLOCK

_PAIRS_AT_ONCE = 100_000


@dataclass(frozen=True, eq=False)
class Lexicon:
    candidates: NDArray[np.int32]
    """[V, MOST_CANDIDATES] best first, and PAD where there are fewer."""
    probabilities: NDArray[np.float16]
    """Of those candidates."""
    counts: NDArray[np.int64]
    """[2, V] how often each token occurs in sources and in targets."""
    lengths: NDArray[np.int64]
    """How many sources have each number of tokens."""

    @classmethod
    def learn(cls, pairs: EncodedPairs, vocabulary_size: int) -> Self:
        counts, start = np.zeros((2, vocabulary_size), np.int64), 0
        for lengths in np.array_split(pairs.lengths, 1 + len(pairs) // _PAIRS_AT_ONCE):
            sides = np.tile([0, 1], len(lengths)).repeat(lengths.ravel())
            tokens = pairs.tokens[start : (start := start + len(sides))]
            counts += np.bincount(sides * vocabulary_size + tokens, minlength=counts.size).reshape(2, -1)
        return cls._of(align(pairs), counts, np.bincount(pairs.lengths[:, 0]))

    @classmethod
    def _of(cls, table: Table, counts: NDArray[np.int64], lengths: NDArray[np.int64]) -> Self:
        best, ranks = table.best(MOST_CANDIDATES)
        candidates = np.zeros((counts.shape[1], MOST_CANDIDATES), np.int32)
        probabilities = np.zeros_like(candidates, np.float16)
        candidates[best.sources, ranks] = best.targets
        probabilities[best.sources, ranks] = best.probabilities
        candidates[NOTHING], probabilities[NOTHING] = PAD, 0  # or padding would add to a shortlist
        return cls(candidates, probabilities, counts, lengths)

    def merged(self, other: Self) -> Self:
        """What both know. Each has a say in a token's translations by the root of how often it saw the token."""
        both, says = (self, other), np.sqrt([self.counts[0], other.counts[0]])
        says /= says.sum(0).clip(min=1)
        shares = np.hstack([one.probabilities * say[:, None] for one, say in zip(both, says, strict=True)])
        links = np.arange(len(shares))[:, None] << 32 | np.hstack([one.candidates for one in both])
        keys, places = np.unique(links, return_inverse=True)
        table = Table(keys >> 32, keys & 0xFFFFFFFF, np.bincount(places.ravel(), shares.ravel()).astype(np.float32))
        lengths = polyadd(self.lengths, other.lengths).astype(np.int64)
        return self._of(table, self.counts + other.counts, lengths)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**safetensors.numpy.load(content))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({field.name: getattr(self, field.name) for field in fields(self)})

    @cached_property
    def by_frequency(self) -> NDArray[np.int64]:
        """Target tokens, the commonest first."""
        return np.argsort(-self.counts[1], kind="stable")

    @cached_property
    def length_ratio(self) -> float:
        """Target tokens for each source token."""
        return float(self.counts[1].sum() / self.counts[0].sum())

    def shortlists(self, source: NDArray[np.int64], candidates: int, frequent: int) -> NDArray[np.int64]:
        """[B, C] the tokens that each sentence of `source` [B, S] may be translated with, padded with PAD.

        They are the special tokens in their usual places, the frequent ones, the source's candidates, and
        the source's own tokens, so that names and numbers can be copied.
        """
        rows = np.arange(len(source))[:, None]
        allowed = np.zeros((len(source), len(self.candidates)), bool)
        allowed[:, : EOS + 1] = allowed[:, self.by_frequency[:frequent]] = True
        allowed[rows, source] = allowed[rows, self.candidates[source, :candidates].reshape(len(source), -1)] = True
        owners, tokens = np.divmod(np.flatnonzero(allowed), allowed.shape[1])
        sizes = np.bincount(owners)
        shortlists = np.zeros((len(source), -(-sizes.max() // VOCABULARY_BLOCK) * VOCABULARY_BLOCK), np.int64)
        shortlists[np.arange(shortlists.shape[1]) < sizes[:, None]] = tokens
        return shortlists

    def batch_vocabulary(
        self, source: NDArray[np.int64], target: NDArray[np.int64], size: int, random: np.random.Generator
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """The ordered tokens that a training batch's softmax runs over (Mi et al., 2016), and a bias for each.

        They are all of the target, and then frequent tokens and the source's candidates up to `size`, which
        is doubled if the target needs it. Departs from the paper in drawing those at random, by how often
        each is expected in this batch, and in raising a logit by -log(its chance of being drawn). That sums
        to the whole softmax on average (Jean et al., 2015), so the model also decodes well without a shortlist.
        """
        tokens, repeats = np.unique(source, return_counts=True)
        weights = self.probabilities[tokens].astype(np.float32) * repeats[:, None]
        expected = np.bincount(self.candidates[tokens].ravel(), weights.ravel(), len(self.candidates))
        expected += (self.counts[1] + 1) * (target.size / self.counts[1].sum())
        ranks = random.standard_exponential(len(expected)) / expected
        ranks[: EOS + 1] = ranks[target] = -1
        while size < np.count_nonzero(ranks < 0):
            size *= 2
        if size >= len(ranks):
            return np.arange(len(ranks)), np.zeros(len(ranks), np.float32)
        order = np.argpartition(ranks, size)
        chosen = np.sort(order[:size])
        chances = np.where(ranks[chosen] < 0, 1, -np.expm1(-expected[chosen] * ranks[order[size]]))
        return chosen, -np.log(chances, dtype=np.float32)
