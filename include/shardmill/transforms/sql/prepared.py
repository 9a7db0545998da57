"""Queries that are set up once and run on many tables. Setting one up costs half as much as running it."""

import os
import threading
from functools import lru_cache
from typing import Any

import pyarrow as pa

from shardmill.transforms.sql.connection import connection

_MOST_KEPT = 64
_local = threading.local()


def select(selected: str, table: pa.Table) -> pa.Table:
    """Give what `SELECT selected FROM table` gives."""
    by_process: dict[int, Any] = vars(_local)  # type: ignore[assignment]
    if os.getpid() not in by_process:  # as with connections, each thread and each process has its own
        by_process[os.getpid()] = lru_cache(_MOST_KEPT)(_Prepared)
    return by_process[os.getpid()](selected, table.schema).run(table)


class _Input:
    """A table that can be swapped. DuckDB asks it for a new stream each time that a query runs."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __arrow_c_schema__(self) -> object:
        return self.table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class _Prepared:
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
