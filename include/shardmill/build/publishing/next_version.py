"""The manifest that a proven build makes of the newest version: its sources, shards and notes."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from shardmill.build.publishing.matches import check_decimal_codes, check_matches, on_unmatched, tables_after
from shardmill.catalog import versions
from shardmill.catalog.build_states import basis_of, shape_of
from shardmill.catalog.builds import PROOF, Build
from shardmill.catalog.history import history
from shardmill.catalog.label_tables import with_label_tables
from shardmill.catalog.rewriting import excluding, without_sources
from shardmill.catalog.source_order import in_places, in_source_order
from shardmill.errors import ConflictError
from shardmill.format import older
from shardmill.format.cuts import SourceTable
from shardmill.format.manifest import AirflowRun, Manifest, Shard
from shardmill.format.receipts import Proven, Settlement
from shardmill.format.side_files import MOST_UNFOLDED
from shardmill.format.source_lists import SourceList
from shardmill.format.sources import CsvColumns, Source
from shardmill.format.statistics import Statistics
from shardmill.messages import count, few, quoted
from shardmill.schema import text_columns
from shardmill.schema.recipes import published_columns
from shardmill.schema.roles import roles_of
from shardmill.sources.pinned import on_unchecked
from shardmill.spec.columns import NUMBER_TYPES

_MOST_NOTES = 200


class NextVersion:
    def __init__(self, build: Build, settlement: Settlement, proven: Proven, run: AirflowRun | None) -> None:
        self.build, self._plan, self.proven = build, build.plan, proven
        self.settlement, self._run, recipe = settlement, run, settlement.recipe
        self._shape: dict[str, Any] = {
            "layout": recipe.output.layout,
            "compression": recipe.output.compression,
            "block_rows": recipe.output.block_rows,
            "columns": published_columns(recipe),
            "inputs": recipe.inputs,
            "added": tuple(field.column.name for field in recipe.fields if field.added),
            "vocabularies": recipe.vocabularies,
            "vectors": recipe.vectors,
            "roles": roles_of(build.plan.settings, recipe),
            "splitting": recipe.splitting,
            "whole_numbers_alike": recipe.whole_numbers_alike,
            "spec": build.plan.spec,
            "resolved": build.plan.resolved,
        }
        """The fields of the manifest that the build sets, whatever the version before it holds."""

    @classmethod
    def find(cls, build: Build, run: AirflowRun | None = None) -> Self | None:
        """Read what a build has proven. None if it has not passed validation."""
        proven, settlement = build.folder.find(build.path(PROOF), Proven), build.settlement()
        return cls(build, settlement, proven, run) if proven and settlement else None

    def sources_after(self, newest: Manifest | None) -> Sequence[Source]:
        """List the sources to add to a version. Raises a `ConflictError` if the build cannot follow it."""
        plan, ours = self._plan, self.proven.sources
        if newest is None or newest.version == plan.base:
            return ours
        then, now = plan.basis, basis_of(newest, plan.files, plan.recipe)
        namesakes = newest.source_list.named([source.uri for source in ours])
        fresh = {source.uri: source.key for source in namesakes if source.key not in then.namesakes}
        new = [source for source in ours if source.uri not in fresh]
        excluded = set(now.excluded) - set(then.excluded)
        same_shape = now.shape == then.shape or shape_of(dict(newest)) == shape_of(self._shape)
        only_discards = not plan.base and newest.made_by == "discard" and not newest.source_list
        has_work, own_tables = bool(new or not ours), tuple(table.id for table in plan.lookups.values())
        conflicts = {
            "the columns or the spec": not (same_shape or only_discards),
            "the vocabularies": has_work and now.vocabularies != then.vocabularies,
            # Only a build with keys, history or ids has claims.
            "the sources": (plan.takes_all and now.sources != then.sources)
            or (has_work and now.claims != then.claims),
            "one of its files": any(fresh.get(source.uri, source.key) != source.key for source in ours),
            "the lookup tables": plan.rebuild and now.tables not in (then.tables, own_tables),
            "the excluded files": any(source.key in excluded for source in ours),
        }
        for what, changed in conflicts.items():
            if changed:
                raise ConflictError(f"Version {newest.version} changed {what} during this build. Run again.")
        return new

    def of(self, previous: Manifest | None, new: Sequence[Source]) -> tuple[Manifest, Manifest]:
        """Make the version with these new sources. Also gives what it keeps of the previous one."""
        stamp = versions.stamp(
            previous, "rebuild" if self._plan.rebuild else "remove" if self._plan.removes else "convert"
        )
        kept = (
            self._kept(previous, new) if previous else Manifest(**stamp, **self._shape, sources=(), shards=())
        )
        manifest = self._extended(kept.but(**stamp, **self._shape), previous, new)
        manifest = with_label_tables(self.build, manifest).but(lookups=tables_after(self._plan, previous))
        check_decimal_codes(self.settlement.recipe)
        check_matches(self._plan, previous if previous and not self._plan.rebuild else kept, new)
        manifest = text_columns.with_causes(manifest, self.settlement.recipe.fields, self.settlement.texts)
        notes = (*manifest.notes, *self._notes(manifest, previous, new))
        # Putting the shards in order would read every side file, and new sources at the end keep it.
        in_order = previous and manifest.folded_sources and not previous.shuffles
        ordered = manifest if in_order else in_source_order(self.build, manifest)
        return ordered.but(notes=_abridged(notes)), kept

    def notes_on_values(self, uploads: Statistics | None) -> Iterator[str]:
        """Say which expressions gave the new rows infinite values, on which no model can train."""
        computed = {field.column.name for field in self.settlement.recipe.fields if field.formulas}
        infinite = {
            quoted(name)
            for split in (uploads.splits.values() if uploads else ())
            for name, tally in split.columns.items()
            if name in computed and (tally.min == -math.inf or tally.max == math.inf)
        }
        if infinite:
            yield (
                f"Expressions gave infinite results in {few(sorted(infinite), 5)}. To make them missing, "
                "write nullif(x, 0) for what is divided by or has its logarithm taken, and rebuild."
            )

    def _kept(self, previous: Manifest, new: Sequence[Source]) -> Manifest:
        if self._plan.rebuild:
            return previous.but(sources=(), shards=(), samples=(), statistics=None, merged=None)
        leaving = {source.key for source in _namesakes(previous, new)}
        kept = without_sources(self.build, previous, leaving.union(self._plan.dropped))
        return kept.but(excluded=excluding(previous, self._plan.dropped)) if self._plan.removes else kept

    def _extended(self, kept: Manifest, previous: Manifest | None, new: Sequence[Source]) -> Manifest:
        keys, taken = {source.key for source in new}, {(source.uri, source.generation) for source in new}
        tables = [cut.table for cut in self._plan.cuts if cut.table.names and cut.table.file.id in keys]

        def own(shards: Sequence[Shard]) -> tuple[Shard, ...]:
            return tuple(shard for shard in shards if keys.issuperset(shard.sources))

        added = {"added_in": kept.version, "settings": kept.value_settings()}
        arrived = {source.key: source.rank[0] for source in _namesakes(previous, new)}
        recipe = self.settlement.recipe
        by_place = {
            table.file.id for table in tables if recipe.downsample and not table.thins_equal_rows_alike
        }
        sources = kept.source_list.extended(
            one.but(**added, arrived_in=arrived.get(one.key), thinned_by_place=one.key in by_place)
            for one in new
        )
        if self._plan.rebuild or (previous and len(kept.source_list) < len(previous.source_list)):
            sources = SourceList(in_places(sources.read(), self._earlier_order(previous)))
        # A source that `unique` has had converted again does not become the newest by that.
        names = {t.file.id: t.names for t in tables if self._plan.rebuild or t.file.id not in arrived}
        last = max(
            (s for s in reversed(sources.recent) if s.key in names), key=lambda s: s.rank[0], default=None
        )
        return kept.but(
            build=self.build.id,
            airflow_run=self._run,
            sources=sources,
            shards=kept.shards + own(self.proven.shards),
            samples=kept.samples + own(self.proven.samples),
            source_columns=names[last.key] if last else kept.source_columns,
            csv_columns=_csv_columns(kept, tables),
            key_floats=recipe.unique.floats if recipe.unique else kept.key_floats,
            rolled_back=kept.rolled_back and self._plan.removes,
            excluded=tuple(one for one in kept.excluded if (one.uri, one.generation) not in taken),
        )

    def _earlier_order(self, previous: Manifest | None) -> list[str]:
        """List the URIs in the order that their sources should keep."""
        if self._plan.rebuild and not self.settlement.recipe.output.shuffle:
            return older.arrival_order(history(self.build.folder))
        return [source.uri for source in previous.read_sources()] if previous else []

    def _notes(self, manifest: Manifest, previous: Manifest | None, new: Sequence[Source]) -> Iterator[str]:
        if previous:
            yield from self._changes(manifest, previous)
        yield from text_columns.unexplained(manifest, self.settlement.recipe.fields, self.settlement.texts)
        if manifest.rows and (empty := [name for name, rows in manifest.split_rows().items() if not rows]):
            yield f"These splits have no rows: {few(empty, 5)}. Check splits and split_by."
        yield from self.settlement.notes
        if self._plan.rebuild or not (previous and _last_upload_was_unchecked(previous)):
            yield from on_unchecked([source.uri for source in new if source.unchecked])
        yield from on_unmatched(self._plan, new)
        yield from _on_dropped(previous if not self._plan.rebuild else None, new, self._plan.changed_rows)
        if (listed := len(manifest.source_list)) > MOST_UNFOLDED and not manifest.settings.fold_history:
            yield (
                f"Every version's manifest lists all {listed:,} sources, so each upload costs "
                "more than the last. Set fold_history: true to keep the older ones in side files."
            )

    def _changes(self, manifest: Manifest, previous: Manifest) -> Iterator[str]:
        gates = _gates(manifest)
        if lost := [gate for gate in _gates(previous) if gate not in gates]:
            yield f"The spec no longer has these gates of version {previous.version}: {few(lost, 5)}."
        before = {column.name: column.type for column in previous.columns if column.bound}
        retyped = [c for c in manifest.columns if c.bound and before.get(c.name, c.type) != c.type]
        if changes := [f"{quoted(c.name)} from {before[c.name]} to {c.type}" for c in retyped]:
            yield f"These columns changed type: {few(changes, 10)}."
        rebuilt = previous.read_sources() if self._plan.rebuild else ()
        if left_out := [source.uri for source in rebuilt if source.key in self._plan.dropped]:
            yield f"Left out, as gone or as a second name of one file: {few(left_out, 5)}."
        if previous.rows and previous.splitting.key and _divided_differently(previous, manifest):
            yield (
                f"Rows are divided into splits in another way than in version {previous.version}, so a model "
                "that was trained on that version may have seen rows that are now held out."
            )


def _csv_columns(kept: Manifest, tables: Sequence[SourceTable]) -> tuple[CsvColumns, ...]:
    """Add the headers of new CSV sources to those that are known."""
    new = [CsvColumns(delimiter=t.dialect.delimiter, names=t.names) for t in tables if t.format == "csv"]
    return tuple(dict.fromkeys((*older.csv_columns(kept), *new)))


def _gates(manifest: Manifest) -> list[str]:
    """Write each gate of a version as its spec has it."""
    return [json.dumps(gate.model_dump(mode="json", exclude_unset=True)) for gate in manifest.settings.gates]


def _divided_differently(before: Manifest, after: Manifest) -> bool:
    """Tell whether a row could be in one split of `before` and in another of `after`."""
    if before.splitting != after.splitting:
        return True
    if after.splitting.computed and _expressions(before) != _expressions(after):
        return True
    old, new = _key_readings(before), _key_readings(after)
    return any(old[name] != new[name] for name in old.keys() & new.keys())


def _expressions(manifest: Manifest) -> tuple[object, ...]:
    return manifest.settings.derive, manifest.settings.column_exprs


def _key_readings(manifest: Manifest) -> dict[str, str]:
    """Say what each key column's cells are read as. A column that has had no value yet is left out."""
    columns, readings = manifest.read_columns(), {}
    for name in manifest.splitting.key:
        column = columns.get(name)
        if column is None:
            readings[name] = "not stored"
        elif column.bound:
            readings[name] = "number" if column.type in NUMBER_TYPES else column.type
    return readings


def _namesakes(previous: Manifest | None, new: Sequence[Source]) -> list[Source]:
    """List the published sources that have the URI of a new one."""
    return previous.source_list.named([source.uri for source in new]) if previous else []


def _on_dropped(
    previous: Manifest | None, new: Sequence[Source], changed: Mapping[str, int]
) -> Iterator[str]:
    published = {source.key for source in _namesakes(previous, new)}
    if again := [source.uri for source in new if source.key in changed]:
        rows = (
            count(sum(changed.values()), "published row") if all(changed.values()) else "some published rows"
        )
        yield f"The history of {rows} changed, so these were converted again: {few(again, 5)}."
    if again := [source.uri for source in new if source.key in published and source.key not in changed]:
        yield f"Converted again, to bring back rows that were duplicates of removed ones: {few(again, 5)}."
    for source in new:
        if source.dropped and not source.rows:
            yield f"{source.uri}: every row was dropped, by {' and '.join(source.dropped)}."


def _last_upload_was_unchecked(manifest: Manifest) -> bool:
    recent = manifest.source_list.recent
    last = max((source.added_in for source in recent), default=0)
    return any(source.unchecked for source in recent if source.added_in == last)


def _abridged(notes: tuple[str, ...]) -> tuple[str, ...]:
    extra = len(notes) - _MOST_NOTES
    return (*notes[:_MOST_NOTES], f"… and {extra:,} more notes.") if extra > 0 else notes
