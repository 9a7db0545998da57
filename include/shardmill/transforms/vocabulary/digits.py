"""Integers as their decimal digits, which is the text that their ids are made of."""

import numpy as np

from shardmill.kernels import Bytes, Ints, OutBytes, OutIntGrid, kernel, on_demand, store8
from shardmill.rows.slices import slice_at

_WIDTH = len(str(-(2**63)))
_ZERO, _MINUS = b"0-"


def as_digits(cells: OutIntGrid, places: Ints) -> Bytes:
    """Replace the integers in some columns with slices of the text that it gives."""
    text = np.empty(len(cells) * len(places) * _WIDTH, np.uint8)
    _spell(cells, places, text)
    return text


@on_demand
@kernel
def _spell(cells: OutIntGrid, places: Ints, text: OutBytes) -> None:
    """Fill the text backwards from its end, since the last digit is the first to be known."""
    ten, at = np.uint64(10), len(text)
    for row in range(len(cells)):
        for place in places:
            integer, end = cells[row, place], at
            size = np.uint64(0) - np.uint64(integer) if integer < 0 else np.uint64(integer)
            while size or at == end:
                at -= 1
                store8(text, at, _ZERO + np.int64(size % ten))  # type: ignore[arg-type]
                size //= ten
            if integer < 0:
                at -= 1
                store8(text, at, _MINUS)
            cells[row, place] = slice_at(at, end - at)
