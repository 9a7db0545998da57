"""Writing an export's files, and proving that they hold the rows that the manifest counts."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import google_crc32c
import pyarrow as pa

from shardmill.catalog.folder import Folder, mismatch
from shardmill.documents import File
from shardmill.errors import ProofError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.kernels import as_bytes
from shardmill.read.exporting.destination import CLAIM, SUMMARY, part_path, writing
from shardmill.read.exporting.formats import ExportFile, format_named
from shardmill.read.files import Files
from shardmill.read.options import Names, listed, reusable
from shardmill.read.shares import Share
from shardmill.read.tables import TableView

FILE_BYTES = 128 * 2**20
"""A file is finished once it has this size. It is in memory until then."""
RUN_BYTES = 32 * 2**20
"""Rows are written this much at a time, as measured in memory. That makes a fair Parquet row group."""


class Part(File):
    """One file of an export."""

    rows: int


class Export:
    """One version's chosen rows in one format. Making it checks the arguments, and writes nothing."""

    def __init__(
        self,
        dataset: Folder,
        manifest: Manifest,
        format_: str,
        *,
        split: Names | None,
        columns: Names | None,
        sources: Names | None,
        spreadsheet_safe: bool,
    ) -> None:
        self._dataset, self._file = dataset, format_named(format_, spreadsheet_safe=spreadsheet_safe)
        if not manifest.columns:
            raise UsageError(f"Version {manifest.version} has no columns, so there is nothing to export.")
        split, columns = reusable(split), reusable(columns)
        keys = Share.of(manifest, split, sources).sources
        uris = (
            None
            if sources is None
            else [source.uri for source in manifest.read_sources() if source.key in keys]
        )
        splits = list(manifest.splitting.splits) if split is None else listed(split)
        if samples := [name for name in splits if name not in manifest.splitting.splits]:
            raise UsageError(f"An export holds whole splits, and {samples[0]!r} is a sample.")
        self._tables = {name: TableView(Files(dataset.uri), manifest, name, columns, uris) for name in splits}
        exported = {column.name: column.type for column in self._tables[splits[0]].columns}
        self._vectors = {name: own for name, own in manifest.vectors.items() if exported.keys() >= set(own)}
        self._description: dict[str, Any] = {
            "dataset": dataset.uri,
            "version": manifest.version,
            "format": format_,
            "spreadsheet_safe": spreadsheet_safe,
            "sources": uris,
            "columns": [{"name": name, "type": type_} for name, type_ in exported.items()],
            "vectors": self._vectors,
            "splits": {name: table.rows for name, table in self._tables.items()},
        }

    def write(self, target: Folder, progress: Callable[[int, int], None]) -> dict[str, list[Part]]:
        """Write and check every file, and list them by split. `progress` gets the rows so far and in all."""
        if f"{target.uri}/".startswith(f"{self._dataset.uri}/"):
            raise UsageError(f"{target.uri} is inside the dataset's folder. Export to another place.")
        total, done = sum(table.rows for table in self._tables.values()), 0

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            progress(done, total)

        with writing(target, _as_json(self._description)) as folder:
            advance(0)
            parts = {split: self._write_split(folder, split, advance) for split in self._tables}
            every = [part for own in parts.values() for part in own]
            _check_stored(folder, every)
            summary = self._description | {"files": [part.model_dump(mode="json") for part in every]}
            folder.store.put(folder / SUMMARY, _as_json(summary))
        return parts

    def _write_split(self, folder: Folder, split: str, advance: Callable[[int], None]) -> list[Part]:
        table, parts = self._tables[split], list[Part]()
        for data, rows in _files(self._file, table, self._vectors, advance):
            path = part_path(split, len(parts), self._file.suffix)
            if not folder.store.create(folder / path, data):
                raise ProofError(f"Nothing was exported: something else wrote {folder / path}.")
            parts.append(
                Part(path=path, bytes=len(data), crc32c=google_crc32c.value(as_bytes(data)), rows=rows)
            )
            del data  # or it would stay in memory while the next file grows
        if (written := sum(part.rows for part in parts)) != table.rows:
            raise ProofError(
                f"Nothing was exported: the files of the split {split} hold {written:,} rows, and the "
                f"manifest counts {table.rows:,}."
            )
        return parts


def _files(
    kind: type[ExportFile],
    table: TableView,
    vectors: Mapping[str, Sequence[str]],
    advance: Callable[[int], None],
) -> Iterator[tuple[memoryview, int]]:
    """Give each file's bytes and counted rows. A table with no rows gets one file, so that a glob matches."""
    file, held, most = kind(table, vectors), 0, kind.most_rows or table.rows
    for rows in _runs(table):
        while len(rows):
            if held and (held == most or file.size >= FILE_BYTES):
                yield file.finish()
                file, held = kind(table, vectors), 0
            fitting, rows = rows[: most - held], rows[most - held :]
            file.add(fitting)
            held += len(fitting)
            advance(len(fitting))
    yield file.finish()


def _runs(table: TableView) -> Iterator[pa.RecordBatch]:
    """Join a table's batches into runs of about `RUN_BYTES`."""
    held, size = list[pa.RecordBatch](), 0
    for batch in table:
        held.append(batch)
        if (size := size + batch.get_total_buffer_size()) >= RUN_BYTES:
            yield pa.concat_batches(held)
            held, size = [], 0
    if held:
        yield pa.concat_batches(held)


def _check_stored(folder: Folder, parts: Sequence[Part]) -> None:
    """Check that the folder holds these files, whole, and no others."""
    stored = folder.list("")
    faults = [
        f"{part.path} {fault}" for part in parts if (fault := mismatch(part, stored.pop(part.path, None)))
    ]
    faults += [f"{path} is not one of its files" for path in stored if path != CLAIM]
    if faults:
        raise ProofError(f"Nothing was exported to {folder.uri}: {faults[0]}.")


def _as_json(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, indent=1).encode() + b"\n"
