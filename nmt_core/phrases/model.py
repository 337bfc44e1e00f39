"""A phrase table and a language model, as one member of a bundle."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmt_core.config import DecodeConfig, PhraseConfig
from nmt_core.data.encoded import EncodedPairs, spans
from nmt_core.data.tokenizer import EOS
from nmt_core.phrases.extraction import phrase_table
from nmt_core.phrases.hashing import Index, Ints
from nmt_core.phrases.language_model import LanguageModel, estimate
from nmt_core.phrases.stack import COPY, END, ENTRY, PARENT, START, PhraseTable, Weights, decode
from nmt_core.search.base import Effort, Hypothesis, Request

_MOST_SOURCE_TOKENS = 4_000_000  # extraction takes about 700 bytes for each; a larger corpus is sampled
_STACK_FOR_EACH_BEAM = 12
_OPTIONS = 15

Arrays = Mapping[str, NDArray[Any]]


def learn_phrases(pairs: EncodedPairs, config: PhraseConfig, vocabulary_size: int) -> Arrays:
    step = 1 + int(pairs.lengths[:, 0].sum()) // _MOST_SOURCE_TOKENS
    pairs = EncodedPairs.gathered(pairs.tokens, pairs.starts()[::step], pairs.lengths[::step])
    targets = pairs.tokens[spans(pairs.starts()[:, 1], pairs.lengths[:, 1])]
    ngrams, fluency = estimate(targets, pairs.lengths[:, 1], vocabulary_size)
    return {**phrase_table(pairs, config.longest_phrase), "ngrams": ngrams, "fluency": fluency}


class PhraseModel:
    def __init__(self, config: PhraseConfig, arrays: Arrays) -> None:
        scores = arrays["scores"].astype(np.float32)
        bounds = arrays["bounds"]
        targets = arrays["targets"]
        self.table = PhraseTable(Index.of(arrays["sources"]), scores, bounds, targets, config.longest_phrase)
        self.language_model = LanguageModel(Index.of(arrays["ngrams"]), arrays["fluency"])

    def search(self, request: Request, config: DecodeConfig, effort: Effort) -> list[list[Hypothesis]]:
        weights = Weights(**config.phrases.model_dump())
        rows = request.source.cpu().numpy().astype(np.int32)
        return [self._translate(row[: row.tolist().index(EOS)], weights, config) for row in rows]

    def _translate(self, source: Ints, weights: Weights, config: DecodeConfig) -> list[Hypothesis]:
        stack_size = _STACK_FOR_EACH_BEAM * config.beam_size
        stacks, scores = decode(self.table, self.language_model, weights, source, stack_size, _OPTIONS)
        ranked = [place for place in np.argsort(-scores)[: config.n_best] if scores[place] > -np.inf]
        return [self._read_back(source, stacks, place, float(scores[place])) for place in ranked]

    def _read_back(self, source: Ints, stacks: NDArray[np.int64], place: int, score: float) -> Hypothesis:
        """Each token is said to attend to its phrase's source, by which unknown words are replaced."""
        tokens = list[int]()
        origins = list[Sequence[int]]()
        covered = len(source)
        table = self.table
        while covered:
            place, start, end, entry = stacks[covered, place, [PARENT, START, END, ENTRY]].tolist()
            own = source[start:end] if entry == COPY else table.targets[table.bounds[entry] : table.bounds[entry + 1]]
            tokens[:0], origins[:0] = own.tolist(), [(start, end)] * len(own)
            covered -= end - start
        starts, ends = np.reshape(origins, (-1, 2)).T[:, :, None]
        positions = np.arange(len(source))
        return Hypothesis(tokens, score, ((starts <= positions) & (positions < ends)).astype(np.float32))
