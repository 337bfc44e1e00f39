"""float32 products through oneDNN. torch sends them to MKL, which on AMD's processors is under half as fast."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt_core.models.base import Model

_SMALLEST_PRODUCT = 1_000_000  # multiplications; under it, the call costs more than it saves


def _linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    if inputs.numel() * len(weight) < _SMALLEST_PRODUCT:
        return F.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def use_onednn(model: Model) -> None:
    """For a model that is not trained itself. Where it would not help, this does nothing."""
    if model.embedding.is_cuda or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return
    embedding = model.embedding

    def projection(tokens: Tensor | None) -> Callable[[Tensor], Tensor]:
        return partial(_linear, embedding if tokens is None else embedding[tokens], None)

    vars(model)["projection"] = projection
    for module in model.modules():
        if isinstance(module, nn.Linear):
            vars(module)["forward"] = partial(_linear, module.weight, module.bias)
