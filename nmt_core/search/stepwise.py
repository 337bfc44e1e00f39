"""Autoregressive models, alone or together, under whichever search the config names."""

from collections.abc import Callable, Sequence

import torch

from nmt_core.config import DecodeConfig
from nmt_core.runtime.search_graphs import Resident
from nmt_core.search.base import Effort, Hypothesis, Request, Search
from nmt_core.search.beam import BeamSearch, CubeSearch
from nmt_core.search.decoder import StepDecoder
from nmt_core.search.ensemble import Ensemble
from nmt_core.search.queue import QueueSearch

_SEARCHES: dict[str, Callable[[StepDecoder, Request, DecodeConfig], Search]] = {
    "beam": BeamSearch,
    "cube": CubeSearch,
    "queue": QueueSearch,
}


@torch.inference_mode()
def search(
    decoder: StepDecoder, request: Request, config: DecodeConfig, effort: Effort | None = None
) -> list[list[Hypothesis]]:
    """Each sentence's best translations, best first. What that took is added to `effort`."""
    running = _SEARCHES[config.search](decoder, request, config)
    running.effort = effort or running.effort
    return running.run()


class Stepwise:
    def __init__(self, members: Sequence[StepDecoder]) -> None:
        self.decoder = Ensemble(members) if len(members) > 1 else members[0]

    def search(self, request: Request, config: DecodeConfig, effort: Effort) -> list[list[Hypothesis]]:
        if request.source.is_cuda and config.search == "beam":
            dtype = torch.float32 if config.precision == "float32" else torch.float16
            return Resident.serving(self.decoder, config, dtype).search(request)
        return search(self.decoder, request, config, effort)
