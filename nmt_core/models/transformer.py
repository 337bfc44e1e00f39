"""The Transformer of Vaswani et al. (2017), with each norm before its sublayer."""

import torch
from torch import Tensor, nn

from nmt_core.config import MaskedConfig, TransformerConfig
from nmt_core.data.batches import Batch, Rows
from nmt_core.data.tokenizer import PAD
from nmt_core.models.attention import BLOCKED, MultiHeadAttention, attention_bias
from nmt_core.models.base import Block, Model, Shape, StepwiseModel, thinned
from nmt_core.models.dropout import Dropout, Masks, add_masked, gated
from nmt_core.models.history import HISTORIES, Place, SelfAttention
from nmt_core.models.positions import Sinusoids
from nmt_core.search.decoder import Memory, SearchShape, State

StackConfig = TransformerConfig | MaskedConfig


def _feed_forward(config: StackConfig) -> nn.Module:
    hidden = config.width * config.feed_forward_ratio
    return nn.Sequential(
        nn.LayerNorm(config.width),
        nn.Linear(config.width, hidden, bias=False),
        nn.GELU(),
        nn.Linear(hidden, config.width, bias=False),
    )


class EncoderLayer(Block):
    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.width)
        self.attention = SelfAttention(config.width, config.heads)
        self.feed_forward = _feed_forward(config)

    def normed_inputs(self) -> dict[nn.Module, nn.LayerNorm]:
        return {self.attention.query_key_value: self.attention_norm}

    def forward(self, states: Tensor, place: Place, masks: Masks) -> Tensor:
        states = add_masked(states, self.attention(self.attention_norm(states), place), masks[0])
        return add_masked(states, self.feed_forward(states), masks[1])


class DecoderLayer(Block):
    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.history_norm = nn.LayerNorm(config.width)
        self.history = HISTORIES[config.attention](config.width, config.heads)
        self.source_norm = nn.LayerNorm(config.width)
        self.source = MultiHeadAttention(config.width, config.heads)
        self.source_output = nn.Linear(config.width, config.width, bias=False)
        self.feed_forward = _feed_forward(config)

    def normed_inputs(self) -> dict[nn.Module, nn.LayerNorm]:
        entry = self.history.entry()
        return {self.source.query: self.source_norm} | ({entry: self.history_norm} if entry else {})

    def forward(self, states: Tensor, place: Place, source: Tensor, bias: Tensor, masks: Masks) -> Tensor:
        states = add_masked(states, self.history(self.history_norm(states), place), masks[0])
        return self._consult(states, Memory([*self.source.project(source), bias]), masks[1:])[0]

    def step(self, states: Tensor, place: Place, memory: Memory, state: State) -> tuple[Tensor, Tensor]:
        states = states + self.history.step(self.history_norm(states), place, state)
        return self._consult(states, memory, [None, None])

    def revise(self, states: Tensor, place: Place, memory: Memory) -> tuple[Tensor, Tensor]:
        """Several drafts of each sentence lie end to end in `states`. Each looks along itself alone."""
        drafts = self.history_norm(states).view(len(place.bias), -1, states.shape[2])
        return self._consult(states + self.history(drafts, place).view_as(states), memory, [None, None])

    def _consult(self, states: Tensor, memory: Memory, masks: Masks) -> tuple[Tensor, Tensor]:
        context, weights = self.source(self.source_norm(states), *memory.tensors)
        states = add_masked(states, self.source_output(context), masks[0])
        return add_masked(states, self.feed_forward(states), masks[1]), weights


class TransformerStacks(Model):
    """An encoder and a decoder, whichever way the decoder is run."""

    def __init__(self, config: StackConfig, shape: Shape) -> None:
        super().__init__(config, shape, packs_sentences=True)
        self.encoder = [EncoderLayer(config) for _ in range(config.encoder_layers)]
        self.decoder = [DecoderLayer(config) for _ in range(config.decoder_layers)]
        self.layers = nn.ModuleList([*self.encoder, *self.decoder])
        self.encoder_norm = nn.LayerNorm(config.width)
        self.decoder_norm = nn.LayerNorm(config.width)
        self.positions = Sinusoids(config.width)

    def drop_layers(self, encoder: float, decoder: float) -> None:
        self.encoder = thinned(self.encoder, encoder)
        self.decoder = thinned(self.decoder, decoder)
        self.layers = nn.ModuleList([*self.encoder, *self.decoder])

    def _inputs(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.embed(tokens) + self.positions(positions)

    def _bias(self, queries: Rows, keys: Rows, causal: bool = False) -> Tensor:
        allowed = queries.segments.unsqueeze(2) == keys.segments.unsqueeze(1)
        return attention_bias(allowed.tril() if causal else allowed, self.embedding.dtype)

    def _encode(self, tokens: Tensor, vectors: Tensor | None, place: Place, dropout: Dropout) -> Tensor:
        states = dropout(self.embed_source(tokens, vectors) + self.positions(place.positions))
        for depth, layer in enumerate(self.encoder):
            states = gated(states, layer(states, place, dropout.masks(2, states)), dropout.gate(depth))
        return self.encoder_norm(states)

    def _encode_rows(self, batch: Batch, dropout: Dropout) -> Tensor:
        source = batch.source
        return self._encode(source.tokens, batch.vectors, Place(source.positions, self._bias(source, source)), dropout)

    def _decode_rows(self, inputs: Tensor, encoded: Tensor, batch: Batch, dropout: Dropout, causal: bool) -> Tensor:
        target, states = batch.target, dropout(inputs)
        place = Place(target.positions, self._bias(target, target, causal))
        bias = self._bias(target, batch.source)
        for depth, layer in enumerate(self.decoder):
            states = gated(states, layer(states, place, encoded, bias, dropout.masks(3, states)), dropout.gate(depth))
        return self.decoder_norm(states)

    def _remember(self, source: Tensor, vectors: Tensor | None) -> tuple[Tensor, Memory]:
        """The encoded source, and each decoder layer's view of it."""
        bias = attention_bias((source != PAD).unsqueeze(1), self.embedding.dtype)
        positions = torch.arange(source.shape[1], device=source.device)
        encoded = self._encode(source, vectors, Place(positions, bias), Dropout())
        return encoded, Memory(parts=[Memory([*layer.source.project(encoded), bias]) for layer in self.decoder])


class Transformer(TransformerStacks, StepwiseModel):
    def forward(self, batch: Batch, dropout: Dropout) -> Tensor:
        inputs = self._inputs(batch.decoder_inputs(), batch.target.positions)
        return self._decode_rows(inputs, self._encode_rows(batch, dropout), batch, dropout, causal=True)

    def encode(self, source: Tensor, vectors: Tensor | None = None) -> Memory:
        return self._remember(source, vectors)[1]

    def new_state(self, memory: Memory, shape: SearchShape) -> State:
        ancestors = self.embedding.new_full((shape.sentences, shape.beam, shape.steps * shape.beam), BLOCKED)
        parts = [layer.history.new_state(shape, self.embedding) for layer in self.decoder]
        return State(ancestors=[ancestors], parts=parts)

    def step(
        self, tokens: Tensor, positions: Tensor, slots: slice, memory: Memory, state: State
    ) -> tuple[Tensor, Tensor]:
        (ancestors,) = state.ancestors
        ancestors.diagonal(slots.start, 1, 2).zero_()  # each hypothesis sees the slot that it writes now
        place = Place(positions, ancestors[:, None, :, : slots.stop].contiguous(), slots)
        states = self._inputs(tokens, positions)
        for layer, layer_memory, layer_state in zip(self.decoder, memory.parts, state.parts, strict=True):
            states, weights = layer.step(states, place, layer_memory, layer_state)
        return self.decoder_norm(states), weights
