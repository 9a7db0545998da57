"""The table of source formats. Only this and serving import from a format's folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from shardmill.errors import DataError, FormatError
from shardmill.format.cuts import Cut, SourceTable
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Recipe
from shardmill.format.sources import SourceFile
from shardmill.sources import byte_ranges
from shardmill.sources.base import Hints, Probe, ProbeContext, RangeReader
from shardmill.sources.chain import SpanChain
from shardmill.sources.csv import precedents
from shardmill.sources.csv import probe as csv_probe
from shardmill.sources.csv.ranges import CsvRangeReader
from shardmill.sources.encodings import check_no_zeros
from shardmill.sources.jsonl import probe as jsonl_probe
from shardmill.sources.jsonl.reader import LineRangeReader
from shardmill.sources.jsonl.recognition import is_json_lines
from shardmill.sources.opening import Opened, open_source
from shardmill.sources.packing.streams import can_be_cut
from shardmill.sources.parquet import row_groups
from shardmill.sources.parquet.probe import ParquetProbe, is_parquet

Refused = Mapping[SourceFile, DataError]


@dataclass
class SourceFormat:
    """The defaults suit a format whose records lie end to end."""

    recognises: Callable[[bytes, str], bool]
    """Tells whether a file has the format, by its first unpacked bytes. Its URI only breaks a tie."""
    probe: Callable[[Opened, ProbeContext], Probe]
    """Works out how a file is read. The caller puts the file's name before any `DataError`."""
    range_reader: Callable[[Cut, Recipe], RangeReader]
    hints: Callable[[Sequence[SourceTable], Refused, Manifest | None], Mapping[SourceFile, Hints]] | None
    """Compares the format's new files, and says which of them or of the refused ones to probe again."""
    cut: Callable[[SourceTable, float, float, bool, int | None], Cut] = byte_ranges.cut
    unproven: Callable[[SpanChain], str | None] = byte_ranges.unproven
    """Says why a source's spans do not prove that all of it was read exactly once. None if they do."""
    checksum: Callable[[SpanChain], int | None] = byte_ranges.checksum
    """Gives the CRC32C of the whole file. None if neither the workers nor the store know it."""


FORMATS = {
    "parquet": SourceFormat(
        is_parquet,
        ParquetProbe,
        row_groups.RowGroupReader,
        hints=None,
        cut=row_groups.cut,
        unproven=row_groups.unproven,
        checksum=lambda chain: chain.table.file.crc32c,  # workers read only the chosen columns
    ),
    "jsonl": SourceFormat(is_json_lines, jsonl_probe.probe, LineRangeReader, jsonl_probe.hints),
    "csv": SourceFormat(lambda _start, _uri: True, csv_probe.probe, CsvRangeReader, precedents.hints),
}
"""The first that recognises a file reads it. CSV takes any text."""


def format_of(table: SourceTable) -> SourceFormat:
    """Find the format that probed a source."""
    if table.format not in FORMATS:
        raise FormatError(f"{table.file.uri} has the format {table.format}, which this release cannot read.")
    return FORMATS[table.format]


def probe(file: SourceFile, context: ProbeContext) -> tuple[Opened, Probe]:
    """Recognise a new file's format, and probe it. The caller puts the file's name before any `DataError`."""
    opened = _json_lines_beside_csv(file, context) or open_source(file, context.spec, context.packing)
    recognised = (name for name, one in FORMATS.items() if one.recognises(opened.start, file.uri))
    name: str = context.spec.format or next(recognised)
    if name != "parquet":
        check_no_zeros(opened.start, context.spec.csv.encoding)
    if name != "csv" and context.published:
        for source in context.published.source_list.named([file.uri]):
            if source.key == file.id:
                name, context = source.format, replace(context, earlier=source)
    return opened, FORMATS[name].probe(opened, context)


def _json_lines_beside_csv(file: SourceFile, context: ProbeContext) -> Opened | None:
    """Open JSON Lines as the UTF-8 that it is, where `csv.encoding` would have it turned into other text."""
    spec = context.spec
    if context.packing or spec.format == "csv" or can_be_cut(spec.csv.encoding):
        return None
    opened = open_source(file, spec.but(csv=spec.csv.but(encoding="utf-8")))
    if b"\0" in opened.start[:4]:  # JSON in UTF-8 has none
        return None
    return opened if is_json_lines(opened.start, file.uri) else None
