"""The doctor's checks of the sources and the destination. A worker repeats some under its own identity."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Literal, Self

import google_crc32c

from shardmill.catalog import versions
from shardmill.catalog.builds import Build
from shardmill.catalog.folder import Folder
from shardmill.documents import Document
from shardmill.errors import ShardmillError, StorageError, UnsafeStoreError
from shardmill.format.sources import SourceFile
from shardmill.messages import count, escaped
from shardmill.sources.listing import matching
from shardmill.storage import Store, overlapped, store_for

_READ_BYTES = 4096
_OTHER_STORE = "Builds would not be safe there. Set destination to Cloud Storage or S3 itself, or to a disk."
_RACERS, _RACES = 4, 4
_RIGHTS = {
    "gs": ("roles/storage.objectViewer", "roles/storage.objectUser"),
    "s3": ("s3:ListBucket and s3:GetObject", "s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject"),
}


class Finding(Document):
    check: str
    state: Literal["ok", "warning", "failed"] = "ok"
    message: str
    """For a failure, it names the role or the setting to change."""

    @classmethod
    def failed(cls, check: str, message: str) -> Self:
        return cls(check=check, state="failed", message=message)

    def __str__(self) -> str:
        label = "FAILED" if self.state == "failed" else self.state
        return escaped(f"{label:<8} {self.check}: {self.message}")


class _Unsound(ShardmillError):
    """The store did what was asked, but not as a `Store` must."""


def find_sources(patterns: Iterable[str], destination: str | None) -> tuple[list[Finding], list[SourceFile]]:
    """List each of these sources. Also gives the newest file of each, to read."""
    findings, files = [], []
    for pattern in patterns:
        try:
            entries = matching(pattern, destination)
        except ShardmillError as error:
            findings.append(Finding.failed("List", f"{error} {_to_read(pattern)}"))
            continue
        if entries:
            findings.append(Finding(check="List", message=f"{pattern} has {count(len(entries), 'file')}."))
            newest = max(entries, key=lambda entry: entry.modified)
            files.append(SourceFile(uri=newest.uri, generation=newest.generation, bytes=newest.size))
        else:
            # A bucket has no folders, so there an empty one cannot be told from a misspelt one.
            folder = pattern.partition("*")[0].rpartition("/")[0] if "*" in pattern else pattern
            waits = store_for(pattern).has_folders and Path(folder).is_dir()
            message = f"{pattern} has no file, so none can be read. Upload one, or correct source."
            findings.append(Finding(check="List", state="warning" if waits else "failed", message=message))
    return findings, files


def check_reading(file: SourceFile) -> Finding:
    """Read a range of one generation, as workers do."""

    def read() -> str:
        start = file.bytes // 2
        data = store_for(file.uri).read(file.uri, start, start + _READ_BYTES, file.generation)
        if len(data) != min(_READ_BYTES, file.bytes - start):
            raise _Unsound(f"A range of {file.uri} came with another length. Check any proxy on the way.")
        return f"A range of {file.uri} came as asked."

    return _tried("Read", read, _to_read(file.uri))


def check_dataset(folder: Folder) -> Finding:
    def check() -> str:
        manifest = versions.latest(folder)
        return f"{folder.uri} {f'is at version {manifest.version}' if manifest else 'has no version yet'}."

    return _tried("Dataset", check, _to_write(folder))


def check_writing(build: Build, name: str) -> Iterator[Finding]:
    """Take one small file through its life. Nothing follows if it cannot be created."""
    folder, path = build.folder, build.path(name)
    store, uri, data = folder.store, folder / path, os.urandom(_READ_BYTES)

    def create() -> str:
        store.create(uri, data)
        return f"A file was written in {folder.uri}."

    def checksum() -> str:
        entry, listed = store.stat(uri), folder.list(path).get(path)
        if not (entry and listed) or listed.generation != entry.generation or store.read(uri) != data:
            raise _Unsound(f"The file is not listed as it was written, or has other bytes. {_OTHER_STORE}")
        if not store.is_remote:
            return "The file came back whole. A folder keeps no checksums, so files are read to check them."
        if entry.crc32c != google_crc32c.value(data):
            raise _Unsound(f"The bucket gives no CRC32C for the file, or a wrong one. {_OTHER_STORE}")
        return "The file came back whole, and the bucket has its checksum."

    def create_again() -> str:
        if store.create(uri, b"second") or store.read(uri) != data:
            raise _Unsound(f"A write that must only create a file replaced one. {_OTHER_STORE}")
        return "A second write of the same name was refused, so two commits cannot collide."

    def race() -> str:
        uris = [f"{uri.removesuffix('.json')}{number}.json" for number in range(_RACES)]
        list(overlapped(partial(_race, store), uris, _RACES))
        return f"Of {_RACERS} writers that created one file at once, one won each time."

    def replace() -> str:
        store.update(uri, lambda _: b"replaced")
        if store.read(uri) != b"replaced":
            raise _Unsound(f"A file that was replaced still has its old bytes. {_OTHER_STORE}")
        return "The file was replaced."

    def delete() -> str:
        store.delete(uri)
        if store.stat(uri):
            raise _Unsound(f"A file that was deleted is still there. {_OTHER_STORE}")
        return "The file was deleted."

    steps = {
        "Checksum": checksum,
        "Create only": create_again,
        "Race": race,
        "Replace": replace,
        "Delete": delete,
    }
    yield (created := _tried("Write", create, _to_write(folder)))
    if created.state == "ok":
        yield from (_tried(check, step, _to_write(folder)) for check, step in steps.items())


def _race(store: Store, uri: str) -> None:
    """Raise unless just one of several writers creates a file. Some servers fail only at that."""
    start, contents = threading.Barrier(_RACERS), [os.urandom(_READ_BYTES) for _ in range(_RACERS)]

    def wins(content: bytes) -> bool:
        start.wait()
        return store.create(uri, content)

    try:
        winners = list(compress(contents, overlapped(wins, contents, _RACERS)))
        if winners != [store.read(uri)]:
            raise _Unsound(f"{len(winners)} of {_RACERS} writers created one file at once. {_OTHER_STORE}")
    finally:
        with suppress(StorageError):  # deleting has a check of its own
            store.delete(uri)


def _tried(check: str, step: Callable[[], str], advice: str) -> Finding:
    try:
        return Finding(check=check, message=step())
    except (_Unsound, UnsafeStoreError) as error:
        return Finding.failed(check, str(error))
    except ShardmillError as error:
        return Finding.failed(check, f"{error} {advice}")


def rights_for(uri: str) -> tuple[str, str]:
    """Name what must be granted to read sources in this location's store, and to keep a dataset there."""
    return _RIGHTS.get(uri.partition("://")[0], ("the right to read", "the right to write"))


def _to_read(uri: str) -> str:
    remedy = f"grant {rights_for(uri)[0]} on its bucket" if store_for(uri).is_remote else "allow reading it"
    return f"Correct source, or {remedy}."


def _to_write(folder: Folder) -> str:
    if folder.store.is_remote:
        return f"Correct destination, or grant {rights_for(folder.uri)[1]} on its bucket."
    return "Correct destination: it needs a folder that can be written to, with hard links and file locks."
