"""What comes with a sentence: those before it, and a vector. Both ride on the sentence, so no plumbing knows them."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nmt_core.config import MOST_PREVIOUS
from nmt_core.data.formats.reading import File
from nmt_core.data.splits import Row, read_rows, write_rows
from nmt_core.errors import InputError

_LARGEST_VECTOR = 16_384

Vectors = NDArray[Any]


class InContext(str):
    previous: Sequence[str]
    vector: Vectors | None

    def __new__(cls, text: str, previous: Sequence[str] = (), vector: ArrayLike | None = None) -> Self:
        line = super().__new__(cls, text)
        line.previous = [previous] if isinstance(previous, str) else list(previous)[-MOST_PREVIOUS:]
        line.vector = None if vector is None else np.asarray(vector, np.float32)
        return line


def context_of(line: str) -> tuple[Sequence[str], Vectors | None]:
    return (line.previous, line.vector) if isinstance(line, InContext) else ((), None)


def keeps_context(numbers: Any) -> Any:
    """Whether the training pairs with these numbers do. One in seven does not, so that a model can do without."""
    return numbers * 0.6180339887 % 1 > 1 / 7


def with_context(rows: Iterable[Row], documents: bool, vectors: Iterable[Vectors] | None) -> Iterator[Row]:
    """With `documents`, a row follows those before it, back to the last blank one."""
    if not documents and vectors is None:
        yield from rows
        return
    previous = deque[str](maxlen=MOST_PREVIOUS * documents)
    remaining = repeat(None) if vectors is None else iter(vectors)
    for source, *rest in rows:
        if (vector := next(remaining, None)) is None and vectors is not None:
            raise InputError("there are more lines than vectors. Give one for each, with zeros where there is none.")
        yield [InContext(source, previous, vector), *rest]
        previous.append(source)
        if not source.strip():
            previous.clear()
    if next(remaining, None) is not None:
        raise InputError("there are more vectors than lines. Give one for each, with zeros where there is none.")


def read_vectors(files: Sequence[File]) -> Iterator[Vectors] | None:
    """The rows of .npy files, one file after another. None if there are no files."""
    arrays = [_open_vectors(file) for file in files]
    if len({array.shape[1] for array in arrays}) > 1:
        files[0].refuse("its vectors differ in size from those in the other files.")
    return (row for array in arrays for row in array) if files else None


def _open_vectors(file: File) -> Vectors:
    try:
        array = np.lib.format.open_memmap(file.path, "r")
    except (ValueError, EOFError):
        file.refuse("this is not an array of numbers. Write it with numpy.save.")
    if array.ndim != 2 or array.dtype.kind not in "fiub" or not 0 < array.shape[1] <= _LARGEST_VECTOR:
        file.refuse(f"it needs a row of up to {_LARGEST_VECTOR:,} numbers for each pair, and has {array.shape}.")
    if not np.isfinite(array.sum(dtype=float)):
        file.refuse("some of its numbers are not finite. A missing vector is a row of zeros.")
    return array


def write_context(path: Path, sources: Iterable[str], count: int) -> None:
    """Beside the text at `path`, which has `count` rows."""
    vectors: Vectors | None = None

    def previous() -> Iterator[Row]:
        nonlocal vectors
        for number, (sentences, vector) in enumerate(map(context_of, sources)):
            if vector is not None:
                if vectors is None:
                    vectors = np.lib.format.open_memmap(
                        path.with_suffix(".npy"), "w+", np.float32, (count, len(vector))
                    )
                vectors[number] = vector
            yield sentences

    write_rows(path.with_suffix(".previous"), previous())


def stored_vectors(path: Path) -> Vectors | None:
    return np.load(file, "r") if (file := path.with_suffix(".npy")).exists() else None


def write_set(path: Path, rows: Sequence[Row]) -> None:
    write_rows(path, rows)
    if rows and isinstance(rows[0][0], InContext):
        write_context(path, (row[0] for row in rows), len(rows))


def read_set(path: Path) -> Iterator[Row]:
    """Rows, with whatever context was written beside them. Any that were added later have none."""
    rows, vectors = read_rows(path), stored_vectors(path)
    if (file := path.with_suffix(".previous")).exists():
        for number, (previous, (source, *rest)) in enumerate(zip(read_rows(file), rows, strict=False)):
            yield [InContext(source, [*filter(None, previous)], None if vectors is None else vectors[number]), *rest]
    yield from rows
