"""Several decoders as one."""

from collections.abc import Hashable, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from nmt_core.search.decoder import Memory, OutputLayer, Restriction, SearchShape, State, StepDecoder


class Ensemble(StepDecoder):
    """Averages its members' probabilities. They share a tokenizer, and may differ in all else."""

    def __init__(self, members: Sequence[StepDecoder]) -> None:
        super().__init__()
        self.members, self.registered = members, nn.ModuleList(members)
        self.width = sum(member.width for member in members)
        self.vocabulary_size = members[0].vocabulary_size

    @property
    def blueprint(self) -> Hashable:
        return tuple(member.blueprint for member in self.members)

    def encode(self, source: Tensor, vectors: Tensor | None = None) -> Memory:
        return Memory(parts=[member.encode(source, vectors) for member in self.members])

    def new_state(self, memory: Memory, shape: SearchShape) -> State:
        members = zip(self.members, memory.parts, strict=True)
        return State(parts=[member.new_state(part, shape) for member, part in members])

    def step(
        self, tokens: Tensor, positions: Tensor, slots: slice, memory: Memory, state: State
    ) -> tuple[Tensor, Tensor]:
        members = zip(self.members, memory.parts, state.parts, strict=True)
        steps = [member.step(tokens, positions, slots, read, kept) for member, read, kept in members]
        features, attention = zip(*steps, strict=True)
        return torch.cat(features, dim=-1), torch.stack([heads.mean(1) for heads in attention], dim=1)

    def output_layer(self, tokens: Tensor | None = None) -> OutputLayer:
        return averaged_output(self.members, tokens)


class Predictor(Protocol):
    width: int

    def output_layer(self, tokens: Tensor | None = None) -> OutputLayer: ...


def averaged_output(members: Sequence[Predictor], tokens: Tensor | None) -> OutputLayer:
    """It takes the members' features side by side."""
    layers = [member.output_layer(tokens) for member in members]
    widths = [member.width for member in members]

    def log_probs(features: Tensor, restrict: Restriction | None) -> Tensor:
        parts = zip(layers, features.split_with_sizes(widths, -1), strict=True)
        total, *others = (layer(part, restrict).exp_() for layer, part in parts)
        for other in others:
            total += other
        return total.div_(len(layers)).clamp_(min=1e-37).log_()  # so that ending stays possible

    return log_probs if len(layers) > 1 else layers[0]
