"""The ways a Transformer layer looks along its own sentence: attention, or a cheaper running summary."""

from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nmt_core.models.attention import attend, attend_fused, split_heads
from nmt_core.search.decoder import SearchShape, State


class Place(NamedTuple):
    """Where each token stands: [B, T] over whole rows, or [B, K] within a decoder step."""

    positions: Tensor
    bias: Tensor
    """[B, 1, T, T] over the row, or [B, 1, K, slots] over the cache: zero where a token may look."""
    slots: slice | None = None
    """Where a decoder step writes in the cache."""


class History(nn.Module):
    @abstractmethod
    def forward(self, inputs: Tensor, place: Place) -> Tensor:
        """[B, T, D] -> [B, T, D]"""

    @abstractmethod
    def step(self, inputs: Tensor, place: Place, state: State) -> Tensor:
        """[B, K, D] -> [B, K, D], updating `state` in place."""

    def new_state(self, shape: SearchShape, like: Tensor) -> State:
        return State(carried=[like.new_zeros(shape.sentences, shape.beam, like.shape[-1])])

    def entry(self) -> nn.Module | None:
        """The linear layer that alone reads the inputs, if one does."""
        return None


class SelfAttention(History):
    """Vaswani et al. (2017)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.attend = heads, attend
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.output = nn.Linear(width, width, bias=False)

    def entry(self) -> nn.Module:
        return self.query_key_value

    def _project(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries [B, T, D], and keys and values [B, H, T, D / H]."""
        queries, keys, values = self.query_key_value(inputs).view(*inputs.shape[:2], 3, self.heads, -1).unbind(2)
        return queries.flatten(2), keys.transpose(1, 2), values.transpose(1, 2)

    def _consult(self, *arguments: Tensor) -> Tensor:
        # In bfloat16 the CPU's fused kernel is an eighth as fast as plain products.
        return self.output(attend_fused(*arguments) if arguments[0].is_cuda else self.attend(*arguments)[0])

    def forward(self, inputs: Tensor, place: Place) -> Tensor:
        return self._consult(*self._project(inputs), place.bias)

    def new_state(self, shape: SearchShape, like: Tensor) -> State:
        size = shape.sentences, shape.steps * shape.beam, like.shape[-1]
        return State(cache=[split_heads(like.new_empty(size), self.heads) for _ in ("keys", "values")])

    def step(self, inputs: Tensor, place: Place, state: State) -> Tensor:
        keys, values = state.cache
        queries, keys[:, :, place.slots], values[:, :, place.slots] = self._project(inputs)
        return self._consult(queries, keys, values, place.bias)


class AverageAttention(History):
    """Zhang et al. (2018): g = the mean of the inputs so far; output = i * x + f * W g, gated by [x; g].

    Departs from the paper in having one matrix where it has a feed-forward network.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.summary = nn.Linear(width, width, bias=False)
        self.gates = nn.Linear(2 * width, 2 * width)

    def _gate(self, inputs: Tensor, totals: Tensor, place: Place) -> Tensor:
        means = totals / (place.positions.unsqueeze(-1) + 1).to(totals.dtype)
        keep, recall = self.gates(torch.cat([inputs, means], dim=-1)).sigmoid().chunk(2, dim=-1)
        return keep * inputs + recall * self.summary(means)

    def forward(self, inputs: Tensor, place: Place) -> Tensor:
        return self._gate(inputs, (place.bias[:, 0] == 0).to(inputs.dtype) @ inputs, place)

    def step(self, inputs: Tensor, place: Place, state: State) -> Tensor:
        return self._gate(inputs, state.carried[0].add_(inputs), place)


class Ssru(History):
    """Kim et al. (2019), the simpler simple recurrent unit: c = f * c' + (1 - f) * W x; output = relu(c).

    Departs from the paper in projecting the output, which lets a layer subtract from the residual stream.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.forget_and_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width, bias=False)

    def entry(self) -> nn.Module:
        return self.forget_and_value

    def _terms(self, inputs: Tensor, place: Place) -> tuple[Tensor, Tensor]:
        forget, value = self.forget_and_value(inputs).chunk(2, dim=-1)
        forget = forget.sigmoid()
        return forget * (place.positions > 0).unsqueeze(-1), (1 - forget) * value

    def forward(self, inputs: Tensor, place: Place) -> Tensor:
        return self.output(_Recurrence.apply(*self._terms(inputs, place)).relu())  # type: ignore[no-untyped-call]

    def step(self, inputs: Tensor, place: Place, state: State) -> Tensor:
        decay, addend = self._terms(inputs, place)
        return self.output(state.carried[0].mul_(decay).add_(addend).relu())


class _Recurrence(torch.autograd.Function):
    """c[t] = decay[t] * c[t - 1] + addend[t] along dimension 1, at one kernel a step each way."""

    @staticmethod
    def forward(context: Any, decay: Tensor, addend: Tensor) -> Tensor:
        cells = addend.clone()
        steps, decays = cells.unbind(1), decay.unbind(1)
        for t in range(1, len(steps)):
            steps[t].addcmul_(decays[t], steps[t - 1])
        context.save_for_backward(decay, cells)
        return cells

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        decay, cells = context.saved_tensors
        totals = gradient.clone()
        steps, decays = totals.unbind(1), decay.unbind(1)
        for t in range(len(steps) - 1, 0, -1):
            steps[t - 1].addcmul_(decays[t], steps[t])
        return totals * nn.functional.pad(cells[:, :-1], (0, 0, 1, 0)), totals


HISTORIES: dict[str, type[SelfAttention | AverageAttention | Ssru]] = {
    "multihead": SelfAttention,
    "average": AverageAttention,
    "ssru": Ssru,
}
