"""Finding the files of a version that are not what its manifest records."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce

import google_crc32c

from shardmill.catalog.folder import Folder, mismatch
from shardmill.catalog.scan import pieces_of, scan
from shardmill.documents import File
from shardmill.errors import FormatError, NotFoundError
from shardmill.format.manifest import Manifest, Shard
from shardmill.format.receipts import Index
from shardmill.storage import Entry


def miscounts(manifest: Manifest) -> Iterator[str]:
    """Say where the manifest's own counts of rows do not add up."""
    in_shards, present = Counter[str](), {source.key for source in manifest.read_sources()}
    for shard in manifest.shards:
        in_shards.update(shard.sources)
        if shard.rows != sum(shard.sources.values()):
            yield f"{shard.path} is listed with {shard.rows:,} rows, which its sources do not add up to."
    for source in manifest.read_sources():
        if not source.adds_up or source.rows != in_shards[source.key]:
            parts = "rows, rejects and dropped rows" if source.dropped else "rows and rejects"
            yield f"{source.uri} had {source.records:,} records, which its {parts} do not add up to."
        if source.claims and not present.issuperset(source.claims.lost_to):
            yield f"{source.uri} lacks rows that were duplicates of those of a source that is gone."


def damaged_files(folder: Folder, manifest: Manifest, *, deep: bool = False) -> dict[str, str]:
    """Check every file of a version, and say by path what is wrong. `deep` also decodes every record."""
    indexes = [manifest.merged, *(index for source in manifest.read_sources() for index in source.indexes)]
    files = [*manifest.files(), *indexed_files(folder, indexes)]
    return damaged_among(folder, files, decode_as=manifest if deep else None)


def damaged_among(folder: Folder, files: Sequence[File], decode_as: Manifest | None = None) -> dict[str, str]:
    """Check some files against their sizes and checksums. Where the store keeps none, they are read."""
    entries = folder.entries([file.path for file in files])
    # Two at once, since each reads far ahead.
    faults = folder.overlapped(
        lambda file: _fault(folder, file, entries.get(file.path), decode_as), files, most=2
    )
    return {file.path: fault for file, fault in zip(files, faults, strict=True) if fault}


def all_whole(folder: Folder, files: Sequence[File]) -> bool:
    """Say whether all these files have their sizes and checksums."""
    return not damaged_among(folder, files)


def indexed_files(folder: Folder, indexes: Iterable[File | None]) -> Iterator[File]:
    """List the files that some indexes name. A damaged index names none."""
    for index in filter(None, indexes):
        with suppress(FormatError, NotFoundError):
            yield from folder.read_document(index, Index).files


def _fault(folder: Folder, file: File, entry: Entry | None, decode_as: Manifest | None) -> str | None:
    if problem := mismatch(file, entry):
        return f"{file.path} {problem}."
    try:
        if decode_as and isinstance(file, Shard):
            deque(scan(folder, decode_as, [file]), maxlen=0)
        elif (decode_as or (entry and entry.crc32c is None)) and _checksum(folder, file) != file.crc32c:
            return f"{file.path} has the wrong checksum."
    except FormatError as error:
        return str(error)
    return None


def _checksum(folder: Folder, file: File) -> int:
    return reduce(google_crc32c.extend, next(pieces_of(folder, [file])), 0)
