"""Integer matrix products on a CPU, swapped into a trained model from outside.

Weights have a scale for each output, and activations one for each row, taken as they arrive. So there is
nothing to calibrate, and a sentence's translation does not depend on its batch.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nmt_core.models.base import Block, Model, StepwiseModel
from nmt_core.runtime import kernels


def _quantised(rows: kernels.Floats, epsilon: float = 0.0) -> tuple[NDArray[np.int8], kernels.Floats]:
    integers = np.empty(rows.shape, np.int8)
    scales = np.empty(len(rows), np.float32)
    kernels.quantise(rows, epsilon, integers, scales)
    return integers, scales


@dataclass(frozen=True)
class Int8Linear:
    transposed: Tensor
    scales: kernels.Floats
    bias: kernels.Floats
    epsilon: float = 0.0
    """Of a layer norm that comes first, if one is folded in."""
    gelu: bool = False

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None, norm: nn.LayerNorm | None = None) -> Self:
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        if norm:
            weight, bias = weight * norm.weight, bias + weight @ norm.bias
        integers, scales = _quantised(weight.numpy())
        return cls(torch.from_numpy(integers).T, scales, bias.numpy(), norm.eps if norm else 0.0)

    def outputs(self, chosen: Tensor | None) -> "Int8Linear":
        if chosen is None:
            return self
        places = chosen.numpy()
        return Int8Linear(self.transposed.T.index_select(0, chosen).T, self.scales[places], self.bias[places])

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = np.ascontiguousarray(inputs.numpy())
        return torch.from_numpy(self.multiply(rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:-1], -1))

    def multiply(self, rows: kernels.Floats) -> kernels.Floats:
        integers, scales = _quantised(rows, self.epsilon)
        products = torch._int_mm(torch.from_numpy(integers), self.transposed).numpy()
        kernels.rescale(products, scales, self.scales, self.bias, self.gelu)
        return products.view(np.float32)


@dataclass(frozen=True)
class Int8FeedForward:
    widen: Int8Linear
    narrow: Int8Linear

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = np.ascontiguousarray(inputs.numpy())
        hidden = self.widen.multiply(rows.reshape(-1, rows.shape[-1]))
        return torch.from_numpy(self.narrow.multiply(hidden).reshape(rows.shape))


def _by_token(heads: Tensor) -> kernels.Floats:
    """[B, H, S, E] as [B, S, H * E], which costs no copy if it is stored that way."""
    tokens = np.ascontiguousarray(heads.numpy().swapaxes(1, 2))
    return tokens.reshape(*tokens.shape[:2], -1)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    asking = np.ascontiguousarray(queries.numpy())
    blocking = np.ascontiguousarray(bias.numpy())
    sentences, heads, _, size = keys.shape
    context = np.zeros(asking.shape, np.float32)
    weights = np.zeros((sentences, heads, asking.shape[1], blocking.shape[3]), np.float32)
    kernels.attention(size)(asking, _by_token(keys), _by_token(values), blocking, context, weights)
    return torch.from_numpy(context), torch.from_numpy(weights)


def _swapped(module: nn.Module, norms: dict[nn.Module, nn.LayerNorm]) -> object:
    """What stands in for a module. `norms` has the one that only feeds each of some linear layers."""
    if type(module) is nn.Linear and module.out_features > 1:
        return Int8Linear.of(module.weight, module.bias, norms.get(module))
    if module in norms.values():
        return lambda inputs: inputs
    match list(module) if isinstance(module, nn.Sequential) else None:
        case [nn.LayerNorm() as norm, nn.Linear() as widen, nn.GELU(), nn.Linear() as narrow]:
            widened = replace(Int8Linear.of(widen.weight, widen.bias, norm), gelu=True)
            return Int8FeedForward(widened, Int8Linear.of(narrow.weight, narrow.bias))
    if isinstance(module, nn.ModuleList):
        return [_swapped(child, norms) for child in module]
    norms = module.normed_inputs() if isinstance(module, Block) else norms
    for name, child in list(module.named_children()):
        swapped = _swapped(child, norms)
        delattr(module, name)  # which frees the float weights; a plain attribute is also found sooner
        vars(module)[name] = swapped
    if hasattr(module, "attend"):
        vars(module)["attend"] = _attend
    return module


def quantise(model: Model) -> None:
    """The model can then only decode."""
    _swapped(model, {})
    vars(model)["projection"] = Int8Linear.of(model.embedding, None).outputs
    if not isinstance(model, StepwiseModel):
        return
    encode = model.encode

    def stored_by_token(tensor: Tensor) -> Tensor:
        return tensor.transpose(1, 2).contiguous().transpose(1, 2) if tensor.dim() == 4 else tensor

    vars(model)["encode"] = lambda *inputs: encode(*inputs).map(stored_by_token)
