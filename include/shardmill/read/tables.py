"""A version's rows as a table: with real nulls, text, timestamps and lists, where readers give tensors."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import chain, islice
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.errors import UsageError
from shardmill.extras import naming_missing_extra
from shardmill.format.manifest import Manifest, Shard
from shardmill.read.arrow_interface import ArrowTable
from shardmill.read.cautions import checked_share
from shardmill.read.columns import ColumnArrays, read_columns
from shardmill.read.files import Files
from shardmill.read.open_shards import OpenShards
from shardmill.read.options import Names, listed, whole_number
from shardmill.read.origins import wanted_flags
from shardmill.read.selection import columns_matching
from shardmill.read.shares import Piece, cut
from shardmill.rows.arrow import arrow_type, list_array, nans_as_nulls, to_arrow
from shardmill.rows.buffer import RowBuffer
from shardmill.rows.rows import Rows
from shardmill.rows.types import element_of, is_sliced
from shardmill.shards.shard_format import ShardFormat
from shardmill.storage import overlapped, store_for

if TYPE_CHECKING:
    import pandas

BATCH_BYTES = 8 * 2**20
"""The size of a record batch in memory. Each costs some calls per column, so it cannot be tiny."""
_MOST_BATCH_ROWS = 2**17
"""A few columns take a request for each block, and only those of different batches overlap."""
_SHARDS_AHEAD, _BATCHES_AHEAD = 4, 16
"""How many are being read, which hides a bucket's latency: the starts of shards, or packed batches."""


class TableView(ArrowTable):
    """Some rows and columns of a version, in the stored order. Each use reads them again, piece by piece.

    Attributes:
        schema: The Arrow schema.
        names: The columns' names.
        columns: The columns, as the manifest has them.
        rows: The number of rows.
    """

    def __init__(
        self,
        files: Files,
        manifest: Manifest,
        split: Names | None = None,
        columns: Names | None = None,
        sources: Names | None = None,
        limit: int | None = None,
    ) -> None:
        self._files, self._manifest = files, manifest
        self._share = checked_share(manifest, split, sources)
        self.rows = self._share.rows
        if limit is not None:
            self.rows = min(self.rows, whole_number("limit", limit, least=0))
        self._choose(_places(manifest, columns))

    def _choose(self, places: list[int]) -> None:
        self._places, self.columns = places, [self._manifest.columns[place] for place in places]
        self.names = [column.name for column in self.columns]
        self.schema = pa.schema([(column.name, arrow_type(column.type)) for column in self.columns])

    def narrowed(self, columns: Sequence[int] | None, limit: int | None = None) -> Self:
        """Give a view of only the columns in these places, or of fewer rows. None keeps them all."""
        view = copy(self)
        view.rows = self.rows if limit is None else min(self.rows, limit)
        if columns is not None:
            view._choose([self._places[column] for column in columns])
        return view

    def __repr__(self) -> str:
        return f"<Arrow stream of {self.rows:,} rows and {len(self.columns):,} columns>"

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """Give the rows in batches. A damaged shard raises a `FormatError`."""
        return self._unpacked() if self._manifest.compression == "packed" else self._converted()

    def _record_batches(self, columns: Sequence[int] | None = None) -> pa.RecordBatchReader:
        return self.narrowed(columns).reader()

    def reader(self) -> pa.RecordBatchReader:
        """Start one pass over the rows."""
        return pa.RecordBatchReader.from_batches(self.schema, iter(self))

    def to_pandas(self) -> "pandas.DataFrame":
        """Read all the rows. The types follow from the columns alone, whether or not they have gaps."""
        with naming_missing_extra():
            import pandas

        nullable = {
            pa.int32(): pandas.Int32Dtype(),
            pa.int64(): pandas.Int64Dtype(),
            pa.bool_(): pandas.BooleanDtype(),
        }
        return self.reader().read_all().to_pandas(types_mapper=nullable.get)

    def _unpacked(self) -> Iterator[pa.RecordBatch]:
        """Decode packed columns straight into Arrow's buffers. No other column is fetched."""
        shards = OpenShards(self._files, self._manifest)

        def batch(run: tuple[Shard, range | NDArray[np.int64]]) -> pa.RecordBatch:
            found = read_columns(shards, run[0], self._places, run[1])
            arrays = [_array(*pair, len(run[1])) for pair in zip(found, self.schema.types, strict=True)]
            return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

        at_once = min(_BATCHES_AHEAD, store_for(self._files.uri).parallel_requests)
        yield from overlapped(batch, self._runs(), at_once)

    def _runs(self) -> Iterator[tuple[Shard, range | NDArray[np.int64]]]:
        """Give the numbers of each batch's rows in their shard."""
        types = [column.type for column in self.columns]
        fixed = sum(element_of(type_).raw_size or 0 for type_ in types if not is_sliced(type_))
        for shard, _, stop in cut(self._share.pieces, 0, self.rows):
            wanted = wanted_flags(self._files, self._share, shard)
            numbers = range(stop) if wanted is None else np.flatnonzero(wanted)[:stop]
            whole = (shard.plain_bytes or shard.bytes) // shard.rows + 1
            row_bytes = whole if any(map(is_sliced, types)) else fixed
            block = shard.block_rows or shard.rows
            step = max(min(BATCH_BYTES // row_bytes, _MOST_BATCH_ROWS) // block, 1) * block
            yield from ((shard, numbers[at : at + step]) for at in range(0, stop, step))

    def _converted(self) -> Iterator[pa.RecordBatch]:
        """Gather decoded rows, and copy them column by column."""
        if not self.rows:
            return
        buffer = RowBuffer(tuple(column.type for column in self.columns), 2 * BATCH_BYTES)
        for rows in self.pieces():
            buffer.add(rows)
            if buffer.size >= BATCH_BYTES:
                yield _record_batch(buffer.rows, self.schema)
                buffer.clear()
        if len(buffer):
            yield _record_batch(buffer.rows, self.schema)

    def pieces(self) -> Iterator[Rows]:
        """Give the rows as they are decoded. A damaged shard raises a `FormatError`."""
        if not self.rows:
            return
        format_, stored_places = ShardFormat.of(self._manifest), sorted(self._places)
        order = np.searchsorted(stored_places, self._places).tolist()
        pieces = list(cut(self._share.pieces, 0, self.rows))
        at_once = min(_SHARDS_AHEAD, store_for(self._files.uri).parallel_requests)
        for piece, (stored, wanted) in zip(pieces, overlapped(self._open, pieces, at_once), strict=True):
            at, stop = 0, piece.stop if wanted is None else len(wanted)
            for found in format_.read(piece.shard, stored, stored_places, stop):
                rows = found if wanted is None else found.take(wanted[at : at + len(found)])
                at += len(found)
                if len(rows):
                    yield rows if stored_places == self._places else rows.select(order)

    def _open(self, piece: Piece) -> tuple[Iterator[bytes], NDArray[np.bool_] | None]:
        """Start to read a shard. If it mixes in other sources, flag the piece's rows, up to its last."""
        shard = piece.shard
        if (wanted := wanted_flags(self._files, self._share, shard)) is not None:
            wanted = wanted[: np.flatnonzero(wanted)[piece.stop - 1] + 1]
        stored = self._files.stream(shard, self._files.locate(shard))
        return chain(list(islice(stored, 1)), stored), wanted


def _record_batch(rows: Rows, schema: pa.Schema) -> pa.RecordBatch:
    arrays = [nans_as_nulls(to_arrow(rows, column)) for column in range(len(rows.types))]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _array(column: ColumnArrays, type_: pa.DataType, rows: int) -> pa.Array:
    """Make an array that shares a column's memory."""
    values, missing, text_offsets, list_offsets = column
    validity = None if missing is None else pa.py_buffer(~np.packbits(missing, bitorder="little"))
    if list_offsets is not None:
        elements = _array(ColumnArrays(values, None, text_offsets), type_.value_type, int(list_offsets[-1]))
        return nans_as_nulls(list_array(elements, list_offsets, validity))
    if values.dtype == np.bool_:
        values = np.packbits(values, bitorder="little")
    buffers = [values] if text_offsets is None else [text_offsets, values]
    return pa.Array.from_buffers(type_, rows, [validity, *map(pa.py_buffer, buffers)])


def _places(manifest: Manifest, columns: Names | None) -> list[int]:
    """Find the positions of the columns that are asked for, each once and in the order of asking."""
    places = {column.name: place for place, column in enumerate(manifest.columns)}
    if columns is None:
        return list(places.values())

    def named_by(pattern: str) -> Sequence[str]:
        if pattern in places or pattern in manifest.vectors:
            return manifest.vectors.get(pattern, [pattern])
        return columns_matching(manifest, pattern)

    if not (patterns := listed(columns)):
        raise UsageError("columns is empty. Leave it out to read every column.")
    return list(dict.fromkeys(places[name] for pattern in patterns for name in named_by(pattern)))
