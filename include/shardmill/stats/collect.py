"""The statistics of one shard's rows, taken while they are still in memory."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.format.statistics import Moments, SplitStatistics, Statistics, Tally
from shardmill.kernels import Ints
from shardmill.rows.arrow import strings
from shardmill.rows.counted import Counted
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
    ones = np.ones(len(chosen), np.int64)
    tallies = {
        column.name: _tally(
            column.type, Counted(present, ones[: len(present)], rows.text, len(present)), hashes, rows
        )
        for column, cells, hashes in _by_column(columns, rows, chosen)
        if len(present := _without_missing_ids(column, cells))
    }
    return Statistics(splits={split: SplitStatistics(rows=len(chosen), columns=tallies)})


def summarise_counted(
    columns: Sequence[Column], counted: Iterable[Iterable[Counted]], rows: int, split: str
) -> Statistics:
    """Take the statistics of some rows from the values of each column, which may come in several runs."""
    tallies = {}
    for column, runs in zip(columns, counted, strict=True):
        if own := [_of_values(column.type, run) for run in runs]:
            tallies[column.name] = merged_tally(own)
    return Statistics(splits={split: SplitStatistics(rows=rows, columns=tallies)})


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


def _tally(type_: ColumnType, cells: Counted, hashes: Words, rows: Rows) -> Tally:
    if not is_list(type_):
        return _of_values(type_, cells, hashes)
    lengths, runs = length_of(cells.cells), (elements(rows.items, run) for run in in_runs(cells.cells)[0])
    tally = merged_tally(_of_values(type_, Counted(run, np.ones_like(run), rows.text, 0)) for run in runs)
    return tally.but(count=cells.rows, lengths=(int(lengths.min()), int(lengths.max())))


def _of_values(type_: ColumnType, values: Counted, hashes: Words | None = None) -> Tally:
    element, total, found = element_of(type_), int(values.weights.sum()), {}
    if total and element.is_text:
        if hashes is None:
            kernels.hash_texts(values.cells, values.text, hashes := np.empty_like(values.cells))
        found = _of_texts(element, values, total, hashes)
    elif total:
        found = _of_numbers(element, values.cells, values.weights, total)
    return Tally(type=type_, count=values.rows, values=total, lengths=values.lengths, **found)


def _of_texts(element: ElementType, values: Counted, total: int, keys: Ints) -> dict[str, Any]:
    """Find the fields of a `Tally` for slices of text, whose hashes are `keys`."""
    places, counts, error = _count(
        keys, values.weights, total, _sorted_sample(keys, values.weights, total), element
    )
    registers, cells = _registers(keys if error else keys[places]), values.cells[places]
    kept, dropped = shortlist(element.name, counts, length_of(cells), error)
    listed = dict(zip(strings(values.text, cells[kept]).to_pylist(), counts[kept].tolist(), strict=True))
    return {"registers": registers, "counts": listed, "count_error": max(error, dropped)}


def _of_numbers(element: ElementType, keys: Words, weights: Ints, total: int) -> dict[str, Any]:
    """Find the fields of a `Tally` for cells that are not text. Floats are rounded in place."""
    numbers: NDArray[Any] = keys
    if element.is_float:
        kernels.round_floats(keys, element.is_single_precision)
        numbers = keys.view(np.float64)
    ordered = _sorted_sample(numbers, weights, total)
    places, counts, error = _count(keys, weights, total, ordered.view(np.int64), element)
    found = {"registers": _registers(keys if error else keys[places]), "count_error": error}
    if len(places):
        kept, dropped = shortlist(element.name, counts, np.zeros_like(counts), error)
        listed = zip(map(repr, numbers[places[kept]].tolist()), counts[kept].tolist(), strict=True)
        found |= {"counts": dict(listed), "count_error": max(error, dropped)}
    if not error:
        numbers, weights = numbers[places], counts
    return found | _spread(numbers, weights, total, ordered)


def _spread(numbers: NDArray[Any], weights: Ints, total: int, ordered: NDArray[Any]) -> dict[str, Any]:
    """Find the extremes, moments and quantiles. `ordered` is a sorted sample of the numbers.

    The extremes take infinities in, so that a range gate sees them. The rest is of finite numbers.
    """
    whole = len(ordered) == total
    low, high = (
        (ordered[0].item(), ordered[-1].item()) if whole else (numbers.min().item(), numbers.max().item())
    )
    if math.isfinite(low) and math.isfinite(high):
        moments = _moments(numbers, weights, total, ordered[len(ordered) // 2].item(), max(-low, high))
        return {"min": low, "max": high, "moments": moments, "quantiles": quantile_sketch(ordered, total)}
    is_finite, is_nan, found = np.isfinite(numbers), np.isnan(numbers), {}
    if is_finite.any():
        finite = numbers[is_finite], weights[is_finite], int(weights[is_finite].sum())
        found = _spread(*finite, _sorted_sample(*finite))
    found["nans"], known = int(weights[is_nan].sum()), numbers[~is_nan]
    return found | ({"min": known.min().item(), "max": known.max().item()} if len(known) else {})


def _moments(numbers: NDArray[Any], weights: Ints, count: int, median: float, largest: float) -> Moments:
    """Find the mean and the standard deviation.

    One pass is stable here, because a median lies within a standard deviation of the mean.
    """
    if isinstance(median, int):
        origin, centre, scale = median, 0.0, 1.0
        total, squares = kernels.int_sums(numbers, weights, median, largest < 2**62)
    else:  # scaled, so that the squares of huge or tiny numbers stay in range
        origin, centre, scale = 0, median, 2.0 ** -max(math.frexp(largest)[1], -1000)
        total, squares = kernels.float_sums(numbers.view(np.int64), weights, median, scale)
    shift = total / count
    std = math.sqrt(max(squares / count - shift * shift, 0)) / scale
    return Moments(count=count, origin=origin, offset=(centre * scale + shift) / scale, std=std)


def _sorted_sample(values: NDArray[Any], weights: Ints, total: int) -> NDArray[Any]:
    if total > SAMPLE_SIZE:
        picked = np.empty(SAMPLE_SIZE, values.dtype)
        kernels.sample(values.view(np.int64), weights, total, picked.view(np.int64))
    else:
        picked = values.repeat(weights)
    picked.sort()
    return picked


def _count(
    keys: Ints, weights: Ints, total: int, ordered: Ints, element: ElementType
) -> tuple[Ints, Ints, int]:
    """Count some keys exactly. Returns a place where each occurs, the counts, and a bound on any other.

    The sample says whether all may fit. Either way, whatever is common in it is sure to be counted.
    """
    limit, wanted = list_limit(element.name), np.empty(len(ordered), np.int64)
    distinct, found = kernels.runs(ordered, _COMMON, wanted)
    room = min(len(keys), limit) if distinct <= limit else 0
    if element.is_text:  # room past the limit: its commonest values are a vocabulary even when not all
        room = min(len(keys), 2 * limit)
    bound = _COMMON if len(ordered) == total else _UNLUCKY * _COMMON * total // len(ordered) + 1
    if not found + room:
        return keys[:0], keys[:0], min(bound, total - distinct + 1)
    # A power of two, and under half full. For many keys it is emptier, so that they seldom probe twice.
    slots = max(2 << (found + room).bit_length(), min(1 << (len(keys) // 16).bit_length(), _CACHED_SLOTS))
    table = np.zeros((slots, len(kernels.SLOT_FIELDS)), np.int64)
    uncounted = kernels.count(keys, weights, wanted[:found], room, table)
    used = table.take(np.flatnonzero(table[:, kernels.COUNT] > 0), axis=0)  # faster than indexing
    return used[:, kernels.WHERE] - 1, used[:, kernels.COUNT].copy(), min(bound, uncounted)


def _registers(keys: Ints) -> bytes:
    registers = no_registers()
    kernels.register(keys, registers)
    return pack_registers(registers)
