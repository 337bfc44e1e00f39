"""Convolutional sequence to sequence (Gehring et al., 2017): gated convolutions, and attention in every decoder layer.

Departs from the paper in normalising each layer's input, where it normalises weights, and in fixed positions.
A convolution is one matrix product over a window of states laid side by side, so a step needs only the last few.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nmt_core.config import ConvolutionalConfig
from nmt_core.data.batches import Batch
from nmt_core.data.tokenizer import PAD
from nmt_core.models.attention import attend, attention_bias, split_heads
from nmt_core.models.base import Block, Shape, StepwiseModel, thinned
from nmt_core.models.dropout import Dropout, Masks, add_masked, gated
from nmt_core.models.positions import Sinusoids
from nmt_core.search.decoder import Memory, SearchShape, State


def _neighbours(segments: Tensor, offsets: range) -> Tensor:
    """[B, L, offsets, 1] whether the position at each offset belongs to the same sentence."""
    padded = F.pad(segments, (-offsets.start, offsets.stop - 1), value=-1)
    return (padded.unfold(1, len(offsets), 1) == segments.unsqueeze(2)).unsqueeze(3)


class GatedConvolution(Block):
    def __init__(self, width: int, offsets: range) -> None:
        super().__init__()
        self.offsets, self.norm = offsets, nn.LayerNorm(width)
        self.kernel = nn.Linear(len(offsets) * width, 2 * width)

    def forward(self, states: Tensor, neighbours: Tensor, masks: Masks) -> Tensor:
        padded = F.pad(self.norm(states), (0, 0, -self.offsets.start, self.offsets.stop - 1))
        windows = torch.stack([padded[:, at : at + states.shape[1]] for at in range(len(self.offsets))], dim=2)
        return add_masked(states, F.glu(self.kernel((windows * neighbours).flatten(2))), masks[0])

    def step(self, states: Tensor, earlier: Tensor) -> Tensor:
        """`earlier` [B, K, (kernel size - 1) * D] has the last inputs, and moves on by one."""
        window = torch.cat([earlier, self.norm(states)], dim=-1)
        earlier.copy_(window[:, :, states.shape[-1] :])
        return states + F.glu(self.kernel(window))


class Attention(Block):
    """The query is the layer's state plus the previous token's embedding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attend = nn.LayerNorm(width), attend
        self.query = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, width, bias=False)

    def forward(self, states: Tensor, embedded: Tensor, source: list[Tensor], masks: Masks) -> tuple[Tensor, Tensor]:
        context, weights = self.attend(self.query(self.norm(states + embedded)), *source)
        return add_masked(states, self.output(context), masks[0]), weights


class Convolutional(StepwiseModel):
    def __init__(self, config: ConvolutionalConfig, shape: Shape) -> None:
        super().__init__(config, shape, packs_sentences=True)
        width, size = config.width, config.kernel_size
        self._heads = config.heads if config.attention == "multihead" else 1
        self._around = range(-(size // 2), size - size // 2)
        self._behind = range(1 - size, 1)
        self.positions = Sinusoids(width)
        self.encoder = nn.ModuleList(GatedConvolution(width, self._around) for _ in range(config.encoder_layers))
        self.decoder = nn.ModuleList(GatedConvolution(width, self._behind) for _ in range(config.decoder_layers))
        self.attentions = nn.ModuleList(Attention(width) for _ in range(config.decoder_layers))
        self.encoder_norm = nn.LayerNorm(width)
        self.decoder_norm = nn.LayerNorm(width)
        self.key = nn.Linear(width, width, bias=False)

    def drop_layers(self, encoder: float, decoder: float) -> None:
        self.encoder = nn.ModuleList(thinned(list(self.encoder), encoder))
        self.decoder = nn.ModuleList(thinned(list(self.decoder), decoder))
        self.attentions = nn.ModuleList(thinned(list(self.attentions), decoder))

    def _encode(self, embedded: Tensor, segments: Tensor, dropout: Dropout) -> list[Tensor]:
        """Keys, and values that also carry each source token's own embedding."""
        states = embedded = dropout(embedded)
        neighbours = _neighbours(segments, self._around).to(states.dtype)
        for depth, layer in enumerate(self.encoder):
            states = gated(states, layer(states, neighbours, dropout.masks(1, states)), dropout.gate(depth))
        encoded = self.encoder_norm(states)
        return [split_heads(part, self._heads).contiguous() for part in (self.key(encoded), encoded + embedded)]

    def forward(self, batch: Batch, dropout: Dropout) -> Tensor:
        source, target = batch.source, batch.target
        inputs = self.embed_source(source.tokens, batch.vectors) + self.positions(source.positions)
        bias = attention_bias(target.segments.unsqueeze(2) == source.segments.unsqueeze(1), inputs.dtype)
        memory = [*self._encode(inputs, source.segments, dropout), bias]
        states = embedded = dropout(self.embed(batch.decoder_inputs()) + self.positions(target.positions))
        neighbours = _neighbours(target.segments, self._behind).to(states.dtype)
        for depth, (layer, attention) in enumerate(zip(self.decoder, self.attentions, strict=True)):
            convolved = layer(states, neighbours, dropout.masks(1, states))
            attended, _ = attention(convolved, embedded, memory, dropout.masks(1, states))
            states = gated(states, attended, dropout.gate(depth))
        return self.decoder_norm(states)

    def encode(self, source: Tensor, vectors: Tensor | None = None) -> Memory:
        present, places = source != PAD, torch.arange(source.shape[1], device=source.device)
        inputs = self.embed_source(source, vectors) + self.positions(places)
        bias = attention_bias(present.unsqueeze(1), inputs.dtype)
        return Memory([*self._encode(inputs, present.long(), Dropout()), bias])

    def new_state(self, memory: Memory, shape: SearchShape) -> State:
        size = shape.sentences, shape.beam, (len(self._behind) - 1) * self.width
        return State(carried=[self.embedding.new_zeros(size) for _ in self.decoder])

    def step(
        self, tokens: Tensor, positions: Tensor, slots: slice, memory: Memory, state: State
    ) -> tuple[Tensor, Tensor]:
        states = embedded = self.embed(tokens) + self.positions(positions)
        for layer, attention, earlier in zip(self.decoder, self.attentions, state.carried, strict=True):
            assert isinstance(layer, GatedConvolution)
            states, weights = attention(layer.step(states, earlier), embedded, memory.tensors, [None])
        return self.decoder_norm(states), weights
