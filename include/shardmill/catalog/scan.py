"""The scan of stored rows. It reads a piece at a time, so that no shard is in memory whole."""

from collections.abc import Container, Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from shardmill.catalog.folder import Folder
from shardmill.documents import File
from shardmill.errors import FormatError, NotFoundError
from shardmill.format.manifest import Manifest, Shard
from shardmill.format.recipe import Recipe
from shardmill.rows.rows import Rows
from shardmill.shards.shard_format import READ_AT_ONCE, ShardFormat

_MOST_READS_AHEAD = 16
"""Enough to hide a bucket's latency, and 64 MiB at most."""
_SMALL_READ = 2**20
"""Bytes per request for `first_rows`. A few rows rarely need a second one."""


def scan(
    folder: Folder,
    dataset: Manifest | Recipe,
    shards: Sequence[Shard],
    *,
    columns: Sequence[int] | None = None,
    sources: Container[str] | None = None,
) -> Iterator[Rows]:
    """Give the rows of some shards in their stored order. Damage raises a `FormatError`.

    `columns` are places in the dataset's columns, and `sources` are ids. By default, all are read.
    """
    format_, places = ShardFormat.of(dataset), range(len(dataset.columns)) if columns is None else columns
    if sources is not None:
        shards = [shard for shard in shards if any(key in sources for key in shard.sources)]
    for shard, stored in zip(shards, pieces_of(folder, shards), strict=True):
        wanted, at = None if sources is None else _flags(folder, shard, sources), 0
        for rows in format_.read(shard, stored, places):
            yield rows if wanted is None else rows.take(wanted[at : at + len(rows)])
            at += len(rows)


def first_rows(
    folder: Folder, manifest: Manifest, shard: Shard, columns: Sequence[int], count: int
) -> Iterator[Rows]:
    """Give a few rows from the start of a shard, and read little more than those."""
    uri, starts = folder / shard.path, range(0, shard.bytes, _SMALL_READ)
    stored = (folder.store.read(uri, start, start + _SMALL_READ) for start in starts)
    return ShardFormat.of(manifest).read(shard, stored, columns, count)


def pieces_of(folder: Folder, files: Sequence[File]) -> Iterator[Iterator[bytes]]:
    """Give each file's bytes in pieces, reading ahead. Finish one file before taking the next."""

    def starts(file: File) -> range:
        return range(0, file.bytes, READ_AT_ONCE)

    def read(piece: tuple[File, int]) -> bytes:
        file, start = piece
        try:
            return folder.store.read(folder / file.path, start, start + READ_AT_ONCE)
        except NotFoundError:
            raise _missing(folder, file) from None

    wanted = ((file, start) for file in files for start in starts(file))
    pieces = folder.overlapped(read, wanted, most=_MOST_READS_AHEAD)
    return (islice(pieces, len(starts(file))) for file in files)


def _flags(folder: Folder, shard: Shard, sources: Container[str]) -> NDArray[np.bool_] | None:
    """Flag the rows of a shard that came from these sources. None if all did."""
    wanted = np.array([key in sources for key in shard.sources])
    return None if wanted.all() else wanted[origins_of(folder, shard)]


def origins_of(folder: Folder, shard: Shard) -> NDArray[np.uint32]:
    """Give each row's index into the shard's `sources`."""
    if not shard.origins:
        return np.broadcast_to(np.uint32(0), shard.rows)
    try:
        return np.frombuffer(folder.read_file(shard.origins), "<u4")
    except NotFoundError:
        raise _missing(folder, shard.origins) from None


def _missing(folder: Folder, file: File) -> FormatError:
    return FormatError(f"{folder / file.path} is missing, so the rows of its shard cannot be read.")
