"""Gzip, the one compression of whole shards. Packed blocks are a codec, and are stored as they are."""

from collections.abc import Iterable, Iterator

import google_crc32c
from isal import igzip, igzip_lib

from shardmill.errors import FormatError

UNPACKED_AT_ONCE = 2**20
"""The most bytes in one unpacked piece, so that a shard that packs very well does not fill the memory."""


def gzipped(plain: memoryview, crc32c: int) -> bytes:
    """Compress a shard, always to the same bytes, and check that they unpack to ones with its checksum."""
    packed: bytes = igzip.compress(plain, compresslevel=1, mtime=0)
    pieces = (packed[at : at + UNPACKED_AT_ONCE] for at in range(0, len(packed), UNPACKED_AT_ONCE))
    size = found = 0
    for piece in gunzipped(pieces):
        size, found = size + len(piece), google_crc32c.extend(found, piece)
    if (size, found) != (len(plain), crc32c):
        raise FormatError("it does not unpack to the bytes that were compressed")
    return packed


def gunzipped(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Decompress a shard that comes in pieces. Damage raises `FormatError`."""
    unpacker = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
    try:
        for piece in pieces:
            while not unpacker.eof and (piece or not unpacker.needs_input):
                yield unpacker.decompress(piece, UNPACKED_AT_ONCE)
                piece = b""
    except igzip_lib.IsalError as error:
        raise FormatError(str(error)) from None
