"""Small models and corpora for tests."""

from functools import cache

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from nmt_core.config import DecodeConfig, RunConfig
from nmt_core.data.batches import Batches
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.tokenizer import EOS
from nmt_core.models import build_model
from nmt_core.search.base import Request
from nmt_core.search.stepwise import search
from nmt_core.training.update import Learner

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
SMALL = {
    "tokenizer.vocabulary_size": 640,
    "model.width": 32,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "train.batch_tokens": 512,
    "train.learning_rate": 0.02,
    "train.dropout": 0.02,
    "train.validations": 2,
    "train.validation_sentences": 20,
}
VARIANTS = [
    *(f"transformer {attention}" for attention in ("multihead", "ssru", "average")),
    *(f"lstm {attention}" for attention in ("dot", "bilinear", "additive", "multihead")),
    "lstm bilinear multiplicative",
    *(f"convolutional {attention}" for attention in ("dot", "multihead")),
]
"""Of the models that decode step by step."""
NEURAL_VARIANTS = [*VARIANTS, "masked multihead"]


def variant_settings(variant):
    return dict(zip(("model.architecture", "model.attention", "model.cell"), variant.split(), strict=False))


def random_model(variant, vocabulary=20, seed=0, vector_size=0):
    """Untrained, two layers deep, and with weights large enough that every input matters."""
    shape = {"model.width": 16, "model.heads": 2, "model.encoder_layers": 2, "model.decoder_layers": 2}
    model = build_model(RunConfig.parse(shape | variant_settings(variant)).model, vocabulary, vector_size)
    model.initialise(torch.Generator().manual_seed(seed))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter *= 3 if parameter.dim() == 2 else 1
    return model


def random_sentences(count, vocabulary=20, longest=9, seed=0):
    random = np.random.default_rng(seed)
    return [[*random.integers(EOS + 1, vocabulary, random.integers(1, longest)).tolist(), EOS] for _ in range(count)]


def padded(sentences):
    return pad_sequence([torch.tensor(sentence) for sentence in sentences], batch_first=True)


def request_for(sources, limit=None, **more):
    limits = [limit or DecodeConfig().length_limit(len(source)) for source in sources]
    return Request(padded(sources), torch.tensor(limits)[:, None], max(limits), **more)


def best_tokens(decoder, sources, limit=None, **settings):
    return [ranked[0].tokens for ranked in search(decoder, request_for(sources, limit), DecodeConfig(**settings))]


def encoded(sources, targets):
    sides = [side for pair in zip(sources, targets, strict=True) for side in pair]
    lengths = np.array([len(side) for side in sides], np.int32).reshape(-1, 2)
    return EncodedPairs(np.concatenate(sides).astype(np.int32), lengths)


@cache
def learn_to_reverse(variant):
    """A trained model, and 50 sources and targets that it has not trained on."""
    sources = random_sentences(3000, vocabulary=14, longest=7)
    targets = [[*source[-2::-1], EOS] for source in sources]
    deeper = (
        {"model.encoder_layers": 2, "model.decoder_layers": 2, "model.kernel_size": 5} if "convol" in variant else {}
    )
    config, updates = RunConfig.parse(SMALL | variant_settings(variant) | deeper | {"train.dropout": 0}), 250
    model = build_model(config.model, 14)
    model.initialise(torch.Generator().manual_seed(0))
    batches = Batches(encoded(sources[50:], targets[50:]), 384, model.packs_sentences)
    learner = Learner(model, config.train, torch.device("cpu"), batches.mean_tokens)
    for update, batch in zip(range(updates), batches.stream(), strict=False):
        learner.update(*batch, torch.tensor([0.02 * (1 - update / updates), 1.0]))
    return learner.averaged, sources[:50], targets[:50]


def write_sides(folder, name, **sides):
    """Write NAME.LANG from text, bytes or lines, and return the corpus's pattern."""
    for language, content in sides.items():
        text = "".join(f"{line}\n" for line in content) if isinstance(content, list | tuple) else content
        (folder / f"{name}.{language}").write_bytes(text if isinstance(text, bytes) else text.encode())
    return f"{folder}/{name}.{{lang}}"
