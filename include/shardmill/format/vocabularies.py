"""What a dataset stores of a vocabulary. See docs/internals/format.md."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from shardmill.documents import Document, File, digest, unless
from shardmill.spec.columns import FIRST_ID, Column


class Vocabulary(Document):
    """The values of one or more columns, in the order of their ids. It only ever grows at its end."""

    origin: str
    """Shared by all the states of one vocabulary, under whatever name. Starting afresh makes a new one."""
    type: Literal["string", "int64"]
    size: int = FIRST_ID
    """The number of ids, with those for missing and unknown. The files may hold later ones too."""
    sha256: str = ""
    """The hash of the file of values. It names the receipts of the work that was done with them."""
    parent: str = unless("")
    """The `sha256` of the state that it was appended to. Formats before 3 do not record it."""
    values: File | None = None
    """An Arrow file. None until the first rows are converted."""
    index: File | None = None
    """A hash table from value to id, which follows from the values."""

    def files(self) -> list[File]:
        return [file for file in (self.values, self.index) if file]

    def follows(self, earlier: "Vocabulary") -> bool:
        """Tell whether this is an earlier state itself, or was made by appending to it."""
        if self.origin != earlier.origin or self.size < earlier.size:
            return False
        return self.sha256 == earlier.sha256 or self.parent in ("", earlier.sha256)


def origin_of(name: str, base: int) -> str:
    """Identify the vocabulary that a build starts. `base` is the version that it was planned on."""
    return digest(name, base)


def by_column(columns: Iterable[Column], vocabularies: Mapping[str, Vocabulary]) -> dict[str, Vocabulary]:
    """Give the vocabulary of each column that has one. Several may have the same."""
    return {column.name: vocabularies[column.vocabulary_name] for column in columns if column.vocabulary}


class IdCounts(NamedTuple):
    """What a vocabulary made of one column of some rows."""

    size: int
    """The size of the vocabulary that gave the ids."""
    values: int
    """The number of values that were not missing."""
    unknown: int


class SlicedFile(File):
    """Values with their counts, or hashed keys, in slices that can be read and checked one by one."""

    columns: tuple[str, ...]
    """The vocabularies that its entries refer to by number."""
    slices: tuple[tuple[int, int], ...]
    """Where each slice ends, and its CRC32C."""


class SlicedIndex(Document):
    """A source's hashed keys, or its counts of the values that got no id, which later builds go by."""

    files: tuple[SlicedFile, ...]


class Piece(NamedTuple):
    """What a reducer found for some rows: a run of bytes in a file."""

    path: str
    begin: int
    end: int
    crc32c: int


class MergedFile(SlicedFile):
    """Copies of several sources' records. Each slice starts with an int64 a member: the bytes of its run."""

    members: tuple[str, ...]
    """The paths of those sources' `SlicedIndex` files."""


class MergedIndex(Document):
    files: tuple[MergedFile, ...]
