"""Opening a source: what it is, how it is read, where its records lie, and samples of them."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Literal

import google_crc32c
import numpy as np

from shardmill.csv import feed
from shardmill.csv.encodings import can_be_cut, is_utf8, scanned_encoding
from shardmill.csv.guess import guess_start
from shardmill.csv.header import Top, unique_names
from shardmill.csv.number_style import sniff_numbers
from shardmill.csv.reasons import QUOTE_ADVICE, quoted
from shardmill.csv.scanner import BREAKS, FAULT, LINE, START, WIDTH, Block, Scanner, Syntax
from shardmill.csv.sniff import Head, sniff_syntax, usual_width
from shardmill.errors import DataError
from shardmill.formats.build import Table
from shardmill.formats.sources import Dialect, SourceFile
from shardmill.formats.spec import CsvSpec, KiB, Limits, MiB
from shardmill.storage import overlapped, store_for
from shardmill.table.rows import LENGTH_MASK, text_at

_HEAD, _SAMPLES, _SAMPLE = 2 * MiB, 24, 64 * KiB
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|$)")
_NOT_CSV = {
    rb"PK\x03\x04.*?(?:\[Content_Types\]|xl/)|\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"PK\x03\x04|PK\x05\x06": "a zip archive",
    rb"PAR1[\x00-\x1f]": "a Parquet file",
    rb"ARROW1\0": "an Arrow file",
    rb"BZh\d1AY&SY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb"\x1f\x8b": "compressed with gzip twice",
    rb".{257}ustar[\0 ].{0,300}\0": "a tar archive",
    rb"%PDF-": "a PDF document",
    rb"(?i)\s*<(?:!doctype html|html|\?xml)": "an HTML or XML page",
}


@dataclass(frozen=True)
class Precedent:
    """What a dataset's earlier sources settle, where this one could be read two ways."""

    dialect: Dialect | None = None
    names: tuple[str, ...] = ()
    numbers: Dialect | None = None
    """One whose decimal mark and thousands separator rest on evidence."""


@dataclass(frozen=True)
class Probe:
    table: Table
    """With no names if the source holds no text at all."""
    head: tuple[Block, ...] = ()
    """The first records."""
    samples: tuple[Block, ...] = ()
    """Records from all over the rest, after guessed starts."""
    titles: tuple[str, ...] = ()


def probe(file: SourceFile, spec: CsvSpec, limits: Limits, precedent: Precedent) -> Probe:
    """A `DataError` from here goes on from the source's name."""
    dialect = Dialect(**spec.model_dump(exclude_none=True, exclude={"names"}))
    first = feed.read(file, 0, _HEAD)
    stream: Literal["gzip", "encoding"] | None = "gzip" if first.startswith(b"\x1f\x8b") else None
    if not stream:
        _refuse_other_formats(first)
        stream = None if can_be_cut(spec.encoding) else "encoding"
    whole, end, foot = _head(file, first, stream, dialect, limits)
    top, skipped, spec = _below_stated_titles(whole, spec)
    head = Head(whole.data[top:], whole.final)
    dialect = sniff_syntax(head, spec, dialect.but(delimiter=spec.delimiter or ","), precedent.dialect)
    if not len(head.scan(dialect, most=1).records):
        _require(head.final, _no_record(limits))
        return Probe(
            Table(
                file=file,
                dialect=dialect,
                names=(),
                begin=file.bytes,
                end=file.bytes,
                head_crc32c=_checksum(file),
            )
        )
    dialect, titles = _titles(head, spec, dialect, limits)
    above = b"".join(islice(_lines(head.data), titles))
    dialect, names, header, lines, size = _header(
        Head(head.data[len(above) :], head.final), spec, dialect, precedent
    )
    _require(
        len(names) <= limits.columns, f"it has {len(names):,} columns. To allow that, raise limits.columns."
    )
    begin = top + len(above) + size
    table = Table(
        file=file,
        dialect=dialect.but(skip_rows=skipped + titles),
        names=names,
        header=header,
        stream=stream,
        begin=begin,
        end=max(begin, end),
        first_line=1 + skipped + titles + lines,
        head_crc32c=0 if stream else google_crc32c.value(whole.data[:begin]),
        foot_crc32c=google_crc32c.value(foot),
    )
    syntax = Syntax.of(dialect, len(names))
    blocks, samples = (
        _blocks(Scanner(whole.data, syntax, final=whole.final, start=begin)),
        _samples(table, whole),
    )
    multiline = any(block.records[block.records[:, FAULT] == 0, BREAKS].any() for block in blocks + samples)
    if blocks:
        dialect = sniff_numbers(blocks + samples, spec, table.dialect, precedent.numbers)
    shown = above.decode(scanned_encoding(spec.encoding), "backslashreplace").splitlines()
    table = table.but(dialect=dialect.but(skip_rows=skipped + titles), multiline=multiline)
    return Probe(table, blocks, samples, tuple(filter(str.strip, shown)))


def _checksum(file: SourceFile) -> int:
    return reduce(google_crc32c.extend, feed.pieces(file, 0, file.bytes, file.bytes), 0)


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise DataError(otherwise)


def _no_record(limits: Limits) -> str:
    return (
        f"its first record is longer than limits.record_size ({limits.record_size:,} bytes). {QUOTE_ADVICE}"
    )


def _refuse_other_formats(data: bytes) -> None:
    for pattern, kind in _NOT_CSV.items():
        _require(
            not re.match(pattern, data[: 8 * KiB], re.DOTALL),
            f"it is {kind}, not CSV. Upload CSV, plain or gzipped.",
        )


def _head(
    file: SourceFile, first: bytes, stream: str | None, dialect: Dialect, limits: Limits
) -> tuple[Head, int, bytes]:
    """Enough text to hold a few records; where the records end; and the footer after them."""
    if stream:
        unpacked = feed.Stream(file, gzipped=stream == "gzip", encoding=dialect.encoding).unpacked()
        data, end, foot, rest = b"", 0, b"", feed.between(unpacked, 0, dialect.skip_footer)
    else:
        tail = (
            feed.read(file, max(file.bytes - feed.FOOTER_ROOM, 0), file.bytes) if dialect.skip_footer else b""
        )
        foot = tail[feed.footer_start(tail, dialect.skip_footer) :]
        end = file.bytes - len(foot)
        data, rest = first[:end], feed.pieces(file, len(first), 0, end)
    head, wanted = Head(data, not stream and len(data) == end), _HEAD
    plain = dialect.but(delimiter="\0", quote="", comment="")
    while not head.final and (len(head.data) < _HEAD or _few_records(head, plain, dialect)):
        if len(head.data) > limits.record_size + _HEAD:
            break
        parts, size, wanted = (
            [head.data],
            len(head.data),
            max(wanted, min(4 * len(head.data), limits.record_size + 2 * _HEAD)),
        )
        while size < wanted and (piece := next(rest, None)) is not None:
            parts.append(piece)
            size += len(piece)
        head = Head(b"".join(parts), size < wanted)
    _check_text(head.data, dialect.encoding, unpacked=stream == "gzip")
    return head, end, foot


def _few_records(head: Head, plain: Dialect, dialect: Dialect) -> bool:
    lines = dialect.skip_rows + 3
    return len(head.scan(plain, most=lines).records) < lines or not len(head.scan(dialect, most=1).records)


def _check_text(data: bytes, encoding: str, *, unpacked: bool) -> None:
    if unpacked:
        _refuse_other_formats(data)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or data[:200].count(0) * 4 > len(
        data[:200]
    ):
        raise DataError(f"it is not {encoding} text. If it is UTF-16, set csv.encoding: utf-16.")
    if data.startswith(codecs.BOM_UTF8) and can_be_cut(encoding) and not is_utf8(encoding):
        raise DataError(f"it starts with UTF-8's byte order mark, but csv.encoding is {encoding}.")


def _lines(data: bytes, start: int = 0) -> Iterator[bytes]:
    return (line[0] for line in _LINE.finditer(data, start))


def _below_stated_titles(head: Head, spec: CsvSpec) -> tuple[int, int, CsvSpec]:
    """The offset and line count after a byte order mark and `skip_rows`, or after Excel's `sep=` line."""
    start = len(codecs.BOM_UTF8) * head.data.startswith(codecs.BOM_UTF8)
    hint = re.match(rb'"?sep=([,;\t|])"?(?:\r\n?|\n)', head.data[start : start + 12])
    if hint and spec.skip_rows is None:
        return start + hint.end(), 1, spec.but(delimiter=spec.delimiter or hint[1].decode())
    return (
        start + sum(map(len, islice(_lines(head.data, start), spec.skip_rows or 0))),
        spec.skip_rows or 0,
        spec,
    )


def _titles(head: Head, spec: CsvSpec, dialect: Dialect, limits: Limits) -> tuple[Dialect, int]:
    """The lines to skip. A delimiter that only a few rows of a one-column file hold is dropped here."""
    block = head.scan(dialect)
    width, count = usual_width(block)
    _require(width <= limits.columns, f"it has {width:,} columns. To allow that, raise limits.columns.")
    stated = spec.skip_rows is not None or spec.header is False
    titles = Top(head, dialect, width).titles() if count else 0
    if titles is None or (stated and block.records[0, WIDTH] == 1):
        if 2 * count >= len(block.records) and not stated and (spec.delimiter is None or spec.header is None):
            raise DataError(
                f"its first line has one cell and later lines have {width}. It could be a title (set "
                f"csv.skip_rows), or the name of the only column (set csv.delimiter to a character that "
                f"is not {quoted(dialect.delimiter)})."
            )
        return dialect.but(delimiter=spec.delimiter or ","), 0
    return dialect, 0 if stated else titles


def _header(
    head: Head, spec: CsvSpec, dialect: Dialect, precedent: Precedent
) -> tuple[Dialect, tuple[str, ...], str, int, int]:
    """The column names, and the header's text, lines and bytes."""
    records = head.scan(dialect, most=200).records
    width = int(records[0, WIDTH])
    header = spec.header
    if header is None:
        expected = (*precedent.names, *(spec.names or ()))
        known = precedent.dialect.header if precedent.dialect else False if spec.names else None
        header = Top(Head(head.data[records[0, START] :], head.final), dialect, width).has_header(
            expected, known
        )
    if not header:
        widths = np.bincount(records[:, WIDTH])
        width = len(widths) - 1 if dialect.pad_short_rows else int(np.argmax(widths))
        return dialect.but(header=False), unique_names(spec.names or [""] * width), "", 0, 0
    block = head.scan(dialect, width, most=1, start=int(records[0, START]))
    _require(not block.records[0, FAULT], f"its header has a quote out of place. {QUOTE_ADVICE}")
    encoding = scanned_encoding(dialect.encoding)
    try:
        text = block.raw(0).decode(encoding)
        cells = [text_at(block.text, cell).decode(encoding).strip() for cell in block.cells[0].tolist()]
    except UnicodeDecodeError as error:
        raise DataError(
            f"its header is not {dialect.encoding} (byte 0x{error.object[error.start]:02X}). "
            "Set csv.encoding to the file's encoding, such as cp1252 or latin-1."
        ) from None
    cells = _with_trailing_delimiter(
        cells, head.scan(dialect.but(pad_short_rows=False), width + 1, 200, block.stop)
    )
    if spec.names:
        _require(
            len(spec.names) == len(cells),
            f"it has {len(cells)} columns, but csv.names has {len(spec.names)}.",
        )
    return (
        dialect.but(header=True),
        unique_names(spec.names or cells),
        text,
        int(records[0, LINE]) + block.lines,
        block.stop,
    )


def _with_trailing_delimiter(cells: list[str], below: Block) -> list[str]:
    """Some programs end every row with a delimiter but not the header, or the other way round."""
    widths = set(below.records[:, WIDTH].tolist())
    if widths == {len(cells) + 1} and len(below.records) > 1 and not (below.cells[:, -1] & LENGTH_MASK).any():
        return [*cells, ""]
    return cells[:-1] if widths == {len(cells) - 1} and not cells[-1] else cells


def _blocks(scanner: Scanner) -> tuple[Block, ...]:
    blocks = []
    while (block := scanner.next()).stop > block.start:
        blocks.append(block)
    return tuple(blocks)


def _samples(table: Table, head: Head) -> tuple[Block, ...]:
    if head.final or table.stream:
        return ()
    syntax, size = Syntax.of(table.dialect, len(table.names)), max(_SAMPLE, 32 * len(table.names))
    last = max(table.end - size, len(head.data))
    origins = np.unique(
        np.linspace(len(head.data), last, min(_SAMPLES, 2 + (last - len(head.data)) // size), dtype=np.int64)
    )

    def sample(origin: int) -> tuple[Block, ...]:
        data, final = feed.read(table.file, origin, min(origin + size, table.end)), origin + size >= table.end
        start = guess_start(data, len(data) - 1, syntax, multiline=True, final=final)
        return _blocks(Scanner(data, syntax, final=final, start=start)) if start else ()

    found = overlapped(sample, origins.tolist(), store_for(table.file.uri).parallel_requests)
    return tuple(block for blocks in found for block in blocks)
