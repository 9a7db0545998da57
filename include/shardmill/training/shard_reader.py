"""Decoding any rows of a shard, from only the records that hold them."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from shardmill.compiled import as_bytes
from shardmill.documents.manifest import Shard
from shardmill.errors import FormatError
from shardmill.shards.layouts import layout_named
from shardmill.shards.raw_blocks import BlockFinder, Matrix
from shardmill.shards.shard_format import damaged
from shardmill.storage import store_for
from shardmill.training.arrays import Arrays
from shardmill.training.decoded import Array, Decoded, joined
from shardmill.training.open_shards import OpenShard, OpenShards
from shardmill.training.origins import wanted_flags
from shardmill.training.selection import Selection
from shardmill.training.shares import Share

_MOST_BYTES = 2**20
"""Neighbouring records are fetched together, about this many bytes at a time."""
_REQUESTS = 4
"""Multiplies a bucket's usual number of requests in flight, as these are at most an eighth of the size."""


class ShardReader:
    """Reads a selection's columns. Any number of threads can use it."""

    def __init__(self, shards: OpenShards, selection: Selection, share: Share) -> None:
        self.shards, self.arrays = shards, Arrays(selection)
        self._selection, self._share = selection, share
        self._wanted_rows: dict[str, Array] = {}
        raw = layout_named(selection.manifest.layout).in_blocks and not self.arrays.sliced
        self._matrices = [
            Matrix(selection.manifest, grid.columns, grid.defaults) for grid in self.arrays.grids if raw
        ]
        """They read a selection of nothing but numbers from blocks. Any other needs the codec."""
        self._finder = BlockFinder(self._matrices)

    @property
    def requests_at_once(self) -> int:
        """How many reads to keep in flight."""
        store = store_for(self.shards.files.uri)
        return store.parallel_requests * (_REQUESTS if store.is_remote else 1)

    def places(self, shard: Shard, rows: Array) -> Array:
        """Find where some rows are in their shard. They are numbered among those of the wanted sources."""
        if shard.path not in self._wanted_rows:
            if (flags := wanted_flags(self.shards.files, self._share, shard)) is None:
                return rows
            self._wanted_rows[shard.path] = np.packbits(flags)  # as bits, since they are kept
        return np.flatnonzero(np.unpackbits(self._wanted_rows[shard.path]).view(np.bool_))[rows]

    def span(self, shard: Shard, start: int, stop: int) -> Decoded:
        """Read the rows from `start` up to `stop`, which are numbered among those of the wanted sources."""
        if self._share.wanted(shard):
            runs = self.runs(shard, self.places(shard, np.arange(start, stop)))
            return joined([self.picked(shard, places) for places in runs])
        opened = self.shards.open(shard)
        first, last = opened.marks_around(start, stop)
        rows, base = self.between(opened, first, last), opened.rows.item(first)
        return rows if len(rows) == stop - start else rows.take(slice(start - base, stop - base))

    def runs(self, shard: Shard, places: Array) -> Iterator[Array]:
        """Cut the sorted places of some rows into runs, each of which takes one read and wastes none."""
        opened = self.shards.open(shard)
        marks = opened.rows.searchsorted(places, "right") - 1
        ends = (np.diff(marks) > 1) | (np.diff(opened.offsets[marks] // _MOST_BYTES) > 0)
        return (places[a:b] for a, b in pairwise([0, *(np.flatnonzero(ends) + 1).tolist(), len(places)]))

    def picked(self, shard: Shard, places: Array) -> Decoded:
        """Read one of the `runs`. The result holds no other row's text."""
        opened = self.shards.open(shard)
        first, last = opened.marks_around(places[0], places[-1] + 1)
        return self.between(opened, first, last).take(places - opened.rows[first]).compacted()

    def between(self, opened: OpenShard, first: int, last: int) -> Decoded:
        """Read all the rows between two marks of a shard's index."""
        data = opened.read(first, last)
        try:
            rows = self._decoded(data)
        except FormatError as error:
            raise damaged(opened.shard, error) from None
        if len(rows) != opened.rows.item(last) - opened.rows.item(first):
            raise damaged(opened.shard, f"it does not hold {opened.shard.rows:,} rows")
        return rows

    def _decoded(self, data: bytes) -> Decoded:
        if not self._matrices:
            found = self.shards.format.codec.decode(as_bytes(data), self._selection.columns)
            parts = [self.arrays.decoded(rows) for rows in found]
            return parts[0] if len(parts) == 1 else joined(parts)
        blocks = self._finder.find(data)
        pairs = [matrix.read(blocks, masks=self._selection.masks) for matrix in self._matrices]
        return Decoded(
            [values for values, _ in pairs] + [mask for _, mask in pairs if mask is not None], None
        )
