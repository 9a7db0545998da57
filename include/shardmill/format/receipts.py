"""What workers and steps report: receipts, and the documents that are made from them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardmill.documents import Document, File, unless
from shardmill.format.claims import Claims, DuplicatesByUnit
from shardmill.format.cuts import Starts
from shardmill.format.events import BlocksByUnit, EventFile, Events
from shardmill.format.manifest import Shard
from shardmill.format.plans import Refusal
from shardmill.format.recipe import Recipe
from shardmill.format.sources import Matches, Source
from shardmill.format.vocabularies import IdCounts, SlicedFile

UNFINISHED = -1
BYTES_PER_SLICE, BYTES_PER_FILE = 2**22, 2**25
"""About how much of `Parsed` rows one request to a bucket reads, and how much one writes."""


class Span(NamedTuple):
    """The lines that start in one range. A range in which none starts has no span."""

    start: int
    stop: int
    """The start of the next line, or `UNFINISHED` after a fault that ended the scan."""
    crc32c: int
    lines: int
    records: int
    rejects: int
    share: int = 0
    """In its source's `other_checksum`."""


class Place(Document):
    """Where a record is. Its line is known only once all earlier ranges are counted."""

    offset: int
    span: int
    """The start of the span that holds it."""
    line: int
    """The lines before it in that span."""


class Reject(Place):
    reason: str
    text: str


class Cause(Document):
    """One reason for bad rows, with the first of them."""

    count: int
    first: Reject
    advice: str
    from_expression: bool = unless(False)
    """Whether it rests on an expression, and so on types that may be only guessed."""


class CellExample(Place):
    """The first cell of some kind in a field."""

    field: int
    kind: int
    text: str


class Findings(Document):
    """Evidence about some records. Findings merge, in any order, into the findings of them all."""

    kinds: tuple[int, ...] = ()
    """Per field: the kinds of cell in accepted rows."""
    numbers: tuple[int, ...] = ()
    others: tuple[int, ...] = ()
    """Per field: how many cells are numbers, and how many are neither numbers nor missing."""
    dates: dict[int, int] = {}
    """By field: how many of those others are dates."""
    examples: tuple[CellExample, ...] = ()
    causes: dict[str, Cause] = {}
    dropped: dict[str, int] = unless({})
    """Good rows that were left out, by reason."""
    first_dropped: dict[str, int] = unless({})
    """The offset of the first of each."""
    lookups: dict[str, Matches] = unless({})
    multiline_records: int = 0
    empty_rows: int = 0
    warning: str = unless("")
    """A note on something that may have been misread."""
    fatal: Reject | None = None
    """What stopped the scan."""


class Parsed(Document):
    """The good rows of a unit, which a first pass keeps for the later ones."""

    files: tuple[SlicedFile, ...]
    dropped: dict[str, int]
    """The rows that were dropped before they could be kept, by reason."""
    first_dropped: dict[str, int] = unless({})


class UnitOutput(Document):
    unit: int
    receipt: str
    """The path of its receipt."""
    spans: tuple[Span, ...]
    findings: Findings
    shards: tuple[Shard, ...] = ()
    samples: tuple[Shard, ...] = ()
    rejects: tuple[File, ...] = ()
    written_rejects: int = 0
    counts: tuple[SlicedFile, ...] = unless(())
    """The counts of the values that got no id."""
    ids: dict[str, IdCounts] = unless({})
    key_files: tuple[SlicedFile, ...] = unless(())
    """The hashed `unique` keys of its rows."""
    event_files: tuple[EventFile, ...] = unless(())
    parsed: Parsed | None = unless(None)
    """Its files are not among `files`, since the source can always stand in for them."""

    def files(self) -> tuple[File, ...]:
        stored = (file for shard in (*self.shards, *self.samples) for file in shard.files())
        return (*stored, *self.rejects, *self.counts, *self.key_files, *self.event_files)


class Receipt(Document):
    """A unit is done."""

    output: UnitOutput
    findings: tuple[Findings, ...]
    """One per span, so that those after a wrong start can be left out. None are needed after a first pass."""

    def files(self) -> tuple[File, ...]:
        return self.output.files()


class TaskReport(Document):
    source: str
    outputs: tuple[UnitOutput, ...]
    statistics: File | None = None
    """The statistics of the rows in these outputs, unless they are in the report's pool."""


class PooledStatistics(Document):
    """The statistics of some whole sources, merged into one file."""

    sources: tuple[str, ...]
    file: File


class Report(Document):
    """A part is done: its receipts, merged so that later steps read one document per worker."""

    tasks: tuple[TaskReport, ...]
    pool: PooledStatistics | None = None

    def files(self) -> Iterator[File]:
        for task in self.tasks:
            yield from (file for output in task.outputs for file in output.files())
            yield from filter(None, [task.statistics])
        if self.pool:
            yield self.pool.file


class ShareReport(Document):
    """A `Share` is done."""

    done: tuple[int, ...] = ()
    """The buckets that its worker finished."""

    def files(self) -> Sequence[File]:
        """List the files that it names. It counts only while they are whole."""
        raise NotImplementedError


class Correction(Document):
    """What reconciling found for a source in which a start was guessed wrong."""

    starts: Starts
    spans: tuple[Span, ...]
    """The true spans of the ranges in `starts`."""
    findings: Findings
    """The findings of the whole source."""


class TextEvidence(Document):
    """What a build's cells say about a text column whose type is not declared."""

    sources: tuple[str, ...] = ()
    """The ids of the first few sources that need it to be text."""
    looks_typed: bool = False
    """Whether most cells are numbers or dates."""
    codes: bool = False
    """Whether some cells are codes, such as 007."""


class Settlement(Document):
    """A build's final types, the sources that can be published, and the reports that will hold them."""

    recipe: Recipe
    sources: tuple[str, ...]
    reports: tuple[str, ...]
    refused: tuple[Refusal, ...]
    notes: tuple[str, ...]
    texts: dict[str, TextEvidence] = {}
    claims: dict[str, Claims] = unless({})
    duplicates: dict[str, DuplicatesByUnit] = unless({})
    """Both by source id, once duplicates have been found."""
    events: dict[str, Events] = unless({})
    results: dict[str, BlocksByUnit] = unless({})
    """Both by source id, once the rows have their history."""


class Proven(Document):
    """What validation vouches for, ready to be published."""

    sources: tuple[Source, ...]
    shards: tuple[Shard, ...]
    samples: tuple[Shard, ...]
    pools: tuple[PooledStatistics, ...] = ()
    """The statistics of the sources that have no file of their own."""


class Index(Document):
    """What all of a source's `indexes` have in common."""

    files: tuple[File, ...]


class RejectIndex(Index):
    """A source's rejects: files of one `Reject` per line, and the line on which each span starts."""

    first_lines: dict[int, int]
