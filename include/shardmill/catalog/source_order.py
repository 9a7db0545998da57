"""The order of a version's sources, and with `shuffle: false` of its rows.

Sources stand in the order in which they arrived. One that is overwritten keeps its place, so a corrected
day stays between the days around it.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import TypeVar

from shardmill.catalog.builds import Build
from shardmill.catalog.rewriting import rewrite
from shardmill.format.manifest import Manifest, Shard
from shardmill.format.sources import SourceFile

S = TypeVar("S", bound=SourceFile)


def in_places(sources: Sequence[S], earlier: Sequence[str]) -> tuple[S, ...]:
    """Put the sources in the order of the earlier URIs. New ones follow, in the order that they have."""
    places = {uri: place for place, uri in enumerate(earlier)}
    return tuple(sorted(sources, key=lambda source: places.get(source.uri, len(places))))


def in_source_order(holder: Build, manifest: Manifest) -> Manifest:
    """Order the shards like the sources, unless the rows are shuffled.

    A compacted shard is cut where the rows of another shard belong inside it.
    """
    if manifest.shuffles:
        return manifest
    places = {source.key: place for place, source in enumerate(manifest.read_sources())}

    def ordered(shards: Sequence[Shard], *, sample: bool) -> tuple[Shard, ...]:
        lines = {split: _sources_in(split, shards, places) for split in manifest.splitting.splits}
        pieces = [
            rewrite(holder, manifest, [shard], leave_out=others, sample=sample) if others else shard
            for shard in shards
            for others in (shard.sources.keys() - run for run in _runs(shard, lines[shard.split]))
        ]
        return tuple(sorted(pieces, key=lambda shard: _extent(shard, places)))

    return manifest.but(
        shards=ordered(manifest.shards, sample=False), samples=ordered(manifest.samples, sample=True)
    )


def _extent(shard: Shard, places: dict[str, int]) -> tuple[int, int]:
    own = [places[key] for key in shard.sources]
    return min(own), max(own)


def _sources_in(split: str, shards: Sequence[Shard], places: dict[str, int]) -> list[str]:
    keys = {key for shard in shards if shard.split == split for key in shard.sources}
    return sorted(keys, key=places.__getitem__)


def _runs(shard: Shard, line: Sequence[str]) -> list[set[str]]:
    """Group a shard's sources into runs of neighbours. `line` has all its split's sources, in order."""
    if len(shard.sources) == 1:
        return [set(shard.sources)]
    return [set(run) for own, run in groupby(line, shard.sources.__contains__) if own]
