"""Sequences of tokens as 64-bit keys, and finding a key among millions."""

from typing import Any, NamedTuple, Self

import numba
import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.int64]
Ints = NDArray[np.int32]
Floats = NDArray[np.float32]

compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
_ODD = 0x2545F4914F6CDD1D


@compiled
def extended(key: Any, token: Any) -> Any:
    """The key of a sequence with one more token, for numbers or arrays. The empty sequence has key 0."""
    mixed = (key + token + 1) * _ODD
    return mixed ^ (mixed >> 29)


class Index(NamedTuple):
    keys: Keys
    slots: Ints

    @classmethod
    def of(cls, keys: Keys) -> Self:
        slots = np.full(1 << (2 * len(keys)).bit_length(), -1, np.int32)
        _fill(keys, slots)
        return cls(keys, slots)


@compiled
def _slot(keys: Keys, slots: Ints, key: int) -> int:
    slot = (key * _ODD >> 32) & (len(slots) - 1)
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@compiled
def _fill(keys: Keys, slots: Ints) -> None:
    for place in range(len(keys) - 1, -1, -1):
        slots[_slot(keys, slots, keys[place])] = place


@compiled
def find(index: Index, key: int) -> int:
    """The first place of a key, or -1."""
    return index.slots[_slot(index.keys, index.slots, key)]
