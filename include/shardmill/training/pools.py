"""Reading pieces of shards into pools of rows, without TensorFlow."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from shardmill.shards.shard_format import READ_AT_ONCE
from shardmill.storage import overlapped, store_for
from shardmill.training.decoded import Decoded, emptied, joined
from shardmill.training.epochs import Group, is_sparse
from shardmill.training.origins import wanted_flags
from shardmill.training.selection import Selection
from shardmill.training.shard_reader import ShardReader
from shardmill.training.shares import Piece, Share
from shardmill.training.sparse import Squeezer

_RESTORED_CELLS = 2**21  # at one time, unless a single batch has more: 18 MiB


class Pools:
    """Reads pools. Those of a sparse table are squeezed, and only `batches` can make use of them."""

    def __init__(self, reader: ShardReader, selection: Selection, share: Share) -> None:
        self._reader, manifest = reader, selection.manifest
        self._files, self._share, self._columns = reader.shards.files, share, selection.columns
        types = tuple(manifest.columns[column].type for column in self._columns)
        self._squeezer = Squeezer(types) if is_sparse(manifest, len(types)) else None

    def read(self, group: Group) -> Iterator[Decoded]:
        """Read a group's pools, not yet shuffled."""
        self._reader.shards.in_this_process()
        store = store_for(self._files.uri)
        threads = min(store.parallel_requests, len(group.pieces))
        at_once = max(store.parallel_requests // threads, 2) if store.is_remote else 1
        chunks = [self._chunks(piece, size, at_once) for piece, size in group.chunked]
        for _ in range(group.pools):
            taken = overlapped(_next_chunk, chunks, threads)
            yield joined([rows for chunk in taken for rows in emptied(chunk)])

    def rows_at_once(self, batch_size: int) -> int:
        """Say how many rows to give to `batches` at a time. It is a whole number of batches."""
        if self._squeezer is None:
            return batch_size
        return max(_RESTORED_CELLS // (len(self._columns) * batch_size), 1) * batch_size

    def batches(self, rows: Decoded, batch_size: int) -> Iterable[Any]:
        """Make batches of up to `rows_at_once` rows that were copied out of pools."""
        arrays = self._reader.arrays
        if self._squeezer is None:
            return [arrays.batch(rows)]
        assert rows.sliced is not None
        return arrays.batches(self._squeezer.restored(rows.sliced), batch_size)

    def _chunks(self, piece: Piece, size: int, at_once: int) -> Iterator[list[Decoded]]:
        """Read a piece in chunks. The last is held back until the piece has ended and passed its checks."""
        chunk: list[Decoded] = []
        room = size
        seeks = piece.shard.index and not (piece.shard.plain_bytes or self._squeezer)
        for rows in self._sought(piece, at_once) if seeks else self._streamed(piece):
            while len(rows) > room:
                yield [*chunk, rows.take(slice(room))]
                rows, chunk, room = rows.take(slice(room, None)), [], size
            chunk.append(rows)
            room -= len(rows)
            del rows  # the chunk is emptied as it is copied, which then frees a long record
        yield chunk

    def _sought(self, piece: Piece, at_once: int) -> Iterator[Decoded]:
        """Read a piece by its shard's index, and so none of the rows before it, with some reads in flight."""
        shard, start, stop = piece
        opened = self._reader.shards.open(shard)
        size = min(store_for(self._files.uri).read_size, READ_AT_ONCE)
        rows = opened.rows[opened.offsets.searchsorted(range(size, shard.bytes, size))].tolist()
        bounds = sorted({start, stop, *(row for row in rows if start < row < stop)})
        return overlapped(lambda span: self._reader.span(shard, *span), pairwise(bounds), at_once)

    def _streamed(self, piece: Piece) -> Iterator[Decoded]:
        """Read a piece from its shard's start. Of a compacted shard, only wanted sources' rows count."""
        shard, start, stop = piece
        if (kept := wanted_flags(self._files, self._share, shard)) is not None:
            start, stop = np.flatnonzero(kept)[[start, stop - 1]] + [0, 1]
        stored = self._files.stream(shard, self._files.locate(shard))
        for rows in self._reader.shards.format.read_span(shard, stored, self._columns, start, stop):
            own = rows if kept is None else rows.take(kept[start : start + len(rows)])
            yield (
                Decoded([], self._squeezer.squeezed(own))
                if self._squeezer
                else self._reader.arrays.decoded(own)
            )
            start += len(rows)


def _next_chunk(chunks: Iterator[list[Decoded]]) -> list[Decoded]:
    return next(chunks, [])
