"""A source's stored bytes as a file that the unpacking libraries can read."""

import io
from collections.abc import Iterator

from shardmill.format.sources import SourceFile
from shardmill.sources import pinned
from shardmill.sources.pinned import PIECE
from shardmill.spec.spec import KiB

_LEAST_READ, _READ_PER_POSITION = KiB, 8
"""Reads start small and grow, so that the position says closely how much a library has used."""


class Stored(io.RawIOBase):
    """Reads a source, and keeps a tally of the bytes fetched without a gap, for the proof."""

    def __init__(self, file: SourceFile, *, read_ahead: bool = True) -> None:
        self.file, self._read_ahead = file, read_ahead
        self._position, self.tally = 0, pinned.Tally(file.other_checksum)
        self._piece, self._piece_start = b"", 0
        self._following: Iterator[bytes] | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.file.bytes)[whence]
        if position < 0:
            raise OSError("a place before the file's start")
        self._position = position
        return position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self._position >= self.file.bytes:
            return 0
        if not 0 <= self._position - self._piece_start < len(self._piece):
            self._fetch(self._position - self._position % PIECE)
        at = self._position - self._piece_start
        size = min(len(buffer), len(self._piece) - at, max(self._position // _READ_PER_POSITION, _LEAST_READ))
        buffer[:size] = memoryview(self._piece)[at : at + size]
        self._position += size
        return size

    def check_rest(self) -> None:
        """Fetch whatever was passed over, so that the checksum is the whole file's."""
        while self.tally.stop < self.file.bytes:
            self._fetch(self.tally.stop)

    def _fetch(self, start: int) -> None:
        goes_on = start == self._piece_start + len(self._piece)
        if not (goes_on and self._read_ahead):
            self._following = None
        elif self._following is None:
            self._following = pinned.pieces(self.file, start, self.file.bytes, self.file.bytes)
        self._piece = (
            next(self._following) if self._following else pinned.read(self.file, start, start + PIECE)
        )
        self._piece_start = start
        if start == self.tally.stop:
            self.tally.add(self._piece)
