"""Tells whether an export's writer has finished adding and deleting files."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache

from shardmill.sources.partitions import export_folders, export_of, is_partition, part_number
from shardmill.spec.spec import Sensing
from shardmill.storage import Entry, overlapped, requests_at_once, store_for

SPARK_MARKER = "_SUCCESS"
_WORK_FOLDERS = ("_temporary", ".spark-staging-")
"""Spark and Hadoop have such a folder in an export from the job's start until its last file is in place."""
_LONGEST_EXPORT = 20
"""The most quiet periods that a file waits for its neighbours, so that a steady stream is still taken."""


def in_open_exports(entries: Sequence[Entry]) -> set[Entry]:
    """Pick the parts of exports that a job is still writing, or that one left half written."""
    parts = [entry for entry in entries if part_number(entry.uri) or is_partition(_folder(entry.uri))]
    unfinished = with_a_job_at_work([entry.uri for entry in parts])
    unsure = [entry for entry in parts if entry.uri in unfinished]
    return set(unsure) - set(_marked(unsure, SPARK_MARKER))


def with_a_job_at_work(uris: Sequence[str]) -> set[str]:
    """Pick the files in whose export a job has its work folder."""

    def has_work_folder(folder: str) -> bool:
        listings = (store_for(folder).list(f"{folder}/{name}", deep=False) for name in _WORK_FOLDERS)
        return any(entry.is_folder for listing in listings for entry in listing)

    folders = list({folder for uri in uris for folder in export_folders(uri)})
    answers = overlapped(has_work_folder, folders, requests_at_once(uris))
    busy = {folder for folder, answer in zip(folders, answers, strict=True) if answer}
    return {uri for uri in uris if not busy.isdisjoint(export_folders(uri))}


def finished(entries: Sequence[Entry], sensing: Sensing, *, one_table: bool) -> list[Entry]:
    """Pick the files that are marked, or have been quiet. With `one_table`, all are parts of an export."""
    if sensing.marker is not None:
        return _marked(entries, sensing.marker)
    now, period = time.time(), sensing.quiet_period
    local = {entry for entry in entries if not store_for(entry.uri).is_remote}
    waiting = {entry for entry in local if abs(now - entry.modified) < period}
    # An object appears whole, so on a bucket a quiet period is for the other objects of its export.
    by_export, every_object = defaultdict(list), one_table or "quiet_period" in sensing.model_fields_set
    for entry in entries:
        if part_number(entry.uri) or (every_object and entry not in local):
            by_export[export_of(entry.uri)].append(entry)
    waiting |= {entry for files in by_export.values() for entry in _still_arriving(files, now, period)}
    return [entry for entry in entries if entry not in waiting]


def deletion_finished(
    deleted: Collection[str],
    listed: Sequence[Entry],
    new: Iterable[Entry],
    sensing: Sensing,
    *,
    published_at: float,
    first_noticed: Callable[[], float],
) -> bool:
    """Tell whether some files are gone for good, and not as the first step of writing their export again.

    An export is done once it has a new marker or a finished file among `new`, or else after the quiet period.
    A bucket does not say when an object was deleted, so there the period runs from `first_noticed`.
    """
    rewritten, marker = {export_of(entry.uri) for entry in new}, sensing.marker
    if rest_lacks_marker(deleted, listed, marker):
        return False
    for uri in {_folder(uri): uri for uri in deleted}.values():
        local = store_for(uri).has_folders
        mark = _nearest_marker(uri, marker, _stat) if marker else None
        if marker and not mark and local and os.path.isdir(_folder(uri)):  # noqa: PTH112
            return False
        if export_of(uri) in rewritten or (mark and mark.modified > published_at):
            continue
        if abs(time.time() - (_last_change(uri) if local else first_noticed())) < sensing.quiet_period:
            return False
    return True


def rest_lacks_marker(deleted: Iterable[str], listed: Sequence[Entry], marker: str | None) -> bool:
    """Tell whether the exports of some deleted files have other files left that are not marked."""
    exports = set(map(export_of, deleted))
    remaining = [entry for entry in listed if export_of(entry.uri) in exports]
    return marker is not None and len(_marked(remaining, marker)) < len(remaining)


def _last_change(deleted: str) -> float:
    """Find when the nearest folder that is left above a local file last gained or lost a name."""
    folder = _folder(deleted) or "/"
    try:
        return os.stat(folder).st_mtime  # noqa: PTH116
    except OSError:
        return _last_change(folder)


def _still_arriving(files: Sequence[Entry], now: float, period: float) -> Iterator[Entry]:
    """Give the files of one folder that have come since its last pause of a whole period."""
    later = now
    for entry in sorted(files, key=lambda entry: entry.modified, reverse=True):
        if entry.modified - now >= period:  # dated by a wrong clock, so its time says nothing
            continue
        if later - entry.modified >= period or now - entry.modified >= _LONGEST_EXPORT * period:
            return
        later = entry.modified
        yield entry


def _marked(entries: Sequence[Entry], name: str) -> list[Entry]:
    """Pick the files whose nearest marker is not older than they are, and so not an earlier export's."""
    stat = cache(_stat)
    markers = ((entry, _nearest_marker(entry.uri, name, stat)) for entry in entries)
    return [entry for entry, marker in markers if marker and marker.modified >= entry.modified]


def _nearest_marker(uri: str, name: str, stat: Callable[[str], Entry | None]) -> Entry | None:
    return next(filter(None, (stat(f"{folder}/{name}") for folder in export_folders(uri))), None)


def _stat(uri: str) -> Entry | None:
    return store_for(uri).stat(uri)


def _folder(uri: str) -> str:
    return uri.rpartition("/")[0]
