"""A neural model as a translator of single sentences: tokenise, batch, search, and spell out."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import safetensors.torch
import torch

from nmt_core.bundle import Bundle, Member, require_compatible
from nmt_core.config import DecodeConfig
from nmt_core.data.tokenizer import UNK, WordTokenizer
from nmt_core.errors import RunError
from nmt_core.models import build_model
from nmt_core.models.base import Model
from nmt_core.runtime.devices import side_by_side
from nmt_core.runtime.onednn import use_onednn
from nmt_core.runtime.search_graphs import Resident
from nmt_core.search.base import Effort, Hypothesis, Request
from nmt_core.search.decoder import StepDecoder
from nmt_core.search.ensemble import Ensemble
from nmt_core.search.strategies import search
from nmt_core.vocabulary import Vocabulary

_USUAL_LENGTH = 48  # a batch of longer sentences holds fewer, which bounds its memory


class Scored(NamedTuple):
    text: str
    score: float


class NeuralSystem:
    def __init__(self, decoder: StepDecoder, vocabulary: Vocabulary, config: DecodeConfig, device: torch.device):
        self.decoder, self.vocabulary, self.config, self.device = decoder, vocabulary, config, device
        self.effort = Effort()
        """All that its searches have taken, apart from those replayed on a GPU."""

    @classmethod
    def of(cls, bundles: Sequence[Bundle], config: DecodeConfig, device: torch.device) -> Self:
        """The ensemble of all these bundles' members."""
        require_compatible(bundles)
        vocabulary = Vocabulary.read(bundles[0].tokenizer_config, bundles[0].file)
        models = [
            load_member(bundle, member, len(vocabulary.tokenizer), config).to(device)
            for bundle in bundles
            for member in bundle.manifest.members
        ]
        system = cls(Ensemble(models) if len(models) > 1 else models[0], vocabulary, config, device)
        if config.precision == "int8" and device.type == "cpu":
            from nmt_core.runtime.int8 import quantise  # Numba takes half a second to start

            for model in models:
                quantise(model)
        else:
            for model in models:
                use_onednn(model)
        return system

    def translate(self, sentences: Sequence[str], count: int = 1) -> list[list[Scored]]:
        """Up to `count` translations, best first, of each normalised sentence."""
        config = self.config if count == self.config.n_best else self.config.model_copy(update={"n_best": count})
        encoded, run = self.vocabulary.tokenizer.encode(sentences), self._searcher(config)
        translations: list[list[Scored]] = [[] for _ in sentences]
        batches = list(self._batches([*map(len, encoded)]))
        results = side_by_side(
            lambda batch: run(self._request([encoded[index] for index in batch])), batches, self.device
        )
        for batch, result in zip(batches, results, strict=True):
            for index, found in zip(batch, result, strict=True):
                if not found:
                    raise RunError("the model gives no translation a finite score. Its weights are broken.")
                translations[index] = [Scored(self._spell(sentences[index], one), one.score) for one in found]
        return translations

    def _searcher(self, config: DecodeConfig) -> Callable[[Request], list[list[Hypothesis]]]:
        if self.device.type == "cuda" and config.search == "beam":
            dtype = torch.float32 if config.precision == "float32" else torch.float16
            return Resident.serving(self.decoder, config, dtype).search
        return partial(search, self.decoder, config=config, effort=self.effort)

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        waiting, start = sorted(range(len(lengths)), key=lambda index: -lengths[index]), 0
        while start < len(waiting):
            size = max(1, self.config.batch_size * _USUAL_LENGTH // max(lengths[waiting[start]], _USUAL_LENGTH))
            yield waiting[start : (start := start + size)]

    def _request(self, sentences: list[list[int]]) -> Request:
        config, lexicon = self.config, self.vocabulary.lexicon
        source = np.zeros((len(sentences), max(map(len, sentences))), np.int64)
        for row, tokens in zip(source, sentences, strict=True):
            row[: len(tokens)] = tokens
        limits = [[config.length_limit(len(tokens), lexicon.length_ratio)] for tokens in sentences]
        shortlists = lexicon.shortlists(source, config.shortlist, config.frequent_words) if config.shortlist else None
        return Request(
            torch.from_numpy(source).to(self.device),
            torch.tensor(limits, device=self.device),
            config.length_limit(source.shape[1], lexicon.length_ratio),
            None if shortlists is None else torch.from_numpy(shortlists).to(self.device),
            lexicon.length_ratio,
            allows_unknown=self.vocabulary.dictionary is not None,
        )

    def _spell(self, sentence: str, found: Hypothesis) -> str:
        tokenizer, dictionary, how = self.vocabulary.tokenizer, self.vocabulary.dictionary, self.config.unknown_words
        if how == "mark" or UNK not in found.tokens:
            return tokenizer.decode(found.tokens)
        assert dictionary and isinstance(tokenizer, WordTokenizer) and found.attention is not None
        return dictionary.fill(tokenizer.split(sentence), found.tokens, found.attention, tokenizer, how)


def load_member(bundle: Bundle, member: Member, vocabulary_size: int, config: DecodeConfig) -> Model:
    model = build_model(member.config.model, vocabulary_size)
    model.load_state_dict(safetensors.torch.load_file(bundle.file(member.weights)))
    model.drop_layers(config.drop_encoder_layers, config.drop_decoder_layers)
    return model.requires_grad_(False)
