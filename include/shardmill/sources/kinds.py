"""Kinds of cell, and the type that a column's kinds settle on.

A kind describes a cell's text, never the type it was read as. Kinds merge by bitwise or, so a
column's type does not depend on how its source was cut.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardmill.format.recipe import Field, Recipe
from shardmill.spec.columns import (
    DAY_FIRST,
    MONTH_FIRST,
    Column,
    ColumnSpec,
    ColumnType,
    element_type,
    is_list,
)

# Every cell is exactly one of these.
MISSING = 1 << 0  # empty, or a marker that means missing in any column
MARKER = 1 << 1  # like NA: missing, unless the column is text
TEXT = 1 << 2
INTEGER = 1 << 3
FLOAT = 1 << 4
SEPARATED = 1 << 5  # a number only with another decimal mark or thousands separator
BOOL = 1 << 6
DATE = 1 << 7  # its year comes first or its month is named
DAY_MONTH = 1 << 8
MONTH_DAY = 1 << 9
EITHER_ORDER = 1 << 10
# And any of these.
CODE = 1 << 11  # has a value, but storing only that would lose something: 007, 636e108, 20 digits
NOT_INT64 = 1 << 12
PAST_2_24 = 1 << 13
PAST_2_53 = 1 << 14  # written out in full, so each digit is meant
PAST_FLOAT32 = 1 << 15
BELOW_FLOAT32 = 1 << 16
PRECISE = 1 << 17  # more than seven significant digits
GROUPED = 1 << 18  # SEPARATED, in groups of three
BLANK = 1 << 19  # a MARKER that is only white space
APPROXIMATE = 1 << 20  # its value still has to be worked out exactly
POINT_ZERO = 1 << 21  # TEXT such as 7.0; only marked where it would become an id
# Only formats with types of their own have these.
LIST = 1 << 22  # in place of one of the first kinds
# What a list holds, or what a missing cell would hold:
OF_INTEGERS, OF_FLOATS, OF_TEXTS, OF_BOOLS, OF_TIMES = (1 << bit for bit in range(23, 28))
DOUBLE = 1 << 28  # it is stored as a float64, or is a list with a number that needs one

NUMBER = INTEGER | FLOAT
DATES = DATE | DAY_MONTH | MONTH_DAY | EITHER_ORDER
VALUE = TEXT | NUMBER | SEPARATED | BOOL | DATES | LIST
TYPED = VALUE & ~TEXT
STORED_TYPES = OF_INTEGERS | OF_FLOATS | OF_TEXTS | OF_BOOLS | OF_TIMES | DOUBLE
SIZES = PAST_2_24 | PAST_2_53 | BELOW_FLOAT32
"""The kinds of number that some float would round. A list has those of its elements."""
_STANDS_FOR = {OF_INTEGERS: INTEGER, OF_FLOATS: FLOAT, OF_TEXTS: TEXT, OF_BOOLS: BOOL, OF_TIMES: DATE}


def absent(column: Column) -> int:
    """Give the kinds that read as missing. In a column that has had no value yet, all do."""
    if not column.bound:
        return -1
    return MISSING if column.type == "string" else MISSING | MARKER


def impossible(column: Column) -> int:
    """Give the kinds that have no value of the column's type."""
    if column.type == "timestamp":
        order = {DAY_FIRST: DAY_MONTH | EITHER_ORDER, MONTH_FIRST: MONTH_DAY | EITHER_ORDER}
        return VALUE & ~DATE & ~order.get(column.format or "", 0)
    return {
        "int32": VALUE & ~NUMBER | NOT_INT64,  # `TypeCheck` looks at the values for the narrower range
        "int64": VALUE & ~NUMBER | NOT_INT64,
        "float32": VALUE & ~NUMBER | PAST_FLOAT32,
        "float64": VALUE & ~NUMBER,
        "bool": VALUE & ~BOOL,
    }.get(column.type, 0)


def lossy(column: Column, *, scaled: bool = False) -> int:
    """Give the kinds that an inferred type must not be asked to hold. A `scaled` float64 may be rounded."""
    rounded = {"float32": PAST_2_24 | BELOW_FLOAT32, "float64": 0 if scaled else PAST_2_53}.get(
        element_type(column.type), 0
    )
    if is_list(column.type):  # any other misfit is a bad row
        return rounded
    return 0 if column.type == "string" else impossible(column) | CODE | rounded


def add_sizes(lists: NDArray[np.integer], offsets: NDArray[np.int64], elements: NDArray[np.integer]) -> None:
    """Add the `SIZES` and `PRECISE` of elements to the kinds of their lists, which start at `offsets`."""
    if np.bitwise_or.reduce(elements) & (SIZES | PRECISE):
        bounds = offsets.clip(0, len(elements))
        filled = np.flatnonzero(np.diff(bounds))
        lists[filled] |= np.bitwise_or.reduceat(elements, bounds[filled]) & (SIZES | PRECISE)


def settled(field: Field, kinds: int) -> Column:
    """Settle the field's column, given the kinds of all its cells."""
    column = field.column
    if field.binding == "inferred":
        type_ = inferred(kinds, field.rule)
        if type_ == "float32" and (field.expr or not field.stored):  # only expressions see it, as a DOUBLE
            type_ = "float64"
        column = column.but(type=type_ or "string", bound=type_ is not None, format=None)
    if column.type == "timestamp" and not column.format:
        return column.but(format=date_order(kinds))
    return column


def with_cell_types(recipe: Recipe, seen: Sequence[int]) -> Recipe:
    """Settle the type as which every field is read. `seen` has the kinds of each field's cells."""
    fields = (
        field.but(column=settled(field, kinds)) for field, kinds in zip(recipe.fields, seen, strict=True)
    )
    return recipe.but(fields=tuple(fields))


def date_order(kinds: int) -> str | None:
    return {DAY_MONTH: DAY_FIRST, MONTH_DAY: MONTH_FIRST}.get(kinds & (DAY_MONTH | MONTH_DAY))


def inferred(kinds: int, rule: ColumnSpec) -> ColumnType | None:
    """Give the type that cells of these kinds need. None if they are all missing."""
    values = kinds & VALUE
    if values == LIST:
        return _list_type(kinds)
    values = values or sum(kind for stored, kind in _STANDS_FOR.items() if kinds & stored)
    if not values:
        return "string" if kinds & BLANK else None
    if kinds & CODE and not rule.scaled:
        return "string"
    # Warehouses keep ids as decimals, which may be too long for a float.
    long_decimals = not values & ~NUMBER and kinds & OF_FLOATS and kinds & PAST_2_53
    if (values == INTEGER or long_decimals) and not rule.fractional and not kinds & NOT_INT64:
        return "int64"
    if not values & ~NUMBER and (rule.scaled or not kinds & PAST_2_53):
        return "float64" if kinds & (PAST_2_24 | BELOW_FLOAT32 | DOUBLE) else "float32"
    if values == DATE or (not values & ~DATES and date_order(kinds)):
        return "timestamp"
    return "bool" if values == BOOL else "string"


def _list_type(kinds: int) -> ColumnType | None:
    """Give the type of a column of lists. None if they are all empty."""
    if kinds & OF_TEXTS:
        return "string" if kinds & (OF_INTEGERS | OF_FLOATS) else "list<string>"
    if kinds & OF_FLOATS:
        if kinds & PAST_2_53:
            return "string"
        return "list<float64>" if kinds & (DOUBLE | PAST_2_24) else "list<float32>"
    return "list<int64>" if kinds & OF_INTEGERS else None
