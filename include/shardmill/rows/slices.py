"""A slice of text or of list elements, packed into one int64: `start << 30 | length`.

The first three functions work on integers and on arrays, in Python and inside kernels.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import anywhere

_LENGTH_BITS = 30
LONGEST = (1 << _LENGTH_BITS) - 1
"""The greatest length. It leaves 33 bits for the start, and so room for 8 GiB of text."""

N = TypeVar("N", int, NDArray[np.int64])


@anywhere
def start_of(packed: N) -> N:
    return packed >> _LENGTH_BITS


@anywhere
def length_of(packed: N) -> N:
    return packed & LONGEST


@anywhere
def slice_at(start: Any, length: Any) -> Any:
    return (start << _LENGTH_BITS) | length


def slices(offsets: NDArray[np.integer], base: int = 0) -> NDArray[np.int64]:
    """Pack the slices between consecutive offsets, moved up by `base`."""
    bounds = offsets.astype(np.int64)
    return np.asarray(slice_at(bounds[:-1] + base, np.diff(bounds)))


def slices_of(texts: Iterable[bytes], base: int = 0) -> NDArray[np.int64]:
    """Pack the slices that some texts have once they are joined end to end, starting at `base`."""
    return slices(np.cumsum([0, *map(len, texts)]), base)


def offsets_of(packed: NDArray[np.int64]) -> NDArray[np.int64]:
    """Give where each slice would start if they were laid end to end, and then the total length."""
    offsets = np.zeros(len(packed) + 1, np.int64)
    np.cumsum(np.bitwise_and(packed, LONGEST, out=offsets[1:]), out=offsets[1:])
    return offsets
