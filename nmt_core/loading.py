"""From bundles to models in memory, ready to search."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakValueDictionary

import safetensors.numpy
import safetensors.torch
import torch

from nmt_core.bundle import Bundle, Member, require_compatible
from nmt_core.config import DecodeConfig, PhraseConfig, RunConfig
from nmt_core.models import build_model
from nmt_core.models.base import Model
from nmt_core.runtime.onednn import use_onednn
from nmt_core.search.base import Effort, Hypothesis, Request
from nmt_core.search.mask_predict import MaskPredict
from nmt_core.search.stepwise import Stepwise
from nmt_core.vocabulary import Vocabulary


class Searcher(Protocol):
    def search(self, request: Request, config: DecodeConfig, effort: Effort) -> list[list[Hypothesis]]:
        """Each sentence's best translations, best first."""


_SEARCHERS: dict[str, Callable[[Any], Searcher]] = {"stepwise": Stepwise, "masked": MaskPredict}
_multilingual = WeakValueDictionary[Hashable, "Loaded"]()


@dataclass(frozen=True, eq=False)
class Loaded:
    searcher: Searcher
    vocabulary: Vocabulary
    device: torch.device
    previous: int = 0
    """How many preceding sentences it reads."""
    vector_size: int = 0

    @classmethod
    def of(cls, models: Sequence[Model], vocabulary: Vocabulary, config: RunConfig) -> "Loaded":
        searcher = _SEARCHERS[config.model.family](models)
        vector_size = max(one.shape.vector_size for one in models)
        return cls(searcher, vocabulary, models[0].embedding.device, config.context.sentences, vector_size)


def load(bundles: Sequence[Bundle], config: DecodeConfig, device: torch.device) -> Loaded:
    """The ensemble of all these bundles' members. A multilingual one is shared by all who use it at a time."""
    require_compatible(bundles)
    if not bundles[0].manifest.languages:
        return _load(bundles, config, device)
    manner = config.precision, config.drop_encoder_layers, config.drop_decoder_layers, device
    key = *manner, *(bundle.weights_digest for bundle in bundles)
    loaded = _multilingual[key] = _multilingual.get(key) or _load(bundles, config, device)
    return loaded


def _load(bundles: Sequence[Bundle], config: DecodeConfig, device: torch.device) -> Loaded:
    first, vocabulary = bundles[0], Vocabulary.read(bundles[0])
    if isinstance(first.config.model, PhraseConfig):
        from nmt_core.phrases.model import PhraseModel  # Numba takes half a second to start

        arrays = safetensors.numpy.load_file(first.file(first.manifest.members[0].weights))
        return Loaded(PhraseModel(first.config.model, arrays), vocabulary, torch.device("cpu"))
    models = [
        load_member(bundle, member, len(vocabulary.tokenizer), config).to(device)
        for bundle in bundles
        for member in bundle.manifest.members
    ]
    speed_up = use_onednn
    if config.precision == "int8" and device.type == "cpu":
        from nmt_core.runtime.int8 import quantise as speed_up
    for model in models:
        speed_up(model)
    return Loaded.of(models, vocabulary, first.config)


def load_member(bundle: Bundle, member: Member, vocabulary_size: int, config: DecodeConfig | None = None) -> Model:
    model = build_model(member.config.model, vocabulary_size, member.vector_size)
    model.load_state_dict(safetensors.torch.load_file(bundle.file(member.weights)))
    if config:
        model.drop_layers(config.drop_encoder_layers, config.drop_decoder_layers)
    return model.requires_grad_(False)
