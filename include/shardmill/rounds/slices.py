"""The files of an exchange, from which each worker reads only its own.

Records go to the reducers in *slices* by hash. What those find comes back to the rows' workers in *pieces*.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, Literal, TypeVar

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from shardmill.catalog.folder import Folder
from shardmill.documents import Document, File
from shardmill.errors import ConflictError, FormatError, NotFoundError
from shardmill.format.vocabularies import Piece, SlicedFile, SlicedIndex
from shardmill.kernels import Bytes, IntGrid, Ints, as_bytes
from shardmill.remedies import Remedy

T = TypeVar("T")
U = TypeVar("U")
D = TypeVar("D", bound=Document)
Kind = Literal["counts", "keys", "events", "parsed"]
"""The folder that holds such files, and their ending."""

MOST_SLICES = 256
_LEAST_SLICE = 2**18
"""In bytes. Below this, one more request costs more than reading the neighbouring slices too."""
_BYTES_OF_PIECES = 2**24


def buckets_of(hashes: Ints, buckets: int) -> Ints:
    """Find each hash's bucket from its highest bits. `buckets` is a power of two."""
    return (hashes >> 32 & 0xFFFFFFFF) * buckets >> 32


def by_hash(records: IntGrid, slices: int) -> tuple[IntGrid, Ints]:
    """Sort records, each of which begins with its hash, into slices. Also gives where each slice ends."""
    numbers = buckets_of(records[:, 0], slices).astype(np.uint8)
    ends = np.cumsum(np.bincount(numbers, minlength=slices))
    return records.take(np.argsort(numbers, kind="stable"), axis=0), ends


def read_records(
    folder: Folder, file: SlicedFile, width: int, bucket: int, buckets: int, sections: int = 1
) -> IntGrid:
    """Read one bucket's records from a file that has them `by_hash`."""
    data = read_checked(folder, file, slices_with(file, bucket, buckets, sections))
    records = data.view(np.int64).reshape(-1, width)
    if len(file.slices) // sections >= buckets:
        return records
    return records.compress(buckets_of(records[:, 0], buckets) == bucket, axis=0)


def read_ahead(
    folder: Folder, read: Callable[[T], U], files: Sequence[T], most: int
) -> Iterator[tuple[T, U]]:
    """Give each file with what is read of it, while up to `most` are being read."""
    return zip(files, folder.overlapped(read, files, most=most), strict=True)


def slices_for(size: int) -> int:
    """Choose the number of slices for a file of this many bytes."""
    return min(1 << (size // (2 * _LEAST_SLICE)).bit_length(), MOST_SLICES)


def store_slices(folder: Folder, kind: Kind, owner: str, data: Bytes, ends: Sequence[int]) -> SlicedFile:
    """Store bytes, with a checksum for each slice."""
    data.flags.writeable = False  # or the checksum would refuse them
    checked = [
        (end, google_crc32c.value(data[start:end])) for start, end in zip([0, *ends], ends, strict=False)
    ]
    file = folder.add_file(kind, owner, data.data, f".{kind}")
    return SlicedFile(**dict(file), columns=(), slices=tuple(checked))


def slices_with(file: SlicedFile, bucket: int, buckets: int, sections: int = 1) -> range:
    """Find the slices of a file by hash that hold a bucket's values, and perhaps others.

    If the file has several sections that are each cut alike, these are in the first.
    """
    slices = len(file.slices) // sections
    first = bucket * slices // buckets
    return range(first, max((bucket + 1) * slices // buckets, first + 1))


def read_checked(folder: Folder, file: SlicedFile, slices: range) -> Bytes:
    """Read some consecutive slices, and check them."""
    starts = [0, *(end for end, _ in file.slices)]
    begin, end = starts[slices.start], starts[slices.stop]
    try:
        data = as_bytes(folder.store.read(folder / file.path, begin, end) if begin < end else b"")
    except NotFoundError:
        raise _damaged(folder, file) from None
    for number in slices:
        if (
            google_crc32c.value(data[starts[number] - begin : starts[number + 1] - begin])
            != file.slices[number][1]
        ):
            raise _damaged(folder, file)
    return data


def published_files(folder: Folder, indexes: Sequence[File]) -> list[tuple[SlicedFile, ...]]:
    """List the files of counts or keys that each of some published sources' indexes names."""
    return [index.files for index in published_indexes(folder, indexes, SlicedIndex)]


def published_indexes(folder: Folder, indexes: Sequence[File], kind: type[D]) -> list[D]:
    try:
        return list(folder.overlapped(lambda file: folder.read_document(file, kind), indexes))
    except (FormatError, NotFoundError) as error:
        raise FormatError(
            f"{error} Repair the dataset, and convert again.", Remedy("repair", folder.uri)
        ) from None


def _damaged(folder: Folder, file: SlicedFile) -> FormatError:
    return FormatError(
        f"The {file.path.partition('/')[0]} in {folder / file.path} are lost or damaged. "
        "Repair the dataset, and convert again.",
        Remedy("repair", folder.uri),
    )


class PieceWriter(Generic[T]):
    """Gathers pieces, and stores them whenever many are waiting."""

    def __init__(self, folder: Folder, kind: Kind, owner: str, ending: str) -> None:
        self._store, self._ending = partial(folder.add_file, kind, owner), ending
        self._data, self._waiting = bytearray(), list[tuple[T, int, int]]()
        self.files: list[File] = []
        self.pieces = defaultdict[T, tuple[Piece, ...]](tuple)
        """By the rows that they are for."""

    def add(self, rows: T, *arrays: NDArray[Any]) -> None:
        """Make one piece of some arrays, each padded to 8 bytes."""
        begin = len(self._data)
        for array in arrays:
            self._data += array.data
            self._data += bytes(-array.nbytes % 8)
        self._waiting.append((rows, begin, len(self._data)))
        if len(self._data) >= _BYTES_OF_PIECES:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        data = as_bytes(memoryview(self._data).toreadonly())
        self.files.append(file := self._store(data.data, self._ending))
        for rows, begin, end in self._waiting:
            self.pieces[rows] += (Piece(file.path, begin, end, google_crc32c.value(data[begin:end])),)
        self._data, self._waiting = bytearray(), []


def read_piece(folder: Folder, piece: Piece) -> Bytes:
    try:
        data = as_bytes(folder.store.read(folder / piece.path, piece.begin, piece.end))
    except NotFoundError:
        data = as_bytes(b"")
    if (len(data), google_crc32c.value(data)) != (piece.end - piece.begin, piece.crc32c):
        # As when another run of this build has published it, and cleared up.
        raise ConflictError(f"The work in {folder / piece.path} is gone or damaged. Run again.")
    return data
