"""Times a toolkit's training from outside, by when its progress lines arrive."""

import math
import statistics
import subprocess
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.toolkits import Toolkit

_WARM_UP_SECONDS = 15  # eole takes this long to meet its many batch shapes and reach full speed
_FEWEST_REPORTS = 6


class Throughput(NamedTuple):
    tokens_per_second: float
    updates_per_second: float
    startup_seconds: float
    """Until the first update has ended."""
    warmup_seconds: float
    """What the first updates took beyond the steady rate: compiling, tracing and capturing."""
    peak_megabytes: float
    """Of the GPU if there is one, and else resident."""


class TrainingFailedError(Exception):
    pass


def measure(toolkit: Toolkit, seconds: float) -> Throughput:
    """Train for this long after warming up. A loss that is not finite, or does not fall, is a failure."""
    job = toolkit.job
    reports = list[tuple[float, float, float]]()
    log = deque[str](maxlen=5)
    command = list(map(str, toolkit.command()))
    gpu_used_before = _gpu_bytes_used(job.gpu)
    gpu_used = 0
    started = time.perf_counter()
    with subprocess.Popen(
        command, cwd=job.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        assert process.stdout
        for line in process.stdout:
            log.append(line)
            if found := toolkit.progress(line):
                reports.append((time.perf_counter() - started, *found))
                steady = [report for report in reports if report[0] > reports[0][0] + _WARM_UP_SECONDS]
                if len(steady) > _FEWEST_REPORTS and steady[-1][0] - steady[0][0] > seconds:
                    gpu_used = _gpu_bytes_used(job.gpu) - gpu_used_before
                    break
        else:
            raise TrainingFailedError("".join(log))
        peak = gpu_used or _resident_peak(process.pid)
        process.kill()

    warmup_reports = len(reports) - len(steady)
    times, tokens, losses = zip(*reports, strict=True)
    third = len(losses) // 3
    if not all(map(math.isfinite, losses)) or statistics.mean(losses[-third:]) >= statistics.mean(losses[:third]):
        raise TrainingFailedError(f"the loss went from {losses[0]} to {losses[-1]}")
    rate = sum(tokens[warmup_reports + 1 :]) / (times[-1] - times[warmup_reports])
    warmup = times[warmup_reports] - times[0] - sum(tokens[1 : warmup_reports + 1]) / rate
    updates = job.report_every * (len(times) - warmup_reports - 1)
    return Throughput(rate, updates / (times[-1] - times[warmup_reports]), times[0], max(0, warmup), peak / 1e6)


def matrix_flops(device: torch.device, dtype: torch.dtype) -> float:
    """The arithmetic limit: the best rate of a large matrix product."""
    size = 8192 if device.type == "cuda" else 2048
    matrix, best = torch.randn(size, size, device=device, dtype=dtype), math.inf
    for _ in range(8):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return 2 * size**3 / best


def _gpu_bytes_used(gpu: bool) -> int:
    free, total = torch.cuda.mem_get_info() if gpu else (0, 0)
    return total - free


def _resident_peak(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
