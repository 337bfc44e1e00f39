"""A quick score of a model in training: loss and greedy BLEU on a sample of dev."""

from collections.abc import Sequence

import torch
from torch.nn import functional as F

from nmt_core.config import MOST_CANDIDATES, DecodeConfig, RunConfig
from nmt_core.data.batches import Batch, Batches
from nmt_core.data.direction import Direction
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.splits import Pair, Row
from nmt_core.data.tokenizer import PAD
from nmt_core.errors import InputError
from nmt_core.metrics import metric
from nmt_core.models.base import Model
from nmt_core.models.dropout import Dropout
from nmt_core.runtime.onednn import use_onednn
from nmt_core.system import NeuralSystem
from nmt_core.translator import Translator
from nmt_core.vocabulary import Vocabulary


class Validator:
    def __init__(
        self, model: Model, vocabulary: Vocabulary, direction: Direction, dev: Sequence[Row], config: RunConfig
    ) -> None:
        size = min(len(dev), config.train.validation_sentences)
        sample = [dev[index * len(dev) // size] for index in range(size)]
        encoded = EncodedPairs.of((Pair(*row[:2]) for row in sample), vocabulary.tokenizer)
        if not len(encoded):
            raise InputError("every line of the dev set is too long. Put a sentence on each line.")
        device = model.embedding.device
        use_onednn(model)
        batches = Batches(encoded, config.train.batch_tokens, model.packs_sentences).epoch()
        self._batches = [Batch.of(source.to(device), target.to(device)) for source, target in batches]
        self._model, self._tokens = model, int(encoded.lengths[:, 1].sum())
        self._sources = [row[0] for row in sample]
        self._metrics = {
            f"dev_{name}": metric(name, direction.target, sample) for name in ("bleu", config.train.objective)
        }
        greedy = DecodeConfig(
            beam_size=1, batch_size=256, shortlist=MOST_CANDIDATES if config.train.shortlist else None, text="plain"
        )
        self._translator = Translator(NeuralSystem(model, vocabulary, greedy, device), direction)

    @torch.inference_mode()
    def loss(self) -> float:
        total = 0.0
        for batch in self._batches:
            log_probs = self._model.log_probs(self._model(batch, Dropout())).flatten(0, 1)
            total += F.nll_loss(log_probs, batch.target.tokens.flatten(), ignore_index=PAD, reduction="sum").item()
        return total / self._tokens

    def scores(self) -> dict[str, float]:
        translations = self._translator.translate(self._sources)
        return {name: scorer.corpus_score(translations, None).score for name, scorer in self._metrics.items()}
