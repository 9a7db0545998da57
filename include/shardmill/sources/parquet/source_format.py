"""Parquet as a source format. A range is a row group, and offsets count rows."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from shardmill.errors import DataError
from shardmill.format.cuts import Cut, SourceTable, Starts
from shardmill.format.recipe import Recipe
from shardmill.format.sources import SourceFile
from shardmill.sources.base import Hints, OpenSpan, ProbeContext
from shardmill.sources.chain import SpanChain
from shardmill.sources.opening import Opened
from shardmill.sources.parquet.file import ParquetSource, explaining_damage
from shardmill.sources.parquet.probe import ParquetProbe
from shardmill.sources.parquet.reader import BatchReader
from shardmill.sources.records import Records, scans_at_once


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
        """Give each unit as many whole row groups as fit in a shard, and at least one."""
        groups = table.row_groups or 0
        units = math.ceil(groups / max(unit_records * groups // table.end, 1)) if table.end else 0
        return Cut(table=table, range_size=1, units=units, interleaved=shuffle)

    def range_reader(self, cut: Cut, recipe: Recipe) -> "RowGroupReader":
        return RowGroupReader(cut.table, recipe)

    def unproven(self, chain: SpanChain) -> str | None:
        if gap := chain.first_break():
            return f"the rows of {chain.table.file.uri} do not add up to its footer's, near row {min(gap)}"
        return None

    def checksum(self, chain: SpanChain) -> int | None:
        """Give the store's checksum. Workers have none, since they read only the chosen columns."""
        return chain.table.file.crc32c


class RowGroupReader:
    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        self._table, self._recipe = table, recipe

    @cached_property
    def _source(self) -> ParquetSource:
        return ParquetSource(self._table.file)

    @cached_property
    def _reader(self) -> BatchReader:
        return BatchReader(self._table, self._source.types, self._recipe)

    def fetch(self, index: int, starts: Starts) -> tuple[int]:
        """Download nothing: a row group can be far larger than memory."""
        return (index,)

    def open(self, fetched: tuple[int]) -> OpenSpan | None:
        (group,) = fetched
        start, stop = self._source.starts[group : group + 2]
        if start == stop:
            return None
        span = OpenSpan(start)
        span.records = self._records(group, start, stop)
        return span

    def _records(self, group: int, start: int, stop: int) -> Iterator[Records]:
        offset = start
        for count, arrays in self._source.batches(group, self._reader.paths, scans_at_once(self._recipe)):
            with explaining_damage():
                records = self._reader.read(count, arrays, offset)
            yield records
            offset += count
        if offset != stop:
            counts = f"{offset - start:,} rows, but its footer counts {stop - start:,}"
            raise DataError(f"its row group {group + 1} has {counts}.")
