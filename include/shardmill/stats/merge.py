"""Statistics of many sets of rows as those of all the rows. Memory does not grow with their number."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from datasketches import NO_FALSE_NEGATIVES, frequent_strings_sketch, kll_doubles_sketch

from shardmill.errors import ProofError
from shardmill.formats.statistics import Moments, SplitStatistics, Statistics, Tally
from shardmill.stats.sketches import KLL_SIZE, no_registers, pack_registers, unpack_registers
from shardmill.stats.values import map_bits, shortlist


def merge(parts: Iterable[Statistics]) -> Statistics:
    """Split by split. A column that a part lacks is missing in that part's rows."""
    splits: defaultdict[str, _Split] = defaultdict(_Split)
    for part in parts:
        for name, split in part.splits.items():
            splits[name].add(split)
    return Statistics(splits={name: split.result() for name, split in splits.items()})


def pooled(statistics: Statistics, names: Iterable[str] | None = None) -> SplitStatistics:
    """All splits as one, for every column or for those named."""
    whole, wanted = _Split(), None if names is None else set(names)
    for split in statistics.splits.values():
        columns = {name: tally for name, tally in split.columns.items() if wanted is None or name in wanted}
        whole.add(split.but(columns=columns))
    return whole.result()


class _Split:
    def __init__(self) -> None:
        self._rows = 0
        self._columns: dict[str, Tally | _Column] = {}

    def add(self, split: SplitStatistics) -> None:
        self._rows += split.rows
        for name, tally in split.columns.items():
            held = self._columns.get(name)
            if held is None:  # a lone tally is never unpacked, so merging one part costs nothing
                self._columns[name] = tally
                continue
            if held.type != tally.type:
                raise ProofError(f'Statistics of column "{name}" are of both {held.type} and {tally.type}.')
            column = self._columns[name] = _Column(held) if isinstance(held, Tally) else held
            column.add(tally)

    def result(self) -> SplitStatistics:
        columns = {name: c if isinstance(c, Tally) else c.result() for name, c in self._columns.items()}
        return SplitStatistics(rows=self._rows, columns=columns)


class _Column:
    def __init__(self, first: Tally) -> None:
        self.type = first.type
        self._count = self._values = self._count_error = 0
        self._lengths: tuple[int, int] | None = None
        self._extremes: tuple[Any, Any] | None = None
        self._moments: Moments | None = None
        self._quantiles = kll_doubles_sketch(KLL_SIZE)
        self._registers = no_registers()
        self._frequent = frequent_strings_sketch(map_bits(first.type))
        self.add(first)

    def add(self, tally: Tally) -> None:
        self._count += tally.count
        self._values += tally.values
        self._count_error += tally.count_error
        self._lengths = _span(self._lengths, tally.lengths)
        self._extremes = _span(self._extremes, None if tally.min is None else (tally.min, tally.max))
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
        items = sorted(self._frequent.get_frequent_items(NO_FALSE_NEGATIVES))
        error = self._count_error + self._frequent.get_upper_bound("") - self._frequent.get_lower_bound("")
        counts = np.array([item[2] for item in items], np.int64)
        sizes = np.array([len(item[0].encode()) for item in items], np.int64)
        kept, dropped = shortlist(self.type, counts, sizes, error)
        return {items[index][0]: items[index][2] for index in kept.tolist()}, error + dropped


def _span(one: tuple[Any, Any] | None, other: tuple[Any, Any] | None) -> tuple[Any, Any] | None:
    return (min(one[0], other[0]), max(one[1], other[1])) if one and other else one or other


def _combined(a: Moments, b: Moments) -> Moments:
    """Chan's update, arranged so that nothing is squared or subtracted before it is scaled down."""
    count = a.count + b.count
    share_a, share_b = a.count / count, b.count / count
    half_gap = (b.origin - a.origin) / 2 + (b.offset / 2 - a.offset / 2)
    between = 2 * math.sqrt(share_a * share_b) * half_gap
    std = math.hypot(math.sqrt(share_a) * a.std, math.sqrt(share_b) * b.std, between)
    heavy, step = (a, 2 * share_b * half_gap) if a.count >= b.count else (b, -2 * share_a * half_gap)
    return Moments(count=count, origin=heavy.origin, offset=heavy.offset + step, std=std)
