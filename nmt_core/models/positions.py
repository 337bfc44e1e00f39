"""The fixed position signals of Vaswani et al. (2017)."""

import torch
from torch import Tensor, nn

from nmt_core.config import MAX_OUTPUT_TOKENS


class Sinusoids(nn.Module):
    table: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        angles = torch.outer(torch.arange(MAX_OUTPUT_TOKENS), 10_000 ** (-torch.arange(0, width, 2) / width))
        self.register_buffer("table", torch.cat([angles.sin(), angles.cos()], dim=1), persistent=False)

    def forward(self, positions: Tensor) -> Tensor:
        return nn.functional.embedding(positions, self.table)
