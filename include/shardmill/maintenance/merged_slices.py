"""Merging the small files of counts and keys that sources keep, so that an upload opens few files."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardmill.catalog.builds import Build
from shardmill.catalog.folder import Folder
from shardmill.documents import File
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source
from shardmill.format.vocabularies import MergedFile, MergedIndex, SlicedFile
from shardmill.kernels import Bytes, Ints, as_bytes
from shardmill.rounds.published import merged_files
from shardmill.rounds.slices import (
    Kind,
    buckets_of,
    published_files,
    read_ahead,
    read_checked,
    slices_for,
    store_slices,
)
from shardmill.rows.rows import gather
from shardmill.rows.slices import slices
from shardmill.transforms.dedup import key_files
from shardmill.transforms.vocabulary import count_files

FULL_SIZE = 64 * 2**20
"""Merging takes some five times as much memory. A file of over half this is not merged again."""
_MOST_MEMBERS = 10_000
"""Each slice has eight bytes for each member."""
_MOST_READS = 16


class _Format(NamedTuple):
    index_of: Callable[[Source], File | None]
    records_in: Callable[[Bytes], tuple[Ints, Ints]]
    """Gives each record's hash, and the offsets that divide the records."""


_KINDS: dict[Kind, _Format] = {
    "counts": _Format(lambda source: source.counts, count_files.records_in),
    "keys": _Format(lambda source: source.claims.index if source.claims else None, key_files.records_in),
}


class Merge(NamedTuple):
    """Some sources' files that become one."""

    kind: Kind
    columns: tuple[str, ...]
    members: dict[str, tuple[SlicedFile, ...]]
    """By the path of each source's index."""


def planned_merges(folder: Folder, manifest: Manifest) -> list[Merge]:
    """List the merged files that this version lacks. Each takes the place of any that has its members."""
    merged = merged_files(folder, manifest.merged)
    done = {member for file in merged if _is_full(file.bytes, len(file.members)) for member in file.members}
    merges: list[Merge] = []
    for kind, format_ in _KINDS.items():
        indexes = [
            one for one in map(format_.index_of, manifest.read_sources()) if one and one.path not in done
        ]
        merges += _groups(kind, indexes, published_files(folder, indexes))
    existing = {file.members for file in merged}
    return [merge for merge in merges if len(merge.members) > 1 and tuple(merge.members) not in existing]


def store_merged(holder: Build, manifest: Manifest, merges: Sequence[Merge]) -> File:
    """Write the merged files, and give an index of them and of those that stay."""
    taken = {member for merge in merges for member in merge.members}
    files = [one for one in merged_files(holder.folder, manifest.merged) if taken.isdisjoint(one.members)]
    files += (_merged(holder, merge) for merge in merges)
    return holder.folder.add_file("indexes", holder.id, MergedIndex(files=tuple(files)).dump(), ".json")


def _is_full(size: int, members: int) -> bool:
    return size > FULL_SIZE // 2 or members >= _MOST_MEMBERS


def _groups(kind: Kind, indexes: Sequence[File], listed: Sequence[tuple[SlicedFile, ...]]) -> Iterator[Merge]:
    """Group the sources whose files are small and number their columns alike."""
    filling: dict[tuple[str, ...], Merge] = {}
    sizes = defaultdict[tuple[str, ...], int](int)
    for index, files in zip(indexes, listed, strict=True):
        columns, *others = {file.columns for file in files} or {()}
        if others or _is_full(size := sum(file.bytes for file in files), 1):
            continue
        merge = filling.setdefault(columns, Merge(kind, columns, {}))
        merge.members[index.path] = files
        sizes[columns] += size
        if _is_full(sizes[columns], len(merge.members)):
            del sizes[columns]
            yield filling.pop(columns)
    yield from filling.values()


def _merged(holder: Build, merge: Merge) -> MergedFile:
    holder.renew("compact")
    folder, count = holder.folder, len(merge.members)

    def read(files: Sequence[SlicedFile]) -> bytes:
        return b"".join(read_checked(folder, file, range(len(file.slices))).data for file in files)

    texts = [text for _, text in read_ahead(folder, read, list(merge.members.values()), _MOST_READS)]
    data, member_ends = as_bytes(b"".join(texts)), np.cumsum([len(text) for text in texts])
    hashes, offsets = _KINDS[merge.kind].records_in(data)
    members, parts = np.searchsorted(member_ends, offsets[:-1], "right"), slices_for(len(data))
    places, records, sizes = buckets_of(hashes, parts), slices(offsets), np.diff(offsets)
    pieces = []
    for place in range(parts):
        own = np.flatnonzero(places == place)
        table = np.bincount(members[own], sizes[own], count).astype(np.int64)
        pieces.append(table.tobytes() + gather(data, records[own])[0].tobytes())
    ends = np.cumsum([len(piece) for piece in pieces]).tolist()
    file = store_slices(folder, merge.kind, holder.id, as_bytes(b"".join(pieces)), ends)
    return MergedFile(**dict(file.but(columns=merge.columns)), members=tuple(merge.members))
