"""What all expressions share: handing columns to DuckDB, and saying why it failed on a row."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.format.recipe import Field, Formula, Recipe
from shardmill.kernels import Bools
from shardmill.messages import clipped, few, quoted
from shardmill.rows.arrow import to_arrow
from shardmill.rows.rows import Rows
from shardmill.spec.columns import ColumnType
from shardmill.transforms.sql import growth
from shardmill.transforms.sql.connection import QueryError
from shardmill.transforms.sql.evaluation import as_type
from shardmill.transforms.sql.growth import WANTED, is_metered, metered
from shardmill.transforms.sql.syntax import renamed

_MOST_ASKED = 10_000
"""Getting DuckDB's reason for a failure takes a query. After this many, messages show only the values."""


class Query(NamedTuple):
    """One expression, ready to run."""

    sql: str
    """Empty while it does not suit the types of its columns."""
    inputs: Mapping[str, int]
    """The field that each of its names stands for."""


def input_type(field: Field) -> ColumnType:
    """Give the type as which expressions see a field. Only a declared float32 loses digits."""
    type_ = field.column.type
    if type_ == "float32" and field.rule.type != "float32":
        return "float64"
    return "int64" if type_ == "int32" else type_


class Queries:
    """Prepares the expressions of one recipe, and their input."""

    def __init__(self, recipe: Recipe) -> None:
        self.places = {field.column.name: index for index, field in enumerate(recipe.fields)}
        self.types = tuple(map(input_type, recipe.fields))
        self._reasons: dict[tuple[str, str], str] = {}

    def of(self, formula: Formula) -> Query:
        inputs = {written: self.places[name] for written, name in formula.names.items()}
        if not formula.gives:
            return Query("", inputs)
        sql = renamed(formula.sql, {written: input_name(place) for written, place in inputs.items()})
        return Query(as_type(metered(sql), formula.gives), inputs)

    def table(self, rows: Rows, good: Bools, queries: Sequence[Query]) -> pa.Table:
        """Copy the columns that some queries use. A bad record's could hold anything, so they are null."""
        places = sorted({place for query in queries for place in query.inputs.values()})
        own = replace(rows, types=self.types).select(places)
        own.present[~good] = False
        table = as_table(own, places)
        if places and not any(is_metered(query.sql) for query in queries):
            return table
        wanted = to_arrow(
            Rows(("bool",), good.astype(np.int64)[:, None], np.ones((len(good), 1), np.bool_)), 0
        )
        return pa.Table.from_arrays([*table.columns, wanted], [*table.column_names, WANTED])

    def failure(self, query: Query, row: pa.Table, reason: str | None = None) -> str:
        """Say for which values a query fails on one row, and why. By default the reason is DuckDB's."""
        cells = [f"{written} = {_shown(row[input_name(place)])}" for written, place in query.inputs.items()]
        key = (query.sql, ", ".join(cells))
        if not reason and key not in self._reasons and len(self._reasons) < _MOST_ASKED:
            try:
                growth.query([query.sql], row)
            except QueryError as error:
                names = {input_name(place): written for written, place in query.inputs.items()}
                self._reasons[key] = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(error))
        reason = reason or self._reasons.get(key)
        return (
            "fails"
            + (f" for {few(cells, 5)}" if cells else "")
            + (f": {clipped(reason, 200)}" if reason else "")
        )


def as_table(rows: Rows, places: Sequence[int]) -> pa.Table:
    """Give columns as an expression sees them. `places` has each column's index among the fields."""
    arrays = (to_arrow(rows, column) for column in range(len(places)))
    zoneless = [a.view(pa.timestamp("us")) if pa.types.is_timestamp(a.type) else a for a in arrays]
    return pa.Table.from_arrays(zoneless, list(map(input_name, places)))


def input_name(place: int) -> str:
    """Give the name by which DuckDB knows a column."""
    return f"shardmill_input_{place}"


def _shown(cell: pa.ChunkedArray) -> str:
    if cell.null_count:
        return "NULL"
    if pa.types.is_timestamp(cell.type):  # Python's years are fewer than DuckDB's
        return str(cell.cast(pa.string())[0])
    value = cell[0].as_py()
    return quoted(value) if isinstance(value, str) else clipped(str(value), 60)
