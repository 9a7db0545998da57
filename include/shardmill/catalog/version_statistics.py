"""The statistics of a version and of a build's uploads: finding, merging and storing them.

They follow from the shards, so a file of them only saves work. Whatever no whole file covers is taken
from the shards again. A version has statistics exactly if its manifest names a file for them.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, groupby, islice

import google_crc32c

from shardmill.catalog import source_statistics
from shardmill.catalog.builds import PROOF, Build
from shardmill.catalog.damage import all_whole
from shardmill.catalog.folder import Folder
from shardmill.catalog.source_statistics import FILES_AT_ONCE, of_shards, worth_keeping
from shardmill.documents import File
from shardmill.errors import FormatError
from shardmill.format.manifest import Manifest, Shard
from shardmill.format.receipts import PooledStatistics, Proven
from shardmill.format.sources import Source
from shardmill.format.statistics import Statistics
from shardmill.stats.drift import ENOUGH_VERSIONS, SMALL, Baseline, Tallies
from shardmill.stats.figures import figures_of
from shardmill.stats.merge import Merger, merge

_SOURCES_SEEN, _MOST_COMPARED, _MOST_PER_VERSION = 64, 24, 8
"""These bound the files that a comparison opens, however long the history."""


def baseline(
    folder: Folder, manifest: Manifest, split: str | None = None, *, whole: bool = False
) -> Baseline | None:
    """Choose the last uploads of a version, to compare a later one with. None if it has no statistics.

    While those are of too few versions, all its rows together count as one more. With `whole`, only
    they do. No statistics are read yet.
    """
    if not manifest.statistics:
        return None
    # Only shards of one source are read, since a compacted dataset can have a file's rows in every shard.
    loose = shards_by_source(shard for shard in manifest.shards if len(shard.sources) == 1)

    def read(sources: Sequence[Source] | None) -> Statistics:
        with suppress(FormatError):  # other uploads stand in for one that is damaged
            own = manifest.but(shards=tuple(shard for one in sources or () for shard in loose[one.key]))
            found = of_sources(folder, own, sources) if sources else _of_all(folder, manifest)
            return found.only([split]) if split else found
        return Statistics()

    readable = (
        source
        for source in manifest.source_list.newest(0 if whole else _SOURCES_SEEN)
        if source.rows and (source.statistics or sum(one.rows for one in loose[source.key]) == source.rows)
    )
    by_version = groupby(readable, lambda source: source.rank[0])
    chosen = [source for _, own in by_version for source in islice(own, _MOST_PER_VERSION)][:_MOST_COMPARED]
    earlier = [Tallies(partial(read, group), group[0].rank[0]) for group in _large_enough(chosen)]
    if len({one.version for one in earlier}) < ENOUGH_VERSIONS:
        earlier.append(Tallies(partial(read, None)))
    spec = manifest.settings
    return Baseline(earlier, {*spec.unique_key, *spec.split_by, *spec.path_columns, *spec.made_columns})


def _large_enough(sources: Sequence[Source]) -> Iterator[list[Source]]:
    """Put small neighbours together, since any upload is like a handful of rows."""
    enough = min(max(sum(source.rows for source in sources) // (ENOUGH_VERSIONS + 1), SMALL / 3), 2 * SMALL)
    group: list[Source] = []
    for source in sources:
        group.append(source)
        if sum(one.rows for one in group) >= enough:
            yield group
            group = []


def shards_by_source(shards: Iterable[Shard]) -> defaultdict[str, list[Shard]]:
    found = defaultdict[str, list[Shard]](list)
    for shard in shards:
        for key in shard.sources:
            found[key].append(shard)
    return found


def of_some(folder: Folder, manifest: Manifest, keys: Container[str], splits: Container[str]) -> Statistics:
    """Find the statistics of some sources' rows in some splits. It reads no shard of another split."""
    narrowed = manifest.but(shards=tuple(shard for shard in manifest.shards if shard.split in splits))
    found = of_sources(folder, narrowed, [source for source in manifest.read_sources() if source.key in keys])
    return found.only(splits)


def of_uploads(build: Build, manifest: Manifest, new: Sequence[Source]) -> Statistics | None:
    """Merge the statistics of the sources that a build adds. `manifest` is the version to be."""
    if not build.plan.recipe.statistics and any(source.rows for source in new):
        return None
    return of_sources(build.folder, manifest, new, _pools(build))


def of_sources(
    folder: Folder, manifest: Manifest, sources: Sequence[Source], pools: Sequence[PooledStatistics] = ()
) -> Statistics:
    """Find the statistics of some of a version's sources.

    It merges the files that cover some of these sources and no others, and reads the shards of the rest.
    """
    keys = {source.key for source in sources}
    own = [
        PooledStatistics(sources=(source.key,), file=source.statistics)
        for source in sources
        if source.statistics
    ]
    usable = [*own, *(pool for pool in pools if keys.issuperset(pool.sources))]
    found = folder.overlapped(
        lambda pool: source_statistics.read(folder, pool.file), usable, most=FILES_AT_ONCE
    )
    merger = Merger()
    for pool, statistics in zip(usable, found, strict=True):
        if statistics:
            merger.add(statistics)
            keys.difference_update(pool.sources)
    if shards := [shard for shard in manifest.shards if keys and not keys.isdisjoint(shard.sources)]:
        for statistics in of_shards(folder, manifest, shards, keys):
            merger.add(statistics)
    return merger.result()


def with_statistics(build: Build, manifest: Manifest, kept: Manifest, uploads: Statistics | None) -> Manifest:
    """Store the statistics of `manifest`, which has the rows of `kept` and those of the uploads."""
    folder, new = build.folder, manifest.source_list.added_since(manifest.version)

    def is_lost(source: Source) -> bool:
        """Tell whether a source's statistics were lost, as they can be while a blocked build waits."""
        return source.statistics is not None and not all_whole(folder, [source.statistics])

    if lost := {one.key for one in compress(new, folder.overlapped(is_lost, new))}:
        sources = (one.but(statistics=None) if one.key in lost else one for one in manifest.read_sources())
        manifest = manifest.but(sources=tuple(sources))
    manifest = manifest.but(statistics=None, figures=None)
    if uploads is None or (kept.rows and not kept.statistics):
        return manifest
    whole = merge([_of_all(folder, kept), uploads])
    return _storing(build, manifest, whole, [kept.statistics, *(pool.file for pool in _pools(build))])


def after_removal(holder: Build, manifest: Manifest) -> Manifest:
    """Replace the statistics of a manifest that has lost some sources with those of the remaining ones."""
    all_have_files = all(source.statistics for source in manifest.read_sources() if source.rows)
    if not manifest.statistics and not (all_have_files and manifest.settings.statistics):
        return manifest
    return _storing(holder, manifest, of_sources(holder.folder, manifest, manifest.read_sources()))


def retaken(holder: Build, manifest: Manifest, damaged: Container[str]) -> Manifest:
    """Make again, from the shards, every statistics file whose path is in `damaged`.

    A source's file is dropped instead if it is not small beside the source's shards. A damaged shard
    that is needed raises a `FormatError`, so mend the shards first.
    """
    shards_of = shards_by_source(manifest.shards)

    def mended(source: Source) -> Source:
        if not source.statistics or source.statistics.path not in damaged:
            return source
        shards, bare = shards_of[source.key], source.but(statistics=None)
        share = sum(shard.bytes * shard.sources[source.key] / shard.rows for shard in shards)
        if not worth_keeping(source.statistics.bytes, share):
            return bare
        data = of_sources(holder.folder, manifest.but(shards=tuple(shards)), [bare]).dump()
        return source.but(statistics=source_statistics.store(holder.folder, holder.id, data))

    manifest = manifest.but(sources=tuple(map(mended, manifest.read_sources())))
    if not manifest.statistics or manifest.statistics.path not in damaged:
        return manifest
    stored = _storing(holder, manifest, of_sources(holder.folder, manifest, manifest.read_sources()))
    return stored.but(figures=manifest.figures or stored.figures)  # the same rows must read the same


def _of_all(folder: Folder, manifest: Manifest) -> Statistics:
    stored = source_statistics.read(folder, manifest.statistics)
    return stored or of_sources(folder, manifest, manifest.read_sources())


def _pools(build: Build) -> Sequence[PooledStatistics]:
    proven = build.folder.find(build.path(PROOF), Proven)
    return proven.pools if proven else ()


def _storing(
    holder: Build, manifest: Manifest, statistics: Statistics, others: Iterable[File | None] = ()
) -> Manifest:
    """Name a file of these statistics in the manifest: a source's or another, if one already holds them."""
    folder, data = holder.folder, statistics.dump()
    manifest = manifest.but(figures=figures_of(statistics, manifest.columns, manifest.roles.fitted))
    identity = (len(data), google_crc32c.value(data))
    for file in filter(None, [*others, *(source.statistics for source in manifest.source_list.recent)]):
        if (file.bytes, file.crc32c) == identity and all_whole(folder, [file]):
            return manifest.but(statistics=file)
    return manifest.but(statistics=source_statistics.store(folder, holder.id, data))
