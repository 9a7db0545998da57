"""A unit's `unique` keys: storing them while it is first read, and knowing its duplicates afterwards.

A file of keys has three little-endian int64s for each row: the two words of its key's hash, and its offset.
"""

from collections.abc import Sequence

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.format.vocabularies import Piece, SlicedFile
from shardmill.kernels import Bools, Bytes, IntGrid, Ints
from shardmill.rounds.slices import by_hash, read_piece, read_records, slices_for, store_slices

_FIELDS = HIGH, LOW, OFFSET = range(3)
BYTES_PER_KEY = 8 * len(_FIELDS)
_KEYS_PER_FILE = 2**21
"""So many keys take 48 MiB, and three times as much while they are written."""


def read_keys(folder: Folder, file: SlicedFile, bucket: int, buckets: int) -> IntGrid:
    """Read the keys that a file has of one bucket."""
    return read_records(folder, file, len(_FIELDS), bucket, buckets)


def records_in(data: Bytes) -> tuple[Ints, Ints]:
    """Give the hash by which each key is sliced, and the offsets that divide the keys."""
    return as_keys(data)[:, HIGH], np.arange(0, len(data) + 1, BYTES_PER_KEY)


def as_keys(data: Bytes) -> IntGrid:
    return data.view(np.int64).reshape(-1, len(_FIELDS))


class UnitKeys:
    """What a worker knows of the keys of the unit in hand."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.begin_unit("", ())

    def begin_unit(self, source: str, duplicates: Sequence[Piece]) -> None:
        self._source, self._count = source, 0
        self._waiting: list[IntGrid] = []
        self._files: list[SlicedFile] = []
        read = self._folder.overlapped(
            lambda piece: read_piece(self._folder, piece).view(np.int64), duplicates
        )
        # The last is past every record, so that each search finds a place.
        self._duplicates = np.sort(np.concatenate([*read, [np.iinfo(np.int64).max]]))

    def claim(self, hashes: IntGrid, offsets: Ints) -> None:
        """Record the hashed keys of the rows at these offsets."""
        self._waiting.append(np.column_stack([hashes, offsets]))
        self._count += len(offsets)
        if self._count >= _KEYS_PER_FILE:
            self._write()

    def are_duplicates(self, offsets: Ints) -> Bools:
        return np.asarray(self._duplicates[np.searchsorted(self._duplicates, offsets)] == offsets)

    def end_unit(self) -> tuple[SlicedFile, ...]:
        """Store the rest of the unit's keys, and give all their files."""
        self._write()
        return tuple(self._files)

    def _write(self) -> None:
        if self._count:
            keys = np.concatenate(self._waiting)
            self._waiting, self._count = [], 0
            keys, ends = by_hash(keys, slices_for(keys.nbytes))
            data, byte_ends = keys.ravel().view(np.uint8), (ends * BYTES_PER_KEY).tolist()
            self._files.append(store_slices(self._folder, "keys", self._source, data, byte_ends))
