"""Attention over the source. Every kind projects the source once, and then answers many queries."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BLOCKED = -1e4  # finite, so that a row of padding attends to something instead of giving NaN


def attention_bias(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """[B, 1, queries, keys] to add to scores, from a boolean [B, queries or 1, keys]."""
    return (~allowed).unsqueeze(1).to(dtype) * BLOCKED


def split_heads(values: Tensor, heads: int) -> Tensor:
    """[B, L, D] -> [B, H, L, D / H]"""
    return values.unflatten(-1, (heads, -1)).transpose(1, 2)


def merge_heads(values: Tensor) -> Tensor:
    return values.transpose(1, 2).flatten(2)


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """The context [B, T, D] and weights [B, H, T, S] of queries [B, T, D], by scaled dot products.

    Keys and values are [B, H, S or more, D / H]. Only as many are read as `bias` [B, 1, T or 1, S] covers.
    """
    if (length := bias.shape[-1]) < keys.shape[2]:
        keys, values = keys[:, :, :length], values[:, :, :length]
    scores = split_heads(queries / math.sqrt(keys.shape[-1]), keys.shape[1]) @ keys.mT
    weights = scores.add_(bias).softmax(-1)
    return merge_heads(weights @ values), weights


def attend_fused(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """The context alone, which a GPU gets in one kernel."""
    length = bias.shape[-1]
    queries = split_heads(queries, keys.shape[1])
    keys = keys[:, :, :length]
    values = values[:, :, :length]
    return merge_heads(F.scaled_dot_product_attention(queries, keys, values, attn_mask=bias))


class SourceAttention(nn.Module):
    """Luong et al. (2015) `dot`: score = q . k. Subclasses change the projections or the score."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attend = attend

    def project(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """Keys and values [B, H, S, D / H] from the encoded source [B, S, D]."""
        return source.unsqueeze(1), source.unsqueeze(1)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The context [B, T, D] and the weights [B, H, T, S]."""
        return self.attend(queries, keys, values, bias)


class BilinearAttention(SourceAttention):
    """Luong et al. (2015) `general`: score = q . W k."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.key = nn.Linear(width, width, bias=False)

    def project(self, source: Tensor) -> tuple[Tensor, Tensor]:
        return self.key(source).unsqueeze(1), source.unsqueeze(1)


class AdditiveAttention(BilinearAttention):
    """Bahdanau et al. (2015): score = v . tanh(U q + W k)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.query = nn.Linear(width, width)
        self.energy = nn.Linear(width, 1, bias=False)

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.energy((self.query(queries).unsqueeze(2) + keys).tanh()).squeeze(-1).unsqueeze(1)
        weights = (scores + bias).softmax(-1)
        return merge_heads(weights @ values), weights


class MultiHeadAttention(SourceAttention):
    """Vaswani et al. (2017). The caller applies the output projection."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.heads = heads
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(width, 2 * width, bias=False)

    def project(self, source: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self.key_value(source).chunk(2, dim=-1)
        return split_heads(keys, self.heads).contiguous(), split_heads(values, self.heads).contiguous()

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        return self.attend(self.query(queries), keys, values, bias)


SOURCE_ATTENTIONS = {
    "dot": SourceAttention,
    "bilinear": BilinearAttention,
    "additive": AdditiveAttention,
    "multihead": MultiHeadAttention,
}
