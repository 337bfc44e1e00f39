"""What every architecture shares: one embedding for source, target and output, and two ways to run."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import ClassVar, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt_core.config import ModelConfig
from nmt_core.data.batches import Batch
from nmt_core.models.dropout import Dropout
from nmt_core.search.decoder import VOCABULARY_BLOCK, OutputLayer, Restriction, StepDecoder

Layer = TypeVar("Layer")


class Block(nn.Module):
    """A repeated part of a model whose output depends on its arguments alone, dropout masks included."""

    compiles: ClassVar[bool] = True

    def normed_inputs(self) -> dict[nn.Module, nn.LayerNorm]:
        """The linear layers that alone read a norm's output, so that quantisation can fold it in."""
        return {}


class Model(StepDecoder):
    """Trains through `forward` and decodes through `step`. The two must agree."""

    packs_sentences: ClassVar[bool]
    """Whether a row of a batch may hold several sentences."""

    def __init__(self, config: ModelConfig, vocabulary_size: int) -> None:
        super().__init__()
        self.config, self.width, self.vocabulary_size = config, config.width, vocabulary_size
        rows = math.ceil(vocabulary_size / VOCABULARY_BLOCK) * VOCABULARY_BLOCK
        self.embedding = nn.Parameter(torch.empty(rows, config.width))

    @property
    def blueprint(self) -> Hashable:
        return self.config, self.vocabulary_size

    @abstractmethod
    def forward(self, batch: Batch, dropout: Dropout) -> Tensor:
        """[B, T, D] features that predict each target token."""

    @abstractmethod
    def drop_layers(self, encoder: float, decoder: float) -> None:
        """Remove these shares of the layers for good."""

    def embed(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.embedding) * math.sqrt(self.width)

    def projection(self, tokens: Tensor | None) -> Callable[[Tensor], Tensor]:
        """From features to the logits of these tokens, or of all."""
        return partial(F.linear, weight=self.embedding if tokens is None else self.embedding.index_select(0, tokens))

    def output_layer(self, tokens: Tensor | None = None) -> OutputLayer:
        project = self.projection(tokens)

        def log_probs(features: Tensor, restrict: Restriction | None) -> Tensor:
            logits = project(features)
            return (restrict(logits) if restrict else logits).log_softmax(-1, dtype=torch.float32)

        return log_probs

    def log_probs(self, features: Tensor) -> Tensor:
        return self.output_layer()(features, None)

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Draw the weights from `generator` alone, so that trials sharing a process stay reproducible."""
        self.embedding.normal_(std=0.5 / math.sqrt(self.width), generator=generator)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                module.weight.normal_(std=1 / math.sqrt(3 * module.in_features), generator=generator)
                if module.bias is not None:
                    module.bias.zero_()


def thinned(layers: Sequence[Layer], share: float) -> list[Layer]:
    """Without this share of the layers, evenly spaced: at a half, every other one goes (Fan et al., 2020)."""
    kept = max(1, len(layers) - math.floor(share * len(layers) + 1e-9))
    return [layers[place * len(layers) // kept] for place in range(kept)]
