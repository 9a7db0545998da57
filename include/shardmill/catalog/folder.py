"""Reading and writing inside one dataset's folder by relative path, and the side files of `fold_history`."""

import json
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import google_crc32c
from isal import igzip
from pydantic import ValidationError

from shardmill.documents import DamagedError, Document, File, fresh_name
from shardmill.errors import FormatError, NotFoundError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.format.side_files import SUFFIX, ShardSources, SideFile, SourceIndex, SourcePage
from shardmill.format.sources import Source
from shardmill.spec.labels import LabelEntries
from shardmill.storage import Entry, absolute, overlapped, store_for, with_checksums

D = TypeVar("D", bound=Document)
T = TypeVar("T")
R = TypeVar("R")
IDLE, DELETED = "idle.json", "deleted.json"
_WORK = ("builds/", "receipts/", "leases/", "refused/", "unpacked/", IDLE, DELETED)
"""A build writes these documents again if they are absent, so a damaged one counts as absent too."""

_FEW_FILES = 300
"""For more than this, listing their folders takes fewer requests than asking for each."""


class Folder:
    def __init__(self, uri: str | Path) -> None:
        self.uri = absolute(uri)
        self.store = store_for(self.uri)
        self.side_files = SideFiles(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Open it anew in another process, which cannot share this one's client."""
        return Folder, (self.uri,)

    def __truediv__(self, path: str) -> str:
        """Give the URI of a path."""
        return f"{self.uri}/{path}"

    def list(self, prefix: str) -> dict[str, Entry]:
        """List the files whose paths start with the prefix, by path, in order."""
        return {entry.uri[len(self.uri) + 1 :]: entry for entry in self.store.list(self / prefix)}

    def get(self, path: str, kind: type[D]) -> D:
        return self.parse(self.store.read(self / path), path, kind)

    def parse(self, data: bytes, path: str, kind: type[D]) -> D:
        """Make a document of the bytes at a path. It gets the means to read the files that it refers to."""
        return kind.parse(data, self / path, self.side_files if kind is Manifest else self.label_table)

    def find(self, path: str, kind: type[D]) -> D | None:
        try:
            return self.get(path, kind)
        except NotFoundError:
            return None
        except DamagedError:
            if path.startswith(_WORK):
                return None
            raise

    def overlapped(self, call: Callable[[T], R], items: Iterable[T], most: int = sys.maxsize) -> Iterator[R]:
        """Map a call that makes requests here over items, in order, as many at once as suit the store."""
        return overlapped(call, items, min(self.store.parallel_requests, most))

    def find_each(self, paths: Iterable[str], kind: type[D]) -> Iterator[D | None]:
        return self.overlapped(lambda path: self.find(path, kind), paths)

    def create(self, path: str, document: Document) -> bool:
        """Store a document unless the path is taken. True if the path now holds this one."""
        data = document.sealed()
        if self.store.create(self / path, data):
            return True
        if not path.startswith(_WORK) or self.find(path, Document):
            return False
        self.delete(path)
        return self.store.create(self / path, data)

    def put(self, path: str, document: Document) -> None:
        self.store.put(self / path, document.sealed())

    def delete(self, path: str) -> None:
        self.store.delete(self / path)

    def entries(self, paths: Collection[str]) -> dict[str, Entry]:
        """Look up those of the files that exist, with their checksums if the store keeps any."""
        if len(paths) > _FEW_FILES:
            folders = {path.rpartition("/")[0] for path in paths}
            listed = {path: entry for folder in folders for path, entry in self.list(f"{folder}/").items()}
            wanted = {path: listed[path] for path in paths if path in listed}
            return dict(zip(wanted, with_checksums([*wanted.values()]), strict=True))
        found = self.overlapped(lambda path: self.store.stat(self / path), paths)
        return {path: entry for path, entry in zip(paths, found, strict=True) if entry}

    def add_file(self, folder: str, owner: str, data: bytes | memoryview, suffix: str) -> File:
        crc32c = google_crc32c.value(data)
        file = File(path=f"{folder}/{fresh_name(owner)}-{crc32c:08x}{suffix}", bytes=len(data), crc32c=crc32c)
        self.store.create(self / file.path, data)
        return file

    def label_table(self, digest: str) -> LabelEntries:
        """Read a large label table from any whole file of it. A file's name ends with its checksum."""
        for path in self.list(f"labels/{digest}-"):
            with suppress(NotFoundError):
                data = self.store.read(self / path)
                if path.endswith(f"-{google_crc32c.value(data):08x}.json"):
                    entries: LabelEntries = json.loads(data)
                    return entries
        raise FormatError(
            f"The label table {self / 'labels'}/{digest}-* is lost or damaged. Restore it from a backup, or "
            "convert with a spec that names its CSV file."
        )

    def read_document(self, file: File, kind: type[D]) -> D:
        return kind.parse(self.read_file(file), self / file.path)

    def read_file(self, file: File) -> bytes:
        data = self.store.read(self / file.path)
        if (len(data), google_crc32c.value(data)) != (file.bytes, file.crc32c):
            raise FormatError(f"{self / file.path} is damaged: its size or checksum is not the one recorded.")
        return data


def mismatch(file: File, entry: Entry | None) -> str | None:
    """Say how a stored file differs from its record, as far as the store can tell without reading it."""
    if entry is None:
        return "is missing"
    if entry.size != file.bytes:
        return f"has {entry.size:,} bytes, not {file.bytes:,}"
    return "has the wrong checksum" if entry.crc32c not in (None, file.crc32c) else None


def folder_at(location: str | Path, argument: str = "dataset") -> Folder:
    """Open the folder that an argument names. Any other object raises, or its `str` would become a path."""
    if not isinstance(location, str | os.PathLike):
        hint = " Pass its uri, and its version too if the call takes one." if hasattr(location, "uri") else ""
        raise UsageError(f"{argument} is the path or the URI of a folder, not {location!r:.200}.{hint}")
    return Folder(location)


class Page(Document):
    sources: tuple[Source, ...]


class RowsBySource(Document):
    sources: dict[str, int]


class SideFiles:
    """The `SideFileReader` of one folder. A side file never changes, so each is read once."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._read: dict[str, Any] = {}
        self.from_a_later_release: list[str] = []
        """The files read so far that hold keys which this release does not know."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Send only the folder to another process, such as a data loader's."""
        return getattr, (self._folder, "side_files")

    def sources(self, page: SourcePage) -> tuple[Source, ...]:
        return self._document(page, Page).sources

    def index(self, file: SideFile) -> SourceIndex:
        return self._document(file, SourceIndex)

    def shard_sources(self, file: ShardSources) -> dict[str, int]:
        return self._document(file, RowsBySource).sources

    def add(self, owner: str, document: Document) -> SideFile:
        """Store a document and its copy."""
        folder, data = self._folder, igzip.compress(document.dump(), mtime=0)
        file = SideFile(**dict(folder.add_file("sources", owner, data, SUFFIX)))
        folder.store.create(folder / file.copies()[1].path, data)
        self._read[file.path] = document
        return file

    def stored_bytes(self, file: SideFile) -> bytes:
        """Read whichever copy is whole."""
        for copy in file.copies():
            with suppress(FormatError, NotFoundError):
                return self._folder.read_file(copy)
        raise FormatError(
            f"{self._folder / file.path} and its copy are both lost or damaged. If gc expired this version, "
            "load a newer one. Otherwise restore either from a backup."
        )

    def _document(self, file: SideFile, kind: type[D]) -> D:
        if file.path not in self._read:
            data = igzip.decompress(self.stored_bytes(file))
            try:
                self._read[file.path] = kind.model_validate_json(data, extra="forbid")
            except ValidationError:
                self._read[file.path] = kind.parse(data, self._folder / file.path)
                self.from_a_later_release.append(file.path)
        document: D = self._read[file.path]
        return document
