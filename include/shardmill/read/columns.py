"""Chosen rows and columns of a packed shard, as the arrays that a table's columns are made of."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from shardmill.format.manifest import Shard
from shardmill.read.decoded import Array
from shardmill.read.open_shards import OpenShards
from shardmill.read.packed_rows import PackedColumns
from shardmill.rows.slices import offsets_of
from shardmill.rows.types import element_of, is_sliced
from shardmill.shards.packed.unpacking import Block, Unpacked, Unpacker
from shardmill.shards.shard_format import naming
from shardmill.spec.columns import is_list


class ColumnArrays(NamedTuple):
    """One column of some rows. Offsets are as Arrow's large types have them."""

    values: Array
    """Its numbers in their own type, with 0 in a gap, or the bytes of its text."""
    missing: Array | None
    """Which rows are missing, if any is."""
    text_offsets: Array | None = None
    list_offsets: Array | None = None


def read_columns(
    shards: OpenShards, shard: Shard, columns: Sequence[int], rows: range | Array
) -> list[ColumnArrays]:
    """Read a range of rows, or those with some sorted numbers. Only their blocks and columns are fetched."""
    types = [shards.manifest.columns[column].type for column in columns]
    packed, unpackers = PackedColumns(shards, columns), list(map(_unpacker, types))
    found = [Unpacked(unpacker, len(rows)) for unpacker in unpackers]
    for (data, ends, count), own, places in packed.pieces(shard, rows):
        with naming(shard):
            for place, unpacked in enumerate(found):
                unpacked.add(Block(data, ends[place:], count), own, places)
    return list(map(_arrays, types, found))


@cache
def _unpacker(type_: str) -> Unpacker:
    """Each column has its own, so that its text and its elements come end to end."""
    return Unpacker([type_], [], [0]) if is_sliced(type_) else Unpacker([type_], [[0]], [])


def _arrays(type_: str, unpacked: Unpacked) -> ColumnArrays:
    if not is_sliced(type_):
        ((values, gaps),) = unpacked.matrices([True])
        return ColumnArrays(values.ravel(), None if gaps is None else gaps.ravel())
    rows, element = unpacked.cells(), element_of(type_)
    missing, offsets = None if rows.present.all() else ~rows.present.ravel(), offsets_of(rows.values.ravel())
    if not is_list(type_):
        return ColumnArrays(rows.text, missing, offsets)
    if element.is_text:
        return ColumnArrays(rows.text, missing, offsets_of(rows.items), offsets)
    numbers = rows.items.view(np.float64) if element.is_float else rows.items
    return ColumnArrays(numbers.astype(element.dtype, copy=False), missing, None, offsets)
