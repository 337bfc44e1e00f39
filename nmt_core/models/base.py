"""What every architecture shares: one embedding for source, target and output, and two ways to run."""

import math
from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt_core.data.batches import Batch
from nmt_core.models.dropout import Dropout
from nmt_core.search.decoder import VOCABULARY_BLOCK, StepDecoder


class Block(nn.Module):
    """A repeated part of a model whose output depends on its arguments alone, dropout masks included."""

    compiles: ClassVar[bool] = True


class Model(nn.Module, StepDecoder):
    """Trains through `forward` and decodes through `step`. The two must agree."""

    packs_sentences: ClassVar[bool]
    """Whether a row of a batch may hold several sentences."""

    def __init__(self, width: int, vocabulary_size: int) -> None:
        super().__init__()
        self.width, self.vocabulary_size = width, vocabulary_size
        rows = math.ceil(vocabulary_size / VOCABULARY_BLOCK) * VOCABULARY_BLOCK
        self.embedding = nn.Parameter(torch.empty(rows, width))

    @abstractmethod
    def forward(self, batch: Batch, dropout: Dropout) -> Tensor:
        """[B, T, D] features that predict each target token."""

    def embed(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.embedding) * math.sqrt(self.width)

    def log_probs(self, features: Tensor) -> Tensor:
        return F.linear(features, self.embedding).log_softmax(-1, dtype=torch.float32)

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Draw the weights from `generator` alone, so that trials sharing a process stay reproducible."""
        self.embedding.normal_(std=0.5 / math.sqrt(self.width), generator=generator)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                module.weight.normal_(std=1 / math.sqrt(3 * module.in_features), generator=generator)
                if module.bias is not None:
                    module.bias.zero_()
