"""Parquet as a source format. A range is one row group or several small ones, and offsets count rows."""

import math
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from shardmill.errors import DataError
from shardmill.format.cuts import Cut, SourceTable, Starts
from shardmill.format.recipe import Recipe
from shardmill.format.sources import SourceFile
from shardmill.sources.base import Hints, OpenSpan, ProbeContext
from shardmill.sources.byte_ranges import RANGES_PER_UNIT
from shardmill.sources.chain import SpanChain
from shardmill.sources.opening import Opened
from shardmill.sources.parquet.chunks import Chunks
from shardmill.sources.parquet.file import ParquetSource, explaining_damage
from shardmill.sources.parquet.probe import ParquetProbe
from shardmill.sources.parquet.reader import BatchReader
from shardmill.sources.pinned import PIECE
from shardmill.sources.records import Records, scans_at_once

Fetched = tuple[range, Chunks | DataError]
"""Some row groups, and their bytes or why those cannot be found."""


class ParquetFormat:
    def recognises(self, start: bytes, uri: str) -> bool:
        """Look for PAR1 and then a byte that no CSV header has, or for an encrypted file's PARE."""
        return bool(re.match(rb"PAR1[\x00-\x08\x0e-\x1f]|PARE.{0,4}\0", start, re.DOTALL))

    def probe(self, opened: Opened, context: ProbeContext) -> ParquetProbe:
        if opened.content.packing:
            raise DataError("it is a Parquet file that was packed once more. Upload the Parquet file itself.")
        if not opened.start.startswith((b"PAR1", b"PARE")):
            raise DataError("it is not a Parquet file, though the spec says format: parquet.")
        return ParquetProbe(opened.content.file, context)

    def hints(
        self, tables: Sequence[SourceTable], refused: Mapping[SourceFile, DataError], context: ProbeContext
    ) -> Mapping[SourceFile, Hints]:
        return {}

    def cut(
        self,
        table: SourceTable,
        record_size: float,
        unit_records: float,
        *,
        shuffle: bool,
        range_size: int | None,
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

    def range_reader(self, cut: Cut, recipe: Recipe) -> "RowGroupReader":
        return RowGroupReader(cut, recipe)

    def unproven(self, chain: SpanChain) -> str | None:
        if gap := chain.first_break():
            return f"the rows of {chain.table.file.uri} do not add up to its footer's, near row {min(gap)}"
        return None

    def checksum(self, chain: SpanChain) -> int | None:
        """Give the store's checksum. Workers have none, since they read only the chosen columns."""
        return chain.table.file.crc32c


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
