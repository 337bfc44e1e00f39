"""A quick score of a model in training: loss and greedy BLEU on a sample of dev, averaged over its directions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import torch
from torch.nn import functional as F

from nmt_core.config import MOST_CANDIDATES, DecodeConfig, RunConfig
from nmt_core.data.batches import Batch, Batches
from nmt_core.data.direction import Direction
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.splits import Row
from nmt_core.data.tokenizer import PAD
from nmt_core.errors import InputError
from nmt_core.loading import Loaded
from nmt_core.metrics import metric
from nmt_core.models.base import Model
from nmt_core.models.dropout import Dropout
from nmt_core.runtime.onednn import use_onednn
from nmt_core.system import System
from nmt_core.translator import Translator
from nmt_core.vocabulary import Vocabulary

_FEWEST_SENTENCES = 25  # of each direction


class Validator:
    def __init__(self, model: Model, vocabulary: Vocabulary, dev: Mapping[Direction, Sequence[Row]], config: RunConfig):
        use_onednn(model)
        self._model, self._batches, self._samples = model, list[Batch](), []
        loaded, train = Loaded.of([model], vocabulary, config), config.train
        greedy = DecodeConfig(
            beam_size=1, batch_size=256, shortlist=MOST_CANDIDATES if train.shortlist else None, text="plain"
        )
        most = max(train.validation_sentences // len(dev), min(train.validation_sentences, _FEWEST_SENTENCES))
        for direction, rows in dev.items():
            size, system = min(len(rows), most), System(loaded, direction, greedy)
            sample = [rows[index * len(rows) // size] for index in range(size)]
            self._batches += self._posed(system, sample, train.batch_tokens)
            metrics = {f"dev_{name}": metric(name, direction.target, sample) for name in ("bleu", train.objective)}
            self._samples.append((Translator(system), [row[0] for row in sample], metrics))
        self._tokens = max(1, sum(int(batch.target.tokens.count_nonzero()) for batch in self._batches))

    def _posed(self, system: System, sample: list[Row], batch_tokens: int) -> list[Batch]:
        encoded = EncodedPairs.of(sample, system.encode, system.vocabulary.tokenizer.encode)
        if not len(encoded):
            raise InputError("every line of the dev set is too long. Put a sentence on each line.")
        encoded = replace(encoded, vectors=system.vectors([row[0] for row in sample]))
        generator = torch.Generator(system.device).manual_seed(0)
        return [
            self._model.pose(Batch.of(*(tensor.to(system.device) for tensor in tensors)), generator)
            for tensors in Batches(encoded, batch_tokens, self._model.packs_sentences).epoch()
        ]

    @torch.inference_mode()
    def loss(self) -> float:
        total = 0.0
        for batch in self._batches:
            log_probs = self._model.log_probs(self._model(batch, Dropout())).flatten(0, 1)
            total += F.nll_loss(log_probs, batch.target.tokens.flatten(), ignore_index=PAD, reduction="sum").item()
        return total / self._tokens

    def scores(self) -> dict[str, float]:
        scores: dict[str, list[float]] = {}
        for translator, sources, metrics in self._samples:
            translations = translator.translate(sources)
            for name, scorer in metrics.items():
                scores.setdefault(name, []).append(scorer.corpus_score(translations, None).score)
        return {name: fmean(each) for name, each in scores.items()}
