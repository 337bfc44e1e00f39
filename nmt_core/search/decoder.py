"""The one step through which search drives every architecture, and ensembles of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

VOCABULARY_BLOCK = 64
"""Output layers are padded to a multiple of this, for matrix kernels and the two-stage top-k."""


class SearchShape(NamedTuple):
    sentences: int
    beam: int
    steps: int


@dataclass
class Memory:
    """The encoded source: tensors [B, ...] that are only read, and never tiled for the beam."""

    tensors: list[Tensor] = field(default_factory=list)
    parts: list["Memory"] = field(default_factory=list)

    def select(self, sentences: Tensor) -> "Memory":
        tensors = [tensor.index_select(0, sentences) for tensor in self.tensors]
        return Memory(tensors, [part.select(sentences) for part in self.parts])


@dataclass
class State:
    """What a decoder remembers, allocated once and updated in place."""

    carried: list[Tensor] = field(default_factory=list)
    """[B, K, D] values that follow a hypothesis to its new place in the beam."""
    cache: list[Tensor] = field(default_factory=list)
    """[B, H, steps * K, E] values that stay in the slot where they were written."""
    ancestors: list[Tensor] = field(default_factory=list)
    """[B, K, steps * K] which slots of the cache belong to each hypothesis."""
    parts: list["State"] = field(default_factory=list)

    def follow(self, parents: Tensor) -> None:
        """Give each hypothesis its parent's state. `parents` [B * K] index the flattened beams."""
        for tensor in (*self.carried, *self.ancestors):
            tensor.copy_(tensor.flatten(0, 1).index_select(0, parents).view(tensor.shape))
        for part in self.parts:
            part.follow(parents)

    def select(self, sentences: Tensor) -> "State":
        carried, cache, ancestors = (
            [tensor.index_select(0, sentences) for tensor in tensors]
            for tensors in (self.carried, self.cache, self.ancestors)
        )
        return State(carried, cache, ancestors, [part.select(sentences) for part in self.parts])

    def window(self, slots: int) -> "State":
        """A view of the first slots, which spares a step the ones not written yet."""
        cache, ancestors = ([tensor[:, :, :slots] for tensor in group] for group in (self.cache, self.ancestors))
        return State(self.carried, cache, ancestors, [part.window(slots) for part in self.parts])


class StepDecoder(ABC):
    width: int
    """Size of the features."""
    vocabulary_size: int
    """Real tokens. `log_probs` may be wider."""

    @abstractmethod
    def encode(self, source: Tensor) -> Memory:
        """Read [B, S] token ids, padded on the right."""

    @abstractmethod
    def new_state(self, memory: Memory, shape: SearchShape) -> State: ...

    @abstractmethod
    def step(self, tokens: Tensor, positions: Tensor, memory: Memory, state: State) -> tuple[Tensor, Tensor]:
        """Consume [B, K] tokens at [B, K] positions. Returns features [B, K, D] and attention [B, K, S].

        It reads nothing back to the host and never branches on a tensor's value.
        """

    @abstractmethod
    def log_probs(self, features: Tensor) -> Tensor:
        """[B, K, V] in float32."""
