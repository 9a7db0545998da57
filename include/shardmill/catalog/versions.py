"""Finding versions, and the commit that makes a new one.

`latest.json` is a whole copy of the newest manifest. If that manifest is lost or damaged, readers take the
copy, and the next writer puts it back before it builds on it.
"""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, TypeVar, cast

from shardmill import __version__
from shardmill.catalog import folding, idle, reserve
from shardmill.catalog.builds import leased
from shardmill.catalog.folder import Folder
from shardmill.catalog.tags import tags
from shardmill.documents import DamagedError
from shardmill.errors import FormatError, NotFoundError, ProofError, StorageError, UsageError
from shardmill.format.manifest import FORMAT_VERSION, Manifest, NewerFormatError
from shardmill.format.plans import spec_digest
from shardmill.remedies import Remedy
from shardmill.storage import Entry

log = logging.getLogger(__name__)

LATEST = "latest.json"
TOMBSTONE = b'{"expired": true}'
"""Takes the place of an expired manifest, so that its number is never used again."""
_HEAD = 100
"""A manifest states its version within this many bytes."""
_READ = ("layout", "columns", "vectors", "roles", "splitting", "vocabularies")
_ORIGIN = {"uri", "bytes", "crc32c", "rows", "settings", "dialect", "revision", "lookups", "ids"}
"""The fields of a manifest, and of a source, that shape what readers give."""
M = TypeVar("M", bound=Manifest | None)


class Stored(NamedTuple):
    manifest: Manifest
    data: bytes
    from_copy: bool
    """Whether the manifest's own file is lost or damaged, so that this came from `latest.json`."""


def version_path(number: int) -> str:
    return f"versions/{number:06d}.json"


def is_tombstone(entry: Entry | None) -> bool:
    """Tell an expired version's file by its size, which spares reading it."""
    return entry is not None and entry.size == len(TOMBSTONE)


def version_numbers(folder: Folder) -> list[int]:
    """List the numbers that have a file under `versions/`, expired ones too."""
    names = (re.fullmatch(r"versions/(\d{6,})\.json", path) for path in folder.list("versions/"))
    return sorted(int(name[1]) for name in names if name)


def newest_number(folder: Folder, *, thorough: bool = False) -> int:
    """Find the highest number that was ever committed, or 0.

    A crash can leave `latest.json` behind the listing. It is ahead only if a manifest was lost, and
    where both are lost, a tag may still show the number.

    Numbers have no gaps, so a history is listed only if `latest.json` is not plainly the newest. With
    `thorough` it always is, which also finds versions beyond a lost one.
    """
    try:  # before the listing, or a commit in between would look like a loss
        stated = re.search(rb'"version":\s*(\d{1,9})\b', folder.store.read(folder / LATEST, 0, _HEAD))
    except NotFoundError:
        stated = None
    copied = int(stated[1]) if stated else _highest_tagged(folder)
    if stated and not thorough and _is_last(folder, copied):
        return copied
    listed = max(version_numbers(folder), default=0)
    # An altered copy can state any number. One that is merely cut short still states the right one.
    if copied > listed and (not stated or copy_of(folder, copied) or _copy_is_cut_short(folder)):
        return copied
    return listed


def _is_last(folder: Folder, number: int) -> bool:
    own = folder.store.stat(folder / version_path(number))
    return bool(own) and not is_tombstone(own) and not folder.store.stat(folder / version_path(number + 1))


def guards_of(folder: Folder, manifest: Manifest) -> idle.Guards:
    """List the files that stay unchanged while this is the newest version, with their generations."""
    return idle.generations(folder, [LATEST]) | {version_path(manifest.version + 1): None}


def _copy_is_cut_short(folder: Folder) -> bool:
    return not _version_in(folder.store.read(folder / LATEST))


def _highest_tagged(folder: Folder) -> int:
    with suppress(FormatError):
        return max(tags(folder).values(), default=0)
    return 0


def latest(folder: Folder) -> Manifest | None:
    """Read the newest version. None if there is none yet."""
    stored = _newest(folder)
    return stored.manifest if stored else None


def latest_for_writing(folder: Folder) -> Manifest | None:
    """Read the newest version in order to build on it. Raises if a later release put more into it."""
    stored = _newest(folder)
    if stored is None:
        return None
    path = version_path(stored.manifest.version)
    if unknown := Manifest.unknown_keys(stored.data):
        raise NewerFormatError(
            f"{folder / path} has the key {unknown[0]}, which this release does not know and would lose. "
            "Changing this dataset needs a newer shardmill."
        )
    if stored.from_copy:
        folder.store.put(folder / path, stored.data)
        log.warning("%s was lost or damaged, and has been restored from %s.", folder / path, LATEST)
    return stored.manifest


def _newest(folder: Folder) -> Stored | None:
    while number := newest_number(folder):
        try:
            if stored := _read(folder, number):
                return stored
        except NewerFormatError:
            raise
        except FormatError as error:
            raise _needs_repair(folder, str(error).rstrip(".")) from None
        if newest_number(folder) == number:  # otherwise gc expired it since the listing
            raise _needs_repair(folder, f"The newest manifest of {folder.uri} is lost")
    return None


def _needs_repair(folder: Folder, fault: str) -> FormatError:
    return FormatError(f"{fault}. Repair the dataset.", Remedy("repair", folder.uri))


def find(folder: Folder, number: int) -> Manifest | None:
    """Read a version. None if there is no such version, or it has expired."""
    stored = _read(folder, number)
    return stored.manifest if stored else None


def _read(folder: Folder, number: int) -> Stored | None:
    path = version_path(number)
    try:
        data = folder.store.read(folder / path)
        return (
            None if data == TOMBSTONE else Stored(folder.parse(data, path, Manifest), data, from_copy=False)
        )
    except NotFoundError:
        return copy_of(folder, number)
    except DamagedError:
        if copy := copy_of(folder, number):
            return copy
        raise


def copy_of(folder: Folder, number: int) -> Stored | None:
    """Read `latest.json`, if it is a whole manifest with this version number."""
    try:
        data = folder.store.read(folder / LATEST)
        manifest = folder.parse(data, LATEST, Manifest)
    except NewerFormatError:
        raise
    except (NotFoundError, FormatError):
        return None
    return Stored(manifest, data, from_copy=True) if manifest.version == number else None


def find_readable(folder: Folder, number: int) -> Manifest | None:
    """Read a version as `find` does, but count a damaged manifest as absent. `verify` reports those."""
    try:
        return find(folder, number)
    except NewerFormatError:
        raise
    except FormatError:
        return None


def resolve(folder: Folder, version: int | str | None = None) -> Manifest:
    """Read the version with this number or tag, or the newest."""
    if version is None or version == "latest":
        if manifest := latest(folder):
            return manifest
        raise UsageError(f"{folder.uri} is not a dataset, or has no version yet.")
    number = int(version) if re.fullmatch(r"\d{1,18}", str(version)) else tags(folder).get(str(version))
    if number is None:
        raise UsageError(f"{folder.uri} has no tag {version}.")
    if manifest := find(folder, number):
        return manifest
    expired = folder.store.stat(folder / version_path(number))
    raise UsageError(f"Version {number} of {folder.uri} {'has expired' if expired else 'does not exist'}.")


def made_by(folder: Folder, build: str, base: int, newest: Manifest) -> Manifest | None:
    """Find the version that a build committed, among those after version `base`."""
    between = (find_readable(folder, number) for number in range(newest.version - 1, base, -1))
    return next(
        (manifest for manifest in chain([newest], between) if manifest and manifest.build == build), None
    )


def last_arrival(folder: Folder, newest: Manifest | None) -> idle.Arrival:
    """Find a version's last upload, and when it was published."""
    source = newest and newest.newest_source
    adding = newest
    if newest and source and source.added_in != newest.version:
        adding = find_readable(folder, source.added_in)
    # A rebuild adds old files anew, so its time is not an upload's.
    at = adding.created_at.timestamp() if adding and adding.operation == "convert" else None
    return idle.Arrival(key=source.key if source else "", at=at)


def stamp(previous: Manifest | None, operation: str) -> dict[str, Any]:
    """Give the fields of a manifest that describe its own commit, and so are never carried over."""
    return {
        "format_version": FORMAT_VERSION,
        "version": previous.version + 1 if previous else 1,
        "created_at": datetime.now(UTC),
        "operation": operation,
        "repair": False,
        "shardmill_version": __version__,
        "airflow_run": None,
        "build": None,
        "notes": (),
        "gates": (),
        "approved": False,
        "same_rows": False,
        "decided_by": None,
    }


def successor(previous: Manifest, operation: str, **changes: Any) -> Manifest:
    """Make the version after `previous`, which differs from it only in these fields."""
    return previous.but(**stamp(previous, operation) | changes)


def amend(folder: Folder, change: Callable[[Manifest], M], **options: Any) -> M:
    """Do a `commit` on a dataset that has a version."""
    return cast(M, commit(folder, lambda previous: previous and change(previous), **options))


def commit(
    folder: Folder,
    change: Callable[[Manifest | None], Manifest | None],
    *,
    newest: Callable[[Folder], Manifest | None] = latest_for_writing,
    keep_reserve: bool = True,
    new_vocabulary: bool = False,
) -> Manifest | None:
    """Publish what `change` makes of the newest version, unless that is None.

    Creating the numbered file is the commit. After a lost race, `change` is called with the winner.
    `new_vocabulary` lets a rebuild give every value another id.
    """
    with ExitStack() as stack:
        # Side files are written before their commit, so they need a lease that keeps gc away until then.
        owner = cache(lambda: stack.enter_context(leased(folder, "fold")).id)
        while True:
            previous = newest(folder)
            manifest = change(previous)
            if manifest is None:
                mend_latest(folder, previous)
                return None
            if previous and not (new_vocabulary and manifest.operation == "rebuild"):
                _check_ids_kept(previous, manifest)
            if manifest.build or manifest.made_by == "remove":
                manifest = manifest.but(same_rows=_reads_alike(previous, manifest))
            manifest = folding.as_stored(folder, manifest, previous, owner)
            data = manifest.sealed()
            if folder.store.create(folder / version_path(manifest.version), data):
                break
    mend_latest(folder, manifest)
    if keep_reserve:
        reserve.keep(folder, len(data))
    if manifest.settings.source and manifest.settings.mode == "append":
        with suppress(StorageError, FormatError):
            is_timed = manifest.settings.sense.expect_every is not None
            arrival = last_arrival(folder, manifest) if is_timed else None
            idle.note(folder, idle.all_taken(manifest, guards_of(folder, manifest), arrival))
    return manifest


def _reads_alike(old: Manifest | None, new: Manifest) -> bool:
    """Tell whether a version is sure to give a model what the one before it did, in whatever order."""
    if old is None or not (old.rows or new.rows):
        return not new.rows
    if old.split_rows() != new.split_rows() or any(getattr(old, one) != getattr(new, one) for one in _READ):
        return False
    if new.operation == "rebuild":  # an earlier release, with other rules, may have converted the old rows
        before, after = (sorted((s.split, s.bytes, s.crc32c) for s in one.shards) for one in (old, new))
        if before != after:
            return False
    converts_alike = (spec_digest(old.spec), old.shardmill_version) == (spec_digest(new.spec), __version__)

    def origins(manifest: Manifest, other: Manifest) -> Counter[object]:
        """Describe the sources that bear on rows. The same bytes, converted in the same way, are alike."""
        return Counter(
            one.model_dump_json(include=_ORIGIN)
            if converts_alike and one.crc32c is not None
            else (one.key, one.added_in)
            for one in manifest.source_list.apart_from(other.source_list)
            if one.rows or one.dropped.keys() - {"unique", "where"}  # others may count as earlier events
        )

    return origins(old, new) == origins(new, old)


def _check_ids_kept(previous: Manifest, manifest: Manifest) -> None:
    """Raise unless each vocabulary extends its predecessor, and still serves the rows that hold its ids.

    A rebuild replaces all rows, so its vocabularies may change columns. A rollback may also return to those
    from before `--new-vocabulary`.
    """
    by_origin = {one.origin: one for one in manifest.vocabularies.values()}
    keeps_rows = previous.rows and manifest.operation not in ("rebuild", "rollback")
    in_use = {column.vocabulary_name for column in previous.columns if column.vocabulary and keeps_rows}
    for name, before in previous.vocabularies.items():
        after = manifest.vocabularies.get(name) if name in in_use else by_origin.get(before.origin)
        if not (after.follows(before) if after else manifest.operation == "rollback"):
            raise ProofError(
                f"Nothing was published: the ids of {name} would not mean what they do in version "
                f"{previous.version}. If it happens again, report it as a bug in shardmill."
            )


def mend_latest(folder: Folder, manifest: Manifest | None) -> None:
    """Bring `latest.json` up to this version. It never moves back."""
    if manifest is None:
        return

    def forward(current: bytes | None) -> bytes | None:
        stated = _version_in(current)
        if stated == manifest.version or (stated > manifest.version and copy_of(folder, stated)):
            return None
        return folder.store.read(folder / version_path(manifest.version))

    folder.store.update(folder / LATEST, forward)


def _version_in(data: bytes | None) -> int:
    with suppress(ValueError, KeyError, TypeError):
        return int(json.loads(data or b"")["version"])
    return 0
