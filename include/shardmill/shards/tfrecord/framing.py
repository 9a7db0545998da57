"""TFRecord framing.

| length: 8 bytes | masked CRC of the length: 4 | data | masked CRC of the data: 4 |
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import FormatError
from shardmill.kernels import (
    Bytes,
    OutBytes,
    OutInts,
    as_bytes,
    inline,
    kernel,
    load32,
    load64,
    outlined,
    prefetch,
    store32,
    store64,
)
from shardmill.rows.slices import slice_at
from shardmill.shards.tfrecord.crc import four_masked_crcs, masked_crc

_LENGTH, _CRC = 8, 4
HEAD, TAIL = _LENGTH + _CRC, _CRC
"""The bytes before a record's data, and after it."""
_AHEAD = 8192  # bytes: far enough that memory answers before a walk along the records gets there
_NO_ENDS = np.empty(0, np.int64)


@inline
def open_record(out: OutBytes, start: int, size: int) -> int:
    """Write the head of a record with this much data, and return where the data goes."""
    store64(out, start, size)
    store32(out, start + _LENGTH, masked_crc(out, start, _LENGTH))
    return start + HEAD


@outlined
def close_records(out: OutBytes, start: int, end: int) -> None:
    """Write the tails of the records from `start` to `end`, which have their heads and data."""
    while start < end:
        second = _following(out, start, end)
        third = _following(out, second, end)
        fourth = _following(out, third, end)
        starts = (start + HEAD, second + HEAD, third + HEAD, fourth + HEAD)
        sizes = (load64(out, start), load64(out, second), load64(out, third), load64(out, fourth))
        crcs = four_masked_crcs(out, starts, sizes)
        for i in range(4):
            store32(out, starts[i] + sizes[i], crcs[i])
        start = starts[3] + sizes[3] + TAIL


@inline
def _following(data: Bytes, start: int, end: int) -> int:
    """Find where the record after this one starts. The last one stands in for any that would follow it."""
    following = start + HEAD + load64(data, start) + TAIL
    return following if following < end else start


def unframe(data: Bytes) -> NDArray[np.int64]:
    """Check each record's CRCs, and give its data as a slice."""
    records = np.empty(len(data) // (HEAD + TAIL), np.int64)
    count, end = _unframe(data, records)
    if end != len(data):
        raise FormatError(f"the record at byte {end:,} is cut short or fails its checksum")
    return records[:count]


@kernel
def _unframe(data: Bytes, records: OutInts) -> tuple[int, int]:
    count = at = 0
    while at + HEAD + TAIL <= len(data) and load32(data, at + _LENGTH) == masked_crc(data, at, _LENGTH):
        size = load64(data, at)
        if not 0 <= size <= len(data) - at - HEAD - TAIL:
            break
        if load32(data, at + HEAD + size) != masked_crc(data, at + HEAD, size):
            break
        records[count] = slice_at(at + HEAD, size)
        count += 1
        at += HEAD + size + TAIL
    return count, at


def count_records(data: Bytes) -> int:
    """Count records by their lengths alone, which must add up to all of the bytes."""
    count, end = _count_records(data, _NO_ENDS)
    if end != len(data):
        raise FormatError(f"the record at byte {end:,} is cut short")
    return count


def record_bounds(data: Bytes) -> NDArray[np.int64]:
    """Find where each whole record starts, and then where the last one ends."""
    bounds = np.zeros(len(data) // (HEAD + TAIL) + 1, np.int64)  # pages that stay untouched cost nothing
    count, _ = _count_records(data, bounds[1:])
    return bounds[: count + 1]


def whole_tfrecords(pieces: Iterable[bytes]) -> Iterator[Bytes]:
    """Cut pieces again, so that each holds whole records.

    An unfinished record grows in place and is not scanned again, so a long one costs linear time.
    """
    held = bytearray()
    for piece in pieces:
        held += piece
        _, end = _count_records(_view(held), _NO_ENDS)
        if end:
            whole, held = [_view(held)[:end]], held[end:]
            yield whole.pop()  # so that this frame does not keep a long record in memory
    if held:
        raise FormatError("its last record is cut short")


def _view(held: bytearray) -> Bytes:
    return as_bytes(memoryview(held).toreadonly())


@kernel
def _count_records(data: Bytes, ends: OutInts) -> tuple[int, int]:
    """Count the whole records that the data starts with, and find where they end.

    Each one's end is noted, as far as `ends` has room.
    """
    count = at = 0
    while at + HEAD + TAIL <= len(data) and 0 <= load64(data, at) <= len(data) - at - HEAD - TAIL:
        size = HEAD + load64(data, at) + TAIL
        prefetch(data, at + _AHEAD, size)  # or each length would be a wait for memory, one after another
        at += size
        if count < len(ends):
            ends[count] = at
        count += 1
    return count, at
