"""CSV as a source format."""

from collections.abc import Mapping, Sequence

from shardmill.errors import DataError
from shardmill.format.cuts import Cut, SourceTable
from shardmill.format.recipe import Recipe
from shardmill.format.sources import Dialect, SourceFile
from shardmill.sources import byte_ranges
from shardmill.sources.base import Hints, ProbeContext
from shardmill.sources.csv import parts
from shardmill.sources.csv.detect.preamble import Precedent
from shardmill.sources.csv.probe import CsvProbe, probe
from shardmill.sources.csv.ranges import CsvRangeReader
from shardmill.sources.opening import Opened


class CsvFormat:
    cut = staticmethod(byte_ranges.cut)
    unproven = staticmethod(byte_ranges.unproven)
    checksum = staticmethod(byte_ranges.checksum)

    def recognises(self, start: bytes, uri: str) -> bool:
        return True

    def probe(self, opened: Opened, context: ProbeContext) -> CsvProbe:
        return probe(opened, context.spec, _precedent(context), context.before_growing, brief=context.brief)

    def hints(
        self, tables: Sequence[SourceTable], refused: Mapping[SourceFile, DataError], context: ProbeContext
    ) -> Mapping[SourceFile, Hints]:
        if not tables:  # looking for a CSV source would read all of a folded history in another format
            return {}
        published = context.published.newest_dialect if context.published else None
        return parts.hints(tables, refused, first_build=published is None)

    def range_reader(self, cut: Cut, recipe: Recipe) -> CsvRangeReader:
        return CsvRangeReader(cut, recipe)


def _published_dialect(context: ProbeContext) -> Dialect | None:
    """Give the newest published dialect, unless it rests on a setting that the spec no longer has."""
    if not (published := context.published):
        return None
    stated = published.settings.csv.model_dump(exclude_unset=True, exclude_none=True)
    return None if any(getattr(context.spec.csv, key) is None for key in stated) else published.newest_dialect


def _precedent(context: ProbeContext) -> Precedent:
    published, hints, dialect = context.published, context.hints, _published_dialect(context)
    names = [*(column.name for column in published.columns), *published.source_columns] if published else []
    numbers, one_column = hints.numbers, False
    if published and dialect:
        has_floats = any(column.type.startswith("float") for column in published.columns)
        numbers = dialect if has_floats or parts.shows_number_style(dialect) else None
        one_column = len(published.source_columns) == 1
    if hints.part:
        # Only the published dialect says more about a header than one part can.
        header = dialect.header if dialect else hints.part.dialect.header
        dialect = hints.part.dialect.but(header=header)
        names += hints.part.names if header and not published else ()
    return Precedent(
        dialect,
        (*names, *context.spec.rename) if names else (),
        numbers,
        one_column,
        hints.first_lines_differ,
    )
