"""Reads the bytes of the one generation of a source that a build pinned."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce

import google_crc32c

from shardmill.errors import SourceChangedError
from shardmill.format.sources import SourceFile
from shardmill.spec.spec import KiB, MiB
from shardmill.storage import overlapped, store_for

PIECE = 4 * MiB
"""The most that one request reads."""
_PIECES_AHEAD = 4
_FIRST_READ_PAST_THE_END = 16 * KiB
"""A range's last record usually ends within this much. Each further read is four times as long."""
_meter: ContextVar[Callable[[int], None] | None] = ContextVar("meter", default=None)


@contextmanager
def metered(count: Callable[[int], None]) -> Iterator[None]:
    """Tell `count` the size of each piece that this thread takes from `pieces`, until the block is left."""
    token = _meter.set(count)
    try:
        yield
    finally:
        _meter.reset(token)


def read(file: SourceFile, start: int, stop: int) -> bytes:
    """Read exactly these bytes, as far as the file goes."""
    size = min(stop, file.bytes) - start
    data = store_for(file.uri).read(file.uri, start, start + size, file.generation) if size > 0 else b""
    if len(data) < size:
        raise SourceChangedError(
            f"{file.uri} is shorter than it was listed. Run again to take it as it is now."
        )
    return data


def pieces(file: SourceFile, start: int, needed: int, end: int) -> Iterator[bytes]:
    """Give the bytes from `start` to `end`: read ahead up to `needed`, and after that only on demand."""
    return map(
        _counted, pieces_of(partial(read, file), store_for(file.uri).parallel_requests, start, needed, end)
    )


def _counted(piece: bytes) -> bytes:
    if count := _meter.get():
        count(len(piece))
    return piece


def pieces_of(
    read_some: Callable[[int, int], bytes], parallel_requests: int, start: int, needed: int, end: int
) -> Iterator[bytes]:
    """Do as `pieces` does, for any bytes that a function reads."""
    needed = max(start, min(needed, end))
    at_once = min(_PIECES_AHEAD, parallel_requests) if needed - start > PIECE else 1
    yield from overlapped(
        lambda at: read_some(at, min(at + PIECE, needed)), range(start, needed, PIECE), at_once
    )
    size = _FIRST_READ_PAST_THE_END
    while needed < end:
        yield read_some(needed, min(needed + size, end))
        needed, size = needed + size, min(4 * size, PIECE)


def checksum(file: SourceFile) -> int:
    """Read a whole file, and give its CRC32C."""
    return reduce(google_crc32c.extend, pieces(file, 0, file.bytes, file.bytes), 0)
