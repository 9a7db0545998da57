"""Fitting the spec's lookups to a dataset's columns, and the settings by which their tables are read."""

from collections.abc import Iterator, Mapping, Sequence

from shardmill.errors import SpecError
from shardmill.format.lookups import Lookup, LookupTable
from shardmill.format.recipe import Addition, Field, Recipe
from shardmill.messages import quoted
from shardmill.schema.globs import ColumnNames
from shardmill.schema.specs import laid_over
from shardmill.spec.columns import FOR_CELLS, ColumnSpec
from shardmill.spec.spec import Output, Spec
from shardmill.spec.values import in_microseconds

_NEVER_CUT = Output().but(shard_size=2**60)
"""A table is read from its start to its end, so no packed one is worth unpacking first."""


def looked_up_fields(spec: Spec, tables: Mapping[str, LookupTable]) -> dict[str, Field]:
    """Make the fields that the lookups add. Their inputs are as the spec writes them."""
    fields: dict[str, Field] = {}
    for name, lookup in spec.lookups.items():
        added = Addition(setting=f"lookups.{name}", inputs=lookup.inputs)
        for column in tables[name].columns if name in tables else ():
            own = Field(column=column.but(name=f"{name}_{column.name}", format=None, bools=None), added=added)
            if (first := fields.setdefault(own.column.name, own)) is not own and first.added:
                raise SpecError(
                    f"{first.added.setting} and {added.setting} both add the column "
                    f"{quoted(own.column.name)}. Give either lookup another name."
                )
    return fields


def with_lookups(recipe: Recipe, spec: Spec, tables: Mapping[str, LookupTable], names: ColumnNames) -> Recipe:
    """Add the lookups to a recipe that has their fields."""
    lookups = (_fitted(name, spec, tables[name], names) for name in spec.lookups if name in tables)
    recipe = recipe.but(lookups=tuple(lookups))
    for lookup, column in _inputs_made_too_late(recipe):
        raise SpecError(
            f"lookups.{lookup} goes by {quoted(column)}, which is not there yet. A lookup can use the "
            "source's columns, those of the lookups above it, and what is derived from them."
        )
    return recipe


def _fitted(name: str, spec: Spec, table: LookupTable, names: ColumnNames) -> Lookup:
    as_of = spec.lookups[name].as_of
    return Lookup(
        name=name,
        folder=spec.destination or "",
        file=table.file,
        by=tuple(map(names.own_name, spec.lookups[name].inputs)),
        taken={f"{name}_{column.name}": column.name for column in table.columns},
        delay=in_microseconds(as_of.delay if as_of else 0),
        within=in_microseconds(as_of.within if as_of else None),
    )


def _inputs_made_too_late(recipe: Recipe) -> Iterator[tuple[str, str]]:
    to_come = {field.column.name for field in recipe.fields if field.added or field.made}
    for lookup in recipe.lookups_in_use:
        yield from ((lookup.name, column) for column in recipe.with_inputs(lookup.by) if column in to_come)
        to_come -= lookup.taken.keys()


def table_spec(spec: Spec, name: str, taken: Sequence[str] = ()) -> Spec:
    """Make the spec by which a lookup's table is read.

    What the dataset's `columns` say about the cells of a `taken` column counts as the table's own settings.
    A column that becomes ids is read as any other such column is, which is as text.
    """
    lookup = spec.lookups[name]
    rules = ColumnNames([f"{name}_{column}" for column in taken], spec).rules(spec.columns)
    columns = dict(lookup.columns)
    for column in taken:
        rule = rules.get(f"{name}_{column}", ColumnSpec())
        stated = {key: getattr(rule, key) for key in rule.model_fields_set & FOR_CELLS}
        if stated := stated | ({"hash": 2} if rule.makes_ids and rule.expr is None else {}):
            own = columns.get(column, ColumnSpec())
            columns[column] = laid_over(ColumnSpec.model_construct(**stated), own, f"columns.{name}_{column}")
    shared = {
        key: getattr(lookup, key) for key in ("source", "format", "csv", "jsonl", "zip_members", "bad_rows")
    }
    return Spec(**shared, limits=spec.limits, allow=spec.allow).but(columns=columns, output=_NEVER_CUT)
