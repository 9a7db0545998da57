"""Reads the bytes of the one generation of a source that a build pinned."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from typing import Self

import google_crc32c

from shardmill.errors import ProofError, SourceChangedError
from shardmill.format.sources import SourceFile
from shardmill.messages import few
from shardmill.spec.spec import KiB, MiB
from shardmill.storage import overlapped, store_for
from shardmill.storage.checksums import OtherChecksum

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


class Tally:
    """Takes the checksums of bytes that follow one another from some offset: all that the proof needs."""

    def __init__(self, other: OtherChecksum | None, start: int = 0) -> None:
        self._other, self.stop = other, start
        self.crc32c = self.share = 0

    def add(self, data: bytes | memoryview) -> Self:
        self.crc32c = google_crc32c.extend(self.crc32c, data)
        if self._other:
            self.share ^= self._other.share(self.stop, data)
        self.stop += len(data)
        return self


def tally_of(file: SourceFile) -> Tally:
    """Read a whole file for its checksums, and check them."""
    tally = reduce(Tally.add, pieces(file, 0, file.bytes, file.bytes), Tally(file.other_checksum))
    check_whole(file, tally)
    return tally


def check_whole(file: SourceFile, tally: Tally) -> None:
    """Raise unless a tally is of all the file's bytes, as its store has them."""
    if tally.stop != file.bytes or not has_checksum(file, tally.crc32c, tally.share):
        raise ProofError(f"The bytes that were read from {file.uri} do not have its checksum. Run again.")


def has_checksum(file: SourceFile, crc32c: int, shares: int) -> bool:
    """Tell whether the checksums of all the bytes that were read agree with whichever the store has."""
    return file.other_checksum.is_met_by(shares) if file.other_checksum else file.crc32c in (None, crc32c)


def lacks_crc(file: SourceFile) -> bool:
    """Tell whether a file is in a bucket that gave no CRC to check its bytes against."""
    return file.crc32c is None and not file.other_checksum and store_for(file.uri).is_remote


def on_unchecked(uris: Sequence[str]) -> Iterator[str]:
    """Note files that lack a CRC. Some servers never give one, so this is for the first of a run of them."""
    if uris:
        yield (
            f"{few(uris, 3)}: the bucket gave no checksum that could be used, so the bytes could not be "
            "checked. That takes a CRC32, CRC32C or CRC64NVME. This note is not repeated for the next "
            "such uploads."
        )
