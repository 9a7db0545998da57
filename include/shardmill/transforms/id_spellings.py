"""Finding cells such as `7.0` where ids are made of text, since `7` would get another id."""

import weakref
from collections.abc import Callable

import numpy as np

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Recipe
from shardmill.kernels import Bytes, IntGrid, Ints, OutFlagGrid, find, inline, kernel, load8, on_demand
from shardmill.rows.slices import length_of, start_of
from shardmill.sources import kinds
from shardmill.sources.records import Records
from shardmill.sources.text.dates import DOT
from shardmill.sources.text.numbers import MINUS, ZERO, is_digit


class IdSpellings:
    """Marks such cells among the kinds, in the columns of ids whose type is not declared."""

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        fields = {index: field for index, field in enumerate(recipe.fields) if field.binding == "text"}
        self._columns = np.array(list(fields), np.int64)
        self._marks = np.array([ord(table.number_style(field)[0]) for field in fields.values()], np.int64)
        self._without_points: Callable[[], Bytes | None] = lambda: None
        """Gives the last text that had no decimal mark. Many runs of records share one text."""

    def apply(self, records: Records) -> None:
        if len(self._columns) and self._has_points(records.rows.text):
            _mark(records.rows.text, records.rows.values, self._columns, self._marks, records.kinds)

    def _has_points(self, text: Bytes) -> bool:
        if text is self._without_points():
            return False
        if any(_holds(text, mark) for mark in set(self._marks.tolist())):
            return True
        self._without_points = weakref.ref(text)
        return False


@on_demand
@kernel
def _holds(text: Bytes, mark: int) -> bool:
    return find(text, 0, (DOT, mark)) < len(text)


@inline
def _is_digits(text: Bytes, start: int, end: int) -> bool:
    start += load8(text, start) == MINUS
    only = start < end
    for at in range(start, end):
        only &= is_digit(load8(text, at))
    return only


@inline
def _ends_in_point_or_zeros(text: Bytes, cell: int, mark: int) -> bool:
    """Test the last two bytes with no branch, since one on the last alone is hard to predict."""
    at = max(start_of(cell) + length_of(cell) - 2, 0)
    ending = load8(text, at) + ((load8(text, at + 1) ^ ZERO) << 8)
    return bool(((ending - ZERO) * (ending - DOT) * (ending - mark)) == 0)


@on_demand
@kernel
def _mark(text: Bytes, cells: IntGrid, columns: Ints, marks: Ints, found: OutFlagGrid) -> None:
    for row in range(len(cells) if len(text) > 2 else 0):
        own = cells[row]
        for i in range(len(columns)):
            column = np.uint64(columns[i])
            if _ends_in_point_or_zeros(text, own[column], marks[i]) and length_of(own[column]) > 2:
                start = start_of(own[column])
                at = start + length_of(own[column]) - 2
                while at > start and load8(text, at) == ZERO:
                    at -= 1
                is_point = load8(text, at) == DOT or load8(text, at) == marks[i]
                if is_point and found[row, column] == kinds.TEXT and _is_digits(text, start, at):
                    found[row, column] |= kinds.POINT_ZERO
