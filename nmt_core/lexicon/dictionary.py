"""Unknown-word replacement for word-level models (Luong et al., 2015; Jean et al., 2015)."""

import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from nmt_core.config import MAX_TOKENS
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.splits import Pair
from nmt_core.data.tokenizer import EOS, UNK, WORD_START, WordTokenizer
from nmt_core.lexicon.alignment import NOTHING, align

_SURE_ENOUGH = 0.25  # under this, copying is the better guess


class Dictionary:
    """The likeliest translation of every word in the training data, in a model's vocabulary or not."""

    def __init__(self, entries: dict[str, str]) -> None:
        self.entries = entries

    @classmethod
    def learn(cls, pairs: Iterable[Pair]) -> Self:
        numbers: dict[str, int] = defaultdict(count(EOS + 1).__next__)
        tokens, lengths = array("i"), array("i")
        for pair in pairs:
            sides = [WordTokenizer.split(side) for side in pair]
            for side in sides if max(map(len, sides)) < MAX_TOKENS else ():
                tokens.extend([*(numbers[word.removeprefix(WORD_START)] for word in side), EOS])
                lengths.append(len(side) + 1)
        best, _ = align(EncodedPairs(np.asarray(tokens), np.asarray(lengths).reshape(-1, 2))).best(1)
        words = [""] * (EOS + 1) + list(numbers)
        sure = (best.probabilities > _SURE_ENOUGH) & (best.sources != NOTHING)
        links = zip(best.sources[sure].tolist(), best.targets[sure].tolist(), strict=True)
        return cls({words[source]: words[target] for source, target in links if source != target})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(json.loads(content))

    def to_bytes(self) -> bytes:
        return json.dumps(self.entries, ensure_ascii=False).encode()

    def fill(
        self,
        source: Sequence[str],
        tokens: Sequence[int],
        attention: NDArray[np.float32],
        tokenizer: WordTokenizer,
        how: Literal["replace", "copy"],
    ) -> str:
        """The text of `tokens`, each unknown one taken from the `source` piece that it attended to [T, S].

        Departs from the papers in preferring source words that the model could not have translated, and
        that are not used yet. A Transformer's attention alone often rests on a neighbour.
        """
        words = [piece.removeprefix(WORD_START) for piece in source]
        translations = [self.entries.get(word, word) for word in words]
        preference = np.array([1e-2 if tokenizer.knows(word) else 1 for word in translations])
        pieces = tokenizer.pieces(tokens)
        for place in np.flatnonzero(np.equal(tokens, UNK)).tolist():
            origin = int((attention[place, : len(words)] * preference).argmax())
            preference[origin] *= 1e-3
            pieces[place] = tokenizer.spaced((translations if how == "replace" else words)[origin], pieces[:place])
        return tokenizer.join(pieces)
