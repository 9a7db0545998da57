"""Compact: merge small shards into full-sized ones, as a new version with the same rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.catalog import versions
from shardmill.catalog.builds import leased
from shardmill.catalog.folder import Folder
from shardmill.catalog.rewriting import rewrite
from shardmill.errors import ConflictError
from shardmill.format.manifest import AirflowRun, Manifest, Shard
from shardmill.maintenance import merged_slices
from shardmill.rows.buffer import MEMORY_PER_CELL, MEMORY_PER_ELEMENT, MEMORY_PER_OUTPUT, MEMORY_PER_ROW
from shardmill.rows.types import element_of
from shardmill.shards.layouts import LAYOUTS
from shardmill.spec.columns import is_list

_TAILS_KEPT = 4
"""An upload that overlaps the last ones needs a tail from before those."""


def compact(folder: Folder, *, run: AirflowRun | None = None) -> Manifest | None:
    """Merge small shards, counts and keys, as a new version. Gives None if there is nothing to merge."""
    base = versions.resolve(folder)
    groups, of_slices = planned_merges(base), merged_slices.planned_merges(folder, base)
    if not (groups or of_slices):
        versions.mend_latest(folder, base)  # a run may have been killed right after its commit
        return None
    with leased(folder, "compact") as holder:
        output, samples = base.settings.output, {shard.path for shard in base.samples}
        seed = output.seed if output.shuffle else None
        merged = {g[0].path: rewrite(holder, base, g, seed=seed, sample=g[0].path in samples) for g in groups}
        index = merged_slices.store_merged(holder, base, of_slices) if of_slices else None
        retired = {shard.path for group in groups for shard in group}

        def swapped(shards: Sequence[Shard]) -> tuple[Shard, ...]:
            return tuple(merged.get(s.path, s) for s in shards if s.path in merged or s.path not in retired)

        def change(previous: Manifest) -> Manifest:
            if not retired <= {shard.path for shard in (*previous.shards, *previous.samples)}:
                raise ConflictError(
                    f"Version {previous.version} replaced shards that were being compacted. Run again."
                )
            if index and set(base.source_list.taken()) <= set(previous.source_list.taken()):
                previous = previous.but(merged=index)
            previous = _without_old_tails(previous)
            smaller = previous.but(shards=swapped(previous.shards), samples=swapped(previous.samples))
            return versions.successor(smaller, "compact", airflow_run=run)

        return versions.amend(folder, change)


def planned_merges(manifest: Manifest) -> list[list[Shard]]:
    """List the groups of shards that compacting this version would each make one."""
    return [*_groups(manifest, manifest.shards), *_groups(manifest, manifest.samples)]


def _without_old_tails(manifest: Manifest) -> Manifest:
    """Let go of all but the latest of history's tails. They only save reading, and each can be large."""
    sources = manifest.read_sources() if manifest.settings.history else ()
    keepers = sorted((one.events.last, one.key) for one in sources if one.events and one.events.tail)
    if not (old := {key for _, key in keepers[:-_TAILS_KEPT]}):
        return manifest
    return manifest.but(
        sources=[s.but(events=s.events.but(tail=None)) if s.events and s.key in old else s for s in sources]
    )


def _list_memory_per_byte(manifest: Manifest) -> float:
    """Bound the memory that list elements can take for each byte of a shard."""
    layout = LAYOUTS[manifest.layout]
    lists = (column for column in manifest.columns if is_list(column.type))
    sizes = (layout.least_element_bytes(element_of(column.type)) for column in lists)
    return max((MEMORY_PER_ELEMENT / size for size in sizes), default=0)


def _groups(manifest: Manifest, shards: Sequence[Shard]) -> Iterator[list[Shard]]:
    """Group the shards under half the full size: at random if rows are shuffled, and else with neighbours."""
    per_row = MEMORY_PER_CELL * len(manifest.columns) + MEMORY_PER_ROW
    per_byte, output = _list_memory_per_byte(manifest), manifest.settings.output

    def weight(shard: Shard) -> float:
        plain = shard.plain_bytes or shard.bytes
        return max(plain, (per_row * shard.rows + per_byte * plain) / MEMORY_PER_OUTPUT) / output.shard_size

    for split in manifest.splitting.splits:
        own = [shard for shard in shards if shard.split == split]
        if output.shuffle:
            own = [shard for shard in own if weight(shard) < 0.5]
            own = [own[index] for index in np.random.default_rng(output.seed).permutation(len(own))]
        groups: list[list[Shard]] = []
        room = 0.0
        for shard in own:
            if weight(shard) > room or weight(shard) >= 0.5:
                groups.append([])
                room = 1.0 if weight(shard) < 0.5 else 0.0
            groups[-1].append(shard)
            room -= weight(shard)
        yield from (group for group in groups if len(group) > 1)
