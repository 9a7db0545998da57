"""The text of a packed source, from its start, a piece at a time.

The caller puts the file's name before any `DataError`.
"""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import IO

from shardmill.errors import DataError
from shardmill.format.sources import Packing
from shardmill.sources.encodings import advice_on_lines
from shardmill.sources.packing import archives
from shardmill.sources.packing.compressions import explaining_damage, members, open_archive
from shardmill.sources.packing.stored import Stored
from shardmill.spec.spec import MiB

FOOTER_ROOM = 1 * MiB
"""A footer must lie within this many bytes of the end."""
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|$)")
_HEADER_GROWTH = 4
"""Quotes and line ends make a header at most this many times as long."""


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


@cache
def can_be_cut(encoding: str) -> bool:
    """Tell whether text can be read from any byte: UTF-8, or ASCII extended within one byte."""
    decoder = codecs.getincrementaldecoder(encoding)
    characters = [decoder("replace").decode(bytes([byte])) for byte in range(256)]
    single = all(len(character) == 1 for character in characters)
    return is_utf8(encoding) or (single and "".join(characters[:128]) == bytes(range(128)).decode())


def scanned_encoding(encoding: str) -> str:
    """Name the encoding that a format's reader sees. One that cannot be cut is turned into UTF-8."""
    return encoding if can_be_cut(encoding) and not is_utf8(encoding) else "utf-8"


def member_texts(stored: Stored, packing: Packing) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Give each member's name and text. Only a zip archive can have several."""
    size = 0

    def plain(file: IO[bytes]) -> Iterator[bytes]:
        nonlocal size
        with explaining_damage(packing):
            while piece := file.read(MiB):
                size += len(piece)
                check_size(size, packing)
                yield piece

    with explaining_damage(packing):
        for name, file in members(stored, packing):
            pieces = plain(file)
            yield name, _in_utf8(pieces, packing.encoding) if packing.encoding else pieces


def check_size(size: int, packing: Packing) -> None:
    if packing.limit is not None and size > packing.limit:
        raise DataError(
            f"it unpacks to more than {packing.limit:,} bytes. If that is as it should be, raise "
            "limits.unpacked_size."
        )


def _in_utf8(pieces: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        yield from (piece.encode() for piece in codecs.iterdecode(pieces, encoding))
    except UnicodeError as error:
        data = error.object if isinstance(error, UnicodeDecodeError) else b""
        raise DataError(f"it is not {encoding} text ({error}). {advice_on_lines(data)}") from None


def text(stored: Stored, packing: Packing) -> Iterator[bytes]:
    """Give all the text. Members follow one another, with one header above them and one footer below."""
    texts = member_texts(stored, packing)
    if len(packing.members) < 2:
        yield from (piece for _, pieces in texts for piece in pieces if piece)
        return
    line_is_open = False
    for number, (begin, pieces) in enumerate(with_one_header(texts, stored, packing), 1):
        if line_is_open:
            yield b"\n"
        line_is_open = False
        footer_lines = packing.footer_lines if number < len(packing.members) else 0
        for piece in filter(None, between(pieces, begin if number > 1 else 0, footer_lines)):
            line_is_open = not piece.endswith(b"\n")
            yield piece


def with_one_header(
    texts: Iterator[tuple[str, Iterator[bytes]]], stored: Stored, packing: Packing
) -> Iterator[tuple[int, Iterator[bytes]]]:
    """Give each member's text and where its rows begin, and check that all have the first one's header."""
    first_name, header = "", b""
    for number, (name, pieces) in enumerate(texts):
        start, _ = extended(b"", pieces, _HEADER_GROWTH * packing.header_bytes)
        if number == 0:
            first_name, header = name, start[: packing.header_bytes].removeprefix(codecs.BOM_UTF8)
        unmarked = start.removeprefix(codecs.BOM_UTF8)
        own = first_lines(unmarked, len(header.splitlines()))
        if own.replace(b'"', b"").splitlines() != header.replace(b'"', b"").splitlines():
            raise archives.not_one_table(open_archive(stored).infolist(), packing.members, first_name, name)
        yield len(start) - len(unmarked) + len(own), chain([start], pieces)


def first_lines(data: bytes, count: int) -> bytes:
    return b"".join(line[0] for line in islice(_LINE.finditer(data), count))


class LongRecordError(Exception):
    """The next record of a text is longer than the limit."""

    def __init__(self, beginning: bytes) -> None:
        self.beginning = beginning


def extended(start: bytes, data: Iterator[bytes], wanted: int) -> tuple[bytes, bool]:
    """Add one piece to `start`, and more until `wanted` bytes are added. Also says whether the data ended.

    Each piece is let go once it is added, so a long record is never in memory as pieces and joined too.
    """
    joined = io.BytesIO()
    joined.write(start)
    for piece in data:
        if not joined.tell() and len(piece) >= wanted:
            return piece, False
        joined.write(piece)
        if joined.tell() >= len(start) + wanted:
            return joined.getvalue(), False
    return joined.getvalue(), True


def footer_start(tail: bytes, lines: int) -> int:
    """Find where the last `lines` lines that are not blank begin."""
    starts = [line.start() for line in re.finditer(rb"[^\r\n]+", tail) if line[0].strip()]
    return [*starts, len(tail)][-lines - 1] if lines <= len(starts) else 0


def between(pieces: Iterable[bytes], begin: int, footer_lines: int) -> Iterator[bytes]:
    """Give a stream's text without its first `begin` bytes and its footer."""
    held, room = b"", FOOTER_ROOM if footer_lines else 0
    for piece in pieces:
        held, begin = held + piece[begin:], max(begin - len(piece), 0)
        if len(held) > room:
            yield held[: len(held) - room]
            held = held[len(held) - room :]
    yield held[: footer_start(held, footer_lines)]
