"""Finds the partitions and exports that were written again, whose new files repeat published rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardmill.format.source_lists import SourceList
from shardmill.format.sources import Source, SourceFile
from shardmill.sources.partitions import export_folders, is_partition, part_number
from shardmill.storage import store_for


class Rerun(NamedTuple):
    folder: str
    new: list[SourceFile]
    deleted: list[Source]
    """The published sources that no new file overwrites."""
    vanished: bool
    """Whether some of them were in an inner partition that has no new file."""


def reruns(new: Sequence[SourceFile], sources: SourceList) -> Iterator[Rerun]:
    """Find the folders in which no published file is left as it was, and some have given way to others.

    A folder that is not a partition may be an inbox that is emptied, so there a part's number must recur.
    """
    arrived, published = defaultdict(list), defaultdict(list)
    for file in new:
        for folder in rerun_folders(file.uri):
            arrived[folder].append(file)
    for uri in sources.listing().uris if arrived else ():
        for folder in rerun_folders(uri):
            published[folder].append(uri)
    found: list[str] = []
    for folder in sorted(arrived):  # so that a folder comes before those inside it
        before, uris = published[folder], {file.uri for file in arrived[folder]}
        recurs = is_partition(folder) or not set(map(part_number, before)).isdisjoint(map(part_number, uris))
        deleted = [uri for uri in before if uri not in uris]
        homes = set(map(_innermost, deleted))
        vanished = bool(homes - arrived.keys())
        if not (recurs and (vanished or folder in homes)) or folder.startswith(tuple(found)):
            continue
        if not any(store_for(uri).stat(uri) for uri in reversed(deleted)):
            found.append(f"{folder}/")
            yield Rerun(folder, arrived[folder], sources.named(deleted), vanished)


def rerun_folders(uri: str) -> list[str]:
    """List the folders that a job could write again with this file, from the inside out."""
    own = _innermost(uri)
    return [own, *filter(is_partition, export_folders(own))] if own else []


def _innermost(uri: str) -> str | None:
    """Give the folder that a job writes again as a whole: a file's partition, or else its export."""
    own = folder = uri.rpartition("/")[0]
    if part_number(uri) and not is_partition(own):  # as in day=1/run_7/part-0
        folder = own.rpartition("/")[0]
    return folder if is_partition(folder) else own if part_number(uri) else None
