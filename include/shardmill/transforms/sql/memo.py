"""Remembering an expression's results for small integers, such as the counts in a log.

An expression always gives the same result for the same input, so DuckDB has to see each such value only once.
Starting a query costs as much as evaluating 100,000 values. So each query also evaluates all integers up to
twice the largest in hand, unless the expression fails on one of those.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from threading import Lock
from typing import NamedTuple

import numpy as np

from shardmill.kernels import (
    BoolGrid,
    Bools,
    Bytes,
    IntGrid,
    Ints,
    OutBoolGrid,
    OutBytes,
    OutIntGrid,
    OutInts,
    inline,
    kernel,
    on_demand,
)
from shardmill.rows.rows import Rows

Evaluate = Callable[[Ints, Bools], tuple[Ints, Bools] | None]
"""Takes cells and whether each is present, and gives the same of the results. None if any of them fails."""

_LEAST, _SIZE = -1024, 2**16
"""The least value that is remembered, and how many follow it. Each has a slot."""
_OF_MISSING, _OF_OTHERS = _SIZE, _SIZE + 1
"""The slot for a missing cell, and one that all other values share and that stays unknown."""
_UNKNOWN, _PRESENT, _MISSING = range(3)
_lock = Lock()
"""A server's threads share the caches, and must not read one while `_remember` writes."""


class Recalled(NamedTuple):
    """The results for some rows, by row and by column of `targets`."""

    targets: Ints
    values: IntGrid
    present: BoolGrid

    def store_in(self, rows: Rows) -> None:
        _store(self.targets, self.values, self.present, rows.values, rows.present)


@lru_cache(maxsize=64)
def _cache(expression: Hashable) -> tuple[OutInts, OutBytes]:
    """Give an expression's result and its state for each slot. They last from file to file."""
    return np.zeros(_OF_OTHERS + 1, np.int64), np.zeros(_OF_OTHERS + 1, np.uint8)


class Memo:
    """Caches an expression of one integer for the columns that share it. Misses go into one query."""

    def __init__(
        self, sources: Sequence[int], targets: Sequence[int], evaluate: Evaluate, key: Hashable
    ) -> None:
        """`key` has all that decides the results."""
        self._sources, self._targets = np.array(sources, np.int64), np.array(targets, np.int64)
        self._evaluate, self._known, self._looks_ahead = evaluate, _cache(key), True

    def results(self, rows: Rows, good: Bools) -> Recalled | None:
        """Give the results for some rows. None if the expression fails on any of the good ones."""
        values = np.empty((len(rows), len(self._sources)), np.int64)
        present, lacking = np.empty(values.shape, np.bool_), np.empty(values.size, np.int64)
        with _lock:
            count = _recall(
                rows.values, rows.present, good, self._sources, *self._known, values, present, lacking
            )
        if count:
            places = lacking[:count]
            if (found := self._learn(values.ravel()[places], present.ravel()[places])) is None:
                return None
            values.ravel()[places], present.ravel()[places] = found[0][:count], found[1][:count]
        return Recalled(self._targets, values, present)

    def _learn(self, cells: Ints, filled: Bools) -> tuple[Ints, Bools] | None:
        """Evaluate some cells, and after them the values that are likely to come next. Remembers them all."""
        small = cells[filled & (cells < _LEAST + _SIZE)] if self._looks_ahead else cells[:0]
        reach = min(2 * int(small.max(initial=0)), _LEAST + _SIZE)
        ahead = np.flatnonzero(self._known[1][1 - _LEAST : reach - _LEAST] == _UNKNOWN) + 1
        asked = np.concatenate([cells, ahead]), np.concatenate([filled, np.ones(len(ahead), np.bool_)])
        if found := self._evaluate(*asked):
            with _lock:
                _remember(*asked, *found, *self._known)
        elif len(ahead):
            self._looks_ahead = False
            return self._learn(cells, filled)
        return found


@inline
def _slot(cell: int, present: bool) -> int:
    own = cell - _LEAST if (cell >= _LEAST) & (cell < _LEAST + _SIZE) else _OF_OTHERS
    return own if present else _OF_MISSING


@on_demand
@kernel
def _recall(
    cells: IntGrid,
    filled: BoolGrid,
    good: Bools,
    sources: Ints,
    results: Ints,
    states: Bytes,
    values: OutIntGrid,
    present: OutBoolGrid,
    lacking: OutInts,
) -> int:
    """Give the known results, and copy the other cells. Lists those in `lacking`, and counts them."""
    count = 0
    for row in range(len(cells)):
        if not good[row]:
            values[row], present[row] = 0, False
            continue
        for i in range(len(sources)):
            column = np.uint64(sources[i])
            slot = np.uint64(_slot(cells[row, column], filled[row, column]))
            values[row, i], present[row, i] = results[slot], states[slot] == _PRESENT
            if states[slot] == _UNKNOWN:
                values[row, i], present[row, i] = cells[row, column], filled[row, column]
                lacking[count] = row * len(sources) + i
                count += 1
    return count


@on_demand
@kernel
def _remember(
    cells: Ints, filled: Bools, values: Ints, present: Bools, results: OutInts, states: OutBytes
) -> None:
    for i in range(len(cells)):
        slot = _slot(cells[i], filled[i])
        results[slot], states[slot] = values[i], _PRESENT if present[i] else _MISSING
    states[_OF_OTHERS] = _UNKNOWN


@on_demand
@kernel
def _store(targets: Ints, values: IntGrid, present: BoolGrid, cells: OutIntGrid, filled: OutBoolGrid) -> None:
    for row in range(len(values)):
        for i in range(len(targets)):
            column = np.uint64(targets[i])
            cells[row, column], filled[row, column] = values[row, i], present[row, i]
