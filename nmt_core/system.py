"""A model of any family as a translator of single sentences: tokenise, batch, search, and spell out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from nmt_core.config import DecodeConfig
from nmt_core.data.context import Vectors, context_of
from nmt_core.data.direction import Direction
from nmt_core.data.tokenizer import EOS, UNK, WordTokenizer
from nmt_core.errors import InputError, RunError
from nmt_core.loading import Loaded
from nmt_core.runtime.devices import side_by_side
from nmt_core.search.base import Effort, Hypothesis, Request

_USUAL_LENGTH = 48  # a batch of longer sentences holds fewer, which bounds its memory


class Scored(NamedTuple):
    text: str
    score: float


class System:
    def __init__(self, loaded: Loaded, direction: Direction, config: DecodeConfig) -> None:
        self.loaded = loaded
        self.direction = direction
        self.config = config
        self.device = loaded.device
        self.vocabulary = loaded.vocabulary.towards(direction)
        self._tags = self.vocabulary.tokenizer.tag(direction.target)
        self.effort = Effort()
        """All that its searches have taken, apart from those replayed on a GPU."""

    def translate(self, sentences: Sequence[str], count: int = 1) -> list[list[Scored]]:
        """Up to `count` translations, best first, of each normalised sentence."""
        config = self.config if count == self.config.n_best else self.config.model_copy(update={"n_best": count})
        encoded, vectors = self.encode(sentences), self.vectors(sentences)

        def search(batch: list[int]) -> list[list[Hypothesis]]:
            request = self._request([encoded[index] for index in batch], None if vectors is None else vectors[batch])
            return self.loaded.searcher.search(request, config, self.effort)

        translations: list[list[Scored]] = [[] for _ in sentences]
        batches = list(self._batches([*map(len, encoded)]))
        for batch, result in zip(batches, side_by_side(search, batches, self.device), strict=True):
            for index, found in zip(batch, result, strict=True):
                if not found:
                    raise RunError("the model gives no translation a finite score. Its weights are broken.")
                translations[index] = [Scored(self._spell(sentences[index], one), one.score) for one in found]
        return translations

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        return self.vocabulary.sources(sentences, self._tags, self.loaded.previous)

    def vectors(self, sentences: Sequence[str]) -> Vectors | None:
        """With zeros for a sentence that has none. None if the model takes none."""
        if not (size := self.loaded.vector_size):
            return None
        vectors = np.zeros((len(sentences), size), np.float32)
        for row, (_, vector) in zip(vectors, map(context_of, sentences), strict=True):
            if vector is not None and (vector.shape != (size,) or not np.isfinite(vector).all()):
                raise InputError(f"this model takes vectors of {size} finite numbers. Use the encoder it trained with.")
            row[:] = 0 if vector is None else vector
        return vectors

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        waiting, start = sorted(range(len(lengths)), key=lambda index: -lengths[index]), 0
        while start < len(waiting):
            size = max(1, self.config.batch_size * _USUAL_LENGTH // max(lengths[waiting[start]], _USUAL_LENGTH))
            yield waiting[start : (start := start + size)]

    def _request(self, sentences: list[list[int]], vectors: Vectors | None) -> Request:
        config, ratio = self.config, self.vocabulary.lexicon.length_ratio
        source = np.zeros((len(sentences), max(map(len, sentences))), np.int64)
        for row, tokens in zip(source, sentences, strict=True):
            row[: len(tokens)] = tokens
        limits = [[config.length_limit(tokens.index(EOS) + 1, ratio)] for tokens in sentences]
        shortlists = self.vocabulary.shortlists(source, config)
        return Request(
            torch.from_numpy(source).to(self.device),
            torch.tensor(limits, device=self.device),
            max(limits)[0],
            None if shortlists is None else torch.from_numpy(shortlists).to(self.device),
            ratio,
            allows_unknown=self.vocabulary.dictionary is not None,
            vectors=None if vectors is None else torch.from_numpy(vectors).to(self.device),
        )

    def _spell(self, sentence: str, found: Hypothesis) -> str:
        tokenizer = self.vocabulary.tokenizer
        dictionary = self.vocabulary.dictionary
        how = self.config.unknown_words
        if how == "mark" or UNK not in found.tokens:
            return tokenizer.decode(found.tokens)
        assert dictionary and isinstance(tokenizer, WordTokenizer) and found.attention is not None
        attention = found.attention[:, len(self._tags) :]
        return dictionary.fill(tokenizer.split(sentence), found.tokens, attention, tokenizer, how)
