"""The few things that shardmill asks of a place that holds files."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import google_crc32c

from shardmill.errors import NotFoundError, ShardmillError, SourceChangedError
from shardmill.storage.checksums import OtherChecksum

Data = bytes | memoryview


def spelled_crc32c(data: Data) -> str:
    """Give the CRC32C as buckets spell it."""
    return base64.b64encode(google_crc32c.value(data).to_bytes(4)).decode()


def not_there(uri: str, generation: str | None) -> ShardmillError:
    """Make the error for a read that finds no such file, or not the generation that it names."""
    if generation is None:
        return NotFoundError(f"{uri} does not exist.")
    return SourceChangedError(f"{uri} changed while it was being read. Run again to take it as it is now.")


@dataclass(frozen=True, slots=True)
class Entry:
    """A file as a listing shows it. Size and checksum are of the stored bytes, never unpacked."""

    uri: str
    size: int
    generation: str
    """Differs for each upload of a name, and has no order. Any `@` and what follows tell only the time."""
    modified: float
    """When its bytes were written, in seconds since 1970. A change of metadata does not move it.

    S3 gives whole seconds.
    """
    crc32c: int | None = None
    """None where the store keeps no checksum, or where a listing leaves it out: see `with_checksums`."""
    other_checksum: OtherChecksum | None = None
    """What S3 may have in its place."""

    @classmethod
    def of_folder(cls, uri: str) -> "Entry":
        """Stand for a folder in a listing that does not enter it. Its URI ends with a slash."""
        return cls(uri, size=0, generation="", modified=0)

    @property
    def is_folder(self) -> bool:
        return self.uri.endswith("/")


class Store(Protocol):
    """Files by URI. Safe to use from several threads. A failure is a `StorageError`.

    A write is atomic and durable: a reader sees all of it or none, and it survives a power cut.
    """

    is_remote: bool
    """True for a bucket, which every machine reaches, which keeps checksums, and whose files appear whole.

    False for a disk, which can fill up, and shows another program's file while it is being written.
    """
    has_folders: bool
    """True where a name cannot be both a file and the folder of other files."""
    read_size: int
    """How many bytes to ask for at a time when streaming a file: enough to hide the store's latency."""
    parallel_requests: int
    """How many requests to keep in flight to hide the store's latency."""

    def resolve(self, uri: str) -> str:
        """Follow every link in a URI. Two URIs name one file if they resolve alike."""

    def stat(self, uri: str) -> Entry | None:
        """Describe a file, or give None if there is none."""

    def list(self, prefix: str, *, deep: bool = True) -> Iterator[Entry]:
        """List every file whose URI starts with the prefix, in order of URI.

        Without `deep`, one entry for their folder stands for those that have another slash after the prefix.
        Links are followed, except those that lead in a circle, so a file can appear under several URIs.
        """

    def read(self, uri: str, start: int = 0, stop: int | None = None, generation: str | None = None) -> bytes:
        """Read the stored bytes from `start` up to `stop` or the file's end.

        Raises `SourceChangedError` if the generation is given and can no longer be read, and
        `NotFoundError` if none is given and there is no such file.
        """

    def create(self, uri: str, data: Data) -> bool:
        """Write the file only if there is none. True if it now holds these bytes, whoever wrote them."""

    def put(self, uri: str, data: Data) -> None:
        """Write the file, whether or not there is one."""

    def update(self, uri: str, change: Callable[[bytes | None], bytes | None]) -> None:
        """Replace the content (None if absent) with `change`'s result, with no other update in between.

        `change` returns None to leave the file alone, and may be called more than once.
        """

    def delete(self, uri: str) -> None:
        """Delete the file if it exists."""
