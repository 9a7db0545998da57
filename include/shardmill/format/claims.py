"""What a dataset records of the keys that `unique` has seen."""

from typing import Literal

from shardmill.documents import Document, File, unless
from shardmill.format.vocabularies import Piece

KeyFloats = Literal["shortest", "shortest_in_parquet", "as_read"]
"""Which float32s of a key are hashed as their shortest spellings. Keys that are stored fix the choice."""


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


DuplicatesByUnit = dict[int, tuple[Piece, ...]]
"""The offsets of each unit's duplicates, as little-endian int64s."""
