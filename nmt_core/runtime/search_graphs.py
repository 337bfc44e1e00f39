"""Beam search on a GPU as replayed graphs: the encoder, and then a few whole steps at each launch.

The graphs are the plain `BeamSearch`, captured. They belong to a resident copy of the decoder, so that a
later trial of the same shape has only to copy its weights in.
"""

import copy
import threading
from collections.abc import Hashable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from nmt_core.config import DecodeConfig
from nmt_core.runtime.graphs import Recorder, Replay
from nmt_core.search.base import Hypothesis, Request
from nmt_core.search.beam import BeamSearch
from nmt_core.search.decoder import StepDecoder

_STEPS_PER_LAUNCH = 2  # the host reads one flag between launches
_LENGTH_STEP = 8
_SHORTLIST_STEP = 256
_MOST_RESIDENTS = 4
_MOST_SLOTS = 500_000  # that one resident's searches may hold; each has a key and a value in every layer


class _Recording:
    """The search of one shape. Its first run is eager: that warms kernels up, and a rare shape costs no capture."""

    def __init__(self, decoder: StepDecoder, request: Request, config: DecodeConfig, recorder: Recorder) -> None:
        self._decoder = decoder
        self._request = request
        self._config = config
        self._recorder = recorder
        self._launches: list[Replay] = []
        self._is_warm = False

    def run(self, request: Request) -> list[list[Hypothesis]]:
        for buffer, given in zip(self._request, request, strict=True):
            if isinstance(buffer, Tensor):
                buffer.copy_(given)  # type: ignore[arg-type]
        for launch, first in enumerate(range(0, request.longest, _STEPS_PER_LAUNCH)):
            steps = range(first, min(first + _STEPS_PER_LAUNCH, request.longest))
            if not self._is_warm:
                self._advance(steps)
            else:
                if launch == len(self._launches):
                    self._launches.append(self._recorder.record(partial(self._advance, steps)))
                self._launches[launch]()
            if self._search.done.all():
                break
        self._is_warm = True
        return self._search.results(self._search.rows, steps[-1])

    def _advance(self, steps: range) -> None:
        if not steps.start:
            self._search = BeamSearch(self._decoder, self._request, self._config, static=True)
        for step in steps:
            self._search.advance(step)


class _Residents(threading.local):
    """Each lane has its own, since they run at the same time."""

    def __init__(self) -> None:
        self.by_kind: dict[Hashable, Resident] = {}
        """The least recently used first."""


_residents = _Residents()


class Resident:
    def __init__(self, decoder: StepDecoder, config: DecodeConfig, dtype: torch.dtype) -> None:
        self._decoder, self._config = copy.deepcopy(decoder).to(dtype).requires_grad_(False), config
        self._weights: list[Tensor] = list(self._decoder.parameters())
        self._forget()

    @classmethod
    def serving(cls, decoder: StepDecoder, config: DecodeConfig, dtype: torch.dtype) -> "Resident":
        """This thread's resident for decoders of this shape, with this one's weights as they are now."""
        weights: list[Tensor] = list(decoder.parameters())
        kind, known = (weights[0].device, decoder.blueprint, config, dtype), _residents.by_kind
        resident = known[kind] = known.pop(kind) if kind in known else cls(decoder, config, dtype)
        if len(known) > _MOST_RESIDENTS:
            del known[next(iter(known))]
        with torch.no_grad():
            torch._foreach_copy_(resident._weights, weights)
        return resident

    def _forget(self) -> None:
        self._recordings: dict[Hashable, _Recording] = {}
        self._slots, self._recorder = 0, Recorder(self._weights[0].device)

    @torch.inference_mode()
    def search(self, request: Request) -> list[list[Hypothesis]]:
        padded = self._padded(request)
        shape = tuple(value.shape if isinstance(value, Tensor) else value for value in padded)
        if shape not in self._recordings:
            slots = len(padded.source) * self._config.beam_size * padded.longest
            if self._slots + slots > _MOST_SLOTS:
                self._forget()
            self._recordings[shape] = _Recording(self._decoder, padded, self._config, self._recorder)
            self._slots += slots
        return self._recordings[shape].run(padded)[: len(request.source)]

    def _padded(self, request: Request) -> Request:
        """To one of a few shapes. Added rows repeat the last, and so finish with it."""
        sentences = len(request.source)
        height = min(1 << (sentences - 1).bit_length(), max(sentences, self._config.batch_size))
        rows = torch.arange(height, device=request.source.device).clamp_(max=sentences - 1)

        def widened(tensor: Tensor, step: int) -> Tensor:
            return F.pad(tensor[rows], (0, -tensor.shape[1] % step))

        source = widened(request.source, _LENGTH_STEP)
        return request._replace(
            source=source,
            limits=request.limits[rows],
            vectors=None if request.vectors is None else request.vectors[rows],
            longest=max(request.longest, self._config.length_limit(source.shape[1], request.length_ratio)),
            shortlists=None if request.shortlists is None else widened(request.shortlists, _SHORTLIST_STEP),
        )
