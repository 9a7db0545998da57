"""Files of the counts of values, in slices by hash or by column."""

from collections.abc import Sequence

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.format.vocabularies import SlicedFile
from shardmill.kernels import Ints
from shardmill.rounds.slices import buckets_of, read_checked, slices_for, store_slices
from shardmill.rows.farmhash import farm_hashes
from shardmill.transforms.vocabulary.counter import Entries


def hashes_of(entries: Entries) -> Ints:
    return farm_hashes(entries.data, entries.values)


def write_by_hash(folder: Folder, owner: str, entries: Entries, columns: Sequence[str]) -> SlicedFile:
    """Store entries in slices by hash. A larger file gets more slices."""
    buckets = slices_for(len(entries.data))
    return write_slices(
        folder, owner, entries, columns, buckets_of(hashes_of(entries), buckets).astype(np.uint8), buckets
    )


def write_slices(
    folder: Folder, owner: str, entries: Entries, columns: Sequence[str], numbers: np.ndarray, slices: int
) -> SlicedFile:
    """Store entries, each in the slice with its number."""
    data, offsets = entries.take(np.argsort(numbers, kind="stable")).packed()
    ends = offsets[np.cumsum(np.bincount(numbers, minlength=slices))].tolist()
    return store_slices(folder, "counts", owner, data, ends).but(columns=tuple(columns))


def read_slices(folder: Folder, file: SlicedFile, slices: range) -> Entries:
    return Entries.of(read_checked(folder, file, slices))
