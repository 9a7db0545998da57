"""Reading the slices that published sources keep, from merged copies where `compact` has made some.

A merged file only copies the records of its members, which keep their own files. So it serves any version,
and a reader leaves out the members that it was not asked for.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.documents import File
from shardmill.errors import FormatError, NotFoundError
from shardmill.format.vocabularies import MergedFile, MergedIndex, SlicedFile
from shardmill.kernels import Bytes, Ints
from shardmill.rounds.slices import published_files, read_checked, slices_with
from shardmill.rows.rows import gather
from shardmill.rows.slices import length_of, slices

_UNWANTED = -1


class Runs(NamedTuple):
    """Records that lie end to end, in runs that each come from one source."""

    data: Bytes
    owners: Ints
    sizes: Ints
    """In bytes."""


class OwnedFile(NamedTuple):
    """A file of slices, with the number by which the caller knows its source, or each of its members."""

    file: SlicedFile
    owners: Sequence[int] = (0,)

    def read(self, folder: Folder, bucket: int, buckets: int) -> Runs:
        """Read the slices that hold a bucket. They hold other buckets too if the file has fewer slices."""
        file, chosen = self.file, slices_with(self.file, bucket, buckets)
        data = read_checked(folder, file, chosen)
        if not isinstance(file, MergedFile):
            return Runs(data, np.array(self.owners), np.array([len(data)]))
        found, start, table = [], 0, 8 * len(file.members)
        for _ in chosen:
            sizes = data[start : start + table].view(np.int64)
            found.append(slices(np.cumsum(np.append(0, sizes)), start + table))
            start += table + int(sizes.sum())
        owners = np.tile(self.owners, len(chosen))
        runs = np.concatenate(found)[owners != _UNWANTED]
        return Runs(gather(data, runs)[0], owners[owners != _UNWANTED], length_of(runs))


def owned_files(folder: Folder, indexes: dict[int, File], merged: File | None) -> list[OwnedFile]:
    """List the files that hold the records of some published sources, whose indexes are given by number."""
    left, found = {index.path: number for number, index in indexes.items()}, []
    for file in merged_files(folder, merged) if left else ():
        owners = [left.pop(member, _UNWANTED) for member in file.members]
        if max(owners) != _UNWANTED:
            found.append(OwnedFile(file, owners))
    listed = zip(left.values(), published_files(folder, [indexes[n] for n in left.values()]), strict=True)
    return found + [OwnedFile(file, (number,)) for number, files in listed for file in files]


def merged_files(folder: Folder, merged: File | None) -> tuple[MergedFile, ...]:
    """List a version's merged files. There are none if their index is lost, as once gc has expired it."""
    with suppress(FormatError, NotFoundError):
        return folder.read_document(merged, MergedIndex).files if merged else ()
    return ()
