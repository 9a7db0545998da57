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
from shardmill.format.manifest import Manifest
from shardmill.read.arrow_interface import ArrowTable
from shardmill.read.files import Files
from shardmill.read.open_shards import OpenShards
from shardmill.read.options import Names, listed, whole_number
from shardmill.read.packed_rows import PackedColumns, Span
from shardmill.read.selection import columns_matching
from shardmill.read.shares import Piece, Share
from shardmill.rows.arrow import arrow_type, bitmap, nans_as_nulls, to_arrow
from shardmill.rows.buffer import RowBuffer
from shardmill.rows.rows import Rows
from shardmill.rows.types import element_of, is_sliced
from shardmill.shards.packed.arrays import column_array
from shardmill.shards.shard_format import ShardFormat, naming
from shardmill.storage import overlapped, requests_at_once, store_for

if TYPE_CHECKING:
    import pandas
    import polars

BATCH_BYTES = 8 * 2**20
"""The size of a record batch in memory. Each costs some calls per column, so it cannot be tiny."""
_MOST_REMOTE_ROWS = 2**17
"""In a batch. A few columns take a request for each block, and only those of different batches overlap."""
_SHARDS_AHEAD, _BATCHES_AHEAD = 4, 16
"""How many are being read, which hides a bucket's latency: the starts of shards, or packed batches."""

Flags = NDArray[np.bool_] | None
"""Which rows are of the chosen sources. None if all are."""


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
        self._share = Share.of(manifest, split, sources)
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

    def to_polars(self) -> "polars.LazyFrame":
        """Make a frame that reads the rows for each query, where `scan_arrow_c_stream` does so once."""
        with naming_missing_extra():
            import polars
            from polars.io.plugins import register_io_source

        def frames(
            columns: list[str] | None, predicate: polars.Expr | None, limit: int | None, _size: int | None
        ) -> Iterator[polars.DataFrame]:
            places = None if columns is None else [self.names.index(name) for name in columns] or [0]
            for batch in self.narrowed(places, limit):
                frame = polars.DataFrame(batch)
                yield frame if predicate is None else frame.filter(predicate)

        return register_io_source(frames, schema=polars.DataFrame(self.schema.empty_table()).schema)

    def _unpacked(self) -> Iterator[pa.RecordBatch]:
        """Decode packed columns straight into Arrow's buffers. No other column is fetched."""
        packed = PackedColumns(OpenShards(self._files, self._manifest), self._places)

        def batch(run: tuple[Span, Flags]) -> pa.RecordBatch:
            (shard, start, stop), wanted = run
            _, first, blocks = packed.read((shard, start, stop))
            ends = np.array([block.ends for block in blocks]).T.copy()
            counts = np.array([block.rows for block in blocks])
            with naming(shard):
                arrays = [
                    column_array(column.type, blocks[0].data, own, counts)
                    for column, own in zip(self.columns, ends, strict=True)
                ]
            rows = pa.RecordBatch.from_arrays(arrays, schema=self.schema)[start - first : stop - first]
            if wanted is None:
                return rows
            return rows.filter(pa.Array.from_buffers(pa.bool_(), len(rows), [None, bitmap(wanted)]))

        at_once = requests_at_once([self._files.uri], _BATCHES_AHEAD)
        yield from overlapped(batch, self._runs(), at_once)

    def _runs(self) -> Iterator[tuple[Span, Flags]]:
        """Cut the shards into runs of blocks, one for each batch."""
        types = [column.type for column in self.columns]
        fixed = sum(element_of(type_).raw_size or 0 for type_ in types if not is_sliced(type_))
        most = _MOST_REMOTE_ROWS if store_for(self._files.uri).is_remote else self._manifest.rows
        for piece in self._within_limit():
            shard, (stop, wanted) = piece.shard, self._wanted(piece)
            whole = (shard.plain_bytes or shard.bytes) // shard.rows + 1
            row_bytes = whole if any(map(is_sliced, types)) else fixed
            block = shard.block_rows or shard.rows
            step = max(min(BATCH_BYTES // row_bytes, most) // block, 1) * block
            for at in range(0, stop, step):
                own = None if wanted is None else wanted[at : at + step]
                if own is None or own.any():
                    yield (shard, at, min(at + step, stop)), own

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
        format_, stored_places = ShardFormat.of(self._manifest), sorted(self._places)
        order = np.searchsorted(stored_places, self._places).tolist()
        pieces = list(self._within_limit())
        at_once = requests_at_once([self._files.uri], _SHARDS_AHEAD)
        for piece, (stored, stop, wanted) in zip(
            pieces, overlapped(self._open, pieces, at_once), strict=True
        ):
            at = 0
            for found in format_.read(piece.shard, stored, stored_places, stop):
                rows = found if wanted is None else found.take(wanted[at : at + len(found)])
                at += len(found)
                if len(rows):
                    yield rows if stored_places == self._places else rows.select(order)

    def _within_limit(self) -> Iterator[Piece]:
        """Give the pieces that hold the view's rows. The last may be cut short."""
        left = self.rows
        for shard, rows in self._share.pieces:
            if left > 0:
                yield Piece(shard, min(rows, left))
            left -= rows

    def _open(self, piece: Piece) -> tuple[Iterator[bytes], int, Flags]:
        """Start to read a shard."""
        stored = self._files.stream(piece.shard, self._files.locate(piece.shard))
        return chain(list(islice(stored, 1)), stored), *self._wanted(piece)

    def _wanted(self, piece: Piece) -> tuple[int, Flags]:
        """Count a shard's rows up to the piece's last, and flag those that are the piece's."""
        if (wanted := self._share.wanted_flags(self._files, piece.shard)) is None:
            return piece.rows, None
        stop = int(np.flatnonzero(wanted)[piece.rows - 1]) + 1
        return stop, wanted[:stop]


def _record_batch(rows: Rows, schema: pa.Schema) -> pa.RecordBatch:
    arrays = [nans_as_nulls(to_arrow(rows, column)) for column in range(len(rows.types))]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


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
