"""Opens a source: finds what it is packed in, and reads the start of its text.

The caller puts the file's name before any `DataError`.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.sources import Packing, SourceFile
from shardmill.sources import pinned
from shardmill.sources.packing import archives, copies, streams
from shardmill.sources.packing.compressions import (
    Compression,
    compression_of,
    explaining_damage,
    open_archive,
)
from shardmill.sources.packing.stored import Stored
from shardmill.spec.spec import KiB, MiB, Spec
from shardmill.storage import store_for

HEAD_SIZE = 2 * MiB
"""One request, with thousands of ordinary rows."""
_LEAST_LIMIT, _LIMIT_PER_BYTE = 256 * MiB, 200
"""Tables pack to a fifth or a fiftieth. A file that is made to exhaust its reader packs to a thousandth."""
_MEMBERS_SAMPLED = 20
"""So many members' starts are looked at in planning."""
_SIGNATURE_BYTES = 8 * KiB
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"ARROW1\0": "an Arrow file",
    rb"Obj\x01.{0,8}avro": "an Avro file",
    rb"ORC[\x00-\x08\x0e-\x1f]|ORC\n[\x00-\x1f]": "an ORC file",
    rb"SQLite format 3\0": "an SQLite database",
    rb"\x93NUMPY": "a NumPy array",
    rb"BZh\d1AY&SY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x04\x22\x4d\x18": "compressed with LZ4",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive",
    rb".{257}ustar[\0 ].{0,300}\0": "a tar archive",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "a picture",
    rb"(?i)\s*<(?:!doctype html|html|\?xml)": "an HTML or XML page",
}
_LFS_POINTER = re.compile(rb"version https://\S+\s+(ext-.*\s+)*oid sha256:")


@dataclass(frozen=True)
class Content:
    """Reads from any byte, unless it is a `stream`."""

    file: SourceFile
    packing: Packing | None = None

    @classmethod
    def of(cls, table: SourceTable) -> "Content":
        return cls(table.file, table.packing)

    @property
    def stream(self) -> bool:
        return self.packing is not None and self.packing.unpacked is None

    @property
    def size(self) -> int:
        return ((self.packing and self.packing.unpacked) or self.file).bytes

    @property
    def parallel_requests(self) -> int:
        return store_for(((self.packing and self.packing.unpacked) or self.file).uri).parallel_requests

    def read(self, start: int, stop: int) -> bytes:
        """Read exactly these bytes, as far as there are any."""
        if self.packing:
            return copies.read(self.file, self.packing, start, stop)
        return pinned.read(self.file, start, stop)

    def pieces(self, start: int, needed: int, end: int) -> Iterator[bytes]:
        """Give the bytes from `start` to `end`: read ahead up to `needed`, and after that only on demand."""
        return pinned.pieces_of(self.read, self.parallel_requests, start, needed, end)


@dataclass(frozen=True)
class Opened:
    content: Content
    start: bytes
    """The first bytes of the text, or of a zip archive's first member."""
    rest: Iterator[bytes]
    """What follows them there."""
    ended: bool
    """Whether `start` is known to be all of that."""
    text_size: int
    """The size of the unpacked text. For a stream it is an estimate."""
    notes: tuple[str, ...] = ()


def open_source(file: SourceFile, spec: Spec, known: Packing | None = None) -> Opened:
    """Open a source. `known` is its packing, once that has an unpacked copy."""
    content = Content(file, known)
    start = content.read(0, HEAD_SIZE)
    compression = None if known else compression_of(start)
    encoding = None if known or streams.can_be_cut(spec.csv.encoding) else spec.csv.encoding
    if not compression:
        _refuse_other_formats(start)
    if compression or (encoding and not start.startswith(b"PAR1")):
        return _open_stream(file, spec, compression, encoding)
    rest = content.pieces(len(start), 0, content.size)
    return Opened(content, start, rest, len(start) == content.size, content.size)


def _open_stream(
    file: SourceFile, spec: Spec, compression: Compression | None, encoding: str | None
) -> Opened:
    limit: int | None = spec.limits.unpacked_size if compression else None
    if compression and compression.limited:
        limit = limit or max(_LEAST_LIMIT, _LIMIT_PER_BYTE * file.bytes)
    packing = Packing(compression=compression.name if compression else None, encoding=encoding, limit=limit)
    stored, chosen = Stored(file, read_ahead=False), None
    if packing.compression == "zip":
        with explaining_damage(packing):
            chosen = archives.choose(open_archive(stored).infolist(), spec.zip_members)
        streams.check_size(chosen.bytes, packing)
        packing = packing.but(members=chosen.members)
    _, rest = next(streams.member_texts(stored, packing), ("", iter(())))
    start, ended = streams.extended(b"", rest, HEAD_SIZE)
    if inner := compression_of(start):
        raise DataError(f"it is compressed twice, the first time with {inner.title}. Unpack it once.")
    _refuse_other_formats(start)
    if chosen:
        return Opened(Content(file, packing), start, rest, ended, chosen.bytes, chosen.notes)
    size = len(start) if ended else len(start) * file.bytes // stored.tell()
    if limit is not None and size > limit // 2:  # counting is far quicker than converting up to the limit
        size = sum(map(len, streams.text(Stored(file), packing)))
    return Opened(Content(file, packing), start, rest, ended, size)


def with_header(content: Content, header_bytes: int, footer_lines: int) -> Packing | None:
    """Give the packing of a source whose header is known, and check that its members all have that one."""
    if not content.packing or not content.stream or len(content.packing.members) < 2:
        return content.packing
    packing = content.packing.but(header_bytes=header_bytes, footer_lines=footer_lines)
    stored = Stored(content.file, read_ahead=False)
    texts = islice(streams.member_texts(stored, packing), _MEMBERS_SAMPLED)
    deque(streams.with_one_header(texts, stored, packing), maxlen=0)
    return packing


def member_starts(content: Content, size: int) -> Iterator[tuple[str, bytes]]:
    """Give the name of each of a zip archive's first members, and at least so many bytes of its text."""
    assert content.packing
    texts = streams.member_texts(Stored(content.file, read_ahead=False), content.packing)
    return ((name, streams.extended(b"", text, size)[0]) for name, text in islice(texts, _MEMBERS_SAMPLED))


def _refuse_other_formats(start: bytes) -> None:
    if _LFS_POINTER.match(start[:_SIGNATURE_BYTES]):
        raise DataError("it is a Git LFS pointer, not the data. Run `git lfs pull`, and upload that file.")
    for pattern, kind in _OTHER_FORMATS.items():
        if re.match(pattern, start[:_SIGNATURE_BYTES], re.DOTALL):
            raise DataError(
                f"it is {kind}, not CSV. Upload CSV, JSON Lines or Parquet. Text may be packed with gzip, "
                "Zstandard or zip."
            )
