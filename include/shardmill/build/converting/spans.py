"""The loop over a source's records: a format yields them, and they are transformed, tallied and written."""

from collections.abc import Callable
from typing import Any

from shardmill.errors import DataError
from shardmill.format.cuts import Cut
from shardmill.format.receipts import Findings, Span
from shardmill.format.recipe import Recipe
from shardmill.schema.findings import FindingsCollector, watched_kinds
from shardmill.sources.formats import format_of
from shardmill.sources.records import Records
from shardmill.transforms.pipeline import Keeper, Transforms

Write = Callable[[Records, FindingsCollector], None]
"""Takes transformed records. The collector knows where they stand, and makes their rejects."""


class SpanConverter:
    """Converts the ranges of one source by one recipe."""

    def __init__(self, cut: Cut, recipe: Recipe, transforms: Transforms) -> None:
        self._reader = format_of(cut.table).range_reader(cut, recipe)
        self._transforms, self._watched = transforms, watched_kinds(recipe.fields)
        self.fetch = self._reader.fetch

    def convert(
        self, fetched: Any, write: Write | None = None, keeper: Keeper | None = None
    ) -> tuple[Span, Findings] | None:
        """Convert a range that `fetch` gave. None if no record starts in it."""
        opened = self._reader.open(fetched)
        if opened is None:
            return None
        collector = FindingsCollector(self._transforms, opened.start, self._watched)
        try:
            for records in opened.records:
                self._convert_records(records, collector, write, keeper)
                del records  # or two long records would be in memory at once
        except DataError as error:
            span, findings = collector.stopped(error)
        else:
            span, findings = collector.span(), collector.findings()
        return opened.as_stored(span), findings

    def _convert_records(
        self, records: Records, collector: FindingsCollector, write: Write | None, keeper: Keeper | None
    ) -> None:
        pieces = self._transforms.apply(records, keeper)
        self._reader.check_one_table(records)
        for piece in pieces:
            collector.observe(piece)
            if write:
                write(piece, collector)
            collector.advance(piece)
