"""The times by which `history` and `as_of` go: timestamps, or numbers that are Unix times."""

import re
from collections.abc import Sequence

import numpy as np

from shardmill.errors import SpecError
from shardmill.kernels import Bools, Ints
from shardmill.rows.types import element_of

_UNIX_LIMITS, _MICROSECONDS = np.array([10**11, 10**14, 10**17]), np.array([10**6, 10**3, 1, 1])
_DATE = re.compile(r"(?:19(?=\d{6}$)|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])((?:[0-5]\d){0,3})")
"""A date's digits, and then any of a time of day. Longer numbers that start with 19 are Unix times."""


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


def calendar_number(times: Ints) -> int | None:
    """Give the last of some times `as_microseconds`, if all look like 2024, 202401 or 20240131."""
    numbers = (times // 10**6).tolist()
    return numbers[-1] if all(re.fullmatch(r"(19|20)(\d\d){1,3}", str(one)) for one in numbers) else None


def check_not_dates(setting: str, column: str, times: Sequence[int]) -> None:
    """Refuse to measure durations between numbers such as 20240131, given two of them `as_microseconds`."""
    for unit in (10**6, 10**3):
        first, last = (_DATE.fullmatch(str(time // unit)) if time % unit == 0 else None for time in times)
        if first and last:
            raise SpecError(
                f"{setting} goes by lengths of time, but numbers such as {first[0]} look like dates, and "
                f'would count as Unix times. Set {column}.format: "{"%Y%m%d%H%M%S"[: 6 + len(first[1])]}". '
                "If they are Unix times, first make them timestamps with make_timestamp."
            )
