"""Recomputation and compilation, applied from outside to the blocks that a model is made of."""

import shutil
from functools import partial
from importlib.util import find_spec

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from nmt_core.models.base import Block

_SECONDS_THAT_REPAY_COMPILING = 90
_COMPILED_VARIANTS = 256  # one for each kind of block, width and batch shape that a sweep meets


def recompute_blocks(model: nn.Module) -> None:
    """Keep only each block's inputs, and run it again in the backward pass (Chen et al., 2016)."""
    for block in model.modules():
        if isinstance(block, Block):
            # Dropout masks are among the inputs, so there is no random state to restore.
            block.forward = partial(checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False)


def compile_blocks(model: nn.Module, backend: str = "inductor") -> None:
    """Compile blocks, not the model: like layers share kernels, and so do later trials of that width."""
    torch._dynamo.config.recompile_limit = _COMPILED_VARIANTS
    torch._dynamo.config.suppress_errors = True  # what the compiler cannot do runs as written
    for block in model.modules():
        if isinstance(block, Block) and block.compiles:
            block.forward = torch.compile(block.forward, dynamic=False, backend=backend)


def compiling_pays(device: torch.device, seconds: float) -> bool:
    """A CPU spends its time in matrix products, which compiling does not speed up."""
    has_tools = find_spec("triton") and (shutil.which("gcc") or shutil.which("clang"))
    return device.type == "cuda" and seconds >= _SECONDS_THAT_REPAY_COMPILING and bool(has_tools)
