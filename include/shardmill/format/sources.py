"""A source file, the way its text is read, and what a version records of it."""

from collections.abc import Collection
from functools import lru_cache
from typing import Literal

from shardmill.documents import Document, File, digest, unless
from shardmill.format.claims import Claims
from shardmill.format.events import Events
from shardmill.format.vocabularies import IdCounts
from shardmill.storage.checksums import OtherChecksum

_FIGURES = ("bytes", "data_bytes", "ranges", "records", "rows", "rejected_rows")
DROPPED_BY = "dropped by "
MOST_EXAMPLES = 3
SHOWN_DIGITS = 8
"""People are shown so much of a lookup table's digest."""


@lru_cache(maxsize=1024)
def source_id(uri: str, generation: str) -> str:
    return digest(uri, generation)[:16]


def table_digest(file: File) -> str:
    """Give the digest of a stored lookup table, with which its file's name starts."""
    return file.path.rpartition("/")[2].partition("-")[0]


class SourceFile(Document):
    """One generation of one file."""

    uri: str
    generation: str
    """An object's generation, or in S3 its ETag and time; a local file's size and modification time."""
    bytes: int
    crc32c: int | None = None
    other_checksum: OtherChecksum | None = unless(None)
    """What its store has in place of a CRC32C. A published source has the CRC32C of the bytes read."""

    @property
    def id(self) -> str:
        return source_id(self.uri, self.generation)

    def file_only(self) -> "SourceFile":
        """Give a copy without the fields that a subclass adds."""
        return SourceFile(**{name: getattr(self, name) for name in SourceFile.model_fields})


class Dialect(Document):
    """Every choice made in reading a source. The fields are the spec's `csv` settings; "" is none.

    In Parquet, `row_names` says that the index in pandas' metadata is a column.
    """

    delimiter: str = ","
    quote: str = '"'
    escape: str = ""
    encoding: str = "utf-8"
    header: bool = True
    skip_rows: int = 0
    skip_footer: int = 0
    comment: str = ""
    trim: bool = True
    pad_short_rows: bool = False
    skip_empty_rows: bool = False
    decimal: Literal[".", ","] = "."
    thousands: str = ""
    missing: tuple[str, ...] = ()
    header_rows: int = unless(1)
    units_row: bool = unless(False)
    row_names: bool = unless(False)
    escape_sequences: bool = unless(False)
    cr_ends_line: bool = unless(True)


class Unpacked(Document):
    """A copy of a packed source's text, in pieces of one size. It lasts until the source is published."""

    uri: str
    """A piece's name is this, a hyphen and its number."""
    bytes: int
    crc32c: int
    stored_crc32c: int
    """The checksum of the packed bytes that it was made from."""


class Packing(Document):
    """How to get the text of a source whose stored bytes are something else."""

    compression: Literal["gzip", "zstd", "zip"] | None = None
    encoding: str | None = None
    """An encoding that cannot be cut at any byte, and so is turned into UTF-8."""
    limit: int | None = None
    """The most bytes that it may unpack to."""
    members: tuple[int, ...] = ()
    """The members of a zip archive that are read, by their places in its directory."""
    header_bytes: int = 0
    footer_lines: int = 0
    """Every member has these. The text has only the first member's header and the last one's footer."""
    unpacked: Unpacked | None = None


class CsvColumns(Document):
    """The cells of a record in some CSV sources."""

    delimiter: str
    names: tuple[str, ...]


class Matches(Document):
    """What one lookup found for some rows."""

    rows: int = 0
    """Those that were looked up. Some may then have been dropped."""
    unmatched: int = 0
    examples: tuple[str, ...] = unless(())
    """A few of the keys that found nothing."""

    @property
    def described(self) -> str:
        """Finish a sentence that starts with the lookup."""
        examples = f" (such as {', '.join(self.examples)})" if self.examples else ""
        return f"finds nothing for {self.unmatched:,} of {self.rows:,} rows{examples}"

    def plus(self, rows: int, unmatched: int, examples: tuple[str, ...]) -> "Matches":
        examples = tuple(sorted({*self.examples, *examples}))[:MOST_EXAMPLES] if examples else self.examples
        return Matches(rows=self.rows + rows, unmatched=self.unmatched + unmatched, examples=examples)


class Joined(Matches):
    """The table that a source's rows were joined with, and what they found."""

    table: File

    @property
    def id(self) -> str:
        return table_digest(self.table)

    @property
    def short_id(self) -> str:
        return self.id[:SHOWN_DIGITS]


class Source(SourceFile):
    """A source that a version holds, with the proof that nothing of it was lost."""

    key: str
    """Its id, as shards refer to it."""
    unchecked: bool = unless(False)
    """Whether its bucket gave no checksum that the bytes could be checked against."""
    rows: int
    rejected_rows: int
    dropped: dict[str, int] = {}
    """Good rows that were left out, by the setting that asked for it."""
    first_dropped: dict[str, int] = unless({})
    """The offset of the first of each. Its text is not kept, since it may be private."""
    records: int
    """What the scanner counted: always the sum of `rows`, `rejected_rows` and `dropped`."""
    ranges: int
    data_bytes: int
    """The bytes that its ranges covered: all but titles, header and footer."""
    format: str = unless("csv")
    revision: int = unless(0)
    """Which revision of that format's rules read it. Converting it again goes by the same."""
    dialect: Dialect
    """If the source is not CSV, only `missing` and `row_names` mean anything."""
    added_in: int
    arrived_in: int | None = unless(None)
    """If it has been converted again: the version that first had it."""
    settings: str | None = None
    """The `value_settings` of the version that added it. None in format 1."""
    rejects: File | None = None
    """An index of its rejects."""
    statistics: File | None = None
    ids: dict[str, IdCounts] = unless({})
    """By the name of each column that has a vocabulary."""
    counts: File | None = unless(None)
    """A `SlicedIndex`."""
    claims: Claims | None = unless(None)
    """If it was converted with `unique`, or with a gate on that."""
    lookups: dict[str, Joined] = unless({})
    events: Events | None = unless(None)
    """If it was converted with `history`, and has rows with a key and a time."""
    thinned_by_place: bool = unless(False)
    """Whether `downsample` gave each row its own chance."""

    @property
    def indexes(self) -> list[File]:
        """Its files that name further files."""
        of_events = (self.events.index, self.events.tail) if self.events else ()
        return [
            file
            for file in (self.rejects, self.counts, self.claims and self.claims.index, *of_events)
            if file
        ]

    @property
    def rank(self) -> tuple[int, str]:
        """Of the rows that share a `unique` key, the one in the source of the lowest rank stands."""
        return self.arrived_in or self.added_in, self.uri

    def lost_to_any(self, keys: Collection[str]) -> bool:
        """Tell whether `unique` dropped some of its rows in favour of a source with one of these ids."""
        return self.claims is not None and any(key in keys for key in self.claims.lost_to)

    @property
    def has_good_rows(self) -> bool:
        """Whether any of its rows were stored or dropped. Both rest on the spec and on the columns' types."""
        return bool(self.rows or self.dropped)

    @property
    def adds_up(self) -> bool:
        return self.records == self.rows + self.rejected_rows + sum(self.dropped.values())

    def figures(self) -> dict[str, int]:
        """Give the counts whose sums over all sources a folded manifest can tell without a side file."""
        dropped = {DROPPED_BY + reason: rows for reason, rows in self.dropped.items()}
        return {name: getattr(self, name) for name in _FIGURES} | dropped
