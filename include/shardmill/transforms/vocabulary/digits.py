"""Integers as their decimal digits, which is the text that their ids are made of."""

import numpy as np

from shardmill.kernels import Bytes, IntGrid, Ints, OutBytes, OutInts, kernel, on_demand, store8
from shardmill.rows.slices import slice_at

_WIDTH = len(str(-(2**63)))
_ZERO, _MINUS = b"0-"


def as_digits(integers: IntGrid) -> tuple[Bytes, IntGrid]:
    """Give some text, and each integer as a slice of it."""
    text, cells = np.empty(integers.size * _WIDTH, np.uint8), np.empty(integers.size, np.int64)
    _spell(integers.ravel(), text, cells)
    return text, cells.reshape(integers.shape)


@on_demand
@kernel
def _spell(integers: Ints, text: OutBytes, cells: OutInts) -> None:
    """Write each integer backwards from the end of its own `_WIDTH` bytes."""
    ten = np.uint64(10)
    for i in range(len(integers)):
        at = end = (i + 1) * _WIDTH
        size = np.uint64(0) - np.uint64(integers[i]) if integers[i] < 0 else np.uint64(integers[i])
        while size or at == end:
            at -= 1
            store8(text, at, _ZERO + np.int64(size % ten))  # type: ignore[arg-type]
            size //= ten
        if integers[i] < 0:
            at -= 1
            store8(text, at, _MINUS)
        cells[i] = slice_at(at, end - at)
