"""Refusing an upload that has the same bytes or text as another, and so would double its rows."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from functools import cache, reduce

import google_crc32c

from shardmill.catalog.sources import changed
from shardmill.errors import DataError
from shardmill.format.manifest import Manifest
from shardmill.format.sources import SourceFile
from shardmill.remedies import Remedy
from shardmill.sources import pinned
from shardmill.sources.opening import open_source
from shardmill.sources.packing import streams
from shardmill.sources.packing.stored import Stored
from shardmill.sources.partitions import partition_values
from shardmill.spec.spec import Spec

_PACKED = ("gz", "zst", "zip")


def reason_for(copy: SourceFile, original: SourceFile, dataset: str) -> DataError:
    # The copy may be all that is left of the file, so nobody is told to delete it then.
    advice, remedies = "Delete it", []
    if changed([original]):
        unpacked = " or unpacked" if _is_packed(original) else ""
        advice = f"If it was moved{unpacked}, remove the old name from the dataset and convert again"
        remedies = [Remedy("remove", dataset, (original.uri,))]
    return DataError(
        f"{copy.uri} is a copy of {original.uri}, so its rows would be there twice. {advice}, or set "
        "allow.copies: true to take it.",
        *remedies,
    )


def copies_among(
    new: Iterable[SourceFile], spec: Spec, published: Manifest | None, gone: Collection[str]
) -> dict[SourceFile, SourceFile]:
    """Find the original of each file that is a copy. Of two new files, that has the shorter name.

    With `unique` there are none, since it drops the rows that a copy repeats.
    """
    if spec.allow.copies or spec.unique:
        return {}
    files = {file.uri: file for file in sorted(new, key=lambda file: (len(file.uri), file.uri))}
    earlier = _Originals()
    sizes = {file.bytes for file in files.values()}
    for source in published.source_list.listing().of_sizes(sizes) if published else ():
        if source.uri in files and files[source.uri].generation == source.generation:
            del files[source.uri]  # it is only converted again
        if source.uri not in files and source.id not in gone:
            earlier.add(source)
    twins = {name for uri in files for name in _packed_otherwise(uri)} - files.keys()
    namesakes = published.source_list.named(twins) if published else ()
    by_name = {source.uri: source.file_only() for source in namesakes if source.id not in gone}
    originals = {}
    for file in files.values():
        named_alike = filter(None, map(by_name.get, _packed_otherwise(file.uri)))
        same_text = (one for one in named_alike if _has_same_text(file, one, spec))
        if original := earlier.with_bytes_of(file) or next(same_text, None):
            originals[file] = original
        else:
            earlier.add(file)
            by_name[file.uri] = file
    return originals


class _Originals:
    """Files by their bytes. One is read only when another of its size and partition is asked about."""

    def __init__(self) -> None:
        self._unread = defaultdict[Hashable, list[SourceFile]](list)
        self._by_checksum = defaultdict[Hashable, dict[int, SourceFile]](dict)
        self._moved: dict[tuple[Hashable, str], SourceFile] = {}
        self._checksum = cache(checksum_of)

    def add(self, file: SourceFile) -> None:
        self._unread[_size_and_partition(file)].append(file)

    def with_bytes_of(self, file: SourceFile) -> SourceFile | None:
        group = _size_and_partition(file)
        by_checksum = self._by_checksum[group]
        for one in self._unread.pop(group, ()):
            if one.crc32c is None and changed([one]):
                self._moved.setdefault((group, _when_moved(one)), one)
            else:
                by_checksum.setdefault(self._checksum(one), one)
        copied = by_checksum.get(self._checksum(file)) if by_checksum else None
        return copied or self._moved.get((group, _when_moved(file)))


def _size_and_partition(file: SourceFile) -> Hashable:
    return file.bytes, frozenset(partition_values(file.uri).items())


def _when_moved(file: SourceFile) -> str:
    """Give what a file keeps of its generation when it is moved: all but any time of upload."""
    return file.generation.partition("@")[0]


def _packed_otherwise(uri: str) -> list[str]:
    """List the names that packing or unpacking a file beside itself would give."""
    stem, _, suffix = uri.rpartition(".")
    if suffix in _PACKED:
        return [stem, f"{stem}.csv"]
    return [f"{uri}.gz", f"{uri}.zst", f"{uri}.zip", f"{stem}.zip"]


def _is_packed(file: SourceFile) -> bool:
    return file.uri.rpartition(".")[2] in _PACKED


def _has_same_text(file: SourceFile, other: SourceFile, spec: Spec) -> bool:
    def unpacked_checksum(one: SourceFile) -> int:
        packing = open_source(one, spec).content.packing
        if not packing:
            return checksum_of(one)
        return reduce(google_crc32c.extend, streams.text(Stored(one), packing.but(encoding=None)), 0)

    try:
        if not changed([other]):
            return unpacked_checksum(file) == unpacked_checksum(other)
        # gunzip deletes the packed file, and nothing is left to show that its text was another.
        return _is_packed(other) or unpacked_checksum(file) == other.crc32c
    except DataError:  # converting says what is wrong with it
        return False


def checksum_of(file: SourceFile) -> int:
    """Give the checksum that the store lists for a file, or else read the file to find it."""
    if file.crc32c is not None:
        return file.crc32c
    return pinned.tally_of(file).crc32c
