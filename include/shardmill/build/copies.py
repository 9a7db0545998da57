"""Refusing an upload that has the same bytes or text as another, and so would double its rows."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache, reduce
from itertools import chain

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


def reason_for(copy: SourceFile, original: SourceFile, dataset: str) -> DataError:
    # The copy may be all that is left of the file, so nobody is told to delete it then.
    advice, remedies = "Delete it", []
    if changed([original]):
        advice = "If it was moved, remove the old name from the dataset and convert again"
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
    by_size = defaultdict[int, list[SourceFile]](list)
    sizes = {file.bytes for file in files.values()}
    for source in published.source_list.listing().of_sizes(sizes) if published else ():
        if source.uri in files and files[source.uri].generation == source.generation:
            del files[source.uri]  # it is only converted again
        if source.uri not in files and source.id not in gone:
            by_size[source.bytes].append(source)
    twins = {name for uri in files for name in _packed_otherwise(uri)} - files.keys()
    namesakes = published.source_list.named(twins) if published else ()
    by_name = {source.uri: source.file_only() for source in namesakes if source.id not in gone}
    checksum, originals = cache(checksum_of), {}

    def is_copy(file: SourceFile, of: SourceFile) -> bool:
        if partition_values(file.uri) != partition_values(of.uri):
            return False
        if of.crc32c is None and changed([of]):
            # A file that was moved keeps its generation, but for any time of upload in it.
            return file.generation.partition("@")[0] == of.generation.partition("@")[0]
        return checksum(file) == checksum(of)

    for file in files.values():
        named_alike = filter(None, map(by_name.get, _packed_otherwise(file.uri)))
        found = chain(
            (one for one in by_size[file.bytes] if is_copy(file, one)),
            (one for one in named_alike if _has_same_text(file, one, spec)),
        )
        if original := next(found, None):
            originals[file] = original
        else:
            by_size[file.bytes].append(file)
            by_name[file.uri] = file
    return originals


def _packed_otherwise(uri: str) -> list[str]:
    """List the names that packing or unpacking a file beside itself would give."""
    stem, _, suffix = uri.rpartition(".")
    if suffix in ("gz", "zst", "zip"):
        return [stem, f"{stem}.csv"]
    return [f"{uri}.gz", f"{uri}.zst", f"{uri}.zip", f"{stem}.zip"]


def _has_same_text(file: SourceFile, other: SourceFile, spec: Spec) -> bool:
    def unpacked_checksum(one: SourceFile) -> int:
        packing = open_source(one, spec).content.packing
        if not packing:
            return checksum_of(one)
        return reduce(google_crc32c.extend, streams.text(Stored(one), packing.but(encoding=None)), 0)

    try:
        return unpacked_checksum(file) == (other.crc32c if changed([other]) else unpacked_checksum(other))
    except DataError:  # converting says what is wrong with it
        return False


def checksum_of(file: SourceFile) -> int:
    """Give the checksum that the store lists for a file, or else read the file to find it."""
    if file.crc32c is not None:
        return file.crc32c
    return pinned.checksum(file)
