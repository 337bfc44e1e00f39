"""Child processes that cannot outlive their parent, however it dies."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any


def start_child(module: str, *arguments: object, **options: Any) -> subprocess.Popen[bytes]:
    """Run a module that calls `follow_parent`. -P keeps a user's own tasks.py off its import path."""
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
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
