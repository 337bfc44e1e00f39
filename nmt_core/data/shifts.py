"""Signs that one side of a corpus has slipped against the other.

A sentence's length follows its translation's (Gale and Church, 1993). So where lengths agree far better a few
lines away than on the same line, a line was lost or added before.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_WINDOW = 100
_SHORTEST_WINDOW = 12
_FURTHEST = 10
_STANDARD_ERRORS = 4.5
_LEAST_CORRELATION = 0.55


class Shift(NamedTuple):
    first: int
    last: int
    """Pairs, from 1, to within a window."""
    offset: int
    """How many lines later the translation is."""


def find_shifts(lengths: NDArray[np.integer]) -> list[Shift]:
    """From the characters [pairs, 2] in each side."""
    reach = min(_FURTHEST, len(lengths) // 8)
    inner = len(lengths) - 2 * reach
    window = min(_WINDOW, inner // 2 if inner >= 4 * _SHORTEST_WINDOW else inner)
    if window < _SHORTEST_WINDOW:
        return []
    starts = np.append(np.arange(0, inner - window, window), inner - window) + reach

    def standardised(side: int, offset: int) -> NDArray[np.float32]:
        values = np.lib.stride_tricks.sliding_window_view(logs[side], window)[starts + offset]
        values -= values.mean(1, keepdims=True)
        return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-3)

    # Changes, because in a corpus that is sorted by length any two stretches rise together.
    logs = np.log1p(lengths.T, dtype=np.float32)
    logs = np.diff(logs, prepend=logs[:, :1])
    sources, offsets = standardised(0, 0), range(-reach, reach + 1)
    correlations = np.stack([np.vecdot(sources, standardised(1, offset)) for offset in offsets]).clip(-0.999, 0.999)
    best = correlations.max(0)
    lead = (np.arctanh(best) - np.arctanh(correlations[reach].clip(min=0))) * np.sqrt(window - 3)
    shifts: list[Shift] = []
    for place in np.flatnonzero((lead > _STANDARD_ERRORS) & (best > _LEAST_CORRELATION)).tolist():
        first = int(starts[place]) + 1
        offset = offsets[int(correlations[:, place].argmax())]
        last = first + window - 1
        if shifts and shifts[-1].offset == offset and first - shifts[-1].last <= 3 * window:
            first = shifts.pop().first
        shifts.append(Shift(first, last, offset))
    return shifts
