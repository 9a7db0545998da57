"""Listing the files of the lookups' tables, and telling which tables must be read again."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shardmill.format.lookups import LookupTable
from shardmill.format.manifest import Manifest
from shardmill.sources.listing import matching
from shardmill.spec.spec import Spec
from shardmill.storage import Entry, absolute


class TableChanges(NamedTuple):
    to_read: dict[str, list[Entry]]
    """For each lookup whose table must be read: those of its files that are new."""
    held_back: list[str]
    """The files that are left alone because they were rolled back."""
    lost: list[str]
    """The lookups that have no files."""


def listed(spec: Spec) -> dict[str, list[Entry]]:
    """List the files of each lookup's table."""
    return {name: _files(spec, name) for name in spec.lookups}


def _files(spec: Spec, name: str) -> list[Entry]:
    destination = spec.destination and absolute(spec.destination)
    entries = (entry for pattern in spec.lookups[name].source for entry in matching(pattern, destination))
    return list({entry.uri: entry for entry in entries}.values())


def has_changed(spec: Spec, name: str, table: LookupTable) -> bool:
    """Tell whether a lookup has files, and others than its table was read from."""
    now = {(entry.uri, entry.generation) for entry in _files(spec, name)}
    return bool(now) and now != {(file.uri, file.generation) for file in table.sources}


def compare(
    spec: Spec,
    files: Mapping[str, Sequence[Entry]],
    published: Manifest | None,
    *,
    retake: bool,
    rebuild: bool,
) -> TableChanges:
    """Compare the listed files with the published tables.

    A published table stays if its files are gone, or if all that is new of them was rolled back.
    """
    if published is None:
        return TableChanges({name: list(entries) for name, entries in files.items()}, [], [])
    found = TableChanges({}, [], [])
    excluded = set() if retake else {(one.uri, one.generation) for one in published.excluded}
    for name, entries in files.items():
        before = published.lookups.get(name)
        known = {(file.uri, file.generation) for file in before.sources} if before else set()
        fresh = [entry for entry in entries if (entry.uri, entry.generation) not in known]
        has_shrunk = 0 < len(entries) < len(known) and not published.rolled_back
        is_moved = before and published.settings.lookups[name].source != spec.lookups[name].source
        if before and fresh and all((entry.uri, entry.generation) in excluded for entry in fresh):
            found.held_back.extend(entry.uri for entry in fresh)
        elif fresh or has_shrunk or rebuild or (is_moved and not entries):
            found.to_read[name] = fresh
        elif not entries:
            found.lost.append(name)
    return found
