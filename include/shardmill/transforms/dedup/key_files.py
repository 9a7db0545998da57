"""A unit's `unique` keys: storing them while it is first read, and knowing its duplicates afterwards.

A file of keys has three little-endian int64s for each row: the two words of its key's hash, and its offset.
"""

from collections.abc import Sequence

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.documents import digest
from shardmill.errors import NotFoundError, ProofError
from shardmill.format.claims import Duplicates
from shardmill.format.vocabularies import SlicedFile
from shardmill.kernels import Bools, Bytes, IntGrid, Ints
from shardmill.rounds.slices import read_records, write_records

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
    """The `Keys` of a worker, for one unit at a time."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.begin_unit("", ())

    def begin_unit(self, source: str, duplicates: Sequence[Duplicates]) -> None:
        self._source, self._count = source, 0
        self._waiting: list[IntGrid] = []
        self._files: list[SlicedFile] = []
        read = self._folder.overlapped(self._offsets, duplicates)
        # The last is past every record, so that each search finds a place.
        self._duplicates = np.sort(np.concatenate([*read, [np.iinfo(np.int64).max]]))

    def claim(self, hashes: IntGrid, offsets: Ints) -> None:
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
            self._files.append(write_records(self._folder, "keys", self._source, keys))

    def _offsets(self, some: Duplicates) -> Ints:
        uri = self._folder / some.path
        try:
            data = self._folder.store.read(uri, 8 * some.start, 8 * (some.start + some.count))
        except NotFoundError:
            data = b""
        if digest(data) != some.sha256:
            raise ProofError(f"The list of duplicates in {uri} is lost or damaged. Convert again.")
        return np.frombuffer(data, np.int64)
