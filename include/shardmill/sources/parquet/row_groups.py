"""Cuts and reads a Parquet source. A range is one row group or several small ones, and offsets count rows."""

import math
import threading
from collections.abc import Iterator
from functools import cached_property

from shardmill.errors import DataError
from shardmill.format.cuts import Cut, SourceTable, Starts
from shardmill.format.recipe import Recipe
from shardmill.sources.base import OpenSpan
from shardmill.sources.byte_ranges import RANGES_PER_UNIT
from shardmill.sources.chain import SpanChain
from shardmill.sources.parquet.chunks import Chunks
from shardmill.sources.parquet.file import ParquetSource, explaining_damage
from shardmill.sources.parquet.reader import BatchReader
from shardmill.sources.pinned import PIECE
from shardmill.sources.records import Records, scans_at_once

Fetched = tuple[range, Chunks | DataError]
"""Some row groups, and their bytes or why those cannot be found."""


def cut(
    table: SourceTable, _record_size: float, unit_records: float, shuffle: bool, _range_size: int | None
) -> Cut:
    """Give each unit the row groups that fit in a shard, and at least one. Small ones share a range."""
    if not (groups := table.row_groups) or not table.end:
        return Cut(table=table, range_size=1, units=0, interleaved=shuffle)
    in_a_unit = min(max(int(unit_records * groups // table.end), 1), groups)
    in_a_request = max(PIECE * groups // table.file.bytes, 1)
    spread = min(RANGES_PER_UNIT, in_a_unit) if shuffle and in_a_unit < groups else 1
    ranges_per_unit = max(spread, math.ceil(in_a_unit / in_a_request))
    in_a_range = in_a_unit // ranges_per_unit
    ranges = math.ceil(groups / in_a_range)
    units = math.ceil(ranges / (in_a_unit // in_a_range)) if in_a_unit < groups else 1
    return Cut(table=table, range_size=in_a_range, units=units, interleaved=shuffle)


def unproven(chain: SpanChain) -> str | None:
    if gap := chain.first_break():
        return f"the rows of {chain.table.file.uri} do not add up to its footer's, near row {min(gap)}"
    return None


class RowGroupReader:
    def __init__(self, cut: Cut, recipe: Recipe) -> None:
        self._cut, self._recipe, self._opening = cut, recipe, threading.Lock()

    @cached_property
    def _opened(self) -> tuple[ParquetSource, BatchReader]:
        source = ParquetSource(self._cut.table.file)
        return source, BatchReader(self._cut.table, source.types, self._recipe)

    def fetch(self, index: int, starts: Starts) -> Fetched:
        """Download only the start of a range, since a row group can be far larger than memory."""
        with self._opening:
            source, reader = self._opened
        groups = range(len(source.starts) - 1)[index * self._cut.range_size :][: self._cut.range_size]
        try:
            chunks = source.chunks(groups, reader.paths)
        except DataError as damage:
            return groups, damage
        chunks.fetch(PIECE)
        return groups, chunks

    def open(self, fetched: Fetched) -> OpenSpan | None:
        (groups, chunks), (source, _) = fetched, self._opened
        filled = [group for group in groups if source.starts[group] < source.starts[group + 1]]
        if not filled:
            return None
        span = OpenSpan(source.starts[groups.start])
        span.records = (records for group in filled for records in self._records(group, chunks))
        return span

    def check_one_table(self, records: Records) -> None:
        pass

    def _records(self, group: int, chunks: Chunks | DataError) -> Iterator[Records]:
        if isinstance(chunks, DataError):
            raise chunks
        source, reader = self._opened
        offset, (start, stop) = source.starts[group], source.starts[group : group + 2]
        for count, arrays in source.batches(group, reader.paths, chunks, scans_at_once(self._recipe)):
            with explaining_damage():
                records = reader.read(count, arrays, offset)
            yield records
            offset += count
        if offset != stop:
            counts = f"{offset - start:,} rows, but its footer counts {stop - start:,}"
            raise DataError(f"its row group {group + 1} has {counts}.")
