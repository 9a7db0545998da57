"""A shard's index, by which a reader fetches and checks some rows without the ones before them.

An index is a list of *marks*. Each says that a row starts at an offset in the shard's unpacked bytes, and
has the CRC32C of all the bytes before it. So the bytes between any two marks can be checked in one pass.

    | header | rows 0 to 31 | rows 32 to 63 | rows 64 to 70 |
             ^              ^               ^               ^

A packed shard's index also says where each column is: see `packed.records`.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from shardmill.errors import FormatError
from shardmill.format.manifest import Manifest, Shard
from shardmill.shards.layouts import LAYOUTS, Codec

if TYPE_CHECKING:
    from shardmill.kernels import Bytes, Ints

MARK = np.dtype([("row", "<i8"), ("offset", "<i8"), ("crc32c", "<u4")])
Marks = NDArray[np.void]

# The readers' order follows from these two, so they can never change.
_LEAST_STRETCH = 2**14
"""Bytes from one mark to the next, on average. It keeps an index near a thousandth of its shard."""
READ_WHOLE = 2**15
"""A shard of up to this many bytes costs less to read whole than its index would save."""


def rows_per_mark(rows: int, plain_bytes: int, record_rows: int) -> int:
    """Choose the rows from one mark to the next. A shard that has no more than that needs no index."""
    if plain_bytes <= READ_WHOLE:
        return rows
    step = record_rows
    while step * plain_bytes < _LEAST_STRETCH * rows:
        step *= 2
    return min(step, rows)


def mark_rows(manifest: Manifest, shard: Shard) -> int:
    """Give the rows from one mark of a shard's index to the next: the fewest that can be read."""
    if shard.block_rows:
        return shard.block_rows if shard.index else shard.rows
    record_rows = manifest.block_rows if LAYOUTS[manifest.layout].in_blocks else 1
    return rows_per_mark(shard.rows, shard.plain_bytes or shard.bytes, record_rows)


def lacks_index(manifest: Manifest, shard: Shard) -> bool:
    """Say whether a shard must be read through once before any part of it can be."""
    return shard.index is None and mark_rows(manifest, shard) < shard.rows


def marks_of(codec: Codec, rows: int, plain_bytes: int, runs: Iterable[tuple["Bytes", "Ints"]]) -> Marks:
    """Index a shard of this many rows and unpacked bytes.

    Each run is a piece as `Codec.whole_records` gives it, with its `Codec.record_bounds`.
    """
    step = -(-rows_per_mark(rows, plain_bytes, codec.record_rows) // codec.record_rows)  # in records
    marks: list[tuple[int, int, int]] = []
    records = offset = crc32c = 0
    for data, bounds in runs:
        at = int(bounds[0])
        if not marks:  # every run repeats the header, which the shard has once
            offset, crc32c = at, google_crc32c.value(data[:at])
            marks.append((0, offset, crc32c))
        first = step - records % step
        row, base = (records + first) * codec.record_rows, offset - at
        for end in bounds[first::step].tolist():
            crc32c = google_crc32c.extend(crc32c, data[at:end])
            marks.append((row, base + end, crc32c))
            at, row = end, row + step * codec.record_rows
        records += len(bounds) - 1
        offset, crc32c = base + len(data), google_crc32c.extend(crc32c, data[at:])
    if records != -(-rows // codec.record_rows):
        raise FormatError(f"it does not hold {rows:,} rows")
    if marks[-1][0] >= rows:
        marks.pop()
    return np.array([*marks, (rows, offset, crc32c)], MARK)
