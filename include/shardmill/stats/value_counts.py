"""How many of a column's values are listed with their counts, and how those are read back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.format.statistics import Tally
from shardmill.rows.types import element_of

LIST_BYTES = 2**19
"""The most text that one column lists, which bounds the size of stored statistics."""
LONGEST_LISTED = 2**12
"""The bytes of the longest text that is listed."""
_NUMBERS_WHEN_CUT = 32
"""How many numbers are listed when not all can be. Unlike text, they make no vocabulary."""
_LEAST_FLOAT32, _GREATEST_FLOAT32 = 2.0**-149, 3.4028235e38


def list_limit(type_: str) -> int:
    """Give the most values that can be listed. The sketch holds three quarters of its size without error."""
    return (1 << element_of(type_).sketch_bits) * 3 // 4


def shortlist(
    type_: str, counts: NDArray[np.int64], sizes: NDArray[np.int64], error: int
) -> tuple[NDArray[np.int64], int]:
    """Choose the counted values to list, commonest first. Also returns the greatest count of the others.

    All are listed if they fit. Otherwise those seen once go too, which keeps ids and prose out of receipts.
    """
    order = np.argsort(-counts, kind="stable")
    fits = len(counts) <= list_limit(type_) and sizes.sum() <= LIST_BYTES
    if not error and fits and sizes.max(initial=0) <= LONGEST_LISTED:
        return order, 0
    limit = list_limit(type_) if element_of(type_).is_text else _NUMBERS_WHEN_CUT
    kept = order[(counts[order] > 1) & (sizes[order] <= LONGEST_LISTED)][:limit]
    kept = kept[np.cumsum(sizes[kept]) <= LIST_BYTES]
    return kept, int(np.delete(counts, kept).max(initial=0))


def as_stored(type_: str, number: float) -> float:
    """Round a limit as this type's values are, but never to 0 or infinity, which would let those pass."""
    if element_of(type_).is_single_precision and _LEAST_FLOAT32 <= abs(number) <= _GREATEST_FLOAT32:
        return float(np.float32(number))
    return number


def counted(tally: Tally) -> dict[Any, int]:
    """Key `Tally.counts` by value. Bools and timestamps are integers, as they are stored."""
    element = element_of(tally.type)
    parse = str if element.is_text else float if element.is_float else int
    return dict(zip(map(parse, tally.counts), tally.counts.values(), strict=True))
