"""gc: expire old versions, and delete the files that nothing needs any more.

The order is what makes it safe beside builds, rollbacks and other runs of gc:

1. List the files. Names are never reused, so nothing written later can be deleted.
2. Commit the expiry. From then on no rollback or tag can revive an expired version.
3. Delete the builds and receipts that could lead a new build to a file that is about to go.
4. Read the leases again, and after them the versions. Whatever found such a file before step 3
   now holds a lease or has committed.
5. Delete the rest.

Steps 3 to 5 are `sweep`. They write nothing, so on a full disk they also run before step 2.
"""

import time
from collections.abc import Callable, Mapping

from shardmill.catalog import reserve, versions
from shardmill.catalog.folder import Folder
from shardmill.catalog.tags import tags
from shardmill.errors import StorageError
from shardmill.format.manifest import AirflowRun, Expiry, Manifest
from shardmill.maintenance.sweep import BUILD, LEASE, Swept, leases, owner, sweep
from shardmill.remedies import Remedy
from shardmill.storage import Entry

DEFAULT_GRACE = 24 * 3600.0
_Change = Callable[[Manifest], Manifest | None]


def collect(
    folder: Folder,
    *,
    keep: int,
    grace: float = DEFAULT_GRACE,
    dry_run: bool = False,
    run: AirflowRun | None = None,
) -> Swept:
    """Expire old versions, and delete the files that nothing needs.

    It keeps `keep` versions, tagged ones, and all that was written or current within `grace` seconds.
    """
    newest, cutoff, listed = versions.resolve(folder), time.time() - grace, folder.list("")
    old = {path for path, entry in listed.items() if entry.modified <= cutoff}

    def change(previous: Manifest) -> Manifest | None:
        if (expiry := _expiry(folder, previous, keep, cutoff)) == previous.expiry:
            return None
        return versions.successor(previous, "gc", expiry=expiry, airflow_run=run)

    freed: dict[str, int] = {}
    try:
        changed = change(newest) if dry_run else versions.amend(folder, change)
    except StorageError:
        if dry_run:
            raise
        freed = _make_room(folder, listed, old)
        changed = _commit_in_the_room(folder, change, freed)
    expired = _to_bury(folder, (changed or versions.resolve(folder)).expiry)
    for number in () if dry_run else expired:
        folder.store.put(folder / versions.version_path(number), versions.TOMBSTONE)
    swept = sweep(folder, listed, sorted(old), expired=expired, dry_run=dry_run)
    if not dry_run:
        reserve.keep(folder, len(newest.dump()))
    return swept._replace(files=freed | swept.files)


def _make_room(folder: Folder, listed: Mapping[str, Entry], old: set[str]) -> dict[str, int]:
    """Delete what can go without a commit: the reserve, old garbage, and published builds' documents."""
    reserve.release(folder)
    published = {build.id for build, lease, _ in leases(folder, listed) if lease.state == "done"}
    documents = {path for path in listed if owner(path, BUILD, LEASE) in published}
    return sweep(folder, listed, sorted(old | documents)).files


def _commit_in_the_room(folder: Folder, change: _Change, freed: Mapping[str, int]) -> Manifest | None:
    try:
        return versions.amend(folder, change, keep_reserve=False)
    except StorageError as error:
        raise StorageError(
            f"{error} gc deleted {len(freed):,} files that nothing needed, but could expire no version. "
            "A repair also deletes the files of builds that failed.",
            Remedy("repair", folder.uri),
        ) from None


def _to_bury(folder: Folder, expiry: Expiry) -> list[int]:
    """List the expired versions that have no tombstone yet. The tags are read after the expiry's commit."""
    tagged, listed = set(tags(folder).values()), folder.list("versions/")
    return [
        number
        for number in range(1, expiry.below)
        if expiry.covers(number) and number not in tagged
        if not versions.is_tombstone(listed.get(versions.version_path(number)))
    ]


def _expiry(folder: Folder, newest: Manifest, keep: int, cutoff: float) -> Expiry:
    """Work out which versions expire. Those that gc itself committed do not count towards `keep`."""
    before = newest.expiry
    below, kept, replaced_at = before.below, 0, time.time()
    for number in range(newest.version, max(before.below, 1) - 1, -1):
        if kept >= keep and replaced_at <= cutoff:
            below = number + 1
            break
        if manifest := versions.find_readable(folder, number):
            kept += manifest.operation != "gc"
            replaced_at = manifest.created_at.timestamp()
    spared = {number for number in tags(folder).values() if number < below and not before.covers(number)}
    return Expiry(below=below, spared=tuple(sorted(spared)))
