"""Finding the records of a shard in the `csv` layout, where a line feed inside quotes ends none."""

from collections.abc import Iterable, Iterator

import numpy as np

from shardmill.errors import FormatError
from shardmill.kernels import Bytes, Ints, OutInts, as_bytes, find, kernel, load8

_QUOTE, _LINE_FEED, _CARRIAGE_RETURN = b'"\n\r'
_NO_ENDS = np.empty(0, np.int64)


def whole_csv_records(pieces: Iterable[bytes]) -> Iterator[Bytes]:
    """Cut pieces again, so that each holds the header and then whole records.

    An unfinished record grows in place and is not scanned again, so a long one costs linear time.
    """
    held, header, quoted = bytearray(), bytearray(), False
    for piece in pieces:
        _, end, _, quoted = _walk(as_bytes(piece), quoted, len(piece), _NO_ENDS)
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
    _walk(data, False, len(ends), ends)
    return ends


def _view(held: bytearray) -> Bytes:
    return as_bytes(memoryview(held).toreadonly())


def count_csv_records(data: Bytes, limit: int) -> tuple[int, int, bool]:
    """Count up to `limit` records. Also returns where they end, and whether a cell holds a line break."""
    return _walk(data, False, limit, _NO_ENDS)[:3]


@kernel
def _walk(data: Bytes, quoted: bool, limit: int, ends: OutInts) -> tuple[int, int, bool, bool]:
    """Do what `count_csv_records` says, from inside quotes or outside, and also say where it stopped.

    The ends of as many records are noted as `ends` has room for.
    """
    count = end = 0
    multiline, wanted = False, (_QUOTE, _LINE_FEED, _CARRIAGE_RETURN)
    at = find(data, 0, wanted)
    while at < len(data) and count < limit:
        if load8(data, at) == _QUOTE:
            quoted = not quoted
        elif quoted or load8(data, at) == _CARRIAGE_RETURN:  # which TensorFlow's line reader drops
            multiline = True
        else:
            if count < len(ends):
                ends[count] = at + 1
            count, end = count + 1, at + 1
        at = find(data, at + 1, wanted)
    return count, end, multiline, quoted
