"""The neural architectures. A new one is a module, a config class and an entry in this table."""

from collections.abc import Callable
from typing import Any

from nmt_core.config import ModelConfig
from nmt_core.models.base import Model, Shape
from nmt_core.models.convolutional import Convolutional
from nmt_core.models.lstm import Lstm
from nmt_core.models.masked import MaskedTransformer
from nmt_core.models.transformer import Transformer

_MODELS: dict[str, Callable[[Any, Shape], Model]] = {
    "transformer": Transformer,
    "lstm": Lstm,
    "convolutional": Convolutional,
    "masked": MaskedTransformer,
}


def build_model(config: ModelConfig, vocabulary_size: int, vector_size: int = 0) -> Model:
    """A model whose weights are still to be initialised or loaded."""
    return _MODELS[config.architecture](config, Shape(vocabulary_size, vector_size))
