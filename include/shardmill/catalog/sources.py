"""Whether files are still the generations that a build, a refusal or a version recorded."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from shardmill.catalog.folder import DELETED, Folder
from shardmill.documents import Document
from shardmill.errors import StorageError
from shardmill.format.side_files import key_sum
from shardmill.storage import Entry, overlapped, requests_at_once, store_for


class Pinned(Protocol):
    """One generation of one file."""

    @property
    def uri(self) -> str: ...

    @property
    def generation(self) -> str: ...


P = TypeVar("P", bound=Pinned)


def as_they_are(files: Sequence[Pinned]) -> Iterator[Entry | None]:
    """Look each file up. None stands for one that is gone or has another generation."""

    def stat(file: Pinned) -> Entry | None:
        entry = store_for(file.uri).stat(file.uri)
        return entry if entry and entry.generation == file.generation else None

    return overlapped(stat, files, requests_at_once(file.uri for file in files))


def changed(files: Sequence[P]) -> list[P]:
    """Pick the files that have been overwritten or deleted."""
    return [file for file, entry in zip(files, as_they_are(files), strict=True) if entry is None]


def surely_unchanged(files: Sequence[P]) -> list[P]:
    """Pick the files that are as they were recorded. There are none if the uploads cannot be looked at."""
    try:
        return [file for file, entry in zip(files, as_they_are(files), strict=True) if entry]
    except StorageError:
        return []


def surely_changed(files: Sequence[P]) -> list[P]:
    """Pick the files that have changed. There are none if the uploads cannot be looked at."""
    try:
        return changed(files)
    except StorageError:
        return []


class _Deleted(Document):
    sources: str
    """The `key_sum` of the sources whose files are gone."""
    noticed: float


def deletion_noticed(folder: Folder, keys: Iterable[str]) -> float:
    """Tell when just these sources' files were first found gone, and record it if that is now."""
    now, known = _Deleted(sources=key_sum(keys), noticed=time.time()), folder.find(DELETED, _Deleted)
    if known and known.sources == now.sources:
        return known.noticed
    folder.put(DELETED, now)
    return now.noticed
