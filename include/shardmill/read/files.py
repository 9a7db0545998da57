"""A dataset's files as readers get them: from where they are stored, or from a local copy."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from shardmill.documents import File, checked_pieces, digest
from shardmill.errors import FormatError, NotFoundError
from shardmill.read.disk_cache import DiskCache
from shardmill.shards.layouts import LAYOUTS
from shardmill.storage import store_for

_CHECKED_WHOLE = tuple(
    suffix for layout in LAYOUTS.values() if not layout.checks_records for suffix in layout.suffixes
)
"""The suffixes of shards whose records have no checksums. One is checked before a row of it is given."""


@dataclass(frozen=True)
class Files:
    """Finds a dataset's files. It holds no client, so it can be sent to a loader's worker processes."""

    uri: str
    cache: DiskCache | None = None

    def locate(self, file: File) -> str:
        """Say where to read a file, having checked it whole if its records have no checksums."""
        uri = self.nearest(file)
        if uri == self.origin(file) and file.path.endswith(_CHECKED_WHOLE):
            deque(self._checked(file, uri), maxlen=0)
        return uri

    def nearest(self, file: File) -> str:
        """Say where to read a file. A local copy is checked each time, and fetched if absent or damaged."""
        if self.cache is None:
            return self.origin(file)
        copy = f"{self.cache.folder}/{digest(self.uri)}/{file.path}"
        self.cache.touch(copy)
        with suppress(NotFoundError, FormatError):
            deque(_checked(file, _pieces(copy, file.bytes)), maxlen=0)
            return copy
        fetched = self.cache.add(copy, file.bytes, self._checked(file, self.origin(file)))
        return copy if fetched else self.origin(file)

    def read(self, file: File) -> bytes:
        """Read a small file, whole and checked."""
        return b"".join(self._checked(file, self.nearest(file)))

    def read_range(self, file: File, uri: str, start: int, stop: int) -> bytes:
        """Read some bytes of a file at the place that was found for it, or at its origin if that is gone.

        A range that ends the file has one more byte if the file is longer than it should be.
        """
        stop += stop == file.bytes
        if self.cache and uri != self.origin(file):
            self.cache.touch(uri)
            with suppress(NotFoundError):  # another process needed the room
                return store_for(uri).read(uri, start, stop)
        try:
            return store_for(self.uri).read(self.origin(file), start, stop)
        except NotFoundError:
            raise NotFoundError(
                f"{self.origin(file)} does not exist. If gc expired this version, load a newer one."
            ) from None

    def stream(self, file: File, uri: str) -> Iterator[bytes]:
        """Read a file in pieces, at the place that was found for it."""
        step = store_for(uri).read_size
        return (self.read_range(file, uri, start, start + step) for start in range(0, file.bytes, step))

    def origin(self, file: File) -> str:
        """Say where a file is stored."""
        return f"{self.uri}/{file.path}"

    def _checked(self, file: File, uri: str) -> Iterator[bytes]:
        return _checked(file, self.stream(file, uri))


def _pieces(uri: str, size: int) -> Iterator[bytes]:
    """Read in pieces a file that should have this size. Of a longer one, at least one more byte is read."""
    store = store_for(uri)
    return (store.read(uri, at, at + store.read_size) for at in range(0, size + 1, store.read_size))


def _checked(file: File, pieces: Iterator[bytes]) -> Iterator[bytes]:
    fault = f"{file.path} is damaged: its size or checksum is not the manifest's."
    return checked_pieces(file, pieces, fault)
