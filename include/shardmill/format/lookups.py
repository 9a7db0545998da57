"""Lookup tables as a dataset stores them, and how a recipe joins rows with them."""

from shardmill.documents import Document, File
from shardmill.format.sources import SHOWN_DIGITS, SourceFile, table_digest
from shardmill.spec.columns import Column


class LookupTable(Document):
    """One state of a lookup's table."""

    file: File
    rows: int
    columns: tuple[Column, ...]
    """The columns that rows take from it, under the table's own names."""
    sources: tuple[SourceFile, ...]
    """The files that it was read from."""
    reading: str
    """A digest of the settings that it was read by."""

    @property
    def id(self) -> str:
        return table_digest(self.file)

    @property
    def short_id(self) -> str:
        return self.id[:SHOWN_DIGITS]


class Lookup(Document):
    """A lookup of the spec, fitted to a dataset's columns."""

    name: str
    folder: str
    """The URI of the dataset that holds the table."""
    file: File
    by: tuple[str, ...]
    """The fields that hold the key, and with `as_of` then the time."""
    taken: dict[str, str]
    """The table's name for each column that it adds."""
    delay: int
    within: int
    """Both in microseconds."""

    @property
    def id(self) -> str:
        return table_digest(self.file)
