"""Deleting the files that no version and no live build needs. `gc` explains why the order is safe."""

import re
import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from shardmill.catalog import refusals, versions
from shardmill.catalog.build_states import state_now
from shardmill.catalog.builds import Build
from shardmill.catalog.folder import Folder
from shardmill.catalog.leases import LEASE_SECONDS, Lease
from shardmill.documents import File
from shardmill.errors import FormatError, NotFoundError
from shardmill.format.manifest import Manifest
from shardmill.format.receipts import Index
from shardmill.shards.layouts import SHARD_SUFFIXES
from shardmill.spec.labels import references
from shardmill.storage import Entry
from shardmill.storage.local import UNFINISHED_WRITE

_SHARD_ENDINGS = "|".join(map(re.escape, sorted(SHARD_SUFFIXES, reverse=True)))
# Only names that shardmill gives are ever deleted. The group is the id of the file's owner.
DATA = re.compile(
    r"(?:shards|samples|rejects|statistics|origins|indexes|labels|lookups|counts|keys|events"
    r"|parsed|sources|vocabularies)/"
    r"([0-9a-f]{16,24})-[0-9a-f]{12}-(?:[\w-]+-)?"
    rf"[0-9a-f]{{8}}(?:{_SHARD_ENDINGS}|(?:\.copy)?\.json\.gz"
    r"|\.jsonl?|\.u32|\.idx|\.counts|\.keys|\.events|\.results|\.parsed"
    r"|\.offsets|\.arrow|\.table|\.index)"
)
LEASE = re.compile(r"leases/([0-9a-f]{16,24})\.json")
# A build's files go by their shape, so those of any stage are found, whichever release it belongs to.
BUILD = re.compile(r"builds/([0-9a-f]{24})/[a-z_]+(?:/[0-9a-f]+|/(?:parts|progress|failures)/\d+)?\.json")
RECEIPT = re.compile(r"receipts/([0-9a-f]{16})-[0-9a-f]{24}(?:-stopped\w+)?\.json")
UNPACKED = re.compile(r"unpacked/([0-9a-f]{16})-[0-9a-f]{24}(?:-\d+|\.json)")


class Swept(NamedTuple):
    """What went, as `GcResult` describes it."""

    expired: list[int]
    files: dict[str, int]
    warning: str | None


def sweep(
    folder: Folder,
    listed: Mapping[str, Entry],
    candidates: Collection[str],
    *,
    expired: Collection[int] = (),
    dry_run: bool = False,
) -> Swept:
    """Delete those of the candidates that nothing needs. All other `listed` files count as in use."""
    deleted, others = dict[str, int](), listed.keys() - candidates

    def delete(paths: Iterable[str]) -> None:
        sizes = {path: listed[path].size for path in paths}
        deleted.update(sizes)
        list(folder.overlapped(folder.delete, () if dry_run else sizes))

    delete(path for path in refusals.ended(folder) if path in listed)
    held = _held(folder, listed)
    recent = {build for path in others if (build := owner(path, BUILD, LEASE))}
    spared = {None} | held | recent
    delete(path for path in candidates if owner(path, BUILD, LEASE) not in spared)
    # A young receipt can name an old shard, so a source's receipts and files go together or not at all.
    in_use = {source for path in others if (source := owner(path, RECEIPT))}
    in_use |= {source for build in recent for source in sources_of(Build(folder, build))}
    spared = {None} | held | in_use
    delete(path for path in candidates if owner(path, RECEIPT, UNPACKED) not in spared)
    held |= _held(folder, listed)
    needed, unreadable = _needed(folder, listed, set(expired))
    warning = None
    if unreadable:  # it could need any data file
        warning = (
            f"The manifest of version {unreadable[0]} is lost or damaged, so no shard was deleted. "
            "Repair the dataset first."
        )
    else:
        spared |= held
        delete(path for path in candidates if owner(path, DATA) not in spared and path not in needed)
    delete(path for path in candidates if UNFINISHED_WRITE.search(f"/{path}") and not held)
    return Swept(list(expired), deleted, warning)


def owner(path: str, *patterns: re.Pattern[str]) -> str | None:
    """Give the id of the build or source that owns a file, if its name fits one of the patterns."""
    return next((found[1] for pattern in patterns if (found := pattern.fullmatch(path))), None)


def sources_of(build: Build) -> list[str]:
    """List the owners of the files that a build uses: its sources, tables and vocabularies."""
    if (plan := build.find_plan()) is None:
        return []
    files = [file for one in plan.recipe.vocabularies.values() for file in one.files()]
    files += [table.file for table in plan.lookups.values()]
    makers = (owner(file.path, DATA) for file in files)
    return [*(cut.table.file.id for cut in plan.cuts), *references(plan.spec).values(), *filter(None, makers)]


def leases(folder: Folder, listed: Mapping[str, Entry]) -> list[tuple[Build, Lease, float]]:
    """Read every lease as it is now, with its build and the seconds since that last wrote anything."""
    written: dict[str | None, float] = {}
    for path, entry in listed.items():
        build = owner(path, BUILD)
        written[build] = max(written.get(build, 0), entry.modified)
    builds = [Build(folder, name) for path in folder.list("leases/") if (name := owner(path, LEASE))]
    found = zip(builds, folder.find_each((build.lease_path for build in builds), Lease), strict=True)
    return [
        (build, lease, time.time() - max(lease.renewed, written.get(build.id, 0)))
        for build, lease in found
        if lease
    ]


def _held(folder: Folder, listed: Mapping[str, Entry]) -> set[str]:
    """Give the ids of the leases that are alive, and of the sources that their builds convert."""
    held = set()
    for build, lease, silence in leases(folder, listed):
        if lease.state in LEASE_SECONDS and silence < LEASE_SECONDS.get(state_now(build, lease), -1):
            held |= {build.id, *sources_of(build)}
    return held


def _needed(
    folder: Folder, listed: Mapping[str, Entry], expired: Collection[int]
) -> tuple[set[str], list[int]]:
    """Give the paths that kept versions name, and the kept versions that cannot be read."""
    needed: set[str] = set()
    unreadable = []
    kept = [
        number
        for number in range(1, versions.newest_number(folder, thorough=True) + 1)
        if number not in expired and not versions.is_tombstone(listed.get(versions.version_path(number)))
    ]
    manifests = folder.overlapped(lambda number: versions.find_readable(folder, number), kept, most=4)
    for number, manifest in zip(kept, manifests, strict=True):
        if manifest and _add_needed(folder, listed, manifest, needed):
            continue
        if not versions.is_tombstone(folder.store.stat(folder / versions.version_path(number))):
            unreadable.append(number)
    return needed, unreadable


def _add_needed(folder: Folder, listed: Mapping[str, Entry], manifest: Manifest, needed: set[str]) -> bool:
    """Add the paths that a version names. False if its side files cannot tell them all."""
    try:
        sources = list(manifest.source_list.outside(needed))  # another version may have had the same pages
    except FormatError:
        return False
    named = (manifest.merged, *(index for source in sources for index in source.indexes))
    indexes = [index for index in named if index and index.path not in needed]
    needed.update(path for index in indexes for path in _indexed_files(folder, listed, index))
    needed.update(file.path for file in manifest.files(sources))
    return True


def _indexed_files(folder: Folder, listed: Mapping[str, Entry], index: File) -> list[str]:
    """List the files that an index names. If it is damaged, that could be any of its source's."""
    try:
        return [file.path for file in folder.read_document(index, Index).files]
    except (FormatError, NotFoundError):
        start = f"{index.path.partition('/')[0]}/{owner(index.path, DATA)}-"
        return [path for path in listed if path.startswith(start)]
