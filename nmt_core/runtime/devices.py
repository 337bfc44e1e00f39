"""Choosing a device, and what it is good at."""

import ctypes
import os
import platform
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

from nmt_core.errors import InputError
from nmt_core.sizing import Hardware

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_MOST_WORKERS = 4  # more would wait for the interpreter

Job = TypeVar("Job")
Result = TypeVar("Result")


def open_device(name: str | None = None) -> torch.device:
    """The named device, or else NMTSWEEP_DEVICE, or else a GPU if there is one."""
    name = name or os.environ.get("NMTSWEEP_DEVICE") or ("cuda" if torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    known = ["cpu", *["cuda"] * bool(gpus), *gpus]
    if name not in known:
        raise InputError(f"this machine has no device {name}. Set NMTSWEEP_DEVICE to one of: {', '.join(known)}.")
    _keep_freed_memory()
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def describe(device: torch.device) -> Hardware:
    gpus = 0 if device.type == "cpu" else torch.cuda.device_count()
    devices = [f"cuda:{index}" for index in range(gpus) if device.index in (None, index)]
    return Hardware(
        gpus=devices,
        gpu_bytes=min((torch.cuda.get_device_properties(gpu).total_memory for gpu in devices), default=0),
        threads=torch.get_num_threads(),
        bfloat16=has_bfloat16(device),
    )


def take_own_stream(device: torch.device) -> None:
    """From now on, this thread's work on a GPU runs beside that of other threads."""
    if device.type == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream(device))


def side_by_side(work: Callable[[Job], Result], jobs: Sequence[Job], device: torch.device) -> list[Result]:
    """On a CPU, a few threads take a job each. Operations as small as a decoder's do not split well."""
    threads = torch.get_num_threads()
    workers = min(threads, len(jobs) // 2, _MOST_WORKERS)
    if device.type != "cpu" or workers < 2:
        return [*map(work, jobs)]
    try:
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,)) as pool:
            return [*pool.map(work, jobs)]
    finally:
        torch.set_num_threads(threads)  # the workers' setting would also hold for threads yet to start


@cache
def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so every new tensor would fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
        libc.mallopt(_M_ARENA_MAX, 1)  # other arenas hand memory back whatever the thresholds
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
