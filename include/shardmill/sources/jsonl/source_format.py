"""JSON Lines as a source format. It is cut by bytes, as CSV is, but no start has to be guessed."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from shardmill.errors import DataError
from shardmill.format.cuts import Cut, SourceTable, Starts
from shardmill.format.recipe import Recipe
from shardmill.format.sources import SourceFile
from shardmill.sources import byte_ranges, pinned
from shardmill.sources.base import FatalRecordError, Hints, OpenSpan, ProbeContext
from shardmill.sources.jsonl.lines import Lines, runs
from shardmill.sources.jsonl.objects import Path
from shardmill.sources.jsonl.other_json import TableDocumentError
from shardmill.sources.jsonl.probe import probe
from shardmill.sources.jsonl.reader import LineReader
from shardmill.sources.jsonl.recognition import recognises
from shardmill.sources.opening import Content
from shardmill.sources.packing.streams import LongRecordError
from shardmill.sources.records import Records, scans_at_once
from shardmill.spec.spec import KiB

_LOOKAHEAD = 8 * KiB
"""A range is fetched with this much of the next, so that its last line seldom needs a request of its own."""


class JsonLinesFormat:
    recognises = staticmethod(recognises)
    probe = staticmethod(probe)
    cut = staticmethod(byte_ranges.cut)
    unproven = staticmethod(byte_ranges.unproven)
    checksum = staticmethod(byte_ranges.checksum)

    def hints(
        self, tables: Sequence[SourceTable], refused: Mapping[SourceFile, DataError], context: ProbeContext
    ) -> Mapping[SourceFile, Hints]:
        """Give each file the keys of the others, since any key may be absent from all its lines."""
        paths: dict[Path, None] = dict.fromkeys(path for table in tables for path in table.paths)
        parents = {path[:size] for path in paths for size in range(1, len(path))}
        leaves = tuple(path for path in paths if path not in parents)
        lacking = [table.file for table in tables if table.names and set(table.paths) != set(leaves)]
        lacking += [
            file for file, error in refused.items() if leaves and isinstance(error, TableDocumentError)
        ]
        return dict.fromkeys(lacking, Hints(part=tables[0].but(paths=leaves))) if lacking else {}

    def range_reader(self, cut: Cut, recipe: Recipe) -> "LineRangeReader":
        return LineRangeReader(cut, recipe)


class LineRangeReader:
    def __init__(self, cut: Cut, recipe: Recipe) -> None:
        self._cut, self._table, self._content = cut, cut.table, Content.of(cut.table)
        self._reader = LineReader(cut.table, recipe)
        self._limit = recipe.record_limit
        self._scale = scans_at_once(recipe)

    def fetch(self, index: int, starts: Starts) -> tuple[int, bytes]:
        """Download a range's first bytes. All but the first come with the byte before them."""
        begin, end = self._cut.bounds(index)
        stop = min(end, begin + pinned.PIECE) + _LOOKAHEAD
        return index, b"" if self._table.stream else self._content.read(begin - bool(index), stop)

    def open(self, fetched: tuple[int, bytes]) -> OpenSpan | None:
        (index, data), table = fetched, self._table
        if table.packing and table.stream:
            return self._open(*OpenSpan.of_stream(table, table.packing), None)
        begin, end = self._cut.bounds(index)
        start = begin - bool(index)
        rest = self._content.pieces(start + len(data), end + _LOOKAHEAD, table.end)
        if index:
            while (line_feed := data.find(b"\n")) < 0 and start + len(data) < end:
                start, data = start + len(data), next(rest)
            start, data = start + line_feed + 1, data[line_feed + 1 :]
            if line_feed < 0 or start >= end:
                return None
        return self._open(OpenSpan(start, table.other_checksum), chain([data], rest), end - start)

    def _open(self, span: OpenSpan, text: Iterator[bytes], before: int | None) -> OpenSpan:
        span.records = self._records(
            runs(text, len(self._table.names), self._limit, before, self._scale), span
        )
        return span

    def _records(self, some_lines: Iterator[Lines], span: OpenSpan) -> Iterator[Records]:
        offset = span.start
        try:
            for lines in some_lines:
                yield self._reader.read(lines, offset)
                offset += len(lines.data)
                span.tally.add(lines.data)
                del lines  # or two long lines would be in memory at once
        except LongRecordError as error:
            reason = f"a line is longer than {self._limit:,} bytes. To allow that, raise limits.record_size."
            raise FatalRecordError(reason, error.beginning.decode(errors="backslashreplace")) from None
