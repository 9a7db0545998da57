"""The Arrow stream interface, and the way in which DuckDB tells a table which columns a query needs.

The interface itself cannot say so. DuckDB's public way is a subclass of `pyarrow.dataset.Dataset`, which
would load pandas with every dataset, and inherit methods that see none of its rows. So this uses DuckDB's
private `_sources`. Without those, DuckDB reads the plain stream, and gives the same results.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow


class ArrowTable:
    """The base of what DuckDB, Polars and pyarrow take as a table."""

    rows: int

    def _record_batches(self, columns: Sequence[int] | None = None) -> "pyarrow.RecordBatchReader":
        """Start a pass over the columns in these places, or over all. Nothing is read until it is asked."""
        raise NotImplementedError

    @property
    def __arrow_c_stream__(self) -> Callable[..., object]:
        """Give the method that starts a stream. DuckDB looks it up just before it chooses how to read."""
        if "duckdb._sources" in sys.modules:
            _offer_columns()
        return lambda requested_schema=None: self._record_batches().__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> object:
        return self._record_batches().schema.__arrow_c_schema__()


@cache
def _offer_columns() -> None:
    """Have DuckDB read an `ArrowTable` by columns, and all else as it did. It applies its filters itself."""
    sources = sys.modules["duckdb._sources"]
    try:
        adapt, base, use = sources.adapt, sources.ArrowScanSource, sys.modules["_duckdb"]._set_arrow_sources
    except (AttributeError, KeyError):
        return

    class Scan(base):  # type: ignore[misc,valid-type]
        schema_is_stable = True

        def rows(self) -> int:
            return int(self.obj.rows)

        def __arrow_c_schema__(self) -> object:
            return self.obj.__arrow_c_schema__()

        def stream(self, columns: Sequence[int] | None, filters: Sequence[object]) -> tuple[object, bool]:
            return self.obj._record_batches(columns or None).__arrow_c_stream__(), bool(columns)

    vars(sources)["adapt"] = lambda table: Scan(table) if isinstance(table, ArrowTable) else adapt(table)
    use(sources)
