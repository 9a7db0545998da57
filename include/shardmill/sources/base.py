"""Defines what every source format provides: a probe of a file, and a reader of its ranges."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable, Starts
from shardmill.format.manifest import Manifest
from shardmill.format.receipts import Span
from shardmill.format.recipe import Field, Recipe
from shardmill.format.sources import Dialect, Packing, Source
from shardmill.sources.packing.stored import Stored
from shardmill.sources.pinned import Tally
from shardmill.sources.records import Records
from shardmill.spec.spec import Spec
from shardmill.storage.checksums import OtherChecksum


@dataclass(frozen=True)
class Hints:
    """What the files that came with a source say about it."""

    numbers: Dialect | None = None
    """A dialect whose decimal mark and thousands separator rest on evidence."""
    part: SourceTable | None = None
    """How the other parts of its export are read."""
    first_lines_differ: bool = False
    """Whether no two parts start with the same names, so that those may be rows."""


@dataclass(frozen=True)
class ProbeContext:
    """Holds what a probe may use, besides the file itself."""

    spec: Spec
    published: Manifest | None = None
    """The version whose sources decide what is ambiguous in this one."""
    hints: Hints = Hints()
    packing: Packing | None = None
    """The file's packing, once that has an unpacked copy."""
    before_growing: Callable[[], object] | None = None
    """Called before the probe takes more memory than usual, as very long records need."""
    brief: bool = False
    """Whether a few records will do, the first and the last among them. The dialect must be the same."""
    earlier: Source | None = None
    """How a Parquet or JSON Lines file was read before, if it is converted again and must give the same."""


class Probe(Protocol):
    """Holds how a file is read, and samples of its records."""

    table: SourceTable
    """It has no names if the file is empty."""
    is_brief: bool = False
    """Whether it has far fewer records than it would without `ProbeContext.brief`."""

    def read(self, table: SourceTable, recipe: Recipe) -> tuple[list[Records], list[Records]]:
        """Read the first records, whose start is certain, and samples from all over the rest, if any.

        `table` has the dataset's names by now.
        """

    def check(self, sampled: Sequence[Records], spec: Spec) -> None:
        """Raise if a sampled record is sound, but may be no row of data."""
        return

    def notes(self, sampled: Sequence[Records], fields: Sequence[Field], spec: Spec) -> Iterator[str]:
        """Say what the owner should know about how the file is read. The caller adds its name."""


class FatalRecordError(DataError):
    """A fault that refuses the source whatever the budget for bad rows, such as an unclosed quote."""

    def __init__(self, reason: str, text: str = "", skipped: int = 0, lines: int = 0) -> None:
        """The fault lies `skipped` bytes and so many lines past the start of the records being read."""
        super().__init__(reason)
        self.text, self.skipped, self.lines = text, skipped, lines


class OpenSpan:
    """The records that start in one range. They are read as `records` is iterated."""

    records: Iterator[Records]
    """They are typed, but not transformed. A `DataError` from here refuses the source."""

    def __init__(self, start: int, other: OtherChecksum | None = None, stream: Stored | None = None) -> None:
        self.start, self._stream = start, stream
        self.tally = Tally(other, start)
        """Of the bytes of the records so far. It stays empty in a format that is not cut by bytes."""

    def as_stored(self, span: Span) -> Span:
        """Give a span its checksums. A stream's is measured in its stored bytes, which the proof goes by."""
        tally = self._stream.tally if self._stream else self.tally
        span = span._replace(crc32c=tally.crc32c, share=tally.share)
        return span._replace(start=0, stop=tally.stop) if self._stream else span


class RangeReader(Protocol):
    """Reads the ranges of one source by one recipe."""

    def fetch(self, index: int, starts: Starts) -> Any:
        """Download what `open` starts from, or give None if the range is proven empty. Safe in a thread."""

    def open(self, fetched: Any) -> OpenSpan | None:
        """Find the range's first record. None if no record starts in the range."""

    def check_one_table(self, records: Records) -> None:
        """Raise if rows whose cells have been checked show that the file is no single table."""
