"""Verify: check that a version's files are still what was published."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from shardmill.catalog import versions
from shardmill.catalog.folder import Folder, mismatch
from shardmill.errors import FormatError
from shardmill.formats.base import File
from shardmill.formats.manifest import Manifest, Shard
from shardmill.formats.receipts import RejectIndex
from shardmill.storage import Entry, overlapped


def verify(folder: Folder, *, deep: bool = False, version: int | str | None = None) -> Manifest:
    """Raises a `FormatError` that names every damaged file. `deep` also decodes every record."""
    manifest = versions.resolve(folder, version)
    faults = list(_miscounts(manifest))
    files = list(manifest.files())
    for source in manifest.sources:
        if source.rejects and not _fault(
            folder, manifest, False, source.rejects, folder.store.stat(folder / source.rejects.path)
        ):
            files += folder.read_document(source.rejects, RejectIndex).files
    entries, check = folder.entries([file.path for file in files]), partial(_fault, folder, manifest, deep)
    at_once = min(2, folder.store.parallel_requests)  # each holds a whole shard
    faults += filter(None, overlapped(lambda file: check(file, entries.get(file.path)), files, at_once))
    if faults:
        raise FormatError("\n  ".join([f"Version {manifest.version} of {folder.uri} is damaged:", *faults]))
    return manifest


def _miscounts(manifest: Manifest) -> Iterator[str]:
    in_shards = Counter[str]()
    for shard in manifest.shards:
        in_shards.update(shard.sources)
        if shard.rows != sum(shard.sources.values()):
            yield f"{shard.path} is listed with {shard.rows:,} rows, which its sources do not add up to."
    for source in manifest.sources:
        if source.records != in_shards[source.key] + source.rejected_rows:
            yield f"{source.uri} had {source.records:,} records, which its rows and rejects do not add up to."


def _fault(folder: Folder, manifest: Manifest, deep: bool, file: File, entry: Entry | None) -> str | None:
    """A store that keeps no checksums has its files read."""
    if problem := mismatch(file, entry):
        return f"{file.path} {problem}."
    try:
        if deep and isinstance(file, Shard):
            from shardmill.steps.editing import (
                shard_format,  # loads kernels, which a plain check can do without
            )

            data = folder.store.read(folder / file.path)
            for _ in shard_format(manifest).read(file, data, range(len(manifest.columns))):
                pass
        elif deep or (entry and entry.crc32c is None):
            folder.read_file(file)
    except FormatError as error:
        return str(error)
    return None
