"""Changing a manifest's shards and statistics without going back to its sources."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from shardmill.catalog import version_statistics
from shardmill.catalog.builds import Build
from shardmill.catalog.folder import Folder
from shardmill.catalog.scan import origins_of, scan
from shardmill.documents import fresh_name
from shardmill.errors import ProofError
from shardmill.format.manifest import Exclusion, Manifest, Shard
from shardmill.rows.buffer import RowBuffer
from shardmill.shards.shard_format import ShardFormat
from shardmill.spec.spec import MiB

_EXPECTED_IN_MEMORY = 320 * MiB
"""Room for a shard of the default size. Untouched room costs nothing, whereas growing makes a copy."""


def without_sources(holder: Build, manifest: Manifest, keys: Collection[str]) -> Manifest:
    """Take some sources out of a manifest. Compacted shards that hold their rows are written again."""
    if not keys:
        return manifest
    sources = tuple(source for source in manifest.read_sources() if source.key not in keys)
    if len(sources) == len(manifest.source_list):
        return manifest
    smaller = without_rows(holder, manifest, keys).but(sources=sources, merged=None)
    return version_statistics.after_removal(holder, smaller)


def without_rows(holder: Build, manifest: Manifest, keys: Collection[str]) -> Manifest:
    """Take some sources' rows out of a manifest's shards and samples, and change nothing else."""

    def remaining(shards: Sequence[Shard], *, sample: bool) -> tuple[Shard, ...]:
        staying = ((shard, [key for key in shard.sources if key not in keys]) for shard in shards)
        return tuple(
            shard
            if len(own) == len(shard.sources)
            else rewrite(holder, manifest, [shard], leave_out=keys, sample=sample)
            for shard, own in staying
            if own
        )

    shards, samples = remaining(manifest.shards, sample=False), remaining(manifest.samples, sample=True)
    return manifest.but(shards=shards, samples=samples)


def excluding(manifest: Manifest, keys: Collection[str]) -> tuple[Exclusion, ...]:
    """Give a manifest's exclusions with some of its sources added, so that they are not sensed back in."""
    leaving = (source for source in manifest.read_sources() if source.key in keys)
    return (
        *manifest.excluded,
        *(Exclusion(uri=s.uri, generation=s.generation, reason="removed") for s in leaving),
    )


def rewrite(
    holder: Build,
    manifest: Manifest,
    shards: Sequence[Shard],
    *,
    leave_out: Collection[str] = (),
    seed: int | None = None,
    sample: bool = False,
) -> Shard:
    """Store the rows of several shards of one split as one, shuffled if there is a seed."""
    holder.renew("publish")  # or after an hour, a repair would delete the new shards as a dead build's
    folder, format_, counts = holder.folder, ShardFormat.of(manifest), Counter[str]()
    for shard in shards:
        counts.update({key: rows for key, rows in shard.sources.items() if key not in leave_out})
    buffer = RowBuffer(tuple(column.type for column in manifest.columns), _EXPECTED_IN_MEMORY)
    for rows in scan(folder, manifest, shards, sources=counts):
        buffer.add(rows)
    numbers = {key: number for number, key in enumerate(counts)}
    origins = np.concatenate([_renumbered_origins(folder, shard, numbers) for shard in shards])
    found = np.bincount(origins, minlength=len(counts)).tolist()
    if found != list(counts.values()) or len(buffer) != len(origins):
        raise ProofError(
            f"Nothing was published: the rows read from {shards[0].path} and the shards merged with it are "
            "not those that the manifest lists."
        )
    order = np.arange(len(origins))
    if seed is not None:
        np.random.default_rng(seed).shuffle(order)
    shard, files = format_.write(
        buffer.rows,
        order,
        format_.codec.sizes(buffer.rows),
        name=fresh_name(holder.id),
        split=shards[0].split,
        sources=dict(counts),
        sample=sample,
    )
    for path, data in files.items():
        folder.store.create(folder / path, data)
    if len(counts) == 1:
        return shard
    return shard.but(origins=folder.add_file("origins", holder.id, origins[order].tobytes(), ".u32"))


def _renumbered_origins(folder: Folder, shard: Shard, numbers: Mapping[str, int]) -> NDArray[np.uint32]:
    """Give the new number of each row's source. The rows of a source that has none are left out."""
    by_place = np.array([numbers.get(key, -1) for key in shard.sources], np.int32)
    renumbered = by_place[origins_of(folder, shard)]
    return renumbered[renumbered >= 0].astype("<u4")
