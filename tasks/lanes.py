"""Long-lived processes that do a sweep's training and decoding.

A lane runs one job at a time. Its process keeps kernels warm between trials and imports only the core,
and when the system kills it for its memory, the flow lives on.
"""

import subprocess
import threading
from collections.abc import Callable
from functools import cached_property
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from nmt_core.errors import InputError, RunError
from nmt_core.sizing import Hardware
from tasks.processes import start_child, stop_child

_MOST_CPU_LANES = 8  # beyond this, the sampler would learn from too few rounds
_ATTEMPTS = 3


class InterruptedJobError(RunError):
    """The lanes were closed under a job. It can be resumed."""


class JobError(RunError):
    """A job failed, through no fault of the stores."""

    def __init__(self, cause: Exception, traceback: str = "") -> None:
        own = isinstance(cause, InputError | RunError)
        super().__init__(str(cause) if own else f"{type(cause).__name__}: {cause}")
        self.cause, self.traceback = cause, traceback or str(cause)


class _Host:
    """A process and its lanes: one on a CPU, or several that share a GPU."""

    def __init__(self, device: str, threads: int, lanes: int) -> None:
        self._arguments, self.lanes = (device, threads), lanes
        self._process: subprocess.Popen[bytes] | None = None
        self._connections: list[Connection] = []
        self._guard, self._closed = threading.Lock(), False

    def connection(self, lane: int, broken: Connection | None = None) -> Connection:
        """The line to a lane, in a new process if there is none or the last one proved `broken`."""
        with self._guard:
            if self._closed:
                raise InterruptedJobError("the sweep was stopped")
            if self._process is None or broken is self._connections[lane]:
                self._stop()
                ours, theirs = zip(*(Pipe() for _ in range(self.lanes)), strict=True)
                descriptors = [connection.fileno() for connection in theirs]
                self._process = start_child(
                    "tasks.lane_host", *self._arguments, *descriptors, pass_fds=descriptors
                )
                self._connections = list(ours)
                for connection in theirs:
                    connection.close()
            return self._connections[lane]

    def close(self) -> None:
        with self._guard:
            self._closed = True
            self._stop()

    def _stop(self) -> None:
        if self._process:
            stop_child(self._process)


class Lanes:
    """As many lanes as give the most trials an hour, up to `most`. Nothing starts until it is needed."""

    def __init__(self, most: int | None = None) -> None:
        self.most = most or _MOST_CPU_LANES
        self._hosts: list[_Host] = []
        self._idle: SimpleQueue[tuple[_Host, int]] = SimpleQueue()
        self.closed = False

    @cached_property
    def hardware(self) -> Hardware:
        """What each lane has. Asking starts their processes."""
        from nmt_core.runtime.devices import describe, open_device

        hardware = describe(open_device())
        devices = hardware.gpus or ["cpu"] * min(hardware.threads, _MOST_CPU_LANES, self.most)
        threads = max(1, hardware.threads // len(devices))
        self._hosts = [_Host(device, threads, 1) for device in devices]
        for host in self._hosts:
            host.connection(0)
            self._idle.put((host, 0))
        return hardware.model_copy(update={"threads": threads})

    @property
    def count(self) -> int:
        _ = self.hardware
        return sum(host.lanes for host in self._hosts)

    def run(self, job: str, *arguments: Any, on_report: Callable[[Any], bool] = lambda report: True) -> Any:
        """Run a function of `tasks.jobs` on the next free lane. If its process dies, the job starts again."""
        _ = self.hardware
        host, lane = self._idle.get()
        try:
            connection = host.connection(lane)
            for _ in range(_ATTEMPTS):
                try:
                    connection.send((job, arguments))
                    while (message := connection.recv())[0] == "report":
                        connection.send(on_report(message[1]))
                except (EOFError, ConnectionError):
                    connection = host.connection(lane, broken=connection)
                    continue
                except BaseException:
                    host.connection(lane, broken=connection)  # it is still in the middle of the job
                    raise
                kind, outcome = message
                if kind == "error":
                    raise JobError(*outcome)
                return outcome
            raise JobError(
                MemoryError(f"its process was killed {_ATTEMPTS} times, most likely for lack of memory")
            )
        finally:
            self._idle.put((host, lane))

    def close(self) -> None:
        self.closed = True
        for host in self._hosts:
            host.close()
