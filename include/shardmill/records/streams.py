"""Bytes that arrive in pieces, as pieces that hold whole records. Each is like a small shard."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from shardmill.compiled import Bytes, as_bytes, find, kernel, load8, load64
from shardmill.errors import FormatError
from shardmill.records.framing import HEAD, TAIL

_QUOTE, _LINE_FEED, _CARRIAGE_RETURN = b'"\n\r'


def whole_tfrecords(pieces: Iterable[bytes]) -> Iterator[Bytes]:
    return _whole(pieces, _tfrecords_end)


def whole_csv_records(pieces: Iterable[bytes]) -> Iterator[Bytes]:
    """Each piece starts with the header."""
    header = None
    for data in _whole(pieces, lambda data: csv_records(data, len(data))[1]):
        yield data if header is None else np.concatenate([header, data])
        header = data[: csv_records(data, 1)[1]].copy() if header is None else header


def _whole(pieces: Iterable[bytes], end_of: Callable[[Bytes], int]) -> Iterator[Bytes]:
    rest = b""
    for piece in pieces:
        data = rest + piece
        end = end_of(as_bytes(data))
        rest = data[end:]
        if end:
            yield as_bytes(data)[:end]
    if rest:
        raise FormatError("its last record is cut short")


@kernel
def _tfrecords_end(data: Bytes) -> int:
    at = 0
    while at + HEAD <= len(data) and 0 <= load64(data, at) <= len(data) - at - HEAD - TAIL:
        at += HEAD + load64(data, at) + TAIL
    return at


@kernel
def csv_records(data: Bytes, limit: int) -> tuple[int, int, int]:
    """Up to `limit` records of a shard: how many, where they end, and the line feeds inside their cells."""
    count = end = inside = 0
    quoted = False
    at = find(data, 0, (_QUOTE, _LINE_FEED))
    while at < len(data) and count < limit:
        if load8(data, at) == _QUOTE:
            quoted = not quoted
        elif quoted:
            inside += 1
        else:
            count, end = count + 1, at + 1
        at = find(data, at + 1, (_QUOTE, _LINE_FEED))
    return count, end, inside


@kernel
def holds_carriage_return(data: Bytes) -> bool:
    return find(data, 0, (_CARRIAGE_RETURN,)) < len(data)
