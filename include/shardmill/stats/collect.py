"""The statistics of one shard's rows, taken while they are still in memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.format.statistics import Moments, SplitStatistics, Statistics, Tally
from shardmill.kernels import Bytes, Ints
from shardmill.rows.arrow import strings
from shardmill.rows.lists import elements, in_runs
from shardmill.rows.rows import Rows
from shardmill.rows.slices import length_of
from shardmill.rows.types import ElementType, element_of, is_text_column
from shardmill.spec.columns import Column, ColumnType, is_list
from shardmill.stats import kernels
from shardmill.stats.merge import merged_tally
from shardmill.stats.sketches import SAMPLE_SIZE, no_registers, pack_registers, quantile_sketch
from shardmill.stats.value_counts import list_limit, shortlist

Words = NDArray[np.int64]
_CELLS_AT_ONCE = 2**20
_CACHED_SLOTS = 2**14
"""A table of counts with this many slots still fits in a core's cache."""
_COMMON = 16
"""Among too many numbers to list, those that the sample holds this often are still counted."""
_UNLUCKY = 3
"""A value that the sample should hold this many times `_COMMON` falls short of it with odds under 1e-7."""


def summarise(columns: Sequence[Column], rows: Rows, chosen: Ints, split: str) -> Statistics:
    """Take the statistics of the chosen rows, which is fastest if they are in ascending order.

    `columns` describes the first columns of `rows`.
    """
    if not len(chosen):
        return Statistics()
    tallies = {
        column.name: _tally(column.type, present, hashes, rows)
        for column, cells, hashes in _by_column(columns, rows, chosen)
        if len(present := _without_missing_ids(column, cells))
    }
    return Statistics(splits={split: SplitStatistics(rows=len(chosen), columns=tallies)})


def _without_missing_ids(column: Column, cells: Words) -> Words:
    """Leave out the id that stands for a missing value, so that it is counted as one."""
    if not column.holds_ids or is_list(column.type):
        return cells
    return cells[: kernels.without_zeros(cells)]


def _by_column(columns: Sequence[Column], rows: Rows, chosen: Ints) -> Iterator[tuple[Column, Words, Words]]:
    """Give each column's present cells and, for text, their hashes. Both are soon overwritten."""
    # Eight cells fill a cache line. A narrow table takes fewer at once, so that it is never copied whole.
    width = max(min(len(columns), _CELLS_AT_ONCE // len(chosen)), min(8, len(columns) // 4), 1)
    cells, hashes = np.empty((2, width, len(chosen)), np.int64)
    for first in range(0, len(columns), width):
        group = columns[first : first + width]
        textual = np.array([is_text_column(column.type) for column in group], np.int64)
        counts = np.zeros_like(textual)
        kernels.transpose(rows.values, rows.present, rows.text, chosen, first, textual, cells, hashes, counts)
        for line, count in enumerate(counts.tolist()):
            yield group[line], cells[line, :count], hashes[line, :count]


def _tally(type_: ColumnType, cells: Words, hashes: Words, rows: Rows) -> Tally:
    if not is_list(type_):
        return _of_values(type_, cells, hashes, rows.text).but(count=len(cells))
    lengths = length_of(cells)
    tally = merged_tally(_of_lists(type_, run, rows) for run in in_runs(cells)[0])
    return tally.but(count=len(cells), lengths=(int(lengths.min()), int(lengths.max())))


def _of_lists(type_: ColumnType, lists: Words, rows: Rows) -> Tally:
    values = elements(rows.items, lists)
    hashes = np.empty_like(values)
    if element_of(type_).is_text:
        kernels.hash_texts(values, rows.text, hashes)
    return _of_values(type_, values, hashes, rows.text)


def _of_values(type_: ColumnType, values: Words, hashes: Words, text: Bytes) -> Tally:
    """Tally some values. The rows that hold them are for the caller to count."""
    element, found = element_of(type_), {}
    if len(values):
        found = _of_texts(element, values, hashes, text) if element.is_text else _of_numbers(element, values)
    return Tally(type=type_, count=0, values=len(values), **found)


def _of_texts(element: ElementType, cells: Ints, keys: Ints, text: Bytes) -> dict[str, Any]:
    """Find the fields of a `Tally` for slices of text, whose hashes are `keys`."""
    places, counts, error = _count(keys, _sorted_sample(keys), element)
    registers = _registers(keys if error else keys[places])
    kept, dropped = shortlist(element.name, counts, length_of(cells[places]), error)
    listed = dict(zip(strings(text, cells[places[kept]]).to_pylist(), counts[kept].tolist(), strict=True))
    return {"registers": registers, "counts": listed, "count_error": max(error, dropped)}


def _of_numbers(element: ElementType, keys: Words) -> dict[str, Any]:
    """Find the fields of a `Tally` for cells that are not text. Floats are rounded in place."""
    numbers: NDArray[Any] = keys
    if element.is_float:
        kernels.round_floats(keys, element.is_single_precision)
        numbers = keys.view(np.float64)
    ordered = _sorted_sample(numbers)
    places, counts, error = _count(keys, ordered.view(np.int64), element)
    found = {"registers": _registers(keys if error else keys[places]), "count_error": error}
    if len(places):
        kept, dropped = shortlist(element.name, counts, np.zeros_like(counts), error)
        listed = zip(map(repr, numbers[places[kept]].tolist()), counts[kept].tolist(), strict=True)
        found |= {"counts": dict(listed), "count_error": max(error, dropped)}
    return found | _spread(numbers, ordered)


def _spread(numbers: NDArray[Any], ordered: NDArray[Any]) -> dict[str, Any]:
    """Find the extremes, moments and quantiles. `ordered` is a sorted sample of the numbers.

    The extremes take infinities in, so that a range gate sees them. The rest is of finite numbers.
    """
    whole = len(ordered) == len(numbers)
    low, high = (
        (ordered[0].item(), ordered[-1].item()) if whole else (numbers.min().item(), numbers.max().item())
    )
    if math.isfinite(low) and math.isfinite(high):
        moments = _moments(numbers, ordered[len(ordered) // 2].item(), max(-low, high))
        return {
            "min": low,
            "max": high,
            "moments": moments,
            "quantiles": quantile_sketch(ordered, len(numbers)),
        }
    finite, known = numbers[np.isfinite(numbers)], numbers[~np.isnan(numbers)]
    found = _spread(finite, _sorted_sample(finite)) if len(finite) else {}
    found["nans"] = len(numbers) - len(known)
    return found | ({"min": known.min().item(), "max": known.max().item()} if len(known) else {})


def _moments(numbers: NDArray[Any], median: float, largest: float) -> Moments:
    """Find the mean and the standard deviation.

    One pass is stable here, because a median lies within a standard deviation of the mean.
    """
    if isinstance(median, int):
        origin, centre, scale = median, 0.0, 1.0
        total, squares = kernels.int_sums(numbers, median)
    else:  # scaled, so that the squares of huge or tiny numbers stay in range
        origin, centre, scale = 0, median, 2.0 ** -max(math.frexp(largest)[1], -1000)
        total, squares = kernels.float_sums(numbers.view(np.int64), median, scale)
    shift = total / len(numbers)
    std = math.sqrt(max(squares / len(numbers) - shift * shift, 0)) / scale
    return Moments(count=len(numbers), origin=origin, offset=(centre * scale + shift) / scale, std=std)


def _sorted_sample(values: NDArray[Any]) -> NDArray[Any]:
    if len(values) > SAMPLE_SIZE:
        places = np.empty(SAMPLE_SIZE, np.int64)
        kernels.sample(values.view(np.int64), places)
        values = values.take(places)
    return np.sort(values)


def _count(keys: Ints, ordered: Ints, element: ElementType) -> tuple[Ints, Ints, int]:
    """Count some keys exactly. Returns a place where each occurs, the counts, and a bound on any other.

    The sample says whether all may fit. Either way, whatever is common in it is sure to be counted.
    """
    limit, wanted = list_limit(element.name), np.empty(len(ordered), np.int64)
    distinct, found = kernels.runs(ordered, _COMMON, wanted)
    room = min(len(keys), limit) if distinct <= limit else 0
    if element.is_text:  # room past the limit: its commonest values are a vocabulary even when not all
        room = min(len(keys), 2 * limit)
    bound = _COMMON if len(ordered) == len(keys) else _UNLUCKY * _COMMON * len(keys) // len(ordered) + 1
    if not found + room:
        return keys[:0], keys[:0], min(bound, len(keys) - distinct + 1)
    # A power of two, and under half full. For many keys it is emptier, so that they seldom probe twice.
    slots = max(2 << (found + room).bit_length(), min(1 << (len(keys) // 16).bit_length(), _CACHED_SLOTS))
    table = np.zeros((slots, len(kernels.SLOT_FIELDS)), np.int64)
    uncounted = kernels.count(keys, wanted[:found], room, table)
    used = table.take(np.flatnonzero(table[:, kernels.COUNT] > 0), axis=0)  # faster than indexing
    return used[:, kernels.WHERE] - 1, used[:, kernels.COUNT], min(bound, uncounted)


def _registers(keys: Ints) -> bytes:
    registers = no_registers()
    kernels.register(keys, registers)
    return pack_registers(registers)
