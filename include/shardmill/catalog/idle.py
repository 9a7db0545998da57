"""`idle.json`: a listing of the uploads that is known to hold nothing for the newest version to take.

It lets a poll that finds the same listing do without the manifest. It only saves work: one that is absent,
damaged or out of date is passed over, and written again by the next poll that finds nothing.
"""

from collections.abc import Iterable
from contextlib import suppress

from shardmill.catalog.folder import IDLE, Folder
from shardmill.documents import Document
from shardmill.errors import FormatError, StorageError
from shardmill.format.manifest import Manifest
from shardmill.format.plans import spec_digest
from shardmill.format.side_files import key_sum
from shardmill.format.sources import source_id

Guards = dict[str, str | None]
"""The generation of some files by path, or None for one that must be absent."""


class Arrival(Document):
    """The last upload with rows that a version has taken."""

    key: str = ""
    """Its source's id. Empty if there is none."""
    at: float | None = None
    """When it was published, in seconds since 1970. None if no version tells that."""


class Idle(Document):
    guards: Guards
    """The note is valid only while these files have these generations."""
    published_spec: str
    """The `spec_digest` of the version's spec."""
    mode: str
    listing: str
    """The `listing_sum` of the uploads."""
    waiting: tuple[str, ...] = ()
    """The listed files that the version lacks, which were unfinished or refused."""
    held_back: tuple[str, ...] = ()
    arrival: Arrival | None = None
    """Only for a spec with `sense.expect_every`."""


def listing_sum(files: Iterable[tuple[str, str]]) -> str:
    """Name a set of files, each given as its URI and its generation."""
    return key_sum(source_id(uri, generation) for uri, generation in set(files))


def recalled(folder: Folder) -> Idle | None:
    """Read the note, if it is about the newest version."""
    with suppress(FormatError):
        idle = folder.find(IDLE, Idle)
        if idle and idle.guards == generations(folder, idle.guards):
            return idle
    return None


def generations(folder: Folder, paths: Iterable[str]) -> Guards:
    entries = {path: folder.store.stat(folder / path) for path in paths}
    return {path: entry.generation if entry else None for path, entry in entries.items()}


def note(folder: Folder, idle: Idle) -> None:
    """Store the note, if that can be done."""
    with suppress(StorageError):
        folder.put(IDLE, idle)


def all_taken(manifest: Manifest, guards: Guards, arrival: Arrival | None) -> Idle:
    """Describe the usual listing after a commit: just the files that the version has or keeps out."""
    excluded = {(one.uri, one.generation) for one in manifest.excluded}
    return Idle(
        guards=guards,
        published_spec=spec_digest(manifest.spec),
        mode="append",
        listing=key_sum([manifest.source_list.key_sum(), listing_sum(excluded)]),
        held_back=tuple(sorted(uri for uri, _ in excluded)),
        arrival=arrival,
    )
