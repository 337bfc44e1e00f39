"""The architectures. A new one is a module, a config class and an entry in this table."""

from collections.abc import Callable
from typing import Any

from nmt_core.config import ModelConfig
from nmt_core.models.base import Model
from nmt_core.models.lstm import Lstm
from nmt_core.models.transformer import Transformer

_MODELS: dict[str, Callable[[Any, int], Model]] = {"transformer": Transformer, "lstm": Lstm}


def build_model(config: ModelConfig, vocabulary_size: int) -> Model:
    """A model whose weights are still to be initialised or loaded."""
    return _MODELS[config.architecture](config, vocabulary_size)
