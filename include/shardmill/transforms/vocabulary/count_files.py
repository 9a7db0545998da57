"""Files of counts and of keys. They are cut into slices by hash, so that each worker reads only its own."""

from collections.abc import Sequence
from typing import Literal

import google_crc32c
import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.compiled import Bytes, Ints, as_bytes
from shardmill.documents.vocabularies import CountFile
from shardmill.errors import FormatError, NotFoundError
from shardmill.ids.farmhash import farm_hashes
from shardmill.remedies import Remedy
from shardmill.transforms.vocabulary.counter import Entries

MOST_BUCKETS = 256
_LEAST_SLICE = 2**18
"""In bytes. Below this, one more request costs more than reading the neighbouring slices too."""


def buckets_of(entries: Entries, buckets: int) -> Ints:
    """Find each value's bucket, from the highest bits of its hash. `buckets` is a power of two."""
    highest = farm_hashes(entries.data, entries.values).view(np.uint64) >> np.uint64(32)
    return highest.view(np.int64) * buckets >> 32


def slices_for(size: int) -> int:
    """Choose the number of slices for a file of this many bytes."""
    return min(1 << (size // (2 * _LEAST_SLICE)).bit_length(), MOST_BUCKETS)


def write_by_hash(folder: Folder, owner: str, entries: Entries, columns: Sequence[str]) -> CountFile:
    """Store entries in slices by hash. A larger file gets more slices."""
    buckets = slices_for(len(entries.data))
    return write_slices(
        folder, owner, entries, columns, buckets_of(entries, buckets).astype(np.uint8), buckets
    )


def write_slices(
    folder: Folder, owner: str, entries: Entries, columns: Sequence[str], numbers: np.ndarray, slices: int
) -> CountFile:
    """Store entries, each in the slice with its number."""
    data, offsets = entries.take(np.argsort(numbers, kind="stable")).packed()
    ends = offsets[np.cumsum(np.bincount(numbers, minlength=slices))].tolist()
    return store_slices(folder, "counts", owner, data, ends).but(columns=tuple(columns))


def store_slices(
    folder: Folder, kind: Literal["counts", "keys"], owner: str, data: Bytes, ends: Sequence[int]
) -> CountFile:
    """Store bytes, with a checksum for each slice."""
    checked = [
        (end, google_crc32c.value(data[start:end])) for start, end in zip([0, *ends], ends, strict=False)
    ]
    file = folder.add_file(kind, owner, data.data, f".{kind}")
    return CountFile(**dict(file), columns=(), slices=tuple(checked))


def slices_with(file: CountFile, bucket: int, buckets: int) -> range:
    """Find the slices of a file by hash that hold a bucket's values, and perhaps others."""
    first = bucket * len(file.slices) // buckets
    return range(first, max((bucket + 1) * len(file.slices) // buckets, first + 1))


def read_slices(folder: Folder, file: CountFile, slices: range) -> Entries:
    return Entries.of(read_checked(folder, file, slices))


def read_checked(folder: Folder, file: CountFile, slices: range) -> Bytes:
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


def _damaged(folder: Folder, file: CountFile) -> FormatError:
    return FormatError(
        f"The {file.path.partition('/')[0]} in {folder / file.path} are lost or damaged. "
        "Repair the dataset, and convert again.",
        Remedy("repair", folder.uri),
    )
