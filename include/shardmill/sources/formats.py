"""The table of source formats. Only this and serving import from a format's folder."""

from dataclasses import replace

from shardmill.errors import FormatError
from shardmill.format.cuts import SourceTable
from shardmill.format.sources import SourceFile
from shardmill.sources.base import Probe, ProbeContext, SourceFormat
from shardmill.sources.csv.source_format import CsvFormat
from shardmill.sources.encodings import check_no_zeros
from shardmill.sources.jsonl.source_format import JsonLinesFormat
from shardmill.sources.opening import Opened, open_source
from shardmill.sources.packing.streams import can_be_cut
from shardmill.sources.parquet.source_format import ParquetFormat

FORMATS: dict[str, SourceFormat] = {
    "parquet": ParquetFormat(),
    "jsonl": JsonLinesFormat(),
    "csv": CsvFormat(),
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
    return opened if FORMATS["jsonl"].recognises(opened.start, file.uri) else None
