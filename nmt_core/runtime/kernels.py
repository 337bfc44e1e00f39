"""The small loops between a CPU's integer matrix products. As tensor operations each is five or more passes.

Numba compiles them at first use and keeps them on disk. It needs no C compiler.
"""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np
from numpy import float32
from numpy.typing import NDArray

Floats = NDArray[float32]

_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})
_UNSEEN = -1e3


@_kernel
def _exp(power: float32) -> float32:
    """To 1 part in 10,000 between -20 and 20. Unlike the library's, it vectorises."""
    x = min(max(power, float32(-20)), float32(20)) * float32(1 / 64)
    result = float32(1) + x * (
        float32(1) + x * (float32(1 / 2) + x * (float32(1 / 6) + x * (float32(1 / 24) + x * float32(1 / 120))))
    )
    for _ in range(6):
        result *= result
    return result


@_kernel
def quantise(rows: Floats, epsilon: float, integers: NDArray[np.int8], scales: Floats) -> None:
    """Each row as integers up to 127, and the scale that restores it. No row affects another.

    Given the `epsilon` of a layer norm, each row is first brought to mean 0 and variance 1.
    """
    width = rows.shape[1]
    centred = np.empty(width, float32)
    bits = centred.view(np.int32)  # magnitudes order like their bits, and an integer maximum vectorises
    for row in range(len(rows)):
        mean = squares = float32(0)
        if epsilon:
            for column in range(width):
                mean += rows[row, column]
            mean /= float32(width)
        for column in range(width):
            centred[column] = value = rows[row, column] - mean
            squares += value * value
        largest = np.int32(1 << 28)
        for column in range(width):
            largest = max(largest, np.int32(bits[column] & 0x7FFFFFFF))
        inverse = float32(127) / np.int32(largest).view(float32)
        for column in range(width):
            integers[row, column] = np.int8(np.rint(centred[column] * inverse))
        scales[row] = 1 / inverse / (np.sqrt(squares / width + epsilon) if epsilon else 1)


@_kernel
def rescale(products: NDArray[np.int32], rows: Floats, columns: Floats, bias: Floats, gelu: bool) -> None:
    """Turn integer products into float32 where they lie, by the scales of their `rows` and `columns`."""
    floats = products.view(float32)
    outputs = np.empty(len(columns), float32)
    for row in range(len(products)):
        scale = rows[row]
        for column in range(len(columns)):
            outputs[column] = float32(products[row, column]) * scale * columns[column] + bias[column]
        if gelu:  # by the tanh formula of Hendrycks and Gimpel (2016)
            for column in range(len(columns)):
                x = outputs[column]
                outputs[column] = x / (float32(1) + _exp(-x * (float32(1.5957691) + float32(0.0713548) * x * x)))
        for column in range(len(columns)):
            floats[row, column] = outputs[column]


@cache
def attention(size: int) -> Callable[..., None]:
    """`models.attention.attend` for heads of this size, over keys and values [B, S, H * size].

    It skips blocked keys, since a hypothesis owns only one in K of the cache's slots. It takes four keys at a
    time, because one alone leaves the processor waiting for each sum.
    """
    scale = float32(size**-0.5)

    @_kernel
    def attend(queries: Floats, keys: Floats, values: Floats, bias: Floats, contexts: Floats, weights: Floats) -> None:
        sentences, heads, count, slots = weights.shape
        shares, seen = np.empty((heads, slots + 4), float32), np.zeros(slots + 4, np.uint32)
        for sentence, row in np.ndindex(sentences, count):
            found, own = 0, min(row, bias.shape[2] - 1)
            for slot in range(slots):
                seen[found] = slot
                found += bias[sentence, 0, own, slot] > _UNSEEN
            seen[found : found + 4] = seen[0]
            for place in range(0, found, 4):
                a, b, c, d = seen[place], seen[place + 1], seen[place + 2], seen[place + 3]
                for head in range(heads):
                    first = second = third = fourth = float32(0)
                    for feature in range(size):
                        at = np.uint64(head * size + feature)
                        query = queries[sentence, row, at]
                        first += query * keys[sentence, a, at]
                        second += query * keys[sentence, b, at]
                        third += query * keys[sentence, c, at]
                        fourth += query * keys[sentence, d, at]
                    shares[head, place], shares[head, place + 1] = first, second
                    shares[head, place + 2], shares[head, place + 3] = third, fourth
            for head in range(heads):
                largest, total = shares[head, 0], float32(0)
                for place in range(found):
                    largest = max(largest, shares[head, place])
                for place in range(found):
                    shares[head, place] = share = _exp((shares[head, place] - largest) * scale)
                    total += share
                for place in range(found):
                    weights[sentence, head, row, seen[place]] = shares[head, place] = shares[head, place] / total
                for place in range(found, found + 4):
                    shares[head, place] = 0
            for place in range(0, found, 4):
                a, b, c, d = seen[place], seen[place + 1], seen[place + 2], seen[place + 3]
                for head in range(heads):
                    first, second = shares[head, place], shares[head, place + 1]
                    third, fourth = shares[head, place + 2], shares[head, place + 3]
                    for feature in range(size):
                        at = np.uint64(head * size + feature)
                        contexts[sentence, row, at] += (
                            first * values[sentence, a, at]
                            + second * values[sentence, b, at]
                            + third * values[sentence, c, at]
                            + fourth * values[sentence, d, at]
                        )

    return attend
