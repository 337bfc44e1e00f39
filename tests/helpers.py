"""Small models and corpora for tests."""

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from nmt_core.config import DecodeConfig, RunConfig
from nmt_core.data.encoded import EncodedPairs
from nmt_core.data.tokenizer import EOS
from nmt_core.models import build_model
from nmt_core.search.base import Request
from nmt_core.search.strategies import search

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
]


def variant_settings(variant):
    return dict(zip(("model.architecture", "model.attention"), variant.split(), strict=True))


def random_model(variant, vocabulary=20, seed=0):
    """Untrained, two layers deep, and with weights large enough that every input matters."""
    shape = {"model.width": 16, "model.heads": 2, "model.encoder_layers": 2, "model.decoder_layers": 2}
    model = build_model(RunConfig.parse(shape | variant_settings(variant)).model, vocabulary)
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


def write_sides(folder, name, **sides):
    """Write NAME.LANG from text, bytes or lines, and return the corpus's pattern."""
    for language, content in sides.items():
        text = "".join(f"{line}\n" for line in content) if isinstance(content, list | tuple) else content
        (folder / f"{name}.{language}").write_bytes(text if isinstance(text, bytes) else text.encode())
    return f"{folder}/{name}.{{lang}}"
