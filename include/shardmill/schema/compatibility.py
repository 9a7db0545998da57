"""Checking that a new source and a changed spec fit the data that is already published."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from shardmill.documents import Setting
from shardmill.errors import SchemaError, SpecError
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Recipe
from shardmill.messages import clipped, few, quoted, settings
from shardmill.remedies import REBUILD
from shardmill.schema.globs import ColumnNames
from shardmill.schema.history import with_shared_ids
from shardmill.schema.recipes import Schema
from shardmill.schema.row_filters import if_missing_of
from shardmill.spec.columns import ColumnSpec
from shardmill.spec.effects import Effect, settings_with
from shardmill.spec.spec import Spec

_REBUILD = "Rebuild the dataset to make a new version from all sources."

# Some changes of these leave the published rows as they are, so each has a comparison of its own below.
_COMPARED_APART = {
    "columns",
    "lookups",
    "derive",
    "unique",
    "order_by",
    "history",
    "select",
    "drop",
    "rename",
    "path_columns",
    "vectors",
    "splits",
    "split_by",
}
_COMPARED_APART_IN_COLUMNS = {"type", "length", "if_missing", "labels", "scale", "offset", "vocabulary"}

Change = tuple[str, Any, Any]
"""A setting, as it is published and as it would be."""


def check_columns(
    spec: Spec, stored: Sequence[str], expected: Sequence[str], available: Sequence[str], named: Sequence[str]
) -> None:
    """Refuse a source whose columns are not the dataset's. The message goes on from its name.

    `named` are the columns that expressions, `if_missing` or `unique` go by.
    """
    own, wanted, names = set(stored), set(expected), ColumnNames([*available, *spec.derive], spec)
    if lacking := [key for key in spec.split_by if not names.pick([key]) and key not in wanted]:
        raise SchemaError(f"it has no column {_some(lacking)}, which split_by needs.")
    faults, new = {}, [name for name in stored if name not in wanted]
    if new and not spec.allow.new_columns:
        faults["allow.new_columns"] = f"has the new column {_some(new)}"
    absent = [name for name in expected if name not in own]
    absent += [name for name in named if name not in names.all and name not in absent]
    if absent and not spec.allow.absent_columns:
        faults["allow.absent_columns"] = f"lacks the column {_some(absent)}"
    if faults:
        advice = f"Set {' and '.join(faults)} to take it with missing values."
        if len(new) == len(absent) == 1:
            advice = f"If they are one column, set {settings({f'rename.{new[0]}': absent[0]})}. {advice}"
        if wanted and own.isdisjoint(wanted):
            advice = "As no name is the same, check csv.skip_rows, csv.header, csv.delimiter and rename."
        raise SchemaError(f"it {' and '.join(faults.values())}. {advice}")


def check_like_published(schema: Schema, recipe: Recipe) -> None:
    """Refuse a spec under which new shards would not be like the published ones."""
    if not (published := schema.published):
        return
    old, new = schema.published_spec, schema.spec
    changes = (
        *_plain(old, new, _COMPARED_APART),
        *_storage(published, recipe),
        *_shaping(published, old, new),
        *_history(old, new),
        *_row_filters(published, old, new, recipe),
        *_columns(published, old, recipe),
    )
    _refuse_any(changes)
    _check_keys_known(published, recipe)


def check_same_lookups(published: Manifest, spec: Spec) -> None:
    """Refuse lookups that would give other values than the published ones, from the same tables."""
    old, new = published.settings.lookups, spec.lookups
    _refuse_any([("lookups", sorted(old), sorted(new))])
    for name, lookup in new.items():
        before, setting = old[name], f"lookups.{name}"
        _refuse_any(_plain(before, lookup, (), f"{setting}."))
        for key in before.columns | lookup.columns:
            was, now = (one.columns.get(key, ColumnSpec()) for one in (before, lookup))
            _refuse_any(_values(key, was, now, f"{setting}."))


def _refuse_any(changes: Iterable[Change]) -> None:
    for setting, before, after in changes:
        if before != after:
            raise SpecError(
                f"{setting} changed from {_shown(before)} to {_shown(after)}. "
                f"The published data was written with the old setting. {_REBUILD}",
                REBUILD,
            )


def _check_keys_known(published: Manifest, recipe: Recipe) -> None:
    """Refuse to look for duplicates of a key that was not recorded for every published row."""
    if not recipe.unique:
        return
    for source in published.read_sources():
        recorded = source.claims.key if source.claims else ()
        if source.records and recorded != recipe.unique.key:
            raise SpecError(
                f"unique is {_some(recipe.unique.key)}, but that key was not recorded when {source.uri} was "
                f"converted. {_REBUILD}",
                REBUILD,
            )


def _plain(old: Setting, new: Setting, apart: Container[str], prefix: str = "") -> Iterator[Change]:
    """List the settings that affect values and that any change breaks: all but those compared `apart`."""
    keys = {key for key in settings_with(type(new), Effect.VALUES) if key not in apart}
    before, after = old.model_dump(include=keys), new.model_dump(include=keys)
    for key in after:
        yield prefix + key, before[key], after[key]


def _history(old: Spec, new: Spec) -> Iterator[Change]:
    for name in old.history | new.history:
        rules = (spec.history.get(name) for spec in (old, new))
        before, after = (rule and rule.but(delay=rule.delay or 0.0) for rule in rules)
        yield f"history.{name}", before, after
    if new.history:
        yield "order_by", old.order_by, new.order_by


def _row_filters(published: Manifest, old: Spec, new: Spec, recipe: Recipe) -> Iterator[Change]:
    yield "unique", sorted(old.unique), sorted(new.unique)
    made = (*published.added, *old.derive)
    stored = [column.name for column in published.columns if column.name not in old.made_columns]
    known = list(dict.fromkeys((*stored, *published.read_columns(), *published.source_columns, *made)))
    before = if_missing_of(old, ColumnNames(known, old).rules(old.columns), stored)
    for name in known:
        yield f"columns.{name}.if_missing", before.get(name, "keep"), recipe.if_missing.get(name, "keep")


def _storage(published: Manifest, recipe: Recipe) -> Iterator[Change]:
    yield "output.layout", published.layout, recipe.output.layout
    yield "output.compression", published.compression, recipe.output.compression
    yield "output.block_rows", published.block_rows, recipe.output.block_rows
    yield "vectors", published.vectors, recipe.vectors
    yield "splits", published.splitting.splits, recipe.splitting.splits
    yield "split_by", published.splitting.key, recipe.splitting.key


def _shaping(published: Manifest, old: Spec, new: Spec) -> Iterator[Change]:
    """List the settings that decide which columns there are. Only the published columns count."""
    stored = [column.name for column in published.columns if column.name not in old.made_columns]
    made = {*published.added, *old.derive}
    if new.names_path_columns:  # otherwise a further partition is a new column like any other
        yield "path_columns", old.path_columns, new.path_columns
    for name in old.derive | new.derive:
        yield f"derive.{name}", old.derive.get(name), new.derive.get(name)
    for name, target in new.rename.items():
        if old.rename.get(name, name) in stored and name not in made:
            yield f"rename.{name}", old.rename.get(name, name), target
    known = list(dict.fromkeys((*published.source_columns, *(n for n in stored if n not in made))))
    before, after = (ColumnNames(known, spec).kept() for spec in (old, new))
    yield "what select and drop keep", before, after
    added_before, added_after = (ColumnNames(published.added, spec).not_dropped() for spec in (old, new))
    yield "what drop keeps", added_before, added_after
    yield (
        "drop",
        [name for name in old.derive if name in old.drop],
        [name for name in new.derive if name in new.drop],
    )


def _columns(published: Manifest, old: Spec, recipe: Recipe) -> Iterator[Change]:
    stored, read = {column.name: column for column in published.columns}, published.read_columns()
    names = ColumnNames(list(dict.fromkeys((*stored, *read, *published.added, *old.derive))), old)
    rules = with_shared_ids(names.rules(old.columns), old, names)
    for field in (field for field in recipe.fields if not field.made):
        name, setting = field.column.name, f"columns.{field.column.name}"
        column = read.get(name) or stored.get(name)
        if column and (column.bound or field.expr):  # an expression can make a value of a missing one
            before, after = rules.get(name, ColumnSpec()), field.rule
            yield from _values(name, before, after)
            if name in read:
                yield f"{setting}.type", column.type, field.column.type
            yield (
                f"{setting}.length",
                column.length,
                field.computed.length if name not in read else field.column.length,
            )
        if name in stored and stored[name].bound and field.output.bound:
            yield f"{setting}.type", stored[name].type, field.output.type
        if field.derive or field.added:  # stored or not, since other values can follow from it
            yield from _values(name, rules.get(name, ColumnSpec()), field.rule)
            yield f"{setting}.type", rules.get(name, ColumnSpec()).type, field.rule.type


def _values(name: str, before: ColumnSpec, after: ColumnSpec, prefix: str = "") -> Iterator[Change]:
    """List the settings that decide a column's values. A vocabulary's limits bear only on new ones."""
    setting = f"{prefix}columns.{name}"
    yield from _plain(before, after, _COMPARED_APART_IN_COLUMNS, f"{setting}.")
    yield f"{setting}.vocabulary", bool(before.vocabulary), bool(after.vocabulary)
    if before.vocabulary and after.vocabulary:
        yield f"{setting}.vocabulary.name", before.vocabulary.name or name, after.vocabulary.name or name
        yield (
            f"{setting}.vocabulary.splits",
            sorted(before.vocabulary.splits),
            sorted(after.vocabulary.splits),
        )
    yield f"{setting}.scale and offset", (before.scale, before.offset), (after.scale, after.offset)
    # With `other`, a new entry would change cells that the published rows may hold.
    if after.other is not None or not _grown(before.labels, after.labels):
        yield f"{setting}.labels", before.labels, after.labels


def _grown(before: Any, after: Any) -> bool:
    both_tables = isinstance(before, Mapping) and isinstance(after, Mapping)
    return before == after or (both_tables and before.items() <= after.items())


def _shown(value: object) -> str:
    """Write a setting's value as a spec would have it."""
    if isinstance(value, str):
        return value[:80]
    return clipped(to_json(value, exclude_none=True, fallback=repr).decode(), 120)


def _some(names: Sequence[str]) -> str:
    return few(list(map(quoted, names)), 5)
