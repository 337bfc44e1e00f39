"""A quick score of a model in training: loss and greedy BLEU on a sample of dev."""

from collections.abc import Sequence

import torch
from torch.nn import functional as F

from nmt_core.config import RunConfig
from nmt_core.data.batches import Batch, Batches
from nmt_core.data.corpus import Pair
from nmt_core.data.direction import Direction
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.tokenizer import PAD, Tokenizer
from nmt_core.errors import InputError
from nmt_core.metrics import bleu_metric
from nmt_core.models.base import Model
from nmt_core.models.dropout import Dropout
from nmt_core.translator import Translator


class Validator:
    def __init__(
        self, model: Model, tokenizer: Tokenizer, direction: Direction, dev: Sequence[Pair], config: RunConfig
    ) -> None:
        size = min(len(dev), config.train.validation_sentences)
        sample = [dev[index * len(dev) // size] for index in range(size)]
        encoded = EncodedPairs.of(sample, tokenizer)
        if not len(encoded):
            raise InputError("every line of the dev set is too long. Put a sentence on each line.")
        device = model.embedding.device
        batches = Batches(encoded, config.train.batch_tokens, model.packs_sentences).epoch()
        self._batches = [Batch.of(source.to(device), target.to(device)) for source, target in batches]
        self._model, self._tokens = model, int(encoded.lengths[:, 1].sum())
        self._sources, references = zip(*sample, strict=True)
        self._bleu = bleu_metric(direction.target, references)
        greedy = config.decode.model_copy(update={"beam_size": 1, "batch_size": 256})
        self._translator = Translator(model, tokenizer, direction, greedy, device)

    @torch.inference_mode()
    def loss(self) -> float:
        total = 0.0
        for batch in self._batches:
            log_probs = self._model.log_probs(self._model(batch, Dropout())).flatten(0, 1)
            total += F.nll_loss(log_probs, batch.target.tokens.flatten(), ignore_index=PAD, reduction="sum").item()
        return total / self._tokens

    def bleu(self) -> float:
        return self._bleu.corpus_score(self._translator.translate(self._sources), None).score
