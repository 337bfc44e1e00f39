"""Long-lived processes that do a sweep's training and decoding.

A lane runs one job at a time. Its process keeps kernels warm between trials and imports only the core,
and when the system kills it for its memory, the flow lives on.
"""

import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from nmt_core.errors import InputError, RunError
from nmt_core.sizing import MOST_TRIALS_ON_A_GPU, Hardware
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

    def __init__(self) -> None:
        self.device, self.threads, self.idle = "cpu", 0, [0]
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
                ours, theirs = zip(*(Pipe() for _ in range(MOST_TRIALS_ON_A_GPU)), strict=True)
                descriptors = [connection.fileno() for connection in theirs]
                self._process = start_child("tasks.lane_host", *descriptors, pass_fds=descriptors)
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


_spares: list[_Host] = []


@contextmanager
def spare_host(wanted: bool) -> Iterator[None]:
    """Start a process now for the next lanes to take, so that it imports torch while this one is busy."""
    if _spares or not wanted:
        yield
        return
    _spares.append(host := _Host())
    host.connection(0)
    try:
        yield
    finally:
        if host in _spares:
            _spares.remove(host)
            host.close()


def layout(machine: Hardware, most: int | None) -> tuple[list[str], Hardware]:
    """The device of each process for up to `most` trials, and what each has. With few, each gets several cores."""
    devices = machine.gpus or ["cpu"] * min(machine.threads, _MOST_CPU_LANES, most or _MOST_CPU_LANES)
    return devices, machine.model_copy(update={"threads": 1 if machine.gpus else machine.threads // len(devices)})


class Lanes:
    """One lane for each core, or several for each GPU. Nothing starts until it is needed.

    Small models do more trials an hour on a core each than on all cores in turn.
    """

    def __init__(self, most: int | None = None) -> None:
        self.most = most
        self._hosts: list[_Host] = []
        self._guard = threading.Lock()
        self.closed = False

    @cached_property
    def hardware(self) -> Hardware:
        """What each process has. Asking starts them."""
        self._hosts = [_spares.pop() if _spares else _Host()]
        try:
            machine = _converse(self._hosts[0], 0, ("describe", ()), bool)
        except JobError as error:
            raise error.cause from None
        devices, hardware = layout(machine, self.most)
        self._hosts += [_Host() for _ in devices[1:]]
        for host, device in zip(self._hosts, devices, strict=True):
            host.device, host.threads = device, hardware.threads
            host.idle = list(range(MOST_TRIALS_ON_A_GPU if hardware.gpus else 1))
            host.connection(0)
        return hardware

    @property
    def hosts(self) -> list[_Host]:
        _ = self.hardware
        return self._hosts

    @property
    def usual_number(self) -> int:
        return len(self.hosts) * (MOST_TRIALS_ON_A_GPU if self.hardware.gpus else 1)

    def run(self, job: str, *arguments: Any, on_report: Callable[[Any], bool] = lambda report: True) -> Any:
        """Run a method of `tasks.jobs.Jobs` in the least busy process. If that dies, the job starts again."""
        with self._guard:
            if self.closed:
                raise InterruptedJobError("the sweep was stopped")
            host = max(self.hosts, key=lambda host: len(host.idle))
            lane = host.idle.pop()
        try:
            return _converse(host, lane, (job, arguments), on_report)
        finally:
            host.idle.append(lane)

    def close(self) -> None:
        self.closed = True
        for host in self._hosts:
            host.close()


def _converse(host: _Host, lane: int, request: tuple[str, Any], on_report: Callable[[Any], bool]) -> Any:
    connection = host.connection(lane)
    for _ in range(_ATTEMPTS):
        try:
            connection.send((host.device, host.threads, *request))
            while (message := connection.recv())[0] == "report":
                connection.send(on_report(message[1]))
        except (EOFError, ConnectionError):
            connection = host.connection(lane, broken=connection)
            continue
        kind, outcome = message
        if kind == "error":
            raise JobError(*outcome)
        return outcome
    raise JobError(MemoryError(f"its process was killed {_ATTEMPTS} times, most likely for lack of memory"))
