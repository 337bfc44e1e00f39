"""The searches by name."""

from collections.abc import Callable

import torch

from nmt_core.config import DecodeConfig
from nmt_core.search.base import Effort, Hypothesis, Request, Search
from nmt_core.search.beam import BeamSearch, CubeSearch
from nmt_core.search.decoder import StepDecoder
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
