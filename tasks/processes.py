"""Child processes that cannot outlive their parent, however it dies."""

import atexit
import gc
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any


def collect_seldom() -> None:
    """Full garbage collections are a quarter of the time to import torch, Prefect or MLflow, and most of exiting."""
    gc.set_threshold(2000, 10, 100)
    atexit.register(gc.freeze)


def start_child(module: str, *arguments: object, **options: Any) -> subprocess.Popen[bytes]:
    """Call a module's `main`, which must call `follow_parent`. -P keeps a user's own tasks.py off its import path."""
    command = [sys.executable, "-P", "-m", __name__, module, *map(str, arguments)]
    # In a session of its own it misses Ctrl-C, so that the parent can stop its children in order.
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)


def follow_parent(stop: Callable[[], object] = lambda: os._exit(1)) -> None:
    """Call `stop` when the parent closes our standard input, as the system does when it dies."""

    def watch() -> None:
        os.read(0, 1)
        stop()

    threading.Thread(target=watch, daemon=True).start()


def stop_child(child: subprocess.Popen[bytes], patience: float = 0) -> None:
    assert child.stdin
    child.stdin.close()
    try:
        child.wait(patience)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


if __name__ == "__main__":
    collect_seldom()
    import_module(sys.argv[1]).main(*sys.argv[2:])
