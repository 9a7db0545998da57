"""Choosing rows: what a spec can ask for, and what a dataset records of the keys that `unique` has seen."""

from typing import Literal

from pydantic import Field

from shardmill.documents.base import Document, File, Setting, unless

Reason = Literal["if_missing", "where", "unique", "downsample"]
"""Why a good row is dropped, in the order in which a row meets these settings."""
Made = Literal["weight", "source", "offset"]
"""The columns that come neither from a cell nor from an expression."""
LINEAGE: dict[str, Made] = {"_source": "source", "_offset": "offset"}
KeyFloats = Literal["shortest", "shortest_in_parquet", "as_read"]
"""Which float32s of a key are hashed as their shortest spellings. Keys that are stored fix the choice."""


class DownsampleSpec(Setting):
    """Keep only a share of some rows, and add the weight that makes up for the others."""

    where: str | None = None
    """A DuckDB SQL condition for the rows that are thinned. By default, all."""
    keep: float = Field(ge=1e-9, le=1)
    """The share of them to keep."""
    weight: str = Field(default="weight", min_length=1)
    """The name of a new float32 column: `1 / keep` for a row that was thinned, and 1 for any other."""
    splits: tuple[str, ...] = Field(default=("train",), min_length=1)
    """The splits that are thinned."""


class Uniqueness(Document):
    """The key that no two rows should share."""

    key: tuple[str, ...]
    """Its columns, ordered by name."""
    drops: bool = True
    """False if only a gate asks for it, so that duplicates are counted and kept."""
    floats: KeyFloats = "shortest"


class Claims(Document):
    """The keys that a source's rows have, and what became of those that an earlier row had too."""

    key: tuple[str, ...]
    index: File
    """A `SlicedIndex` of files of hashed keys."""
    reading: str
    """A digest of the settings that gave its rows and can change without a rebuild."""
    duplicates: int = 0
    first_duplicate: int | None = unless(None)
    """The offset of the first of them."""
    lost_to: tuple[str, ...] = unless(())
    """The ids of the other sources that hold the first rows of its dropped duplicates."""


class Claimant(Document):
    """A source's place in the order that decides which row of a key stands."""

    source: str
    uri: str
    arrived_in: int
    index: File | None = None
    """The index of its `Claims`. None if this build converts the source, and so finds its keys."""

    @property
    def rank(self) -> tuple[int, str]:
        return self.arrived_in, self.uri


class Duplicates(Document):
    """The offsets of some duplicates of one unit: a slice of a file of little-endian int64s."""

    path: str
    start: int
    count: int
    sha256: str
    """The `digest` of those bytes. It checks them, and goes into the name of the unit's receipt."""


DuplicatesByUnit = dict[int, tuple[Duplicates, ...]]
