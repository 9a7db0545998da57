"""Listing, comparing, tagging and returning to versions."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from shardmill.catalog import versions
from shardmill.catalog.builds import ENCODED, Build, open_builds
from shardmill.catalog.folder import Folder, mismatch
from shardmill.catalog.tags import copy_tags, set_tag, tags
from shardmill.errors import FormatError, NotFoundError, UsageError
from shardmill.format.manifest import AirflowRun, Exclusion, Manifest
from shardmill.format.receipts import Settlement
from shardmill.format.sources import Source
from shardmill.format.vocabularies import Vocabulary
from shardmill.messages import few
from shardmill.spec.columns import Column

log = logging.getLogger(__name__)


def history(folder: Folder) -> Iterator[Manifest]:
    """Read the versions that have not expired, newest first. A damaged manifest is passed over."""
    newest, listed = versions.newest_number(folder), folder.list("versions/")
    numbers = (
        n for n in range(newest, 0, -1) if not versions.is_tombstone(listed.get(versions.version_path(n)))
    )
    found = folder.overlapped(lambda number: versions.find_readable(folder, number), numbers, most=4)
    return filter(None, found)


@dataclass(frozen=True)
class Difference:
    """What leads from one version to another. An overwritten file is in both lists of sources."""

    added: list[Source]
    removed: list[Source]
    columns: list[tuple[Column | None, Column | None]]
    """Each changed column, before and after."""
    settings: list[str]
    """The spec's keys that changed."""

    @classmethod
    def between(cls, old: Manifest, new: Manifest) -> Self:
        was, now = old.source_list.apart_from(new.source_list), new.source_list.apart_from(old.source_list)
        old_keys, new_keys = (set(map(_as_joined, sources)) for sources in (was, now))
        before, after = ({column.name: column for column in one.columns} for one in (old, new))
        return cls(
            added=[source for source in now if _as_joined(source) not in old_keys],
            removed=[source for source in was if _as_joined(source) not in new_keys],
            columns=[
                (before.get(name), after.get(name))
                for name in before | after
                if before.get(name) != after.get(name)
            ],
            settings=[key for key in old.spec | new.spec if old.spec.get(key) != new.spec.get(key)],
        )


def _as_joined(source: Source) -> tuple[str, ...]:
    """Identify a source's rows, which a rebuild may have joined with other tables."""
    return source.key, *(joined.id for joined in source.lookups.values())


def tag(folder: Folder, name: str, version: int | str | None = None) -> Manifest:
    """Name a version, or move the name to it. gc keeps a tagged version."""
    _check_is_text(name)
    if not re.fullmatch(r"[\w][\w.-]{0,63}", name) or name.isdecimal() or name == "latest":
        raise UsageError(
            f"{name} cannot be a tag: use letters, digits and ._- and neither a number nor 'latest'."
        )
    target, before = versions.resolve(folder, version), tags(folder).get(name)
    set_tag(folder, name, target.version)
    # gc reads the tags after it commits an expiry. So either it sees this tag, or this sees its expiry.
    if versions.resolve(folder).expiry.covers(target.version):
        set_tag(folder, name, before)
        raise UsageError(f"Version {target.version} of {folder.uri} has expired.")
    return target


def untag(folder: Folder, name: str) -> None:
    _check_is_text(name)
    if name not in tags(folder):
        with suppress(NotFoundError):  # a run may have been killed before it changed the copy
            copy_tags(folder)
        raise UsageError(f"{folder.uri} has no tag {name}.")
    set_tag(folder, name, None)


def _check_is_text(name: object) -> None:
    if not isinstance(name, str):
        raise UsageError(f"A tag's name is text, not {name!r:.80}.")


@dataclass(frozen=True)
class Confirmation:
    """A person's consent to a change that they were shown. It holds only for one version's number."""

    version: int
    by: str
    run: AirflowRun

    @property
    def note(self) -> str:
        return f"Confirmed by {self.by}."

    def check(self, newest: int) -> None:
        if newest != self.version - 1:
            raise UsageError(
                f"Nothing was done: you were shown a change to version {self.version - 1}, and the newest is "
                f"now {newest}. Ask for it again, to see what it would do now."
            )


def confirmed(manifest: Manifest, confirmation: Confirmation | None) -> Manifest:
    """Record any confirmation in a version that is about to be committed. Raises if it is for another."""
    if confirmation is None:
        return manifest
    confirmation.check(manifest.version - 1)
    return manifest.but(airflow_run=confirmation.run, notes=(*manifest.notes, confirmation.note))


def rollback(folder: Folder, version: int | str, confirmation: Confirmation | None = None) -> Manifest:
    """Publish a version with an old one's rows. The uploads that this takes out are not sensed back in."""
    target = versions.resolve(folder, version)
    return versions.amend(
        folder,
        lambda previous: confirmed(rolled_back(folder, target, previous), confirmation),
        newest=newest_or_stand_in,
    )


def rolled_back(folder: Folder, target: Manifest, previous: Manifest) -> Manifest:
    """Make the version that a rollback would commit on top of `previous`."""
    if previous.expiry.covers(target.version):
        raise UsageError(f"Version {target.version} of {folder.uri} has expired.")
    _check_shards(folder, target, previous)
    restored = set(_files_taken(target))
    excluded = [one for one in previous.excluded if (one.uri, one.generation) not in restored]
    excluded += [
        Exclusion(uri=uri, generation=generation, reason="rolled back")
        for uri, generation in _files_taken(previous)
        if (uri, generation) not in restored
    ]
    undone = (versions.find_readable(folder, n) for n in range(previous.version, target.version, -1))
    stamp = versions.stamp(previous, "rollback") | {
        "notes": (f"The rows of version {target.version}.",),
        "same_rows": all(one and one.changes_no_row for one in undone),
    }
    carried = {"expiry": previous.expiry, "vocabularies": _newest_vocabularies(folder, target, previous)}
    return target.but(
        **stamp, **carried, approvals=previous.approvals, excluded=tuple(excluded), rolled_back=True
    )


def retake(folder: Folder, uris: Sequence[str], confirmation: Confirmation | None = None) -> Manifest:
    """Publish a version with the same rows that does not exclude these files, so that they are sensed."""
    return versions.amend(folder, lambda previous: confirmed(taken_back(uris, previous), confirmation))


def taken_back(uris: Sequence[str], previous: Manifest) -> Manifest:
    """Make the version that `retake` would commit on top of `previous`."""
    wanted, note = set(uris), f"Took back {few(uris, 20)}, for the next run."
    excluded = tuple(one for one in previous.excluded if one.uri not in wanted)
    return versions.successor(previous, "retake", notes=(note,), excluded=excluded)


def _files_taken(manifest: Manifest) -> list[tuple[str, str]]:
    """List the URIs and generations of a version's sources, and of its lookup tables' files."""
    of_tables = ((file.uri, file.generation) for table in manifest.lookups.values() for file in table.sources)
    return list(dict.fromkeys((*manifest.source_list.taken(), *of_tables)))


def _newest_vocabularies(folder: Folder, target: Manifest, newest: Manifest) -> dict[str, Vocabulary]:
    """Give an old version's vocabularies as far as they have since grown, so that no id is ever used twice.

    They are the newest version's, unless a rebuild has started them afresh.
    """
    wanted = {one.origin: name for name, one in target.vocabularies.items()}
    found = {name: one for name, one in newest.vocabularies.items() if one.origin not in wanted}
    for number in range(newest.version, target.version - 1, -1):
        if not wanted:
            break
        manifest = newest if number == newest.version else versions.find_readable(folder, number)
        if manifest is None:
            raise UsageError(
                f"Version {target.version} cannot come back: version {number} is expired or damaged, and may "
                f"have given out more ids of its vocabulary for {next(iter(wanted.values()))}. "
                f"Roll back to a version after {number}."
            )
        found |= {
            wanted.pop(one.origin): one for one in manifest.vocabularies.values() if one.origin in wanted
        }
    return found


def _check_shards(folder: Folder, target: Manifest, newest: Manifest) -> None:
    """Raise if a rollback would bring back a shard that is lost, as far as the store can tell."""
    for file in target.side_files():
        folder.side_files.stored_bytes(file)
    current = {shard.path for shard in (*newest.shards, *newest.samples)}
    files = (*target.shards, *target.samples, *(table.file for table in target.lookups.values()))
    returning = [file for file in files if file.path not in current]
    entries = folder.entries([shard.path for shard in returning])
    for shard in returning:
        if problem := mismatch(shard, entries.get(shard.path)):
            raise FormatError(
                f"Version {target.version} is not whole: {folder / shard.path} {problem}. Restore it from a "
                "backup, or roll back to another version."
            )


def newest_or_stand_in(folder: Folder) -> Manifest | None:
    """Let a rollback pass a newest manifest that is beyond repair: the one before it takes its number."""
    number = versions.newest_number(folder)
    if versions.find_readable(folder, number):
        return versions.latest_for_writing(folder)
    readable = next(history(folder))
    vocabularies = _as_last_built(folder, readable)
    if vocabularies and vocabularies == readable.vocabularies:
        log.warning("If the lost version %d gave out new ids, other values will get them.", number)
    return readable.but(version=number, vocabularies=vocabularies)


def _as_last_built(folder: Folder, readable: Manifest) -> dict[str, Vocabulary]:
    """Give a version's vocabularies with the ids that lost versions after it gave out.

    The documents of their builds tell those, until gc deletes them.
    """
    unpublished = {build.id for build, lease in open_builds(folder) if lease.state != "done" or lease.message}
    paths = [path for path in folder.list("builds/") if path.endswith(f"/{ENCODED}")]
    paths = [path for path in paths if Build.at(folder / path).id not in unpublished]
    recipes = [one.recipe for one in folder.find_each(paths, Settlement) if one]
    states = sorted((one for recipe in recipes for one in recipe.vocabularies.values()), key=lambda s: s.size)
    vocabularies = dict(readable.vocabularies)
    for state in states:
        for name, known in vocabularies.items():
            if state.size > known.size and state.follows(known):
                vocabularies[name] = state
    return vocabularies
