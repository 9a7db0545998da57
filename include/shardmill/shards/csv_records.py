"""Finding the records of a shard in the `csv` layout, where a line feed inside quotes ends none."""

from collections.abc import Iterable, Iterator

import numpy as np

from shardmill.errors import FormatError
from shardmill.kernels import Bytes, Ints, OutInts, as_bytes, find, kernel, load8, on_demand

_QUOTE, _LINE_FEED, _CARRIAGE_RETURN = b'"\n\r'


def whole_csv_records(pieces: Iterable[bytes]) -> Iterator[Bytes]:
    """Cut pieces again, so that each holds the header and then whole records.

    An unfinished record grows in place and is not scanned again, so a long one costs linear time.
    """
    held, header, quoted = bytearray(), bytearray(), False
    for piece in pieces:
        end, quoted = _csv_records_end(as_bytes(piece), quoted)
        start = len(held)
        held += piece
        if end:
            header = header or held[: end_of_records(_view(held), 1)]
            whole, held = [_view(held)[: start + end]], header + held[start + end :]
            yield whole.pop()  # so that this frame does not keep a long record in memory
    if len(held) > len(header):
        raise FormatError("its last record is cut short")


def end_of_records(data: Bytes, limit: int) -> int:
    """Find where the first `limit` records end, or the last whole one if there are fewer."""
    _, end, _ = count_csv_records(data, limit)
    return end


def csv_record_ends(data: Bytes) -> Ints:
    """Find where each whole record ends."""
    ends = np.empty(count_csv_records(data, len(data))[0], np.int64)
    _walk(data, len(ends), ends)
    return ends


def _view(held: bytearray) -> Bytes:
    return as_bytes(memoryview(held).toreadonly())


@on_demand
@kernel
def _csv_records_end(data: Bytes, quoted: bool) -> tuple[int, bool]:
    """Find the end of the last record that ends in a piece, and whether the piece stops inside quotes."""
    end = 0
    at = find(data, 0, (_QUOTE, _LINE_FEED))
    while at < len(data):
        if load8(data, at) == _QUOTE:
            quoted = not quoted
        elif not quoted:
            end = at + 1
        at = find(data, at + 1, (_QUOTE, _LINE_FEED))
    return end, quoted


def count_csv_records(data: Bytes, limit: int) -> tuple[int, int, int]:
    """Count up to `limit` records. Also returns where they end, and the line feeds inside their cells."""
    return _walk(data, limit, np.empty(0, np.int64))


@kernel
def _walk(data: Bytes, limit: int, ends: OutInts) -> tuple[int, int, int]:
    """Do what `count_csv_records` says, and note the ends of as many records as `ends` has room for."""
    count = end = inside = 0
    quoted = False
    at = find(data, 0, (_QUOTE, _LINE_FEED))
    while at < len(data) and count < limit:
        if load8(data, at) == _QUOTE:
            quoted = not quoted
        elif quoted:
            inside += 1
        else:
            if count < len(ends):
                ends[count] = at + 1
            count, end = count + 1, at + 1
        at = find(data, at + 1, (_QUOTE, _LINE_FEED))
    return count, end, inside


@kernel
def holds_carriage_return(data: Bytes) -> bool:
    return find(data, 0, (_CARRIAGE_RETURN,)) < len(data)
