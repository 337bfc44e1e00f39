"""Dropout that draws its random numbers once for a whole forward pass."""

import math
from typing import Self

import torch
from torch import Tensor

_SHIFT = 1048  # 8 times a prime: windows stay aligned in memory, yet meet other tokens and other features
_WINDOWS = 251
_MOST_LAYERS = 96

Masks = list[Tensor | None]


class Dropout:
    """Hands out masks that are shifted windows onto one pool of random bits.

    Drawing a number for every activation takes longer than a small model's matrix products. Two windows
    share bits only between unrelated activations, so each mask is still independent at every position.
    """

    def __init__(self, pool: Tensor | None = None, gates: Tensor | None = None) -> None:
        self._pool, self._taken, self._gates, self._gated = pool, 0, gates, 0

    @classmethod
    def draw(
        cls, rate: float, largest_mask: int, like: Tensor, generator: torch.Generator, layerdrop: float = 0
    ) -> Self:
        gates = None
        if layerdrop:
            gates = (torch.rand(_MOST_LAYERS, device=like.device, generator=generator) >= layerdrop).to(like.dtype)
        if not rate:
            return cls(None, gates)
        words = torch.empty((largest_mask + _SHIFT * _WINDOWS) // 4 + 1, dtype=torch.int64, device=like.device)
        bits = words.random_(-(2**63), None, generator=generator).view(torch.int16)
        return cls((bits >= round(rate * 2**16) - 2**15).to(like.dtype).div_(1 - rate), gates)

    def mask(self, *shape: int) -> Tensor | None:
        """Zeros and 1 / (1 - rate), or None when nothing is dropped."""
        if self._pool is None:
            return None
        start = self._taken % _WINDOWS * _SHIFT
        self._taken += 1
        return self._pool[start : start + math.prod(shape)].view(shape)

    def gate(self, depth: int) -> Tensor | None:
        """LayerDrop (Fan et al., 2020): 0 if this update skips a layer, else 1. None for a stack's first layer.

        It is a tensor, because a captured graph would freeze a coin tossed in Python.
        """
        if self._gates is None or not depth:
            return None
        self._gated += 1
        return self._gates[self._gated]

    def masks(self, count: int, like: Tensor) -> Masks:
        return [self.mask(*like.shape) for _ in range(count)]

    def __call__(self, values: Tensor) -> Tensor:
        return masked(values, self.mask(*values.shape))


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else values * mask


def gated(inputs: Tensor, outputs: Tensor, gate: Tensor | None) -> Tensor:
    return outputs if gate is None else inputs.lerp(outputs, gate)


def add_masked(residual: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    return residual + values if mask is None else torch.addcmul(residual, values, mask)
