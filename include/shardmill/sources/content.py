"""Reads a source by offset: the file's own bytes, or its unpacked text."""

from collections.abc import Iterator
from dataclasses import dataclass

from shardmill.documents.plans import SourceTable
from shardmill.documents.sources import Packing, SourceFile
from shardmill.sources import pinned
from shardmill.sources.packing import copies
from shardmill.storage import store_for


@dataclass(frozen=True)
class Content:
    """Reads from any byte, unless it is a `stream`."""

    file: SourceFile
    packing: Packing | None = None

    @classmethod
    def of(cls, table: SourceTable) -> "Content":
        return cls(table.file, table.packing)

    @property
    def stream(self) -> bool:
        return self.packing is not None and self.packing.unpacked is None

    @property
    def size(self) -> int:
        return ((self.packing and self.packing.unpacked) or self.file).bytes

    @property
    def parallel_requests(self) -> int:
        return store_for(((self.packing and self.packing.unpacked) or self.file).uri).parallel_requests

    def read(self, start: int, stop: int) -> bytes:
        """Read exactly these bytes, as far as there are any."""
        if self.packing:
            return copies.read(self.file, self.packing, start, stop)
        return pinned.read(self.file, start, stop)

    def pieces(self, start: int, needed: int, end: int) -> Iterator[bytes]:
        """Give the bytes from `start` to `end`: read ahead up to `needed`, and after that only on demand."""
        return pinned.pieces_of(self.read, self.parallel_requests, start, needed, end)
