"""The conditional masked language model of Ghazvininejad et al. (2019), which predicts all of a translation at once.

Departs from the paper in predicting the length as a difference from the source's, in masking more, and in starting
each position from the source at the same relative place, which helps the first pass most.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt_core.config import MaskedConfig
from nmt_core.data.batches import Batch
from nmt_core.data.tokenizer import BOS, EOS, PAD
from nmt_core.models.attention import attention_bias
from nmt_core.models.base import Shape
from nmt_core.models.dropout import Dropout
from nmt_core.models.history import Place
from nmt_core.models.transformer import TransformerStacks
from nmt_core.search.decoder import Memory

MASK = BOS
_LARGEST_DIFFERENCE = 64
_MASKED_SHARES = 0.2, 1.3  # drawn evenly between these; over 1, the whole sentence is masked
_LENGTH_WEIGHT = 0.5
_COPY_SHARPNESS = 2


class MaskedTransformer(TransformerStacks):
    def __init__(self, config: MaskedConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.length = nn.Linear(config.width, 2 * _LARGEST_DIFFERENCE)

    def pose(self, batch: Batch, generator: torch.Generator) -> Batch:
        target, (low, high) = batch.target, _MASKED_SHARES
        draws, shares = torch.rand(2, *target.tokens.shape, device=target.tokens.device, generator=generator)
        shares = low + (high - low) * shares.gather(1, (target.segments - 1).clamp(min=0))
        hidden = (draws < shares) & (target.tokens != EOS) & (target.tokens != PAD)
        asked = target._replace(tokens=target.tokens.masked_fill(~hidden, PAD))
        return batch._replace(target=asked, shown=target.tokens.masked_fill(hidden, MASK))

    def forward(self, batch: Batch, dropout: Dropout) -> Tensor:
        return self.features_and_penalty(batch, dropout)[0]

    def features_and_penalty(self, batch: Batch, dropout: Dropout) -> tuple[Tensor, Tensor]:
        source, target = batch.source, batch.target
        encoded = self._encode_rows(batch, dropout)
        paired = target.segments.unsqueeze(2) == source.segments.unsqueeze(1)
        lengths = (target.segments.unsqueeze(2) == target.segments.unsqueeze(1)).sum(2)
        inputs = self._inputs(batch.decoder_inputs(), target.positions)
        inputs = inputs + _copied(encoded, source.positions, paired, (target.positions + 0.5) / lengths)
        differences = (paired.sum(1) - source.positions - 1).clamp(-_LARGEST_DIFFERENCE, _LARGEST_DIFFERENCE - 1)
        wanted = torch.where(source.tokens == EOS, differences + _LARGEST_DIFFERENCE, -100)
        penalty = F.cross_entropy(self.length(encoded).flatten(0, 1).float(), wanted.flatten(), reduction="sum")
        return self._decode_rows(inputs, encoded, batch, dropout, causal=False), _LENGTH_WEIGHT * penalty

    def read(self, source: Tensor, vectors: Tensor | None) -> tuple[Memory, Tensor]:
        """The encoded source, and log-probabilities [B, lengths] of each length from 0, end token included."""
        encoded, memory = self._remember(source, vectors)
        ends = (source == EOS).byte().argmax(1)
        chances = self.length(encoded[torch.arange(len(source)), ends]).log_softmax(-1, dtype=torch.float32)
        places = torch.arange(source.shape[1] + _LARGEST_DIFFERENCE, device=source.device)
        places = places - ends.unsqueeze(1) - 1 + _LARGEST_DIFFERENCE
        known = places.clamp(0, chances.shape[1] - 1)
        memory.tensors = [encoded, source != PAD]
        return memory, chances.gather(1, known).masked_fill_(known != places, -torch.inf)

    def revise(self, drafts: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """Features [B, K * T, D] and attention [B, H, K * T, S] for drafts [B, K, T] with masked tokens in them."""
        (encoded, read), present = memory.tensors, drafts != PAD
        positions = torch.arange(drafts.shape[2], device=drafts.device)
        places = ((positions + 0.5) / present.sum(2, keepdim=True)).flatten(1)
        copied = _copied(encoded, torch.arange(read.shape[1], device=drafts.device)[None], read.unsqueeze(1), places)
        states = self._inputs(drafts, positions).flatten(1, 2) + copied
        place = Place(positions, attention_bias(present.flatten(0, 1).unsqueeze(1), states.dtype))
        for layer, own in zip(self.decoder, memory.parts, strict=True):
            states, weights = layer.revise(states, place, own)
        return self.decoder_norm(states), weights


def _copied(encoded: Tensor, positions: Tensor, allowed: Tensor, places: Tensor) -> Tensor:
    """[B, T, D] the encoded source around each of the relative `places` [B, T], among the `allowed` [B, T, S]."""
    distances = (places * allowed.sum(2)).unsqueeze(2) - positions.unsqueeze(1) - 0.5
    scores = attention_bias(allowed, torch.float32).squeeze(1) - _COPY_SHARPNESS * distances.abs()
    return scores.softmax(-1).to(encoded.dtype) @ encoded
