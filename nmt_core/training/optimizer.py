"""AdamW and Muon over one flat float32 copy of the weights, at a few kernels for the whole model."""

import math
from collections.abc import Mapping
from itertools import groupby

import torch
from torch import Tensor, nn

from nmt_core.config import TrainConfig

_ADAM_BETAS = 0.9, 0.98
_ADAM_EPSILON = 1e-9
_MUON_MOMENTUM = 0.9
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
_NEWTON_SCHULZ_STEPS = 5


class WeightLayout:
    """Where each parameter lies in a flat tensor: hidden matrices by shape, the embedding, then vectors."""

    def __init__(self, model: nn.Module) -> None:
        shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
        hidden = {name for name, shape in shapes.items() if len(shape) == 2 and min(shape) > 1} - {"embedding"}
        order = sorted(shapes, key=lambda name: (name not in hidden, name != "embedding", shapes[name]))
        self.shapes = {name: shapes[name] for name in order}
        self.stacks = [
            (len(list(alike)), *shape) for shape, alike in groupby(shapes[name] for name in order[: len(hidden)])
        ]
        self.hidden_end = sum(map(math.prod, self.stacks))
        self.matrices_end = self.hidden_end + shapes["embedding"].numel()

    def flatten(self, tensors: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([tensors[name].detach().flatten() for name in self.shapes])

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        pieces = flat.split([shape.numel() for shape in self.shapes.values()])
        return {name: piece.view(shape) for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)}

    def bind(self, model: nn.Module, flat: Tensor) -> None:
        """Make the model's parameters views of `flat`."""
        for name, view in self.views(flat).items():
            model.get_parameter(name).data = view


class Optimizer:
    """AdamW (Loshchilov and Hutter, 2019), with Muon (Jordan et al., 2024) for hidden matrices if asked.

    Muon's step is scaled to AdamW's usual size (Liu et al., 2025), so one learning rate suits both.
    """

    def __init__(self, weights: Tensor, layout: WeightLayout, config: TrainConfig, dtype: torch.dtype) -> None:
        self.weights, self.layout, self.config, self._dtype = weights, layout, config, dtype
        self._adam_start = layout.hidden_end if config.optimizer == "muon" else 0
        self.momentum = torch.zeros_like(weights)
        self.variance = torch.zeros_like(weights[self._adam_start :])
        self.steps = weights.new_zeros(())

    def step(self, gradient: Tensor, learning_rate: Tensor) -> None:
        """Apply a flat gradient, which is overwritten."""
        gradient *= (self.config.clip_norm / gradient.dot(gradient).sqrt()).clamp(max=1)
        self.steps += 1
        self.weights[: self.layout.matrices_end] *= 1 - learning_rate * self.config.weight_decay
        if self._adam_start:
            self._muon(gradient, learning_rate)
        self._adam(gradient[self._adam_start :], learning_rate)

    def _adam(self, gradient: Tensor, learning_rate: Tensor) -> None:
        first, second = _ADAM_BETAS
        momentum = self.momentum[self._adam_start :].lerp_(gradient, 1 - first)
        self.variance.lerp_(gradient.square_(), 1 - second)
        step_size = learning_rate * (1 - second**self.steps).sqrt() / (1 - first**self.steps)
        direction = torch.add(self.variance, _ADAM_EPSILON**2, out=gradient).rsqrt_().mul_(momentum)
        self.weights[self._adam_start :].addcmul_(direction, step_size, value=-1)

    def _muon(self, gradient: Tensor, learning_rate: Tensor) -> None:
        start = 0
        for stack in self.layout.stacks:
            span = slice(start, start := start + math.prod(stack))
            momentum = self.momentum[span].lerp_(gradient[span], 1 - _MUON_MOMENTUM)
            nesterov = gradient[span].lerp_(momentum, _MUON_MOMENTUM).view(stack)
            direction = nesterov.copy_(orthogonalise(nesterov, self._dtype))
            self.weights[span].addcmul_(direction.flatten(), learning_rate, value=-0.2 * math.sqrt(max(stack[1:])))


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Move every singular value of each matrix in a stack close to 1, by Newton-Schulz iteration."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    tall = matrices.shape[1] > matrices.shape[2]
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    result = (matrices / norms.clamp(min=1e-12)).to(dtype)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = result.mT @ result if tall else result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        polynomial.diagonal(dim1=1, dim2=2).add_(linear)
        result = result @ polynomial if tall else polynomial @ result
    return result
