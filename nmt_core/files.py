"""Content digests, and writes that appear whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def value_digest(*values: object) -> str:
    """A short digest of JSON values, for cache keys and names."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yield a path beside `destination` to make a file or folder at, and rename it there on success."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_name(f".{destination.name}.{uuid4().hex[:8]}.partial")
    try:
        yield draft
        for path in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        if destination.is_file():
            shutil.copymode(destination, draft)
        draft.replace(destination)
    finally:
        remove(draft)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def cached_folder(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Make `folder` with `fill` unless it exists. If several processes ask at once, one does it."""
    if not folder.exists():
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                for abandoned in folder.parent.glob(f".{folder.name}.*.partial"):
                    remove(abandoned)
                with staged(folder) as draft:
                    draft.mkdir()
                    fill(draft)
    return folder
