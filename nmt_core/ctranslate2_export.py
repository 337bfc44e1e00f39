"""A Transformer as a CTranslate2 model. It needs the optional extra `ctranslate2`."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from nmt_core.bundle import Bundle, require_vacant
from nmt_core.config import MOST_CANDIDATES, DecodeConfig
from nmt_core.data.tokenizer import EOS
from nmt_core.errors import InputError
from nmt_core.files import staged
from nmt_core.loading import load_member
from nmt_core.models.transformer import DecoderLayer, EncoderLayer, Transformer
from nmt_core.vocabulary import Vocabulary


def export_ctranslate2(bundle: Bundle, folder: Path) -> Path:
    """Write the model with its tokenizer and a vocabulary map. Its search settings cannot go along."""
    _require_expressible(bundle)
    require_vacant(folder)
    try:
        from ctranslate2 import specs
    except ImportError:
        raise InputError("this format needs CTranslate2. Install it with: pip install ctranslate2") from None

    vocabulary, config = Vocabulary.read(bundle), bundle.manifest.decode
    model = load_member(bundle, bundle.manifest.members[0], len(vocabulary.tokenizer), config)
    assert isinstance(model, Transformer)
    depths = len(model.encoder), len(model.decoder)
    spec = specs.TransformerSpec.from_config(depths, model.config.heads, activation=specs.Activation.GELU)
    _describe(spec, model)
    spec.register_source_vocabulary(vocabulary.tokenizer.vocabulary)
    spec.register_target_vocabulary(vocabulary.tokenizer.vocabulary)
    spec.config.add_source_eos, spec.config.layer_norm_epsilon = True, model.encoder_norm.eps
    spec.validate()
    spec.optimize("int8" if config.precision == "int8" else None)
    with staged(folder.absolute()) as draft:
        draft.mkdir()
        spec.save(str(draft))
        (draft / "sentencepiece.model").write_bytes(vocabulary.tokenizer.model)
        (draft / "vmap.txt").write_text(_vocabulary_map(vocabulary, config), encoding="utf-8")
    return folder


def _require_expressible(bundle: Bundle) -> None:
    members = bundle.direct[0].manifest.members
    model, context = members[0].config.model, members[0].config.context
    obstacles = {
        "is a pivot": bool(bundle.legs),
        "takes context": bool(context.sentences or context.vectors),
        "needs a tag for its target language": bool(Vocabulary.read(bundle.direct[0]).tokenizer.languages),
        f"is an ensemble of {len(members)}": len(members) > 1,
        f"has the architecture {model.architecture}": model.architecture != "transformer",
        f"has {(attention := getattr(model, 'attention', 'no'))} attention": attention != "multihead",
        "has a word-level vocabulary": members[0].config.tokenizer.kind != "subword",
    }
    if obstacle := next((text for text, applies in obstacles.items() if applies), None):
        raise InputError(
            f"CTranslate2 can express one Transformer with multihead attention and subwords, and this model "
            f"{obstacle}. Export it as a bundle, or fix those settings in the sweep."
        )


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _describe(spec: Any, model: Transformer) -> None:
    embedding = _array(model.embedding[: model.vocabulary_size])
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = spec.decoder.projection.weight = embedding
    spec.encoder.position_encodings.encodings = spec.decoder.position_encodings.encodings = _array(
        model.positions.table
    )
    _norm(spec.encoder.layer_norm, model.encoder_norm)
    _norm(spec.decoder.layer_norm, model.decoder_norm)
    for theirs, encoder in zip(spec.encoder.layer, model.encoder, strict=True):
        _sublayer(theirs.self_attention, encoder.attention_norm, *encoder.attention.children())
        _feed_forward(theirs.ffn, encoder)
    for theirs, decoder in zip(spec.decoder.layer, model.decoder, strict=True):
        _sublayer(theirs.self_attention, decoder.history_norm, *decoder.history.children())
        _sublayer(theirs.attention, decoder.source_norm, *decoder.source.children(), decoder.source_output)
        _feed_forward(theirs.ffn, decoder)


def _norm(spec: Any, norm: nn.Module) -> None:
    spec.gamma, spec.beta = map(_array, norm.parameters())


def _sublayer(spec: Any, norm: nn.Module, *linears: nn.Module) -> None:
    _norm(spec.layer_norm, norm)
    for theirs, ours in zip(spec.linear, linears, strict=True):
        (theirs.weight,) = map(_array, ours.parameters())


def _feed_forward(spec: Any, layer: EncoderLayer | DecoderLayer) -> None:
    norm, *_ = layer.feed_forward.children()
    _norm(spec.layer_norm, norm)
    spec.linear_0.weight, spec.linear_1.weight = map(_array, list(layer.feed_forward.parameters())[2:])


def _vocabulary_map(vocabulary: Vocabulary, config: DecodeConfig) -> str:
    """A line for each source piece, then a tab and its candidates. The empty source has those always allowed."""
    lexicon, pieces = vocabulary.lexicon, vocabulary.tokenizer.vocabulary
    entries = {"": lexicon.by_frequency[: config.frequent_words].tolist()}
    for token, candidates in enumerate(lexicon.candidates[:, : config.shortlist or MOST_CANDIDATES].tolist()):
        entries[pieces[token]] = [token, *candidates]
    return "".join(
        f"{source}\t{' '.join(pieces[token] for token in targets if token >= EOS)}\n"
        for source, targets in entries.items()
        if max(targets, default=0) >= EOS
    )
