"""Several decoders as one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nmt_core.search.decoder import Memory, SearchShape, State, StepDecoder


class Ensemble(StepDecoder):
    """Averages its members' probabilities. They share a tokenizer, and may differ in all else."""

    def __init__(self, members: Sequence[StepDecoder]) -> None:
        self.members = members
        self.width = sum(member.width for member in members)
        self.vocabulary_size = members[0].vocabulary_size

    def encode(self, source: Tensor) -> Memory:
        return Memory(parts=[member.encode(source) for member in self.members])

    def new_state(self, memory: Memory, shape: SearchShape) -> State:
        members = zip(self.members, memory.parts, strict=True)
        return State(parts=[member.new_state(part, shape) for member, part in members])

    def step(self, tokens: Tensor, positions: Tensor, memory: Memory, state: State) -> tuple[Tensor, Tensor]:
        members = zip(self.members, memory.parts, state.parts, strict=True)
        steps = [member.step(tokens, positions, read, kept) for member, read, kept in members]
        features, attention = zip(*steps, strict=True)
        return torch.cat(features, dim=-1), torch.stack(attention).mean(0)

    def log_probs(self, features: Tensor) -> Tensor:
        parts = zip(self.members, features.split([member.width for member in self.members], -1), strict=True)
        total, *others = (member.log_probs(part).exp_() for member, part in parts)
        for other in others:
            total += other
        return total.div_(len(self.members)).log_()
