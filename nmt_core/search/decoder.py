"""The one step through which search drives every architecture, and ensembles of them."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor, nn

VOCABULARY_BLOCK = 64
"""Output layers and shortlists are padded to a multiple of this, for matrix kernels and the two-stage top-k."""

Restriction = Callable[[Tensor], Tensor]
"""Picks each sentence's own shortlist out of the logits."""
OutputLayer = Callable[[Tensor, Restriction | None], Tensor]
"""Features [B, K, D] to log-probabilities [B, K, C], in float32."""


class SearchShape(NamedTuple):
    sentences: int
    beam: int
    steps: int


@dataclass
class Memory:
    """The encoded source: tensors [B, ...] that a decoder only reads, and never tiles for the beam."""

    tensors: list[Tensor] = field(default_factory=list)
    parts: list["Memory"] = field(default_factory=list)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Memory":
        return Memory([*map(change, self.tensors)], [part.map(change) for part in self.parts])


@dataclass
class State:
    """What a decoder remembers, allocated once and updated in place.

    Step n of a search owns the slots n * K to n * K + K - 1, one for each hypothesis.
    """

    carried: list[Tensor] = field(default_factory=list)
    """[B, K, D] values that follow a hypothesis to its new place in the beam."""
    ancestors: list[Tensor] = field(default_factory=list)
    """[B, K, slots] a bias for attention over the cache: zero at the slots of a hypothesis's own past."""
    cache: list[Tensor] = field(default_factory=list)
    """[B, H, slots, E] values that stay in the slot where they were written. The rest is not initialised."""
    parts: list["State"] = field(default_factory=list)

    def followers(self, slots: int) -> Iterator[Tensor]:
        """All that belongs to a hypothesis, once this many slots are written."""
        yield from self.carried
        yield from (tensor[:, :, :slots] for tensor in self.ancestors)
        for part in self.parts:
            yield from part.followers(slots)

    def follow(self, parents: Tensor, slots: int) -> None:
        """Give each hypothesis its parent's state. `parents` [B * K] index the flattened beams."""
        for tensor in self.followers(slots):
            rows = tensor.view(len(parents), -1)
            rows.copy_(rows.index_select(0, parents))

    def map(self, change: Callable[[Tensor], Tensor], change_cache: Callable[[Tensor], Tensor]) -> "State":
        parts = [part.map(change, change_cache) for part in self.parts]
        return State(
            [*map(change, self.carried)], [*map(change, self.ancestors)], [*map(change_cache, self.cache)], parts
        )


class StepDecoder(nn.Module):
    width: int
    """Size of the features."""
    vocabulary_size: int
    """Real tokens. The output layer may be wider."""

    @property
    @abstractmethod
    def blueprint(self) -> Hashable:
        """Equal for two decoders that differ only in their weights."""

    @abstractmethod
    def encode(self, source: Tensor, vectors: Tensor | None = None) -> Memory:
        """Read [B, S] token ids, padded on the right, and any vectors [B, E] of context."""

    @abstractmethod
    def new_state(self, memory: Memory, shape: SearchShape) -> State: ...

    @abstractmethod
    def step(
        self, tokens: Tensor, positions: Tensor, slots: slice, memory: Memory, state: State
    ) -> tuple[Tensor, Tensor]:
        """Consume [B, K] tokens at [B, K] positions. Returns features [B, K, D] and attention [B, H, K, S].

        It reads nothing back to the host and never branches on a tensor's value.
        """

    @abstractmethod
    def output_layer(self, tokens: Tensor | None = None) -> OutputLayer:
        """One that scores only these tokens, or else the whole vocabulary."""
