"""A table as a source for Polars' lazy queries.

Polars' own `scan_arrow_c_stream` takes the stream once, so a second query of that frame finds no rows.
"""

from collections.abc import Iterator

import polars as pl
from polars.io.plugins import register_io_source

from shardmill.read.tables import TableView


def lazy_frame(table: TableView) -> pl.LazyFrame:
    """Make a frame that reads the table anew for each query."""

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        places = None if columns is None else [table.names.index(name) for name in columns] or [0]
        for batch in table.narrowed(places, limit):
            frame = pl.DataFrame(batch)
            yield frame if predicate is None else frame.filter(predicate)

    return register_io_source(frames, schema=pl.DataFrame(table.schema.empty_table()).schema)
