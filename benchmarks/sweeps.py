"""Sweep files, workspaces and commands, for the benchmarks that run the whole product."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml

NMTSWEEP = [sys.executable, "-m", "nmtsweep"]


@contextmanager
def new_workspace() -> Iterator[Path]:
    """Yields a folder to work in."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NMTSWEEP_HOME=f"{folder}/workspace"):
        yield Path(folder)


def write_sweep(folder: Path, name: str, directions: Sequence[str], data: Mapping[str, Any], **more: Any) -> Path:
    (file := folder / f"{name}.yaml").write_text(
        yaml.safe_dump({"name": name, "directions": directions, "data": data, **more})
    )
    return file


def splits_in(folder: Path, name: str = "{lang}", splits: Sequence[str] = ("train", "dev", "test")) -> dict[str, str]:
    """For files such as train.de.xz."""
    ending = ".xz" * any(folder.glob("dev.*.xz"))
    return {split: f"{folder}/{split}.{name}{ending}" for split in splits}


def seconds_of(*arguments: object, text: str = "") -> float:
    """One whole command."""
    started = time.perf_counter()
    subprocess.run([*NMTSWEEP, *map(str, arguments)], input=text, text=True, check=True, capture_output=True)
    return time.perf_counter() - started


@contextmanager
def running(*arguments: object, before: Sequence[str] = (), **environment: str) -> Iterator[subprocess.Popen[str]]:
    """A command that goes on until it is told to stop."""
    command = [*before, *NMTSWEEP, *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


@contextmanager
def services() -> Iterator[list[str]]:
    """`nmtsweep up`. Yields the addresses of Prefect and MLflow."""
    with running("up", "--prefect-port", 0, "--mlflow-port", 0) as up:
        assert up.stdout
        yield [re.findall(r"http://[\d.:]+", up.stdout.readline())[0] for _ in range(2)]
