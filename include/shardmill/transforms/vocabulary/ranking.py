"""Putting a column's candidates in the order of their ids: by falling count, and then by value."""

from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels import Ints
from shardmill.rows.arrow import strings
from shardmill.storage.temporary import temporary_folder
from shardmill.transforms.sql.connection import SETTINGS
from shardmill.transforms.vocabulary.dictionary import Values

_SCHEMA = pa.schema({"value": pa.large_string(), "count": pa.int64()})
_SORTED_IN_MEMORY = 2**22
"""Arrow sorts this many bytes in less time than DuckDB takes to start."""
_MEMORY = "384MiB"
"""DuckDB sorts what is more than this through temporary files."""
_ROWS_AT_ONCE = 2**17


def ranked(candidates: Iterable[tuple[Values, Ints]], type_: str, most: int) -> Iterator[pa.Array]:
    """Give the text of the first `most` candidates, a piece at a time. Integers are compared as numbers."""
    pieces, first, size = iter(candidates), [], 0
    for piece in pieces:
        first.append(_as_batch(piece))
        if (size := size + first[-1].nbytes) > _SORTED_IN_MEMORY:
            return _through_files(chain(first, map(_as_batch, pieces)), type_, most)
    table = pa.Table.from_batches(first, _SCHEMA).combine_chunks()
    keys = pa.table(
        {
            "count": table["count"],
            "value": table["value"].cast(pa.int64()) if type_ == "int64" else table["value"],
        }
    )
    order = pc.sort_indices(keys, [("count", "descending"), ("value", "ascending")])
    return iter(list(table["value"].take(order[:most]).chunks))


def _as_batch(piece: tuple[Values, Ints]) -> pa.RecordBatch:
    values, counts = piece
    counted = pa.Array.from_buffers(pa.int64(), len(counts), [None, pa.py_buffer(counts)])
    return pa.RecordBatch.from_arrays([strings(values.text, values.slices), counted], schema=_SCHEMA)


def _through_files(candidates: Iterator[pa.RecordBatch], type_: str, most: int) -> Iterator[pa.Array]:
    import duckdb

    failures: list[Exception] = []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            yield from candidates
        except Exception as error:  # noqa: BLE001  DuckDB would turn it into an error of its own
            failures.append(error)

    with temporary_folder() as spill:
        limit = {"memory_limit": _MEMORY} if spill else {}
        settings = SETTINGS | limit | {"temp_directory": spill or ""}
        with duckdb.connect(config=settings) as database:
            table = database.from_arrow(pa.RecordBatchReader.from_batches(_SCHEMA, batches()))
            order = "count DESC, value" + ("::BIGINT" if type_ == "int64" else "")
            for batch in table.order(order).project("value").to_arrow_reader(_ROWS_AT_ONCE):
                if failures or most <= 0:
                    break
                yield batch["value"][:most]
                most -= len(batch)
    if failures:
        raise failures[0]
