"""Examples of dropped rows. A dataset keeps only where they stand, so they are read from the uploads."""

import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.catalog.folder import Folder
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source
from shardmill.sources import pinned
from shardmill.sources.opening import open_source
from shardmill.sources.packing.streams import extended, scanned_encoding
from shardmill.spec.spec import MiB, Spec

_FILES_SEARCHED, _FILES_SHOWN = 100, 2
_MOST_READ = 16 * MiB
"""How far a file is read from its start, to find a row or to count the lines before it."""
_LINE_BYTES = 1024


@dataclass(frozen=True)
class Example:
    uri: str
    place: str
    text: str = ""
    """Empty if the upload is gone or changed, or the row is out of reach."""


def dropped_examples(folder: Folder, manifest: Manifest) -> dict[str, list[Example]]:
    """Find, by reason, the first dropped row of each of the newest files that have one."""
    newest = manifest.source_list.newest(_FILES_SEARCHED)

    def examples(reason: str) -> list[Example]:
        own = islice((source for source in newest if reason in source.first_dropped), _FILES_SHOWN)
        return [_example(source, source.first_dropped[reason], manifest.settings) for source in own]

    return dict(zip(manifest.dropped, folder.overlapped(examples, manifest.dropped), strict=True))


def _example(source: Source, offset: int, spec: Spec) -> Example:
    is_parquet = source.format == "parquet"
    place, text = f"row {offset + 1:,}" if is_parquet else f"byte {offset:,}", ""
    with suppress(ShardmillError, pa.ArrowException, ValueError, OverflowError):
        if is_parquet:
            text = _parquet_row(source, offset)
        else:
            place, text = _line(source, offset, spec) or (place, "")
    return Example(source.uri, place, text)


def _line(source: Source, offset: int, spec: Spec) -> tuple[str, str] | None:
    """Give the place and the text of the line that starts at an offset."""
    opened = open_source(source, spec)
    if offset <= _MOST_READ:
        head = opened.start
        if (lacking := offset + _LINE_BYTES - len(head)) > 0:
            head, _ = extended(head, opened.rest, lacking)
        place, data = f"line {len(head[:offset].splitlines()) + 1:,}", head[offset : offset + _LINE_BYTES]
    elif opened.content.stream:
        return None
    else:
        place, data = f"byte {offset:,}", opened.content.read(offset, offset + _LINE_BYTES)
    encoding = scanned_encoding(source.dialect.encoding)
    return (place, data.splitlines()[0].decode(encoding, "replace")) if data else None


def _parquet_row(source: Source, row: int) -> str:
    if source.bytes <= _MOST_READ:
        for batch in pq.ParquetFile(pa.py_buffer(pinned.read(source, 0, source.bytes))).iter_batches(1024):
            if row < len(batch):
                return json.dumps(batch.slice(row, 1).to_pylist()[0], ensure_ascii=False, default=str)
            row -= len(batch)
    return ""
