"""Replays a function as a CUDA graph: one launch instead of thousands."""

import gc
import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Replay = Callable[[], None]

_WARM_UPS = 3
# A capture cannot overlap another, and it holds the default generator, which every replay touches.
# Replays only take this to launch, so the trials on a GPU still run side by side.
_LAUNCHING = threading.RLock()


class Recorder:
    """Captures graphs that never run at the same time, and so share their memory."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._pool = device, torch.cuda.graph_pool_handle()
        # cuBLAS has a workspace for each stream, so graphs that run at once must be captured on their own.
        current = torch.cuda.current_stream(device)
        self.stream = torch.cuda.Stream(device) if current == torch.cuda.default_stream(device) else current

    def record(self, function: Callable[[], object], generator: torch.Generator | None = None) -> Replay:
        """Nothing runs until the replay. The function must not read a tensor's value on the host."""
        with _LAUNCHING, torch.cuda.device(self._device):
            graph = torch.cuda.CUDAGraph()
            if generator:
                graph.register_generator_state(generator)
            gc.disable()  # collecting another trial's graph in here would spoil the capture
            try:
                with torch.cuda.graph(graph, pool=self._pool, stream=self.stream, capture_error_mode="thread_local"):
                    function()
            finally:
                gc.enable()

        def replay() -> None:
            with _LAUNCHING, torch.cuda.device(self._device):
                graph.replay()

        return replay


class Captured:
    """Wraps a function of tensors that only updates `state` in place, with a graph for each input shape.

    The function must draw only from `generator`.
    """

    def __init__(self, function: Callable[..., None], state: Sequence[Tensor], generator: torch.Generator):
        self._function, self._state, self._generator = function, state, generator
        self._device, self._recorder = state[0].device, Recorder(state[0].device)
        self._graphs: dict[tuple[torch.Size | None, ...], tuple[Replay, list[Tensor | None]]] = {}

    def __call__(self, *inputs: Tensor | None) -> None:
        shapes = tuple(None if tensor is None else tensor.shape for tensor in inputs)
        with _LAUNCHING, torch.cuda.device(self._device):
            if shapes not in self._graphs:
                buffers = [None if tensor is None else tensor.to(self._device, copy=True) for tensor in inputs]
                self._graphs[shapes] = self._capture(lambda: self._function(*buffers)), buffers
            replay, buffers = self._graphs[shapes]
            for buffer, tensor in zip(buffers, inputs, strict=True):
                if buffer is not None and tensor is not None:
                    buffer.copy_(tensor.pin_memory(), non_blocking=True)
            replay()

    def _capture(self, call: Callable[[], None]) -> Replay:
        # Warming up really runs the function, so its effects are undone.
        saved = [tensor.clone() for tensor in self._state]
        random_state = self._generator.get_state()
        current, side = torch.cuda.current_stream(), self._recorder.stream
        side.wait_stream(current)
        with torch.cuda.stream(side):
            for _ in range(_WARM_UPS):
                call()
        current.wait_stream(side)
        for tensor, value in zip(self._state, saved, strict=True):
            tensor.copy_(value)
        self._generator.set_state(random_state)
        return self._recorder.record(call, self._generator)
