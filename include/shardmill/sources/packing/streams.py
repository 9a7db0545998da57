"""The text of a packed source, from its start, a piece at a time.

A `DataError` from here goes on from the source's name.
"""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import IO

from shardmill.documents.sources import Packing
from shardmill.documents.spec import MiB
from shardmill.errors import DataError
from shardmill.messages import quoted, settings
from shardmill.sources.packing.compressions import explaining_damage, members
from shardmill.sources.packing.stored import Stored

FOOTER_ROOM = 1 * MiB
"""A footer must lie within this many bytes of the end."""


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
        raise DataError(f"it is not {encoding} text ({error}). Set csv.encoding.") from None


def text(stored: Stored, packing: Packing) -> Iterator[bytes]:
    """Give all the text. Members follow one another, with one header above them and one footer below."""
    first_name, header, line_is_open = "", b"", False
    for number, (name, pieces) in enumerate(member_texts(stored, packing), 1):
        if len(packing.members) > 1:
            start, _ = extended(b"", pieces, packing.header_bytes)
            if number == 1:
                first_name, header = name, start[: packing.header_bytes]
            check_same_header(first_name, header, name, start)
            footer_lines = packing.footer_lines if number < len(packing.members) else 0
            above = header or codecs.BOM_UTF8 * start.startswith(codecs.BOM_UTF8)
            pieces = between(chain([start], pieces), len(above) if number > 1 else 0, footer_lines)
        if line_is_open:
            yield b"\n"
        line_is_open = False
        for piece in filter(None, pieces):
            line_is_open = not piece.endswith(b"\n")
            yield piece


def check_same_header(first_name: str, header: bytes, name: str, start: bytes) -> None:
    if not start.startswith(header) and start != header.rstrip(b"\r\n"):
        raise DataError(
            f"its members {quoted(first_name)} and {quoted(name)} have different headers, so they are not "
            f"one table. To read only the first, set {settings({'zip_members': [first_name]})}."
        )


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
