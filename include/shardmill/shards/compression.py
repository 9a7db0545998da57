"""The one table of compressions for shards. Each is a class that owns its suffix, packing and unpacking."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Protocol

from isal import igzip, igzip_lib

from shardmill.errors import FormatError

UNPACKED_AT_ONCE = 2**20
"""The most bytes in one unpacked piece, so that a shard that packs very well does not fill the memory."""


class Unpacking(Protocol):
    """An unpacker whose state can be copied, as zlib's is."""

    @property
    def eof(self) -> bool: ...

    @property
    def unconsumed_tail(self) -> bytes: ...

    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...

    def copy(self) -> "Unpacking": ...


class Compressor(Protocol):
    """One value of `output.compression`."""

    suffix: str
    """What follows the layout's suffix in a shard's name."""
    changes_bytes: bool
    """Whether packing does anything. If so, a new shard is unpacked again to prove it."""

    def pack(self, plain: memoryview) -> bytes | memoryview:
        """Compress a whole shard. The same bytes must always give the same result."""

    def unpack(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Decompress a shard that comes in pieces. Damage raises `FormatError`."""

    def unpacking(self) -> Unpacking:
        """Make an unpacker for `seeking`. It is asked for only if packing `changes_bytes`."""


class Uncompressed:
    suffix = ""
    changes_bytes = False

    def pack(self, plain: memoryview) -> memoryview:
        return plain

    def unpack(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        return iter(pieces)

    def unpacking(self) -> Unpacking:
        raise TypeError("An uncompressed shard is read by its offsets.")


class Gzip:
    suffix = ".gz"
    changes_bytes = True

    def pack(self, plain: memoryview) -> bytes:
        packed: bytes = igzip.compress(plain, compresslevel=1, mtime=0)
        return packed

    def unpack(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        unpacker = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
        try:
            for piece in pieces:
                while not unpacker.eof and (piece or not unpacker.needs_input):
                    yield unpacker.decompress(piece, UNPACKED_AT_ONCE)
                    piece = b""
        except igzip_lib.IsalError as error:
            raise FormatError(str(error)) from None

    def unpacking(self) -> Unpacking:
        return zlib.decompressobj(16 + zlib.MAX_WBITS)  # with gzip's header. ISA-L's cannot be copied.


COMPRESSORS: dict[str, Compressor] = {"none": Uncompressed(), "gzip": Gzip(), "packed": Uncompressed()}
"""Packed blocks are made by a codec of their own, and are then stored as they are."""


def compressor_named(name: str) -> Compressor:
    """Look up a compression. An unknown one raises `LookupError`."""
    if name not in COMPRESSORS:
        raise LookupError(f"There is no compression {name!r}. The compressions are {', '.join(COMPRESSORS)}.")
    return COMPRESSORS[name]
