"""Unpacks a source once, into a copy that any number of workers can read from any byte.

The copy is only a cache. Its pieces always have the same names and bytes, so a missing one is made again.
"""

from collections.abc import Iterator
from itertools import count
from threading import Lock

import google_crc32c

from shardmill.errors import NotFoundError, ProofError
from shardmill.format.sources import Packing, SourceFile, Unpacked
from shardmill.sources.packing import streams
from shardmill.sources.packing.stored import Stored
from shardmill.sources.pinned import check_whole
from shardmill.spec.spec import MiB
from shardmill.storage import overlapped, store_for

PIECE_SIZE = 16 * MiB
"""A few ranges long, so that most ranges take one request, and small enough to upload several at once."""
_UPLOADS_AT_ONCE = 4
_making_again = Lock()


def piece_uri(uri: str, number: int) -> str:
    return f"{uri}-{number:06d}"


def write(file: SourceFile, packing: Packing, uri: str) -> tuple[Unpacked, list[int]]:
    """Make the copy. Also gives each piece's checksum."""
    stored, store = Stored(file), store_for(uri)
    size, crc32c, checksums = 0, 0, []

    def keep(numbered: tuple[int, bytes]) -> bytes:
        store.put(piece_uri(uri, numbered[0]), numbered[1])
        return numbered[1]

    pieces = zip(count(), _of_one_size(streams.text(stored, packing)))
    for piece in overlapped(keep, pieces, min(_UPLOADS_AT_ONCE, store.parallel_requests)):
        size, crc32c = size + len(piece), google_crc32c.extend(crc32c, piece)
        checksums.append(google_crc32c.value(piece))
    check_whole(file, stored.tally)
    return Unpacked(uri=uri, bytes=size, crc32c=crc32c, stored_crc32c=stored.tally.crc32c), checksums


def _of_one_size(text: Iterator[bytes]) -> Iterator[bytes]:
    held, ended = b"", False
    while not ended:
        held, ended = streams.extended(held, text, PIECE_SIZE - len(held))
        while len(held) >= PIECE_SIZE or (ended and held):
            yield held[:PIECE_SIZE]
            held = held[PIECE_SIZE:]


def read(file: SourceFile, packing: Packing, start: int, stop: int) -> bytes:
    """Read these bytes of the copy, as far as it goes."""
    copy = packing.unpacked
    assert copy
    store, stop, parts = store_for(copy.uri), min(stop, copy.bytes), []
    while start < stop:
        number, at = divmod(start, PIECE_SIZE)
        uri, size = piece_uri(copy.uri, number), min(stop - start, PIECE_SIZE - at)
        try:
            parts.append(store.read(uri, at, at + size))
        except NotFoundError:  # another run has published this source, or gc came between
            with _making_again:
                if not store.stat(uri):
                    write(file, packing, copy.uri)
            parts.append(store.read(uri, at, at + size))
        if len(parts[-1]) < size:
            raise ProofError(f"{uri} is cut short. Run again to unpack {file.uri} again.")
        start += size
    return b"".join(parts)
