"""A bidirectional LSTM encoder and an attentional LSTM decoder with input feeding (Luong et al., 2015).

Departs from the paper in normalising the encoder's output and the features, which shortens the warm-up.
The cell is written out, because the fused `nn.LSTM` cannot feed attention back in.
"""

import torch
from torch import Tensor, nn

from nmt_core.config import LstmConfig
from nmt_core.data.batches import Batch
from nmt_core.data.tokenizer import PAD
from nmt_core.models.attention import SOURCE_ATTENTIONS, attention_bias
from nmt_core.models.base import Block, Shape, StepwiseModel, thinned
from nmt_core.models.dropout import Dropout, Masks, add_masked, masked
from nmt_core.search.decoder import Memory, SearchShape, State


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The next hidden state and cell [..., D], from the four gates' inputs [..., 4D]."""
    admit, forget, candidate, output = gates.sigmoid().chunk(4, dim=-1)
    # 2 * sigmoid(x) - 1 is tanh(x / 2), so one kernel activates all four.
    cell = torch.addcmul(forget * cell - admit, admit, candidate, value=2)
    return output * cell.tanh(), cell


class Integration(nn.Module):
    """Multiplicative integration (Wu et al., 2016): gates = a * Wx * Uh + b * Uh + c * Wx, for learned vectors."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.both, self.state, self.input = (nn.Parameter(torch.full(shape, start)) for start in (0.5, 1.0, 1.0))

    def forward(self, inputs: Tensor, recurrent: Tensor) -> Tensor:
        return torch.addcmul(self.input * inputs, torch.addcmul(self.state, self.both, inputs), recurrent)


class _SummedGates(nn.Module):
    def __init__(self, width: int, has_bias: bool) -> None:
        super().__init__()
        self.joint = nn.Linear(2 * width, 4 * width, has_bias)

    def forward(self, below: Tensor, hidden: Tensor, token_gates: Tensor | None) -> Tensor:
        gates = self.joint(torch.cat([below, hidden], dim=-1))
        return gates if token_gates is None else gates + token_gates


class _IntegratedGates(nn.Module):
    def __init__(self, width: int, has_bias: bool) -> None:
        super().__init__()
        self.inputs = nn.Linear(width, 4 * width, has_bias)
        self.recurrent = nn.Linear(width, 4 * width, bias=False)
        self.integration = Integration(4 * width)

    def forward(self, below: Tensor, hidden: Tensor, token_gates: Tensor | None) -> Tensor:
        inputs = self.inputs(below) if token_gates is None else self.inputs(below) + token_gates
        return self.integration(inputs, self.recurrent(hidden))


class _Recurrent(nn.Linear):
    """Only its weight is used, stacked with the other direction's. Quantisation leaves such a subclass alone."""


class BidirectionalLayer(Block):
    compiles = False  # its loop would be unrolled

    def __init__(self, config: LstmConfig) -> None:
        super().__init__()
        width = config.width
        self.integration = Integration(2, 1, 2 * width) if config.cell == "multiplicative" else None
        self.inputs = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(2))
        self.recurrent = nn.ModuleList(_Recurrent(width // 2, 2 * width, bias=False) for _ in range(2))

    def forward(self, states: Tensor, mirror: Tensor) -> Tensor:
        """`mirror` [S * B] reorders the time-major states [S, B, D] to reverse each sentence in place."""

        def reverse(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, mirror).view_as(values)

        # Both directions advance together, as a batch of two matrix products.
        inputs = torch.stack([self.inputs[0](states), self.inputs[1](reverse(states))], dim=1)
        recurrent = torch.stack([linear.get_parameter("weight").T for linear in self.recurrent])
        hidden = cell = states.new_zeros(2, states.shape[1], states.shape[2] // 2)
        outputs, integrate = [], self.integration
        for gates in inputs:
            mixed = integrate(gates, hidden @ recurrent) if integrate else torch.baddbmm(gates, hidden, recurrent)
            hidden, cell = lstm_cell(mixed, cell)
            outputs.append(hidden)
        forwards, backwards = torch.stack(outputs, dim=1)
        return torch.cat([forwards, reverse(backwards)], dim=-1)


class DecoderStep(Block):
    """The state is the fed-back attention vector, then each layer's hidden state and cell, all [B, K, D]."""

    compiles = False  # each of the many batch shapes would compile again

    def __init__(self, config: LstmConfig) -> None:
        super().__init__()
        width = config.width
        gates = _IntegratedGates if config.cell == "multiplicative" else _SummedGates
        self.layers = nn.ModuleList(gates(width, has_bias=depth > 0) for depth in range(config.decoder_layers))
        self.attention = SOURCE_ATTENTIONS[config.attention](width, config.heads)
        self.combine = nn.Linear(2 * width, width, bias=False)

    def forward(
        self, token_gates: Tensor, source: list[Tensor], state: list[Tensor], masks: Masks, kept: Masks
    ) -> tuple[list[Tensor], Tensor]:
        below, advanced = state[0], []
        for depth, layer in enumerate(self.layers):
            hidden, cell = state[1 + 2 * depth : 3 + 2 * depth]
            gates = layer(masked(below, masks[depth]), hidden, None) if depth else layer(below, hidden, token_gates)
            hidden, cell = lstm_cell(gates, cell)
            below = add_masked(below, hidden, kept[depth]) if depth else hidden
            advanced += [hidden, cell]
        context, weights = self.attention(below, *source)
        return [masked(self.combine(torch.cat([context, below], dim=-1)).tanh(), masks[0]), *advanced], weights


class Lstm(StepwiseModel):
    def __init__(self, config: LstmConfig, shape: Shape) -> None:
        super().__init__(config, shape, packs_sentences=False)
        width, self._depth = config.width, config.decoder_layers
        self.encoder = nn.ModuleList(BidirectionalLayer(config) for _ in range(config.encoder_layers))
        self.encoder_norm = nn.LayerNorm(width)
        self.bridge = nn.Linear(width, width)
        self.token_gates = nn.Linear(width, 4 * width)
        self.decoder = DecoderStep(config)
        self.decoder_norm = nn.LayerNorm(width)

    def drop_layers(self, encoder: float, decoder: float) -> None:
        self.encoder = nn.ModuleList(thinned(list(self.encoder), encoder))
        self.decoder.layers = nn.ModuleList(thinned(list(self.decoder.layers), decoder))
        self._depth = len(self.decoder.layers)

    def _encode(self, source: Tensor, vectors: Tensor | None, dropout: Dropout) -> Memory:
        present = source != PAD
        lengths = present.sum(1)
        rows, times = (torch.arange(size, device=source.device) for size in source.shape)
        times = times.unsqueeze(1)
        mirror = (torch.where(times < lengths, lengths - 1 - times, times) * len(rows) + rows).flatten()
        states = self.embed_source(source, vectors).transpose(0, 1).contiguous()
        for depth, layer in enumerate(self.encoder):
            states = add_masked(states, layer(dropout(states), mirror), dropout.gate(depth))
        encoded = dropout(self.encoder_norm(states.transpose(0, 1)))
        mean = (encoded * present.unsqueeze(-1)).sum(1, keepdim=True) / lengths.clamp(min=1)[:, None, None]
        bias = attention_bias(present.unsqueeze(1), encoded.dtype)
        return Memory([self.bridge(mean).tanh(), *self.decoder.attention.project(encoded), bias])

    def encode(self, source: Tensor, vectors: Tensor | None = None) -> Memory:
        return self._encode(source, vectors, Dropout())

    def _first_state(self, memory: Memory, beam: int) -> list[Tensor]:
        summary = memory.tensors[0].expand(-1, beam, -1)
        return [torch.zeros_like(summary), *[summary] * (2 * self._depth)]

    def forward(self, batch: Batch, dropout: Dropout) -> Tensor:
        memory = self._encode(batch.source.tokens, batch.vectors, dropout)
        state, outputs = self._first_state(memory, beam=1), []
        kept = [dropout.gate(depth) for depth in range(self._depth)]
        for gates in self.token_gates(dropout(self.embed(batch.decoder_inputs().T))).unsqueeze(2):
            state, _ = self.decoder(gates, memory.tensors[1:], state, dropout.masks(self._depth, state[0]), kept)
            outputs.append(state[0])
        return self.decoder_norm(torch.cat(outputs, dim=1))

    def new_state(self, memory: Memory, shape: SearchShape) -> State:
        return State(
            carried=[
                tensor.clone(memory_format=torch.contiguous_format) for tensor in self._first_state(memory, shape.beam)
            ]
        )

    def step(
        self, tokens: Tensor, positions: Tensor, slots: slice, memory: Memory, state: State
    ) -> tuple[Tensor, Tensor]:
        gates = self.token_gates(self.embed(tokens))
        unmasked: Masks = [None] * self._depth
        advanced, weights = self.decoder(gates, memory.tensors[1:], state.carried, unmasked, unmasked)
        for old, new in zip(state.carried, advanced, strict=True):
            old.copy_(new)
        return self.decoder_norm(advanced[0]), weights
