"""Fitting `history` to a dataset: the columns that it adds, their types, and what may not depend on them."""

from collections.abc import Collection, Iterator, Mapping
from typing import cast

from shardmill.errors import SpecError
from shardmill.format.recipe import Addition, Field, Recipe
from shardmill.messages import a_type, quoted
from shardmill.rows.types import element_of
from shardmill.schema.globs import ColumnNames
from shardmill.spec.columns import Column, ColumnSpec, ColumnType, is_list
from shardmill.spec.spec import Spec
from shardmill.transforms.sql.results import can_store

_FOR_CELLS = ("labels", "format", "separator", "length")


class _UnsuitableError(Exception):
    """Why a result has no type, and the column whose type is to blame."""


def with_history_fields(added: dict[str, Field], spec: Spec) -> dict[str, Field]:
    """Add the fields of `history` to the lookups'. They get their types once their inputs have them."""
    for name in added.keys() & spec.history.keys():
        raise SpecError(f"history.{name} has the name of a column that a lookup adds. Give it another.")
    return added | {
        name: Field(
            column=Column(name=name, type="string", bound=False),
            added=Addition(
                setting=f"history.{name}",
                inputs=(*rule.by, *spec.order_by, *filter(None, [rule.of])),
                history=rule,
            ),
        )
        for name, rule in spec.history.items()
    }


def with_shared_ids(rules: Mapping[str, ColumnSpec], spec: Spec, names: ColumnNames) -> dict[str, ColumnSpec]:
    """Give each `last` and `list` the ids of its column, unless it asks for other ids or has an `expr`."""
    shared = dict(rules)
    for name, history in spec.history.items():
        column = names.own_name(history.of or "")
        own, theirs = rules.get(name, ColumnSpec()), rules.get(column, ColumnSpec())
        stated = spec.columns.get(name, ColumnSpec())
        differs = stated.makes_ids and (stated.hash, stated.vocabulary) != (theirs.hash, theirs.vocabulary)
        if history.copies_values and theirs.makes_ids and not differs and own.expr is None:
            vocabulary = theirs.vocabulary and theirs.vocabulary.but(name=theirs.vocabulary.name or column)
            shared[name] = own.but(hash=theirs.hash, vocabulary=vocabulary)
    return shared


def with_history(recipe: Recipe, spec: Spec, names: ColumnNames) -> Recipe:
    """Complete a recipe that has the fields of `history`. Raises if anything needs them before they exist."""

    def own_names(field: Field) -> Field:
        if not (field.added and (rule := field.history)):
            return field
        rule = rule.but(by=tuple(map(names.own_name, rule.by)), of=rule.of and names.own_name(rule.of))
        return field.but(added=field.added.but(history=rule))

    if not (spec.history and any(field.history for field in recipe.fields)):
        return recipe
    order_by = tuple(map(names.own_name, spec.order_by))
    recipe = recipe.but(fields=tuple(map(own_names, recipe.fields)), order_by=order_by)
    late = recipe.late
    for setting, used, advice in _made_before(recipe, late):
        for name in (name for name in used if name in late):
            raise SpecError(f"{setting} cannot use {quoted(name)}, since history comes after it.{advice}")
    for name in spec.history.keys() & spec.columns.keys():
        for key in (key for key in _FOR_CELLS if getattr(spec.columns[name], key)):
            raise SpecError(f"columns.{name}.{key} reads a cell, but history makes {name}.")
    return recipe


def _made_before(recipe: Recipe, late: Collection[str]) -> Iterator[tuple[str, Collection[str], str]]:
    """List the settings that act before history, each with the columns that it uses, and any advice."""
    if where := recipe.conditions.get("where"):
        advice = " Derive a column that is NULL in the rows to leave out, and give it if_missing: drop."
        yield "where", where.names.values(), advice
    yield "split_by", recipe.splitting.key, ""
    yield "unique", recipe.unique.key if recipe.unique else (), ""
    for field in recipe.fields:
        if field.added:
            yield field.added.setting, field.inputs, ""
        if field.expr and field.column.name not in late:
            yield (
                f"columns.{field.column.name}.expr",
                field.expr.names.values(),
                " Derive a new column instead.",
            )


def with_result_types(recipe: Recipe) -> Recipe:
    """Give the results their types. One that does not suit its columns gets none: `unsuitable` says why."""
    fields = {field.column.name: field for field in recipe.fields}

    def typed(field: Field) -> Field:
        assert field.added
        try:
            gives, stored = _types(field, fields, recipe)
        except _UnsuitableError:
            untyped = Column(name=field.column.name, type="string", bound=False)
            return field.but(column=untyped, added=field.added.but(gives=None))
        return field.but(
            column=Column(name=field.column.name, type=stored), added=field.added.but(gives=gives)
        )

    return recipe.but(fields=tuple(typed(field) if field.history else field for field in recipe.fields))


def unsuitable_results(recipe: Recipe) -> Iterator[tuple[SpecError, list[Field]]]:
    """Give the error of each result that has no type, with the source's fields that it rests on."""
    fields = {field.column.name: field for field in recipe.fields}
    for field in (field for field in recipe.fields if field.history):
        try:
            _types(field, fields, recipe)
        except _UnsuitableError as error:
            problem, column = error.args
            sources = (fields[name] for name in recipe.with_inputs([column, *fields[column].named]))
            yield (
                SpecError(f"history.{field.column.name}: {problem}."),
                [one for one in sources if one.from_source],
            )


def _types(field: Field, fields: Mapping[str, Field], recipe: Recipe) -> tuple[ColumnType, ColumnType]:
    """Find the type that `agg` gives, and the one that the column's settings make of it."""
    rule, name, time = field.history, field.column.name, recipe.order_by[0]
    assert rule
    assert field.added
    for used in field.inputs:
        column = fields[used].computed
        if not column.bound and used in (time, rule.of) and (used == time or rule.agg != "count"):
            problem = f"{quoted(used)} has no value, so its type is not known. Declare columns.{used}.type"
            raise _UnsuitableError(problem, used)
        if is_list(column.type):
            raise _UnsuitableError(f"{quoted(used)} is a list, and it needs single values", used)
    if not ((clock := element_of(fields[time].computed.type)).is_time or clock.is_number):
        raise _UnsuitableError(
            f"order_by must start with a timestamp or a Unix time, but {quoted(time)} is "
            f"{a_type(clock.name)}. Set columns.{time}.format, or its type",
            time,
        )
    of = rule.of or time
    gives = _result_type(rule.agg, of, fields[of].computed.type)
    scaled = "float64" if gives == "float64" else "float32"
    stored = field.added.wanted or field.rule.type or cast(ColumnType, scaled if field.rule.scaled else gives)
    if not can_store(gives, stored) or (field.rule.scaled and not can_store(gives, "float64")):
        raise _UnsuitableError(f"it gives {a_type(gives)}, where {a_type(stored)} is needed", of)
    if field.id_type and not field.expr:
        if not (element_of(stored).is_text or element_of(stored).is_integer):
            raise _UnsuitableError(f"it gives {a_type(stored)}, but ids are made of text or integers", of)
        if is_list(stored) and any(name in members for members in recipe.vectors.values()):
            raise _UnsuitableError(f"it gives {a_type(stored)}, but a vector holds numbers", of)
    return gives, stored


def _result_type(agg: str, name: str, type_: ColumnType) -> ColumnType:
    element = element_of(type_)
    if agg in ("count", "last"):
        return "int64" if agg == "count" else type_
    if agg == "list":
        return cast(ColumnType, f"list<{type_ if element.is_float or element.is_text else 'int64'}>")
    if element.is_text or (element.is_time and agg in ("sum", "mean")):
        raise _UnsuitableError(f"{agg} needs numbers, but {quoted(name)} is {a_type(type_)}", name)
    if element.is_float or agg in ("min", "max"):
        return type_
    return "int64" if agg == "sum" else "float32"
