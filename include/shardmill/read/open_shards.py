"""Fetching and checking the bytes of any rows of a version's shards."""

import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import google_crc32c
import numpy as np

from shardmill.errors import FormatError, NotFoundError, ShardmillError, ShardmillWarning
from shardmill.format.manifest import Manifest, Shard
from shardmill.read.files import Files
from shardmill.shards.compression import gunzipped
from shardmill.shards.index import MARK, lacks_index, mark_rows
from shardmill.shards.packed.records import ColumnIndex
from shardmill.shards.seeking import Seeker, Unpacked, is_seekable
from shardmill.shards.shard_format import ShardFormat, damaged, naming
from shardmill.storage import store_for
from shardmill.storage.local import LocalStore

_MOST_OPEN = 512
"""Twice the lanes of a reader, each of which is in one shard at a time."""
_WHOLE_AT_ONCE = 4
"""Shards that are copied or indexed at one time. Each holds a few of the store's largest reads in memory."""
_PLACES = 1024
"""The places in compressed shards that are remembered, beyond a few for each: 40 MB in all."""

Place = tuple[int, int]
"""An offset in a shard, and the checksum of all the bytes before it."""


class OpenShard:
    """One shard with its index. Any number of threads can read it."""

    def __init__(self, shards: "OpenShards", shard: Shard) -> None:
        files, manifest = shards.files, shards.manifest
        self._files, self.shard = files, shard
        self._uri = files.nearest(shard)
        self._seeker = None
        if manifest.compression == "gzip":
            places = 4 + _PLACES * shard.rows // manifest.rows
            self._seeker = Seeker(shard.bytes / (shard.plain_bytes or shard.bytes), places)
        self._unpacked: Unpacked | None = None
        if self._seeker and mark_rows(manifest, shard) < shard.rows and is_seekable(manifest, shard):
            with suppress(OSError):  # there is no temporary folder
                self._unpacked = Unpacked(gunzipped(files.stream(shard, self._uri)))
        index = self._index(shards)
        self.columns: ColumnIndex | None = None
        """Where the columns of a packed shard are, unless it is small enough to read whole."""
        if shard.block_rows and shard.index:
            with naming(shard):
                self.columns = ColumnIndex(index, shard)
        marks = self.columns.marks if self.columns else np.frombuffer(index, MARK)
        self.rows, self.offsets, self.checksums = (
            np.ascontiguousarray(marks[name]) for name in MARK.names or ()
        )
        """For each of its marks: the rows before it, its offset, and the checksum of the bytes so far."""
        self.header = self.between((0, 0), self._mark(0)) if self.offsets[0] else b""

    @property
    def lacks_copy(self) -> bool:
        """Whether it is read from where it is stored, though there is a `cache_dir`."""
        return self._files.cache is not None and self._uri == self._files.origin(self.shard)

    def marks_around(self, start: int, stop: int) -> tuple[int, int]:
        """Find the last mark at or before one row, and the first at or after another."""
        return int(self.rows.searchsorted(start, "right")) - 1, int(self.rows.searchsorted(stop))

    def read(self, first: int, last: int) -> bytes:
        """Give the records between two marks, checked. After its `header`, they are like a small shard."""
        return self.between(self._mark(first), self._mark(last))

    def between(self, first: Place, last: Place) -> bytes:
        """Give the bytes between any two places, checked."""
        if self._files.cache:
            with suppress(FormatError):
                return self._fetched(first, last)
            self._uri = self._files.nearest(self.shard)  # which replaces a copy that has been damaged since
        return self._fetched(first, last)

    def between_each(self, pairs: Sequence[tuple[Place, Place]]) -> Sequence[bytes]:
        """Give the bytes between each of several pairs of places, checked."""
        if len(pairs) > 1 and isinstance(store := store_for(self._uri), LocalStore):
            if self._files.cache and not self.lacks_copy:
                self._files.cache.touch(self._uri)
            with suppress(ShardmillError):  # `between` mends a copy, or says what is wrong
                parts = store.read_ranges(self._uri, [(first[0], last[0]) for first, last in pairs])
                found = map(google_crc32c.extend, [first[1] for first, _ in pairs], parts)
                if list(found) == [last[1] for _, last in pairs]:
                    return parts
        return [self.between(*pair) for pair in pairs]

    def _mark(self, mark: int) -> Place:
        return self.offsets.item(mark), self.checksums.item(mark)

    def _fetched(self, first: Place, last: Place) -> bytes:
        (start, crc32c), (stop, expected) = first, last
        if unpacked := self._unpacked:
            # After any failure the shard itself is read, which says what is wrong with it, if anything.
            with suppress(OSError, ShardmillError):
                data = unpacked.read(start, stop)
                if google_crc32c.extend(crc32c, data) == expected:
                    return data
            self._unpacked = None
        stored = partial(self._files.read_range, self.shard, self._uri)
        try:
            data = self._seeker.read(stored, start, stop) if self._seeker else stored(start, stop)
            if (len(data), google_crc32c.extend(crc32c, data)) != (stop - start, expected):
                raise FormatError(f"its bytes from {start:,} to {stop:,} fail their checksum")
        except FormatError as error:
            raise damaged(self.shard, error) from None
        return data

    def _index(self, shards: "OpenShards") -> bytes:
        shard = self.shard
        if shard.index:
            try:
                return self._files.read(shard.index)
            except (FormatError, NotFoundError):
                index = self._scanned(shards.format)
                advice = "so its shard is read twice. `shardmill repair` makes it again."
                warnings.warn(f"{shard.index.path} is lost or damaged, {advice}", ShardmillWarning, 1)
                return index
        if self._seeker or lacks_index(shards.manifest, shard):
            return self._scanned(shards.format)
        return np.array([(0, 0, 0), (shard.rows, shard.bytes, shard.crc32c)], MARK).tobytes()

    def _scanned(self, format_: ShardFormat) -> bytes:
        return format_.index(self.shard, self._files.stream(self.shard, self._uri))


class _Slot:
    """Where a shard goes once it is open. Of the threads that want it, one opens it and the others wait."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.shard: OpenShard | None = None


class OpenShards:
    """Keeps the shards that were last used open. In another process it starts afresh."""

    def __init__(self, files: Files, manifest: Manifest) -> None:
        self.files, self.manifest = files, manifest
        self._start()

    def _start(self) -> None:
        self._slots: OrderedDict[str, _Slot] = OrderedDict()
        self._lock, self._whole = threading.Lock(), threading.Semaphore(_WHOLE_AT_ONCE)
        self._process = os.getpid()

    @cached_property
    def format(self) -> ShardFormat:
        return ShardFormat.of(self.manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenShards, (self.files, self.manifest)

    def in_this_process(self) -> None:
        """Start afresh after a fork, since lost threads may hold the locks. Call it before `open`."""
        if self._process != os.getpid():
            self._start()

    def forget_uncopied(self) -> None:
        """Close the shards for which the `cache_dir` had no room, so that they are offered to it again."""
        with self._lock:
            for path, slot in list(self._slots.items()):
                if slot.shard and slot.shard.lacks_copy:
                    del self._slots[path]

    def open(self, shard: Shard) -> OpenShard:
        """Open a shard, unless it is open."""
        with self._lock:
            slot = self._slots[shard.path] = self._slots.get(shard.path) or _Slot()
            self._slots.move_to_end(shard.path)
            if len(self._slots) > _MOST_OPEN:
                self._slots.popitem(last=False)
        with slot.lock:
            if slot.shard is None and (self.files.cache or lacks_index(self.manifest, shard)):
                with self._whole:
                    slot.shard = OpenShard(self, shard)
            slot.shard = slot.shard or OpenShard(self, shard)
            return slot.shard
