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

from backports import zstd
from isal import igzip, isal_zlib

from shardmill.errors import DataError
from shardmill.format.sources import Packing
from shardmill.machine import usable_memory
from shardmill.messages import quoted
from shardmill.sources.packing.stored import Stored
from shardmill.spec.spec import MiB

_ENCRYPTED = 0x1
"""The flag of an encrypted zip member."""
_DAMAGE = (
    EOFError,
    OSError,
    ValueError,
    isal_zlib.error,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zstd.ZstdError,
)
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
    options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _zstd_window_bits()}
    yield Member("", cast(IO[bytes], zstd.ZstdFile(stored, options=options)))


def _zstd_window_bits() -> int:
    """Allow the largest window that `zstd --long` has, as far as half of the memory holds it."""
    return min((usable_memory() // 2).bit_length() - 1, 31)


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
        if isinstance(error, zstd.ZstdError) and "too much memory" in str(error):
            most = 2 ** _zstd_window_bits() // MiB
            raise DataError(
                f"it is packed with a Zstandard window of over {most:,} MiB, which is too much for this "
                "machine's memory. Pack it again without zstd's option --long."
            ) from None
        title = COMPRESSIONS[packing.compression].title if packing.compression else "stored"
        raise DataError(f"its {title} data is damaged or cut short ({error}). Upload it again.") from None
