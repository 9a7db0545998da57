"""Evaluating checked expressions on Arrow arrays, and finding the rows on which they fail."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.spec.columns import ColumnType, element_type, is_list
from shardmill.transforms.sql.connection import QueryError, connection, reason_of
from shardmill.transforms.sql.growth import query

_SQL_TYPES = {
    "int64": "BIGINT",
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "string": "VARCHAR",
    "bool": "BOOLEAN",
    "timestamp": "TIMESTAMP",
}
_INTEGERS = [
    f"{sign}{size}" for size in ("tinyint", "smallint", "integer", "bigint", "hugeint") for sign in ("", "u")
]
_COLUMN_TYPES = {
    **dict.fromkeys(_INTEGERS, "int64"),
    **dict.fromkeys(("double", "decimal"), "float64"),
    **dict.fromkeys(("date", "timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"), "timestamp"),
    "float": "float32",
    "varchar": "string",
    "boolean": "bool",
}
"""By the id of a DuckDB type."""
_IN_LISTS = ("int64", "float32", "float64", "string")


class UnsuitableError(Exception):
    """An expression does not suit the types of its columns, or gives a type that no column can have."""


class Result(NamedTuple):
    values: pa.Array
    failed: NDArray[np.bool_] | None
    """None if no row failed."""


def result_type(sql: str, inputs: Sequence[tuple[str, ColumnType]]) -> ColumnType:
    """Find the type of an expression's result, given its columns' names and types."""
    return _result_type(
        sql, ", ".join(f"NULL::{_sql_type(type_)} AS {name}" for name, type_ in inputs) or "1"
    )


@lru_cache(maxsize=1024)
def _result_type(sql: str, columns: str) -> ColumnType:
    import duckdb

    try:
        (found,) = connection().sql(f"SELECT {sql} FROM (SELECT {columns})").types
    except duckdb.Error as error:
        raise UnsuitableError(reason_of(error)) from None
    listed = found.id in ("list", "array")
    element = _COLUMN_TYPES.get(cast(Any, found.children[0][1]).id if listed else found.id)
    if element is None or (listed and element not in _IN_LISTS):
        raise UnsuitableError(f"it gives {found}, which no column can hold")
    return cast(ColumnType, f"list<{element}>" if listed else element)


def as_type(sql: str, type_: ColumnType) -> str:
    """Make an expression give exactly the Arrow form of its `result_type`."""
    return f"CAST(({sql}) AS {_sql_type(type_)})"


def evaluate(expressions: Sequence[str], table: pa.Table) -> list[Result]:
    """Evaluate some expressions on every row. If any row fails, each is evaluated again more slowly."""
    try:
        return [Result(values, None) for values in query(expressions, table)]
    except QueryError:
        return [_despite_errors(sql, table) for sql in expressions]


def _despite_errors(sql: str, table: pa.Table) -> Result:
    """Evaluate one expression so that an error costs only its row. The struct tells an error from NULL."""
    try:
        (boxed,) = query([f"TRY(struct_pack(result := {sql}))"], table)
        return Result(boxed.flatten()[0], boxed.is_null().to_numpy(zero_copy_only=False))
    except QueryError:  # TRY catches only some kinds of error, so the others are found by halving
        if len(table) == 1:
            return Result(pa.nulls(1), np.ones(1, np.bool_))
    halves = [_despite_errors(sql, half) for half in (table[: len(table) // 2], table[len(table) // 2 :])]
    types = [half.values.type for half in halves if half.values.type != pa.null()] or [pa.null()]
    values = pa.concat_arrays([half.values.cast(types[0]) for half in halves])
    return Result(values, np.concatenate([cast(NDArray[np.bool_], half.failed) for half in halves]))


def _sql_type(type_: str) -> str:
    return _SQL_TYPES[element_type(type_)] + "[]" * is_list(type_)
