"""Some columns of packed shards: fetched with little else, and held packed until rows are asked for."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice, pairwise
from typing import NamedTuple

import numpy as np

from shardmill.errors import FormatError
from shardmill.format.manifest import Shard
from shardmill.kernels import Bytes, as_bytes
from shardmill.read.decoded import Array
from shardmill.read.open_shards import OpenShard, OpenShards
from shardmill.rows.recycler import keep_freed_memory
from shardmill.shards.packed.records import ColumnIndex, blocks_in, key_hash
from shardmill.shards.packed.unpacking import Block
from shardmill.shards.shard_format import naming
from shardmill.spec.layouts import PACKED
from shardmill.storage import overlapped, store_for

_LOCAL_GAP, _REMOTE_GAP = 2**14, 2**16
"""Wanted columns with no more bytes than this between them are fetched by one request."""
_KEPT_TOGETHER = 2**25
"""The most bytes of kept blocks that share one array."""
_OPENED_FIRST = 256
"""The most shards whose indexes are fetched ahead. They must all stay open."""

Span = tuple[Shard, int, int]
"""A shard's rows from one number up to another, counting only those of wanted sources."""
Kept = dict[tuple[str, int], Block]
"""Blocks, by their shard's path and their first row."""
Piece = tuple[Block, Array, Array]
"""A block, some of its rows, and their places among all the rows that are wanted."""


class Fetched(NamedTuple):
    """Some consecutive blocks of a shard."""

    shard: Shard
    start: int
    """The number of their first row in the shard."""
    blocks: list[Block]

    def by_row(self) -> Iterator[tuple[tuple[str, int], Block]]:
        """Give each block with the shard's path and its first row."""
        for first, block in zip(count(self.start, self.blocks[0].rows), self.blocks):
            yield (self.shard.path, first), block

    def pieces(self, rows: Array) -> Iterator[Piece]:
        """Say which of these sorted rows of the shard each block holds."""
        firsts = self.start + np.arange(len(self.blocks)) * self.blocks[0].rows
        bounds, places = [*rows.searchsorted(firsts).tolist(), len(rows)], np.arange(len(rows))
        for block, first, (start, stop) in zip(self.blocks, firsts.tolist(), pairwise(bounds), strict=True):
            if start < stop:
                yield block, rows[start:stop] - first, places[start:stop]


class PackedColumns:
    """Fetches the blocks of some columns. Any number of threads can use it."""

    def __init__(self, shards: OpenShards, columns: Sequence[int]) -> None:
        self._shards = shards
        self._keys = [(PACKED + shards.manifest.columns[column].name).encode() for column in columns]
        self._hashes = list(map(key_hash, self._keys))
        self._gap = _REMOTE_GAP if store_for(shards.files.uri).is_remote else _LOCAL_GAP
        self._places: dict[bytes, tuple[Array, Array]] = {}

    def fetch(self, span: Span, kept: Kept | None) -> Fetched:
        """Find the blocks that hold a span among those that are kept, or else read and keep them."""
        if kept is None:
            return self.read(span)
        shard, start, stop = span
        size = shard.block_rows or shard.rows
        firsts = range(start - start % size, stop, size)
        with suppress(KeyError):
            return Fetched(shard, firsts.start, [kept[shard.path, first] for first in firsts])
        fetched = self.read(span)
        kept.update(fetched.by_row())
        return fetched

    def read(self, span: Span) -> Fetched:
        """Read and check the blocks that hold a span. They all lie in the same `data`."""
        shard, start, stop = span
        size = shard.block_rows or shard.rows
        opened = self._shards.open(shard)
        first, last = opened.marks_around(start, stop)
        start, stop = opened.rows.item(first), opened.rows.item(last)
        counts = [min(size, shard.rows - at) for at in range(start, stop, size)]
        if opened.columns:
            data, ends = self._indexed(opened, opened.columns, first, last)
            return Fetched(shard, start, [Block(data, *pair) for pair in zip(ends, counts, strict=True)])
        data = as_bytes(opened.read(first, last))
        with naming(shard):
            blocks = list(blocks_in(data, self._keys))
            if [block.rows for block in blocks] != counts:
                raise FormatError(f"it does not hold {shard.rows:,} rows")
        return Fetched(shard, start, blocks)

    def keep(self, reads: Sequence[Span], kept: Kept) -> None:
        """Read the blocks of some large spans, to serve the small ones that are fetched later."""
        room = np.empty(0, np.uint8)
        expected = sum(shard.bytes * (stop - start) // shard.rows for shard, start, stop in reads)
        if expected > _KEPT_TOGETHER:
            keep_freed_memory()  # or each request's bytes would be new pages
        at_once = store_for(self._shards.files.uri).parallel_requests
        indexed = {shard.path: shard for shard, _, _ in reads if shard.index}
        # Otherwise all the requests in flight would wait for each shard's index in turn.
        deque(overlapped(self._shards.open, islice(indexed.values(), _OPENED_FIRST), at_once), maxlen=0)
        for shard, start, blocks in overlapped(self.read, reads, at_once):
            # The first touch of a request's small pages costs more than a copy into an array's large ones.
            size = len(blocks[0].data)
            room = room if size <= len(room) else np.empty(max(size, min(expected, _KEPT_TOGETHER)), np.uint8)
            data, room = room[:size], room[size:]
            data[:] = blocks[0].data
            data.flags.writeable = False
            kept.update(Fetched(shard, start, [Block(data, *block[1:]) for block in blocks]).by_row())

    def _indexed(self, opened: OpenShard, index: ColumnIndex, first: int, last: int) -> tuple[Bytes, Array]:
        """Fetch the columns of some blocks. Also says where each ends, as `[blocks, columns]`."""
        features, places = self._features(index)
        ends = np.zeros((last - first, len(features) + 1), np.int64)
        if not len(features):
            return as_bytes(b""), ends.take(places, axis=1)
        # Cell `n` of these blocks lies from place `n` to place `n + 1`.
        offsets = np.concatenate(
            [opened.offsets[first : first + 1], index.sizes[first:last].ravel()]
        ).cumsum()
        checksums = np.concatenate([opened.checksums[first : first + 1], index.checksums[first:last].ravel()])
        cells = (np.arange(last - first)[:, None] * len(index.keys) + features).ravel()
        gaps = offsets[cells]
        gaps[1:] -= offsets[cells[:-1] + 1]
        opens = gaps > self._gap  # whether a cell starts a request
        opens[0] = True
        edges = np.sort(np.concatenate([cells[opens], cells[:-1][opens[1:]] + 1, cells[-1:] + 1]))
        bounds = list(zip(offsets[edges].tolist(), checksums[edges].tolist(), strict=True))
        parts = opened.between_each(list(zip(bounds[::2], bounds[1::2], strict=True)))
        ends[:, :-1] = (offsets[cells + 1] - (gaps * opens).cumsum()).reshape(last - first, -1)
        return as_bytes(b"".join(parts)), ends.take(places, axis=1)

    def _features(self, index: ColumnIndex) -> tuple[Array, Array]:
        """Find a shard's wanted features, in order, and each column's place among those, or else -1."""
        if (keys := index.keys.tobytes()) not in self._places:
            stored = {key: feature for feature, key in enumerate(index.keys.tolist())}
            own = np.array([stored.get(key, -1) for key in self._hashes], np.int64)
            features = np.array(sorted({*own.tolist()} - {-1}), np.int64)
            self._places[keys] = features, np.where(own < 0, -1, features.searchsorted(own))
        return self._places[keys]
