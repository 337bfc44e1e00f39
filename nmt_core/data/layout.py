"""Lays sentences out in rows of a few fixed shapes, so that every batch can reuse a captured graph."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_SHORTEST_PACKED_ROW = 32
_PACKED_QUANTILES = (0.995, 1.0)
_UNPACKED_QUANTILES = (0.15, 0.3, 0.45, 0.6, 0.75, 0.87, 0.95, 0.995, 1.0)


@dataclass(frozen=True)
class Shelf:
    """Rows of one shape. Row r holds the pairs `members[bounds[r]:bounds[r + 1]]`."""

    widths: tuple[int, int]
    members: NDArray[np.int64]
    bounds: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.bounds) - 1


def lay_out(lengths: NDArray[np.int32], packed: bool) -> list[Shelf]:
    """Shelve pairs of these [source, target] lengths: several to a row if `packed`, or else one."""
    ratio = lengths[:, 0].sum() / lengths[:, 1].sum()
    sizes = np.maximum(np.ceil(lengths[:, 0] / ratio), lengths[:, 1]).astype(np.int64)  # in target tokens
    limits = np.quantile(sizes, _PACKED_QUANTILES if packed else _UNPACKED_QUANTILES, method="higher")
    if packed:
        limits = np.maximum(-(-limits // 8) * 8, _SHORTEST_PACKED_ROW)
    shelves, below = [], 0
    for limit in np.unique(limits).tolist():
        members = np.flatnonzero((sizes > below) & (sizes <= limit))
        below = limit
        if packed:
            widths = math.ceil(limit * ratio / 8) * 8, limit
            shelves.append(_pack(members, lengths[members], widths))
        else:
            source, target = lengths[members].max(axis=0).tolist()
            shelves.append(Shelf((source, target), members, np.arange(len(members) + 1)))
    return shelves


def _pack(members: NDArray[np.int64], lengths: NDArray[np.int32], widths: tuple[int, int]) -> Shelf:
    """Fill each row with the largest waiting pair that still fits, until none does."""
    source_width, target_width = widths
    sizes = np.maximum(-(-lengths[:, 0] * target_width // source_width), lengths[:, 1])
    sizes = np.minimum(sizes, target_width)
    waiting = [np.flatnonzero(sizes == size).tolist() for size in range(target_width + 1)]
    source_lengths, target_lengths = lengths.T.tolist()
    order: list[int] = []
    bounds = [0]
    while len(order) < len(members):
        source_room, target_room, size = source_width, target_width, target_width
        while size:
            if not waiting[size]:
                size -= 1
                continue
            pair = waiting[size].pop()
            order.append(pair)
            source_room -= source_lengths[pair]
            target_room -= target_lengths[pair]
            size = min(size, target_room, source_room * target_width // source_width)
        bounds.append(len(order))
    return Shelf(widths, members[order], np.array(bounds))
