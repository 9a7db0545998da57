"""Taking statistics again from stored shards, where no file holds them."""

from collections.abc import Callable, Container, Iterator, Sequence

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.contents.shard_rows import read_rows
from shardmill.documents.columns import Column
from shardmill.documents.manifest import Shard
from shardmill.documents.spec import MiB
from shardmill.documents.statistics import Statistics
from shardmill.shards.shard_format import ShardFormat
from shardmill.stats.collect import summarise
from shardmill.table.buffer import MEMORY_PER_ROW, RowBuffer
from shardmill.table.rows import Rows

_SUMMARISED_AT_ONCE = 64 * MiB
"""Each summary has a cost per column, so the rows of small shards are gathered until they take this much."""


def of_shards(
    folder: Folder,
    format_: ShardFormat,
    columns: Sequence[Column],
    shards: Sequence[Shard],
    keys: Container[str],
    choose: Callable[[Rows], Rows] = lambda rows: rows,
) -> Iterator[Statistics]:
    """Give the statistics of these sources' rows in these shards, in parts for the caller to merge.

    `choose` picks those that count.
    """
    for split in dict.fromkeys(shard.split for shard in shards):
        buffer = RowBuffer(tuple(column.type for column in columns), 2 * _SUMMARISED_AT_ONCE)
        own = [shard for shard in shards if shard.split == split]
        for _, rows, _ in read_rows(folder, format_, len(columns), own, keys):
            buffer.add(choose(rows))
            if buffer.size + MEMORY_PER_ROW * len(buffer) > _SUMMARISED_AT_ONCE:
                yield summarise(columns, buffer.rows, np.arange(len(buffer)), split)
                buffer.clear()
        yield summarise(columns, buffer.rows, np.arange(len(buffer)), split)
