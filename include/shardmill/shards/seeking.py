"""Reading from the middle of a compressed shard, which can only be unpacked from its start."""

import errno
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator
from tempfile import TemporaryFile
from typing import NamedTuple

from shardmill.errors import FormatError
from shardmill.format.manifest import Manifest, Shard
from shardmill.shards.compression import UNPACKED_AT_ONCE

_SPARE = 2**13
"""Stored bytes that are read beyond the estimate of what is needed."""
_MOST_UNPACKED = 2**31
"""The shards of a compressed dataset of up to this many bytes are unpacked into temporary files."""
_MOST_FILES = 256


def is_seekable(manifest: Manifest, shard: Shard) -> bool:
    """Say whether any part of a shard is as quick to reach as the next: it is plain, or is `Unpacked`."""
    if shard.block_rows or not shard.plain_bytes:
        return True
    whole = shard.plain_bytes * manifest.rows // shard.rows  # as if all rows were like its own
    return whole <= _MOST_UNPACKED and shard.rows * _MOST_FILES >= manifest.rows


class Unpacked:
    """Reads ranges of one shard's unpacked bytes from a temporary file, which it fills as far as needed.

    So every byte is unpacked once, by the fastest unpacker, in whatever order the ranges come.
    """

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._size, self._lock = pieces, 0, threading.Lock()
        self._file = TemporaryFile(buffering=0)  # noqa: SIM115  it is open for as long as this lives
        weakref.finalize(self, self._file.close)

    def read(self, start: int, stop: int) -> bytes:
        """Give the bytes from `start` up to `stop`, or fewer if the shard ends before."""
        with self._lock:
            self._file.seek(self._size)
            while self._size < stop and (piece := next(self._pieces, None)) is not None:
                if self._file.write(piece) < len(piece):
                    raise OSError(errno.ENOSPC, "the temporary folder is full")
                self._size += len(piece)
            self._file.seek(start)
            return self._file.read(stop - start)


class _Place(NamedTuple):
    """An unpacker, which takes about 40 kB, and how many stored bytes it has consumed."""

    unpacking: "zlib._Decompress"
    stored: int


class Seeker:
    """Reads ranges of one shard's unpacked bytes, for any number of threads.

    It remembers where reads ended, and starts each from the nearest such place before it. So several
    readers that each move forward through the shard unpack every byte about once.
    """

    def __init__(self, ratio: float, most_places: int) -> None:
        """`ratio` is the shard's stored size over its unpacked size."""
        self._ratio, self._most_places = ratio, most_places
        # It expects gzip's header. ISA-L's unpacker is faster, but cannot be copied.
        self._start = _Place(zlib.decompressobj(16 + zlib.MAX_WBITS), 0)
        self._places: dict[int, _Place] = {}
        self._lock = threading.Lock()

    def read(self, stored: Callable[[int, int], bytes], start: int, stop: int) -> bytes:
        """Give the unpacked bytes from `start` up to `stop`. `stored` reads a range of the file."""
        with self._lock:
            at = max((offset for offset in self._places if offset <= start), default=0)
            place = self._places.get(at, self._start)
            unpacking, consumed = place.unpacking.copy(), place.stored
            if at == start:  # whoever left it has moved on
                self._places.pop(at, None)
            pieces, packed = [], b""
            while at < stop:
                if not packed:
                    size = min(int((stop - at) * self._ratio) + _SPARE, UNPACKED_AT_ONCE)
                    packed = stored(consumed, consumed + size)
                try:
                    most = min(start - at, UNPACKED_AT_ONCE) if at < start else stop - at
                    piece = unpacking.decompress(packed, most)
                except zlib.error as error:
                    raise FormatError(str(error)) from None
                if not piece and (not packed or unpacking.eof):
                    raise FormatError("it is cut short")
                consumed += len(packed) - len(unpacking.unconsumed_tail)
                pieces += [piece] if at >= start else []
                at, packed = at + len(piece), unpacking.unconsumed_tail
            self._places[stop] = _Place(unpacking, consumed)
            if len(self._places) > self._most_places:
                del self._places[next(iter(self._places))]
            return b"".join(pieces)
