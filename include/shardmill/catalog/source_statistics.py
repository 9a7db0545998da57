"""The statistics of single sources: taking them from stored shards, and which get a file of their own.

A source keeps a file only if that is small beside its shards. A worker merges the statistics of all its
other sources into one pool. So a worker stores the statistics of each row once, and holds only those of
the source in hand and of the pool.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.catalog.scan import scan
from shardmill.documents import File
from shardmill.errors import FormatError, NotFoundError
from shardmill.format.manifest import Manifest, Shard
from shardmill.format.parts import Part
from shardmill.format.receipts import PooledStatistics
from shardmill.format.recipe import Recipe
from shardmill.format.statistics import Statistics
from shardmill.rows.buffer import MEMORY_PER_ROW, RowBuffer
from shardmill.rows.rows import Rows
from shardmill.spec.spec import MiB
from shardmill.stats.collect import summarise
from shardmill.stats.merge import Merger

_SHARD_BYTES_PER_BYTE = 20
"""A source's file may add 5% to its shards. Past that, reading the shards again costs little more."""
FILES_AT_ONCE = 4
"""Few are read ahead, since the statistics of a wide table take tens of MB as objects."""
_TINY_COLUMN, _MANY_SOURCES = 8192, 8
"""With fewer bytes to a column, a source's own summary costs more than reading its shards again."""
_SUMMARISED_AT_ONCE = 64 * MiB
"""Each summary has a cost per column, so the rows of small shards are gathered until they take this much."""


def of_shards(
    folder: Folder,
    dataset: Manifest | Recipe,
    shards: Sequence[Shard],
    keys: Container[str],
    choose: Callable[[Rows], Rows] = lambda rows: rows,
) -> Iterator[Statistics]:
    """Give the statistics of these sources' rows in these shards, in parts for the caller to merge.

    `choose` picks those that count.
    """
    columns = dataset.columns
    for split in dict.fromkeys(shard.split for shard in shards):
        buffer = RowBuffer(tuple(column.type for column in columns), 2 * _SUMMARISED_AT_ONCE)
        own = [shard for shard in shards if shard.split == split]
        for rows in scan(folder, dataset, own, sources=keys):
            buffer.add(choose(rows))
            if buffer.size + MEMORY_PER_ROW * len(buffer) > _SUMMARISED_AT_ONCE:
                yield summarise(columns, buffer.rows, np.arange(len(buffer)), split)
                buffer.clear()
        yield summarise(columns, buffer.rows, np.arange(len(buffer)), split)


def worth_keeping(size: int, shard_bytes: float) -> bool:
    """Say whether a source's statistics, of this size when stored, are small beside its shards."""
    return size * _SHARD_BYTES_PER_BYTE <= shard_bytes


def store(folder: Folder, owner: str, data: bytes) -> File:
    return folder.add_file("statistics", owner, data, ".json")


def read(folder: Folder, file: File | None) -> Statistics | None:
    """Read a statistics file. None if there is none, or it is missing or damaged."""
    try:
        return folder.read_document(file, Statistics) if file else None
    except (NotFoundError, FormatError):
        return None


class PartStatistics:
    """Stores the statistics of one worker's tasks as it finishes them."""

    def __init__(self, folder: Folder, part: Part) -> None:
        self._folder, self._recipe, self._pool = folder, part.recipe, Merger()
        self._pooled: list[str] = []
        most = _TINY_COLUMN * len(part.recipe.fields)
        tiny = {
            one.cut.table.file.id for one in part.tasks if one.cut.units == 1 and one.cut.table.bytes < most
        }
        self.deferred = tiny if len(tiny) >= _MANY_SOURCES else set()
        """The sources that are summarised together at the end, from their shards."""
        self._deferred_shards: list[Shard] = []

    def defer(self, source: str, shards: Iterable[Shard]) -> None:
        self._pooled.append(source)
        self._deferred_shards += shards

    def add(self, source: str, statistics: Statistics, shard_bytes: int, *, whole: bool) -> File | None:
        """Store a task's statistics, or pool them and return None.

        A task that is not its `whole` source always gets a file, for `joined` to merge with the others.
        """
        data = statistics.dump()
        if not whole or worth_keeping(len(data), shard_bytes):
            return store(self._folder, source, data)
        self._pool.add(statistics)
        self._pooled.append(source)
        return None

    def finish(self) -> PooledStatistics | None:
        """Store the pool. One of its sources owns the file, so gc keeps it as long as it keeps the shards."""
        if not self._pooled:
            return None
        for some in of_shards(self._folder, self._recipe, self._deferred_shards, self.deferred):
            self._pool.add(some)
        file = store(self._folder, self._pooled[0], self._pool.result().dump())
        return PooledStatistics(sources=tuple(self._pooled), file=file)


def joined(folder: Folder, source: str, files: Sequence[File | None]) -> File | None:
    """Merge the files of a source's tasks into one. None unless every task has a whole one."""
    if len(files) <= 1:
        return files[0] if files else None
    merger = Merger()
    for statistics in folder.overlapped(lambda file: read(folder, file), files, most=FILES_AT_ONCE):
        if statistics is None:
            return None
        merger.add(statistics)
    return store(folder, source, merger.result().dump())
