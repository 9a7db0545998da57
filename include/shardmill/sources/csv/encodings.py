"""Checking scanned text against its encoding, and turning it into UTF-8."""

from contextlib import suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray

from shardmill.format.cuts import SourceTable
from shardmill.kernels import Bytes, IntGrid, as_bytes
from shardmill.rows.slices import length_of, slice_at, start_of
from shardmill.sources.csv.scanner import START, Scan
from shardmill.sources.packing.streams import scanned_encoding
from shardmill.sources.text.utf8 import is_text


def shown(raw: bytes, table: SourceTable) -> str:
    """Source bytes as text, with any that cannot be decoded written as `\\xNN`."""
    return raw.decode(scanned_encoding(table.dialect.encoding), "backslashreplace")


def undecodable(scan: Scan, encoding: str) -> list[int]:
    """List the records that hold bytes which are not text in this encoding."""
    if not len(scan.records) or _is_text(scan.data, scan.start, scan.stop, encoding):
        return []
    highest = np.maximum.reduceat(as_bytes(scan.data)[: scan.stop], scan.records[:, START])
    return [
        record
        for record in np.flatnonzero(highest >= 0x80).tolist()
        if not _decodes(scan.raw(record), encoding)
    ]


def _is_text(data: bytes, start: int, stop: int, encoding: str) -> bool:
    if as_bytes(data)[start:stop].max() < 0x80:
        return True
    return is_text(data, start, stop) if encoding == "utf-8" else _decodes(data[start:stop], encoding)


def _decodes(data: bytes, encoding: str) -> bool:
    with suppress(UnicodeDecodeError):
        data.decode(encoding)
        return True
    return False


def to_utf8(scan: Scan, encoding: str) -> tuple[Bytes, IntGrid]:
    """Turn a scan's text and cells into UTF-8, from an encoding of one byte per character."""
    text = scan.text[scan.start : scan.stop]
    moved = np.concatenate([[0], np.cumsum(_utf8_sizes(encoding)[text])])
    starts = np.maximum(start_of(scan.cells) - scan.start, 0)
    cells = slice_at(moved[starts], moved[starts + length_of(scan.cells)] - moved[starts])
    return as_bytes(text.tobytes().decode(encoding, "replace").encode()), cells


@cache
def _utf8_sizes(encoding: str) -> NDArray[np.int64]:
    return np.array([len(character.encode()) for character in bytes(range(256)).decode(encoding, "replace")])
