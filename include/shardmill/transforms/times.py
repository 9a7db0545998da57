"""The times by which `history` and `as_of` go: timestamps, or numbers that are Unix times."""

import numpy as np

from shardmill.kernels import Bools, Ints
from shardmill.rows.types import element_of

_UNIX_LIMITS, _MICROSECONDS = np.array([10**11, 10**14, 10**17]), np.array([10**6, 10**3, 1, 1])


def as_microseconds(cells: Ints, type_: str) -> tuple[Ints, Bools | bool]:
    """Give the times in a column, and say which are finite.

    A number is a Unix time, whose size tells its unit. So no other row bears on what it means.
    """
    if not element_of(type_).is_number:
        return np.ascontiguousarray(cells), True
    numbers = cells.view(np.float64) if element_of(type_).is_float else cells
    units = np.searchsorted(_UNIX_LIMITS, np.abs(numbers), "right")
    if not element_of(type_).is_float:
        return np.where(units < len(_UNIX_LIMITS), numbers * _MICROSECONDS[units], numbers // 1000), True
    with np.errstate(all="ignore"):
        times = np.rint(np.where(units < len(_UNIX_LIMITS), numbers * _MICROSECONDS[units], numbers / 1000))
        return times.astype(np.int64), np.abs(times) < 2.0**62
