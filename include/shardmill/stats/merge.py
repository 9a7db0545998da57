"""Statistics of many sets of rows as those of all the rows. Memory does not grow with their number."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from datasketches import NO_FALSE_NEGATIVES, frequent_strings_sketch, kll_doubles_sketch

from shardmill.errors import ProofError
from shardmill.format.statistics import Moments, SplitStatistics, Statistics, Tally
from shardmill.rows.types import element_of
from shardmill.stats.sketches import KLL_SIZE, no_registers, pack_registers, unpack_registers
from shardmill.stats.value_counts import shortlist

_ROOMY = 2**13
"""A KLL sketch this large holds a few others without compacting, which is where its chance comes in."""


class Merger:
    """Merges statistics as they come, split by split. A column that a part lacks is missing in its rows."""

    def __init__(self) -> None:
        self._rows = Counter[str]()
        self._splits = defaultdict[str, dict[str, "Tally | _Column"]](dict)

    def add(self, part: Statistics) -> None:
        for name, split in part.splits.items():
            self._rows[name] += split.rows
            held = self._splits[name]
            for column, tally in split.columns.items():
                if column in held and (type_ := held[column].type) != tally.type:
                    raise ProofError(f'Statistics of column "{column}" are of both {type_} and {tally.type}.')
                held[column] = _plus(held[column], tally) if column in held else tally

    def result(self) -> Statistics:
        splits = {
            name: SplitStatistics(rows=self._rows[name], columns={k: _packed(one) for k, one in held.items()})
            for name, held in self._splits.items()
        }
        return Statistics(splits=splits)


def merge(parts: Iterable[Statistics]) -> Statistics:
    """Merge the statistics of several sets of rows."""
    merger = Merger()
    for part in parts:
        merger.add(part)
    return merger.result()


def merged_tally(tallies: Iterable[Tally], kll_size: int = KLL_SIZE) -> Tally:
    """Merge one or more tallies of one type, for storing."""
    rest = iter(tallies)
    merged: Tally | _Column = next(rest)
    for tally in rest:
        merged = _plus(merged, tally, kll_size)
    return _packed(merged)


def pooled(tallies: Sequence[Tally]) -> Tally:
    """Merge tallies of one type for reading, not storing: the result is larger, but the same each time."""
    return merged_tally(tallies, _ROOMY)


def tally_of(statistics: Statistics, name: str) -> Tally | None:
    """Merge a column's tallies over all splits, unless it is missing in every row."""
    tallies = [split.columns[name] for split in statistics.splits.values() if name in split.columns]
    return pooled(tallies) if tallies else None


def _plus(held: "Tally | _Column", tally: Tally, kll_size: int = KLL_SIZE) -> "_Column":
    """Add a tally to others. A lone one is never unpacked, so merging one part costs nothing."""
    column = _Column(held, kll_size) if isinstance(held, Tally) else held
    column.add(tally)
    return column


def _packed(held: "Tally | _Column") -> Tally:
    return held if isinstance(held, Tally) else held.result()


class _Column:
    """The tallies of one column, unpacked while they are merged."""

    def __init__(self, first: Tally, kll_size: int) -> None:
        self.type = first.type
        self._count = self._values = self._nans = self._count_error = 0
        self._lengths: tuple[int, int] | None = None
        self._extremes: tuple[Any, Any] | None = None
        self._moments: Moments | None = None
        self._quantiles = kll_doubles_sketch(kll_size)
        self._registers = no_registers()
        self._frequent = frequent_strings_sketch(element_of(first.type).sketch_bits)
        self.add(first)

    def add(self, tally: Tally) -> None:
        self._count += tally.count
        self._values += tally.values
        self._nans += tally.nans
        self._count_error += tally.count_error
        self._lengths = _extremes(self._lengths, tally.lengths)
        self._extremes = _extremes(self._extremes, None if tally.min is None else (tally.min, tally.max))
        if tally.moments:
            self._moments = _combined(self._moments, tally.moments) if self._moments else tally.moments
            self._quantiles.merge(kll_doubles_sketch.deserialize(tally.quantiles))
        if tally.registers:
            np.maximum(self._registers, unpack_registers(tally.registers), out=self._registers)
        update = self._frequent.update
        for value, count in tally.counts.items():
            update(value, count)

    def result(self) -> Tally:
        low, high = self._extremes or (None, None)
        counts, count_error = self._commonest()
        return Tally(
            type=self.type,
            count=self._count,
            values=self._values,
            lengths=self._lengths,
            nans=self._nans,
            min=low,
            max=high,
            moments=self._moments,
            quantiles=self._quantiles.serialize() if self._moments else b"",
            registers=pack_registers(self._registers),
            counts=counts,
            count_error=count_error,
        )

    def _commonest(self) -> tuple[dict[str, int], int]:
        if not self._frequent.total_weight:
            return {}, self._count_error
        # Each item is (value, estimate, lower bound, upper bound). All share one gap between the bounds.
        items = self._frequent.get_frequent_items(NO_FALSE_NEGATIVES)
        error = self._count_error + self._frequent.get_upper_bound("") - self._frequent.get_lower_bound("")
        values, counts = (
            [value for value, _, _, _ in items],
            np.array([low for _, _, low, _ in items], np.int64),
        )
        sizes = np.fromiter(map(len, map(str.encode, values)), np.int64)
        kept, dropped = shortlist(self.type, counts, sizes, error)
        listed = zip(map(values.__getitem__, kept.tolist()), counts[kept].tolist(), strict=True)
        return dict(listed), error + dropped


def _extremes(one: tuple[Any, Any] | None, other: tuple[Any, Any] | None) -> tuple[Any, Any] | None:
    """Merge two pairs of a least and a greatest value, either of which may be absent."""
    return (min(one[0], other[0]), max(one[1], other[1])) if one and other else one or other


def _combined(a: Moments, b: Moments) -> Moments:
    """Merge moments by Chan's update. Nothing is squared or subtracted before it is scaled down."""
    count = a.count + b.count
    share_a, share_b = a.count / count, b.count / count
    half_gap = (b.origin - a.origin) / 2 + (b.offset / 2 - a.offset / 2)
    between = 2 * math.sqrt(share_a * share_b) * half_gap
    std = math.hypot(math.sqrt(share_a) * a.std, math.sqrt(share_b) * b.std, between)
    heavy, step = (a, 2 * share_b * half_gap) if a.count >= b.count else (b, -2 * share_a * half_gap)
    return Moments(count=count, origin=heavy.origin, offset=heavy.offset + step, std=std)
