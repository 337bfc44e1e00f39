"""What every architecture shares: one embedding for source, target and output, and two ways to run."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt_core.config import NeuralConfig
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


class Shape(NamedTuple):
    """What the data decides about a model."""

    vocabulary_size: int
    vector_size: int = 0


class Model(nn.Module):
    """All that the trainer knows of an architecture."""

    def __init__(self, config: NeuralConfig, shape: Shape, packs_sentences: bool) -> None:
        super().__init__()
        self.config = config
        self.shape = shape
        self.width = config.width
        self.vocabulary_size = shape.vocabulary_size
        self.packs_sentences = packs_sentences and not shape.vector_size
        """Whether a row of a batch may hold several sentences."""
        rows = math.ceil(shape.vocabulary_size / VOCABULARY_BLOCK) * VOCABULARY_BLOCK
        self.embedding = nn.Parameter(torch.empty(rows, config.width))
        self.context = nn.Linear(shape.vector_size, config.width, bias=False) if shape.vector_size else None

    @property
    def blueprint(self) -> Hashable:
        return self.config, self.shape

    def pose(self, batch: Batch, generator: torch.Generator) -> Batch:
        """The batch as a task: what the decoder is shown, and which tokens it is asked for."""
        return batch

    def features_and_penalty(self, batch: Batch, dropout: Dropout) -> tuple[Tensor, Tensor | None]:
        """`forward`, and any loss besides that of the tokens, summed over the batch."""
        return self(batch, dropout), None

    @abstractmethod
    def forward(self, batch: Batch, dropout: Dropout) -> Tensor:
        """[B, T, D] features that predict each target token."""

    @abstractmethod
    def drop_layers(self, encoder: float, decoder: float) -> None:
        """Remove these shares of the layers for good."""

    def embed(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.embedding) * math.sqrt(self.width)

    def embed_source(self, tokens: Tensor, vectors: Tensor | None) -> Tensor:
        """Each sentence's vector [B, E] is added to all its tokens. One of zeros, like none, adds nothing."""
        if self.context is None or vectors is None:
            return self.embed(tokens)
        scaled = F.rms_norm(vectors.float(), vectors.shape[1:], eps=1e-12).to(self.embedding.dtype)
        return self.embed(tokens) + self.context(scaled).unsqueeze(1)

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


class StepwiseModel(Model, StepDecoder):
    """Trains through `forward` and decodes through `step`. The two must agree."""


def thinned(layers: Sequence[Layer], share: float) -> list[Layer]:
    """Without this share of the layers, evenly spaced: at a half, every other one goes (Fan et al., 2020)."""
    kept = max(1, len(layers) - math.floor(share * len(layers) + 1e-9))
    return [layers[place * len(layers) // kept] for place in range(kept)]
