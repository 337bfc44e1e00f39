"""Replays a function as a CUDA graph: one launch instead of thousands."""

import gc
import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_WARM_UPS = 3
# A capture cannot overlap another, and it holds the default generator, which every replay touches.
# Replays only take this to launch, so the trials on a GPU still run side by side.
_LAUNCHING = threading.Lock()


class Captured:
    """Wraps a function of tensors that only updates `state` in place, with a graph for each input shape.

    The function must not read a tensor's value on the host, and must draw only from `generator`.
    """

    def __init__(self, function: Callable[..., None], state: Sequence[Tensor], generator: torch.Generator):
        self._function, self._state, self._generator = function, state, generator
        self._device = state[0].device
        self._pool = torch.cuda.graph_pool_handle()  # the graphs never overlap, so they share memory
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def __call__(self, *inputs: Tensor) -> None:
        shapes = tuple(tensor.shape for tensor in inputs)
        with _LAUNCHING, torch.cuda.device(self._device):
            if shapes not in self._graphs:
                self._graphs[shapes] = self._capture([tensor.to(self._device, copy=True) for tensor in inputs])
            graph, buffers = self._graphs[shapes]
            for buffer, tensor in zip(buffers, inputs, strict=True):
                buffer.copy_(tensor.pin_memory(), non_blocking=True)
            graph.replay()

    def _capture(self, buffers: list[Tensor]) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
        # Warming up really runs the function, so its effects are undone.
        saved, random_state = [tensor.clone() for tensor in self._state], self._generator.get_state()
        # cuBLAS has a workspace for each stream, so graphs that run at once must be captured on their own.
        current = torch.cuda.current_stream()
        side = torch.cuda.Stream() if current == torch.cuda.default_stream() else current
        side.wait_stream(current)
        with torch.cuda.stream(side):
            for _ in range(_WARM_UPS):
                self._function(*buffers)
        current.wait_stream(side)
        for tensor, value in zip(self._state, saved, strict=True):
            tensor.copy_(value)
        self._generator.set_state(random_state)

        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._generator)
        gc.disable()  # collecting another trial's graph in here would spoil the capture
        try:
            with torch.cuda.graph(graph, pool=self._pool, stream=side, capture_error_mode="thread_local"):
                self._function(*buffers)
        finally:
            gc.enable()
        return graph, buffers
