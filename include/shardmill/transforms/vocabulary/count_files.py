"""Files of the counts of values, in slices by hash or by vocabulary. Their entries lie end to end:

| count: 8 bytes | the vocabulary's number: 4 | the value's length: 4 | the value |
"""

from collections.abc import Sequence

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.errors import FormatError
from shardmill.format.vocabularies import SlicedFile
from shardmill.kernels import (
    Bytes,
    Ints,
    OutBytes,
    OutInts,
    checked_kernel,
    copy,
    kernel,
    load32,
    load64,
    on_demand,
    store64,
)
from shardmill.rounds.slices import buckets_of, slices_for, store_slices
from shardmill.rows.farmhash import farm_hashes
from shardmill.rows.recycler import Recycler
from shardmill.rows.slices import length_of, slice_at, start_of
from shardmill.transforms.vocabulary.dictionary import Values

_COUNT, _NUMBER, _LENGTH, _HEAD = 0, 8, 12, 16


def buckets_by_hash(values: Values, buckets: int) -> Ints:
    return buckets_of(farm_hashes(values.text, values.slices), buckets)


def write_by_hash(
    folder: Folder, owner: str, values: Values, counts: Ints, names: Sequence[str]
) -> SlicedFile:
    """Store counts in slices by hash. A larger file gets more slices."""
    slices = slices_for(_size_of(values.slices, counts))
    return write_slices(folder, owner, values, counts, names, buckets_by_hash(values, slices), slices)


def write_slices(
    folder: Folder, owner: str, values: Values, counts: Ints, names: Sequence[str], places: Ints, slices: int
) -> SlicedFile:
    """Store counts, each in the slice that `places` gives it. Those that are not above 0 are left out."""
    data, ends = Recycler().lend(_size_of(values.slices, counts)), np.zeros(slices, np.int64)
    _lay_out(*values, counts, places, ends, data)
    return store_slices(folder, "counts", owner, data, ends.tolist()).but(columns=tuple(names))


def records_in(data: Bytes) -> tuple[Ints, Ints]:
    """Give the hash by which each entry is sliced, and the offsets that divide the entries."""
    values = entries_in(data)[0]
    return farm_hashes(data, values.slices), np.append(start_of(values.slices) - _HEAD, len(data))


def entries_in(data: Bytes) -> tuple[Values, Ints]:
    values, numbers, counts = np.empty((3, len(data) // _HEAD), np.int64)
    try:
        found = _read(data, values, numbers, counts)
    except IndexError:
        raise FormatError("an entry of counts is cut short") from None
    return Values(data, values[:found], numbers[:found]), counts[:found]


@on_demand
@kernel
def _size_of(values: Ints, counts: Ints) -> int:
    size = 0
    for i in range(len(values)):
        size += (_HEAD + length_of(values[i])) * (counts[i] > 0)
    return size


@on_demand
@kernel
def _lay_out(
    text: Bytes, values: Ints, numbers: Ints, counts: Ints, places: Ints, ends: OutInts, data: OutBytes
) -> None:
    """Write the entries slice by slice, and leave where each slice ends in `ends`."""
    for i in range(len(values)):
        ends[places[i]] += (_HEAD + length_of(values[i])) * (counts[i] > 0)
    start = 0
    for place in range(len(ends)):
        ends[place], start = start, start + ends[place]
    for i in range(len(values)):
        if counts[i] <= 0:
            continue
        at, length = ends[places[i]], length_of(values[i])
        store64(data, at + _COUNT, counts[i])
        store64(data, at + _NUMBER, numbers[i] | (length << 32))
        copy(data, at + _HEAD, text, start_of(values[i]), length)
        ends[places[i]] = at + _HEAD + length


@on_demand
@checked_kernel
def _read(data: Bytes, values: OutInts, numbers: OutInts, counts: OutInts) -> int:
    at = found = 0
    while at < len(data):
        length = load32(data, at + _LENGTH)
        values[found] = slice_at(at + _HEAD, length)
        numbers[found], counts[found] = load32(data, at + _NUMBER), load64(data, at + _COUNT)
        at += _HEAD + length
        found += 1
    if at > len(data):
        raise IndexError
    return found
