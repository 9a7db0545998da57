"""What each `agg` makes of a window of values.

A result depends only on the values in its window, and never on those around it: sums are exact until they
are rounded once. Windows are `starts[i]:stops[i]`, and neither end ever moves back.
"""

from typing import NamedTuple

import numpy as np

from shardmill.errors import SpecError
from shardmill.kernels import Bools, Bytes, Ints, OutInts, bits_float, float_bits, inline, kernel, on_demand
from shardmill.rows.slices import slice_at
from shardmill.rows.types import FLOAT32_MAX, ElementType
from shardmill.spec.history import LONGEST_LIST
from shardmill.transforms.history.streams import NO_TEXT, Window

NO_ITEMS = np.empty(0, np.int64)
_LOWER, _MAGNITUDE = 2**32 - 1, 2**63 - 1
_HUGE, _SHRINK = 2.0**900, 2.0**-200
"""No sum of numbers below `_HUGE` overflows. The others are added up apart, times `_SHRINK`."""
_MOST_PARTIALS = 2200
"""Partial sums share no binary place, and floats have fewer places than this."""


class Cells(NamedTuple):
    """One column, with cells as in `Rows`. Its lists may overlap."""

    values: Ints
    present: Bools
    items: Ints = NO_ITEMS
    text: Bytes = NO_TEXT

    def take(self, chosen: Ints | Bools | slice) -> "Cells":
        return Cells(self.values[chosen], self.present[chosen], self.items, self.text)


def counts(starts: Ints, stops: Ints) -> Cells:
    return Cells(stops - starts, np.ones(len(starts), np.bool_))


def aggregate(window: Window, column: Cells, element: ElementType, starts: Ints, stops: Ints) -> Cells:
    """Give a result for each window of a column, in which a missing cell is 0."""
    if window.agg == "last":
        found, newest = stops > starts, stops - 1
        values, present = np.append(column.values, 0), np.append(column.present, False)
        return Cells(values[newest] * found, present[newest] & found, text=column.text)
    if window.agg == "list" and (element.is_text or element.is_float):  # these can hold a gap in its place
        gap = np.array(np.nan).view(np.int64) if element.is_float else 0
        return _lists(window, np.where(column.present, column.values, gap), column.text, starts, stops)
    values = column.values
    if not column.present.all():
        values, before = values[column.present], before_each(column.present)
        starts, stops = before[starts], before[stops]
    if window.agg == "count":
        return counts(starts, stops)
    if window.agg == "list":
        return _lists(window, values, NO_TEXT, starts, stops)
    if window.agg in ("min", "max"):
        return Cells(_extremes(values, element.is_float, window.agg == "max", starts, stops), stops > starts)
    if element.is_float:
        sums = _float_sums(values.view(np.float64), starts, stops)
    else:
        uppers, lowers = _integer_sums(values, starts, stops)
        if window.agg == "sum":
            return Cells(uppers << 32 | lowers, uppers == uppers.astype(np.int32))
        sums = uppers * 2.0**32 + lowers
    if window.agg == "mean":
        with np.errstate(invalid="ignore"):
            sums /= stops - starts
    present = ~np.isnan(sums)
    if element.is_single_precision:  # the sum must not become infinite when it is stored
        present &= (np.abs(sums) <= FLOAT32_MAX) | np.isinf(sums)
    return Cells(sums.view(np.int64) * present, present)


def before_each(terms: Bools | Ints) -> Ints:
    """Add up the terms before each place, and then all of them."""
    before = np.zeros(len(terms) + 1, np.int64)
    np.cumsum(terms, out=before[1:])
    return before


def _lists(window: Window, items: Ints, text: Bytes, starts: Ints, stops: Ints) -> Cells:
    lengths = stops - starts
    if lengths.max(initial=0) > LONGEST_LIST:
        raise SpecError(
            f"history.{window.name} would have a list of more than {LONGEST_LIST:,} values. Set its last."
        )
    return Cells(slice_at(starts, lengths), lengths > 0, items, text)


def _extremes(values: Ints, are_floats: bool, greatest: bool, starts: Ints, stops: Ints) -> Ints:
    def sortable(cells: Ints) -> Ints:
        """Make integers that sort as the values do. Doing it again undoes it."""
        return cells ^ (cells >> 63 & _MAGNITUDE) if are_floats else cells

    least, flip = np.zeros(len(starts), np.int64), -1 if greatest else 0
    _least(sortable(values) ^ flip, starts, stops, np.empty(len(values), np.int64), least)
    return np.asarray(sortable(least ^ flip) * (stops > starts))


def _integer_sums(values: Ints, starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Give the upper bits and the lower 32 bits of each window's sum, so that nothing overflows."""

    def sums(terms: Ints) -> Ints:
        before = before_each(terms)
        return before[stops] - before[starts]

    lowers = sums(values & _LOWER)
    return sums(values >> 32) + (lowers >> 32), lowers & _LOWER


def _float_sums(numbers: np.ndarray, starts: Ints, stops: Ints) -> np.ndarray:
    """Add up each window. A sum that overflows is NaN, and only an infinite term makes an infinite one."""

    def sums(terms: np.ndarray) -> np.ndarray:
        out, (rest, spare) = np.empty(len(starts), np.int64), np.empty((2, _MOST_PARTIALS), np.int64)
        _exact_sums(terms.view(np.int64), starts, stops, rest, spare, out)
        return out.view(np.float64)

    if numbers.min(initial=0) > -_HUGE and numbers.max(initial=0) < _HUGE:
        return sums(numbers)
    usual = np.abs(numbers) < _HUGE
    with np.errstate(all="ignore"):
        total = sums(np.where(usual, numbers, 0.0))
        total += sums(np.where(~usual & np.isfinite(numbers), numbers * _SHRINK, 0.0)) / _SHRINK
        total[np.isinf(total)] = np.nan
        infinite = np.zeros(len(starts))
        for infinity in (np.inf, -np.inf):
            before = before_each(numbers == infinity)
            infinite[before[stops] > before[starts]] += infinity
    return np.where(infinite == 0, total, infinite)


@on_demand
@kernel
def _least(values: Ints, starts: Ints, stops: Ints, queue: OutInts, out: OutInts) -> None:
    """`queue` holds the places of the values that no later one undercuts."""
    head = end = taken = 0
    for i in range(len(starts)):
        for at in range(max(taken, starts[i]), stops[i]):
            while end > head and values[queue[end - 1]] >= values[at]:
                end -= 1
            queue[end] = at
            end += 1
        taken = stops[i]
        while head < end and queue[head] < starts[i]:
            head += 1
        if head < end:
            out[i] = values[queue[head]]


@inline
def _two_sum(one: float, other: float) -> tuple[float, float]:
    """Add two floats, and also give exactly what rounding lost."""
    total = one + other
    share = total - one
    return total, (one - (total - share)) + (other - share)


@inline
def _grow(partials: OutInts, count: int, number: float) -> int:
    """Add to a sum that is held as floats of rising size, as `math.fsum` does. Returns how many it has."""
    kept = 0
    for at in range(count):
        number, lost = _two_sum(number, bits_float(partials[at]))
        partials[kept] = float_bits(lost)
        kept += lost != 0
    partials[kept] = float_bits(number)
    return kept + (number != 0)


@inline
def _rounded(partials: OutInts, count: int) -> float:
    total = lost = 0.0
    while count and lost == 0:
        count -= 1
        total, lost = _two_sum(total, bits_float(partials[count]))
    if count and (lost < 0) == (bits_float(partials[count - 1]) < 0):  # the rest breaks a tie
        beyond = total + 2 * lost
        return beyond if beyond - total == 2 * lost else total
    return total


@inline
def _add(high: float, low: float, rest: OutInts, count: int, number: float) -> tuple[float, float, int]:
    high, lost = _two_sum(high, number)
    low, lost = _two_sum(low, lost)
    return high, low, _grow(rest, count, lost) if lost != 0 else count


@on_demand
@kernel
def _exact_sums(terms: Ints, starts: Ints, stops: Ints, rest: OutInts, spare: OutInts, out: OutInts) -> None:
    """Slide a sum that loses nothing. It is `high + low`, and what those two cannot hold is in `rest`."""
    high = low = 0.0
    count = start = stop = 0
    for i in range(len(starts)):
        if starts[i] >= stop:
            high, low, count, start, stop = 0.0, 0.0, 0, starts[i], starts[i]
        for at in range(stop, stops[i]):
            high, low, count = _add(high, low, rest, count, bits_float(terms[at]))
        for at in range(start, starts[i]):
            high, low, count = _add(high, low, rest, count, -bits_float(terms[at]))
        start, stop, total = starts[i], stops[i], high + low
        if count:
            for at in range(count):
                spare[at] = rest[at]
            total = _rounded(spare, _grow(spare, _grow(spare, count, low), high))
        out[i] = float_bits(total + 0.0)
