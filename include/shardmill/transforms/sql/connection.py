"""A DuckDB in memory that can reach no file, network, extension or setting, and queries on Arrow tables."""

import os
import re
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")
SETTINGS: dict[str, Any] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "arrow_large_buffer_size": True,
}
_MEMORY = "512MiB"
_MOST_PREPARED = 64


class QueryError(Exception):
    """DuckDB's reason why a query failed."""


def per_thread(make: Callable[[], T]) -> Callable[[], T]:
    """Call a function once in each thread. A forked process calls it again, and leaves its parent's alone."""
    local = threading.local()

    def own() -> T:
        by_process: dict[int, T] = vars(local)  # type: ignore[assignment]
        if os.getpid() not in by_process:
            by_process[os.getpid()] = make()
        return by_process[os.getpid()]

    return own


@per_thread
def connection() -> "DuckDBPyConnection":
    import duckdb

    made = duckdb.connect(config=SETTINGS | {"memory_limit": _MEMORY, "temp_directory": ""})
    made.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")  # in place of the machine's
    made.execute("SET enable_external_access = false; SET lock_configuration = true")
    return made


def select(selected: str, table: pa.Table) -> pa.Table:
    """Give what `SELECT selected FROM table` gives, or raise a `QueryError`."""
    import duckdb

    try:
        return _prepared()(selected, table.schema).run(table)
    except duckdb.Error as error:
        raise QueryError(reason_of(error)) from None


def reason_of(error: Exception) -> str:
    """Give the gist of DuckDB's error, without its advice and the query, which the user did not write."""
    first = str(error).split("\n")[0].partition("Error: ")[2] or str(error)
    return re.split(r" You might need to add| Use TRY\(", first)[0].rstrip(".!")


class _Input:
    """A table that can be swapped. DuckDB asks it for a new stream each time that a query runs."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __arrow_c_schema__(self) -> object:
        return self.table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class _Prepared:
    """A query that is set up once for many tables. Setting it up costs half as much as running it."""

    def __init__(self, selected: str, schema: pa.Schema) -> None:
        self._empty = pa.Table.from_batches([], schema)
        self._input = _Input(self._empty)
        self._relation = connection().from_arrow(self._input).project(selected)

    def run(self, table: pa.Table) -> pa.Table:
        self._input.table = table
        try:
            return self._relation.to_arrow_table()
        finally:
            self._input.table = self._empty


_prepared = per_thread(lambda: lru_cache(_MOST_PREPARED)(_Prepared))
