"""A source file, and the way its text is read."""

from typing import Literal

from shardmill.documents.base import Document, digest, unless

SourceFormatName = Literal["csv", "parquet", "jsonl"]
WHITESPACE = "whitespace"
"""In place of a delimiter: any run of spaces and tabs."""


def source_id(uri: str, generation: str) -> str:
    return digest(uri, generation)[:16]


class SourceFile(Document):
    """One generation of one file."""

    uri: str
    generation: str
    """A bucket object's generation; for a local file, its size and modification time."""
    bytes: int
    crc32c: int | None = None

    @property
    def id(self) -> str:
        return source_id(self.uri, self.generation)

    def file_only(self) -> "SourceFile":
        """Give a copy without the fields that a subclass adds."""
        return SourceFile(uri=self.uri, generation=self.generation, bytes=self.bytes, crc32c=self.crc32c)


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
