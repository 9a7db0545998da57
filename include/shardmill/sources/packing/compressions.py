"""The table of compressions. Each opens a source's stored bytes as one file of plain bytes, or as several."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Literal, NamedTuple, cast

import pyarrow as pa
from isal import igzip, isal_zlib

from shardmill.errors import DataError
from shardmill.format.sources import Packing
from shardmill.messages import quoted
from shardmill.sources.packing.stored import Stored

_ENCRYPTED = 0x1
"""The flag of an encrypted zip member."""
_DAMAGE = (EOFError, OSError, ValueError, isal_zlib.error, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
"""What the libraries raise for bad bytes. A failed read of the store is none of these."""


class Member(NamedTuple):
    name: str
    """For messages only. It is never used as a path."""
    file: IO[bytes]


@dataclass(frozen=True)
class Compression:
    name: Literal["gzip", "zstd", "zip"]
    title: str
    signature: bytes
    """A pattern for a file's first bytes."""
    members: Callable[[Stored, Packing], Iterator[Member]]
    limited: bool = True
    """Whether the unpacked size has a limit even if the spec sets none."""


def _gzip(stored: Stored, _packing: Packing) -> Iterator[Member]:
    yield Member("", igzip.open(stored))


def _zstd(stored: Stored, _packing: Packing) -> Iterator[Member]:
    yield Member("", pa.CompressedInputStream(pa.PythonFile(stored, "r"), "zstd"))


def _zip(stored: Stored, packing: Packing) -> Iterator[Member]:
    archive = open_archive(stored)
    for info in map(archive.infolist().__getitem__, packing.members):
        if info.flag_bits & _ENCRYPTED:
            raise DataError(f"its member {quoted(info.filename)} is encrypted. Upload it without a password.")
        try:
            file = archive.open(info)
        except NotImplementedError:
            raise DataError(
                f"its member {quoted(info.filename)} is packed by a method that cannot be read, such as "
                "Deflate64. Upload the file itself, or gzip it."
            ) from None
        yield Member(info.filename, file)
    stored.check_rest()


def open_archive(stored: Stored) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(cast(IO[bytes], _LeftOpen(stored)))
    except NotImplementedError as error:
        raise zipfile.BadZipFile(error) from None


class _LeftOpen(io.BufferedReader):
    """Gives as many bytes as are asked for, and leaves the file open for whoever wants its checksum."""

    def close(self) -> None:
        pass


COMPRESSIONS = {
    one.name: one
    for one in (
        Compression("gzip", "gzip", rb"\x1f\x8b", _gzip, limited=False),
        # The second form is a frame to skip, with which pzstd starts.
        Compression("zstd", "Zstandard", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _zstd),
        Compression("zip", "zip", rb"PK\x03\x04|PK\x05\x06", _zip),
    )
}


def compression_of(start: bytes) -> Compression | None:
    return next((one for one in COMPRESSIONS.values() if re.match(one.signature, start)), None)


def members(stored: Stored, packing: Packing) -> Iterator[Member]:
    if packing.compression is None:
        return iter([Member("", _LeftOpen(stored))])
    return COMPRESSIONS[packing.compression].members(stored, packing)


@contextmanager
def explaining_damage(packing: Packing) -> Iterator[None]:
    """Turn a library's complaint into a `DataError`, which the caller starts with the file's name."""
    try:
        yield
    except _DAMAGE as error:
        title = COMPRESSIONS[packing.compression].title if packing.compression else "stored"
        raise DataError(f"its {title} data is damaged or cut short ({error}). Upload it again.") from None
