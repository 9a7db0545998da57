"""Finding the columns in the records of packed blocks. It needs no kernel, and no list of the columns."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2s
from typing import NamedTuple

import google_crc32c
import numpy as np

from shardmill.errors import FormatError
from shardmill.format.manifest import Shard
from shardmill.kernels import Bytes
from shardmill.shards.index import MARK
from shardmill.shards.packed.column import FOOTER, ROWS_AT
from shardmill.shards.packed.unpacking import Block
from shardmill.shards.raw_blocks import field_at, varint_at
from shardmill.shards.tfrecord.framing import HEAD, TAIL
from shardmill.spec.layouts import MOST_BLOCK_ROWS, PACKED_ROWS

_LENGTH, _COUNT, _ROWS = struct.Struct("<Q"), struct.Struct("<I"), PACKED_ROWS.encode()


class Record(NamedTuple):
    """Where a block's record has what."""

    rows: int
    ends: dict[bytes, int]
    """By key: where each feature ends, in the order of the bytes."""
    end: int


def records_in(data: Bytes) -> Iterator[Record]:
    """Parse some whole records. `tfrecord.encode` has a picture of an Example's bytes."""
    view, start = data.data, 0
    try:
        while start < len(view):
            record = _parsed(view, start)
            yield record
            start = record.end
    except (IndexError, OverflowError, struct.error):
        raise FormatError("a record is not a packed block") from None


def _parsed(view: memoryview, start: int) -> Record:
    end = start + HEAD + _LENGTH.unpack_from(view, start)[0] + TAIL
    at, last = field_at(view, start + HEAD)
    rows, ends, counts = 0, {}, set()
    while at < last:
        content, at = field_at(view, at)
        key_start, feature = field_at(view, content)
        ends[key := view[key_start:feature].tobytes()] = at
        if key == _ROWS:
            rows = varint_at(view, field_at(view, field_at(view, field_at(view, feature)[0])[0])[0])[0]
        else:
            counts.add(_COUNT.unpack_from(view, at - FOOTER + ROWS_AT)[0] if at - feature > FOOTER else -1)
    if not (0 < rows <= MOST_BLOCK_ROWS and counts <= {0, rows} and at + TAIL == end <= len(view)):
        raise FormatError("a record is not a packed block")
    return Record(rows, ends, end)


def blocks_in(data: Bytes, keys: Sequence[bytes]) -> Iterator[Block]:
    """Find the features with these keys in each of some whole records."""
    for record in records_in(data):
        yield Block(data, np.array([record.ends.get(key, 0) for key in keys], np.int64), record.rows)


def key_hash(key: bytes) -> int:
    """Give the number by which an index names a feature."""
    return int.from_bytes(blake2s(key, digest_size=8).digest(), "little")


class ColumnIndex:
    """The index of a packed shard, by which a reader fetches and checks any columns of any blocks.

        | count of features | hash of each one's key | a cell for each feature of each block |

    A cell has the bytes from the end of the feature before to its own, and the CRC32C of the shard so far.
    """

    def __init__(self, stored: bytes, shard: Shard) -> None:
        rows, block_rows = shard.rows, shard.block_rows or shard.rows
        count, blocks = int.from_bytes(stored[:8], "little"), -(-rows // block_rows)
        if not count or len(stored) != 8 + 8 * count * (1 + blocks):
            raise FormatError("its index does not fit it")
        self.keys = np.frombuffer(stored, "<u8", count, 8)
        cells = np.frombuffer(stored, "<u4", offset=8 + 8 * count).reshape(blocks, count, 2)
        self.sizes, self.checksums = cells[:, :, 0], cells[:, :, 1]
        self.marks = marks = np.zeros(blocks + 1, MARK)
        """There is one between each block's last feature and the next block."""
        marks["row"] = np.minimum(np.arange(blocks + 1) * block_rows, rows)
        marks["offset"][1:], marks["crc32c"][1:] = self.sizes.sum(axis=1).cumsum(), self.checksums[:, -1]


def column_index(runs: Iterable[Bytes]) -> tuple[bytes, int, int]:
    """Index a shard that comes in pieces of whole records. Also gives its rows, and its checksum."""
    keys: list[bytes] = []
    cells: list[int] = []
    rows = crc32c = 0
    for data in runs:
        at, tail = 0, TAIL if rows else 0
        for record in records_in(data):
            if list(record.ends) != (keys := keys or list(record.ends)):
                raise FormatError("its blocks differ in their columns")
            for end in record.ends.values():
                crc32c = google_crc32c.extend(crc32c, data[at:end])
                cells += end - at + tail, crc32c
                at, tail = end, 0
            rows += record.rows
        crc32c = google_crc32c.extend(crc32c, data[at:])
    head = np.array([len(keys), *map(key_hash, keys)], "<u8")
    return head.tobytes() + np.array(cells, "<u4").tobytes(), rows, crc32c
