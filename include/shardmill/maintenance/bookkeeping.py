"""Finding faults in the files around a dataset's rows: manifests, tags, and damaged or dead builds."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import google_crc32c

from shardmill.catalog import versions
from shardmill.catalog.build_states import state_now
from shardmill.catalog.builds import Build
from shardmill.catalog.damage import damaged_among, damaged_files, miscounts
from shardmill.catalog.folder import Folder
from shardmill.catalog.history import history
from shardmill.catalog.leases import Lease
from shardmill.catalog.tags import TAGS, TAGS_COPY, copy_tags
from shardmill.catalog.versions import LATEST, TOMBSTONE, version_path
from shardmill.documents import Document, is_sealed
from shardmill.errors import FormatError, NotFoundError
from shardmill.format.manifest import Manifest, NewerFormatError, Tags
from shardmill.format.plans import Refusal
from shardmill.maintenance.sweep import (
    BUILD,
    DATA,
    LEASE,
    RECEIPT,
    UNPACKED,
    leases,
    owner,
    sources_of,
    sweep,
)
from shardmill.remedies import Remedy
from shardmill.storage import Entry
from shardmill.storage.local import UNFINISHED_WRITE

DEAD_AFTER = 3600
"""Seconds of silence. That is twice as long as a cluster may take to start a worker by default.

A build that is abandoned by mistake harms no version: it stops, and the next run converts its files again.
"""


@dataclass(frozen=True)
class Fault:
    problem: str
    remedy: str
    """What `mend` does; or, where there is none, what the owner can do."""
    mend: Callable[[], object] | None = None
    by_hand: Remedy | None = None
    """The action that `remedy` asks of the owner, if shardmill has one."""


@dataclass(frozen=True)
class _Read:
    """A stored document, as far as it can be read."""

    path: str
    data: bytes | None
    document: Document | None

    @classmethod
    def of(cls, folder: Folder, path: str, kind: type[Document]) -> "_Read":
        try:
            data = folder.store.read(folder / path)
        except NotFoundError:
            return cls(path, None, None)
        try:
            return cls(path, data, folder.parse(data, path, kind))
        except NewerFormatError:
            raise
        except FormatError:
            return cls(path, data, None)

    @property
    def problem(self) -> str:
        return f"{self.path} {'is missing' if self.data is None else 'is damaged'}."

    def manifest(self, number: int) -> Manifest | None:
        found = self.document
        return found if isinstance(found, Manifest) and found.version == number else None


def faults(folder: Folder, *, with_builds: bool) -> Iterator[Fault]:
    """Find the faults one by one, so that each can be mended before the next is looked for.

    `with_builds` also reads every receipt and every document of a build. There can be very many, and a
    damaged one harms no version.
    """
    if newest := versions.newest_number(folder, thorough=True):
        yield from _newest_manifest(folder, newest)
        yield from _tag_files(folder)
        yield from _older_manifests(folder, newest)
    yield from _work_files(folder, with_builds)


def _newest_manifest(folder: Folder, number: int) -> Iterator[Fault]:
    copy = _Read.of(folder, LATEST, Manifest)  # first, so that a commit in between leaves it merely behind
    own = _Read.of(folder, version_path(number), Manifest)
    manifest, copied = own.manifest(number), copy.manifest(number)
    if manifest and copied:
        if json.loads(own.data or b"") != json.loads(copy.data or b""):
            yield _disagreement(folder, number, own, copy)
    elif manifest:
        if copy.document is None:
            yield _restored(folder, copy.problem, copy, own)
    elif copied:
        yield _restored(folder, own.problem, own, copy)
    else:
        readable = next((one.version for one in history(folder) if one.version < number), None)
        way_out = f"roll back to version {readable}"
        yield Fault(
            f"{own.problem[:-1]}, and {LATEST} is no whole copy of it.",
            f"Restore it from a backup, or {way_out if readable else 'convert into a new folder'}.",
            by_hand=Remedy("roll back", folder.uri, (str(readable),)) if readable else None,
        )


def _disagreement(folder: Folder, number: int, own: _Read, copy: _Read) -> Fault:
    """Tell which of two readable copies was altered: by their checksums, or else by the files they name."""

    def sealed(read: _Read) -> bool:
        return is_sealed(read.data or b"")

    def fitting(read: _Read) -> bool:
        manifest = read.manifest(number)
        assert manifest
        unknown = Manifest.unknown_keys(read.data or b"")
        return not (unknown or any(miscounts(manifest)) or damaged_files(folder, manifest))

    for is_right in (sealed, fitting):
        right = [read for read in (own, copy) if is_right(read)]
        if len(right) == 1:
            wrong = copy if right[0] is own else own
            return _restored(folder, f"{wrong.path} has been altered.", wrong, right[0])
    return Fault(
        f"{own.path} and {LATEST} differ, and either could be the one that was altered.",
        "Compare them, delete the wrong one, and repair again.",
    )


def _restored(folder: Folder, problem: str, wrong: _Read, right: _Read) -> Fault:
    def restore() -> None:
        # Only if it is still as it was found: a commit may have moved it on since.
        folder.store.update(folder / wrong.path, lambda data: right.data if data == wrong.data else None)

    return Fault(problem, f"It is restored from {right.path}.", restore)


def _tag_files(folder: Folder) -> Iterator[Fault]:
    copy = _Read.of(folder, TAGS_COPY, Tags)  # first, since it is written last
    own = _Read.of(folder, TAGS, Tags)
    newest = versions.find_readable(folder, versions.newest_number(folder))
    if own.document:
        if copy.data is not None and copy.document is None:
            yield Fault(copy.problem, f"It is restored from {TAGS}.", partial(copy_tags, folder))
    elif copy.document:
        yield _restored(folder, own.problem, own, copy)
    elif own.data is not None or copy.data is not None or (newest and newest.expiry.spared):
        # Any version could have had a tag, so each gets one, or gc would expire it.
        names = {f"recovered-{manifest.version}": manifest.version for manifest in history(folder)}

        def tag_all() -> None:
            folder.put(TAGS, Tags(tags=names))
            copy_tags(folder)

        remedy = (
            "The names of the tags are lost. Each version is tagged recovered-N, so that gc keeps it: "
            "set your tags again, and delete those."
        )
        yield Fault(own.problem, remedy, tag_all)


def _older_manifests(folder: Folder, newest: int) -> Iterator[Fault]:
    stored = _Read.of(folder, TAGS, Tags).document or _Read.of(folder, TAGS_COPY, Tags).document
    tagged = {number: name for name, number in stored.tags.items()} if isinstance(stored, Tags) else {}
    # A year leaves a hundred thousand tombstones, so those that a listing shows to be whole are not read.
    whole = (len(TOMBSTONE), google_crc32c.value(TOMBSTONE))
    buried = {path for path, one in folder.list("versions/").items() if (one.size, one.crc32c) == whole}
    numbers = [
        number for number in range(1, newest) if number in tagged or version_path(number) not in buried
    ]
    reads = folder.overlapped(
        lambda number: _Read.of(folder, version_path(number), Manifest), numbers, most=4
    )
    for number, read in zip(numbers, reads, strict=True):
        if read.manifest(number) or (read.data == TOMBSTONE and number not in tagged):
            continue
        if number in tagged:
            yield Fault(
                f"The tag {tagged[number]} names version {number}, but {read.problem}",
                "Restore it from a backup; or move or delete the tag, and repair again.",
            )
        else:
            bury = partial(folder.store.put, folder / read.path, TOMBSTONE)
            yield Fault(read.problem, f"Version {number} is marked as expired.", bury)


def side_file_faults(folder: Folder, manifest: Manifest) -> Iterator[Fault]:
    """Find the damaged side files of a folded manifest. Each has a copy."""
    files = list(manifest.side_files())
    problems = damaged_among(folder, [copy for file in files for copy in file.copies()])
    for file in files:
        match [copy.path for copy in file.copies() if copy.path in problems]:
            case [path]:
                restore = partial(folder.store.put, folder / path, folder.side_files.stored_bytes(file))
                yield Fault(problems[path], "It is restored from its copy.", restore)
            case [path, _]:
                remedy = "Restore either from a backup, or roll back to a version that does not name it."
                yield Fault(f"{problems[path][:-1]}, and its copy is not whole.", remedy)


def _work_files(folder: Folder, with_builds: bool) -> Iterator[Fault]:
    kinds: dict[str, type[Document]] = {path: Lease for path in folder.list("leases/") if owner(path, LEASE)}
    kinds |= {path: Refusal for path in folder.list("refused/") if path.endswith(".json")}
    for prefix in ("builds/", "receipts/") if with_builds else ():
        kinds |= {path: Document for path in folder.list(prefix) if owner(path, BUILD, RECEIPT)}
    for read in folder.overlapped(lambda path: _Read.of(folder, path, kinds[path]), kinds, most=4):
        if read.data is not None and read.document is None:
            remedy = "It is deleted, and a build that needs it will write it again."
            yield Fault(read.problem, remedy, partial(folder.delete, read.path))


def dead_builds(folder: Folder) -> Iterator[Fault]:
    """Find the builds that will not publish: they failed, were stopped or killed, or lost their uploads."""
    listed = folder.list("")
    found = leases(folder, listed)
    for build, lease, silence in found:
        state = state_now(build, lease)
        if lease.state == "done" or state == "blocked" or (state == "running" and silence < DEAD_AFTER):
            continue
        how = {"running": f"has been silent for {silence / 3600:,.1f} hours", "failed": "failed"}
        yield _abandoned(build, how.get(state, "was stopped" if state == "stopped" else "is over"), listed)
    # A build that met a full disk could not record its end, and gave up its lease.
    planned = {name for path in listed if (name := owner(path, BUILD))}
    for name in sorted(planned - {build.id for build, _, _ in found}):
        yield _abandoned(Build(folder, name), "failed", listed)


def _abandoned(build: Build, how: str, listed: Mapping[str, Entry]) -> Fault:
    remedy = "It is abandoned, and the files that only it needed are deleted."
    return Fault(f"Build {build.id} {how}.", remedy, partial(_delete, build, listed))


def _delete(build: Build, listed: Mapping[str, Entry]) -> None:
    owners = {build.id, *sources_of(build)}
    own = [
        path
        for path in listed
        if owner(path, BUILD, LEASE, RECEIPT, DATA, UNPACKED) in owners or UNFINISHED_WRITE.search(f"/{path}")
    ]
    build.folder.delete(build.lease_path)
    sweep(build.folder, build.folder.list("") | dict(listed), own)
