"""Decoding any rows of a shard, from only the records that hold them."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from shardmill.errors import FormatError
from shardmill.format.manifest import Shard
from shardmill.kernels import as_bytes, defined_kernels, prepare
from shardmill.read.arrays import Arrays
from shardmill.read.decoded import Array, Decoded, collected, emptied
from shardmill.read.open_shards import OpenShard, OpenShards
from shardmill.read.packed_rows import Kept, PackedColumns, Span
from shardmill.read.selection import Selection
from shardmill.read.shares import Share
from shardmill.shards.index import mark_rows
from shardmill.shards.layouts import LAYOUTS
from shardmill.shards.packed.dictionary import distinct_texts
from shardmill.shards.packed.texts_and_lists import unpack_slices
from shardmill.shards.packed.unpacking import Unpacked, Unpacker
from shardmill.shards.raw_blocks import BlockFinder, Matrix
from shardmill.shards.shard_format import damaged, naming
from shardmill.storage import overlapped, store_for

_MOST_BYTES = 2**20
"""Neighbouring records are fetched together, about this many bytes at a time."""
_PACKED_FACTOR = 6
"""Packed rows are measured as they are once decoded. So many more of those make a request of about 2 MiB."""
_REQUESTS = 4
"""Multiplies a bucket's usual number of requests in flight, as these are at most an eighth of the size."""


class _Records(NamedTuple):
    """Some whole records of a shard, checked."""

    shard: Shard
    header: bytes
    data: bytes
    rows: int
    wanted: slice | Array
    size: int
    """Their bytes as they are, or once decoded if that is more."""


class ShardReader:
    """Reads a selection's columns. Any number of threads can use it."""

    def __init__(self, shards: OpenShards, selection: Selection, share: Share) -> None:
        self.shards, self.arrays = shards, Arrays(selection)
        self.selection, self.share = selection, share
        self._has_unwanted_rows = any(piece.rows < piece.shard.rows for piece in share.pieces)
        self._wanted_rows: dict[str, Array] = {}
        self._row_bytes = self.arrays.row_bytes(0)
        self._kept: dict[tuple[str, int, int], bytes] | None = None
        self.kept_blocks: Kept | None = None
        """After `keep_bytes`, every packed block that has been read."""
        self._in_blocks = LAYOUTS[selection.manifest.layout].in_blocks
        self.packed = (
            PackedColumns(shards, selection.columns) if shards.manifest.compression == "packed" else None
        )
        raw = self._in_blocks and not self.packed and not self.arrays.sliced
        self._matrices = [Matrix(selection.manifest, grid.columns) for grid in self.arrays.grids if raw]
        """They read a selection of nothing but numbers from plain blocks. Any other needs the codec."""
        self._finder = BlockFinder(self._matrices)

    @cached_property
    def unpacker(self) -> Unpacker:
        """What makes `finished` rows of packed blocks."""
        if self.arrays.grids and self.arrays.texts:  # on a new machine, these are compiled side by side
            users = (Unpacker, unpack_slices, distinct_texts)
            prepare(one for user in users for one in defined_kernels(user.__module__))
        place = {column: place for place, column in enumerate(self.selection.columns)}
        types = [self.shards.manifest.columns[column].type for column in self.selection.columns]
        matrices = [[place[column] for column in grid.columns] for grid in self.arrays.grids]
        flagged = [self.selection.masks or grid.finisher.needs_gaps for grid in self.arrays.grids]
        return Unpacker(types, matrices, flagged, [place[column] for column in self.arrays.sliced])

    def finished(self, unpacked: Unpacked) -> Decoded:
        """Make what batches hold of rows that were unpacked."""
        sliced = unpacked.cells() if self.arrays.sliced else None
        return self.arrays.finished(unpacked.matrices(), sliced, None)

    @property
    def requests_at_once(self) -> int:
        """How many reads to keep in flight."""
        store = store_for(self.shards.files.uri)
        return store.parallel_requests * (_REQUESTS if store.is_remote else 1)

    def rows_at_once(self, shard: Shard) -> int:
        """Say how many neighbouring rows of a shard to read together."""
        row_bytes = max((shard.plain_bytes or shard.bytes) // shard.rows, self._row_bytes)
        least = mark_rows(self.shards.manifest, shard)
        return max(_MOST_BYTES * (_PACKED_FACTOR if self.packed else 1) // (row_bytes * least), 1) * least

    def keep_bytes(self) -> None:
        """Keep all bytes that are read from now on, to serve the same reads again."""
        self._kept, self.kept_blocks = {}, {}

    def places(self, shard: Shard, rows: Array) -> Array:
        """Find where some rows are in their shard. They are numbered among those of the wanted sources."""
        if shard.path not in self._wanted_rows:
            if (flags := self.share.wanted_flags(self.shards.files, shard)) is None:
                return rows
            self._wanted_rows[shard.path] = np.packbits(flags)  # as bits, since they are kept
        return np.flatnonzero(np.unpackbits(self._wanted_rows[shard.path]).view(np.bool_))[rows]

    def spans(self, wanted: Iterable[Span], threads: int = 1) -> Iterator[Decoded]:
        """Read each span in turn. Decoding records has a cost for each column, which small spans share."""
        if self.packed or self._has_unwanted_rows:
            yield from overlapped(self._span, wanted, max(self.requests_at_once, threads))
            return
        fetched = overlapped(lambda span: self._records(*span), wanted, self.requests_at_once)
        for found in overlapped(self._decoded_together, _in_groups(fetched), threads):
            yield from emptied(found)

    def runs(self, shard: Shard, places: Array) -> Iterator[Array]:
        """Cut the sorted places of some rows into runs, each of which takes one read and wastes none."""
        opened = self.shards.open(shard)
        marks = opened.rows.searchsorted(places, "right") - 1
        ends = (np.diff(marks) > 1) | (np.diff(opened.offsets[marks] // _MOST_BYTES) > 0)
        return (places[a:b] for a, b in pairwise([0, *(np.flatnonzero(ends) + 1).tolist(), len(places)]))

    def picked(self, shard: Shard, places: Array) -> Decoded:
        """Read the rows at some sorted places, with one request for all the records from first to last."""
        start, stop = int(places[0]), int(places[-1]) + 1
        if not self.packed:
            records = self._records(shard, start, stop)
            wanted = np.arange(records.rows)[records.wanted][places - start]
            return self._decoded_together([records._replace(wanted=wanted)])[0]
        fetched = self.packed.fetch((shard, start, stop), self.kept_blocks)
        unpacked = Unpacked(self.unpacker, len(places))
        with naming(shard):
            for piece in fetched.pieces(places):
                unpacked.add(*piece)
        return self.finished(unpacked)

    def _span(self, span: Span) -> Decoded:
        """Read one span. Where other sources' rows lie among its own, that takes a request for each run."""
        shard, start, stop = span
        if not self.share.wanted(shard):
            return self.picked(shard, np.arange(start, stop))
        runs = self.runs(shard, self.places(shard, np.arange(start, stop)))
        return collected((self.picked(shard, places) for places in runs), stop - start)

    def _records(self, shard: Shard, start: int, stop: int) -> _Records:
        """Fetch the records that hold a shard's rows from `start` up to `stop`."""
        opened = self.shards.open(shard)
        first, last = opened.marks_around(start, stop)
        data, base, end = self._bytes(opened, first, last), opened.rows.item(first), opened.rows.item(last)
        header = opened.header
        # Finding records costs less than decoding them. Without an index, a header may be among them.
        if not self._in_blocks and (end - base > stop - start or not shard.index):
            with naming(shard):
                bounds = self.shards.format.codec.record_bounds(as_bytes(whole := header + data))
                if len(bounds) != end - base + 1:
                    raise FormatError(f"it does not hold {shard.rows:,} rows")
            header, data = whole[: bounds[0]], whole[bounds[start - base] : bounds[stop - base]]
            base, end = start, stop
        size = max(len(data), (end - base) * self._row_bytes)
        return _Records(shard, header, data, end - base, slice(start - base, stop - base), size)

    def _decoded_together(self, group: list[_Records]) -> list[Decoded]:
        starts = [0, *accumulate(one.rows for one in group)]
        spans, wanted = [slice(*ends) for ends in pairwise(starts)], np.zeros(starts[-1], np.bool_)
        for span, one in zip(spans, group, strict=True):
            wanted[span][one.wanted] = True
        try:
            data = b"".join(filter(None, [group[0].header, *(one.data for one in group)]))
            rows = self._decoded(data, wanted)
            if len(rows) != starts[-1]:
                raise FormatError(f"it does not hold {group[0].shard.rows:,} rows")
        except FormatError as error:
            if len(group) == 1:
                raise damaged(group[0].shard, error) from None
            return [self._decoded_together([one])[0] for one in group]  # to name the right shard
        return [rows.take(span).take(one.wanted) for span, one in zip(spans, group, strict=True)]

    def _bytes(self, opened: OpenShard, first: int, last: int) -> bytes:
        if self._kept is None:
            return opened.read(first, last)
        if (key := (opened.shard.path, first, last)) not in self._kept:
            self._kept[key] = opened.read(first, last)
        return self._kept[key]

    def _decoded(self, data: bytes, wanted: Array) -> Decoded:
        """Decode whole records. Only a gap in one of the `wanted` rows can raise."""
        if not self._matrices:
            parts = []
            for rows in self.shards.format.codec.decode(as_bytes(data), self.selection.columns):
                parts.append(self.arrays.decoded(rows, wanted))
                wanted = wanted[len(rows) :]
            return collected(filter(None, emptied(parts)), sum(map(len, parts)))
        blocks = self._finder.find(data)
        stored = [
            matrix.read(blocks, flags=self.selection.masks or grid.finisher.needs_gaps)
            for matrix, grid in zip(self._matrices, self.arrays.grids, strict=True)
        ]
        return self.arrays.finished(stored, None, wanted)


def _in_groups(fetched: Iterable[_Records]) -> Iterator[list[_Records]]:
    """Gather neighbours that can be decoded together."""
    group: list[_Records] = []
    size = 0
    for one in fetched:
        if group and one.header != group[0].header:
            yield group
            group, size = [], 0
        group.append(one)
        if (size := size + one.size) > _MOST_BYTES * 3 // 4:
            yield group
            group, size = [], 0
    if group:
        yield group
