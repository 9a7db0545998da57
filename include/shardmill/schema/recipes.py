"""A build's recipe, from the spec, the sources' columns and what is already published."""

import re
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from datetime import datetime
from typing import Self

from pydantic import TypeAdapter, ValidationError

from shardmill.catalog.folder import Folder
from shardmill.errors import SpecError
from shardmill.format import older
from shardmill.format.lookups import LookupTable
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Field, Formula, Recipe
from shardmill.format.sources import Dialect
from shardmill.messages import a_type, quoted
from shardmill.rows.types import element_of
from shardmill.schema import bools
from shardmill.schema.formulas import ID_SOURCES, conditions_of, derive_of, expr_of
from shardmill.schema.globs import ColumnNames
from shardmill.schema.history import with_history, with_history_fields, with_shared_ids
from shardmill.schema.lookups import looked_up_fields, with_lookups
from shardmill.schema.row_filters import (
    NameTakenError,
    check_added_names,
    if_missing_of,
    made_fields,
    rename_advice,
    uniqueness_of,
)
from shardmill.schema.specs import as_published, published_spec
from shardmill.schema.vectors import member_types, members_of
from shardmill.spec.columns import (
    INTEGER_TYPES,
    NUMBER_TYPES,
    Column,
    ColumnSpec,
    ColumnType,
    Scalar,
    element_type,
    is_list,
    microseconds,
)
from shardmill.spec.parsing import CsvSpec
from shardmill.spec.spec import Spec
from shardmill.spec.splits import TEXT_HASH, VALUE_HASH, HashName, Period, Splitting


class Schema:
    """The columns of a build, as its spec and the dataset's earlier versions decide them."""

    def __init__(
        self,
        spec: Spec,
        published: Manifest | None,
        *,
        replaced: Manifest | None = None,
        resplit: bool = False,
        tables: Mapping[str, LookupTable] | None = None,
    ) -> None:
        """Start from `published`, which binds the build. It is None before any good row, and in a rebuild.

        There `replaced` is the newest version instead, whose rows must stay in their splits unless
        `resplit` is set, and whose numbers must not turn into text. The lookups' `tables` are by default the
        published ones.
        """
        earlier, folder = published or replaced, Folder(spec.destination) if spec.destination else None
        self.spec, self.published = as_published(spec, earlier), published
        self._earlier_spec = published_spec(earlier, folder) if earlier else spec
        self._earlier_splitting = earlier.splitting if earlier and not resplit else Splitting()
        self._replaced = self._typed_columns(replaced) if replaced and replaced.rows else {}
        self._columns = published.read_columns() if published else {}
        self._replaced_columns = replaced.read_columns() if replaced else {}
        self._key_floats = older.key_floats(published if spec.unique_key else None)
        self._whole_numbers_alike = older.whole_numbers_alike(
            earlier, keeps_rows_or_splits=bool(published or self._earlier_splitting.key)
        )
        self.published_spec = self._earlier_spec if published else spec
        self.expected = [c.name for c in published.columns if c.name in self._columns] if published else []
        """The published columns that come from the sources."""
        self.known = {column.name for column in earlier.columns} if earlier else set()
        """The columns stored so far. A rebuild keeps them too, as they may be in the splits' key."""
        self.tables = tables or (published.lookups if published else {})
        self.added = with_history_fields(looked_up_fields(spec, self.tables), spec)
        """The columns that lookups and history add, with their `inputs` as the spec writes them."""

    @classmethod
    def after(
        cls,
        spec: Spec,
        newest: Manifest | None,
        tables: Mapping[str, LookupTable],
        *,
        rebuild: bool,
        resplit: bool,
    ) -> Self:
        """Make the schema of a build that follows the newest version."""
        if newest and (newest.rows or newest.dropped) and not rebuild:
            return cls(spec, newest, tables=tables)
        return cls(spec, None, replaced=newest, resplit=resplit, tables=tables)

    @property
    def new_names(self) -> list[str]:
        """The columns that settings and expressions can name, besides those of the sources."""
        return [*self.added, *self.spec.derive]

    def in_dialect(self, dialect: Dialect) -> Self:
        """Give this schema with nothing left to guess about how a file is read."""
        csv = CsvSpec.model_validate(self.spec.csv.model_dump() | dict(dialect))
        return self.with_spec(self.spec.but(csv=csv))

    def with_spec(self, spec: Spec) -> Self:
        """Give this schema under a spec that differs in how files are read."""
        own = copy(self)
        own.spec = spec
        return own

    def _typed_columns(self, replaced: Manifest) -> dict[str, Column]:
        """Find the columns whose cells were read as numbers, times or bools, under their new names."""
        old = self._earlier_spec
        rules = ColumnNames(list(replaced.read_columns()), old).rules(old.columns)
        in_source = {name: source for source, name in old.rename.items()}
        return {
            self.spec.rename.get(name := in_source.get(column.name, column.name), name): column
            for column in replaced.read_columns().values()
            if column.bound
            and column.type != "string"
            and not rules.get(column.name, ColumnSpec()).labels_all
        }

    def recipe(self, stored: Sequence[str], available: Sequence[str]) -> Recipe:
        """Make the recipe for the published columns, `stored` and the derived ones. It infers no type."""
        spec, from_source = self.spec, list(dict.fromkeys((*self.expected, *stored)))
        for name in spec.derive.keys() & {*available, *from_source}:
            raise NameTakenError(
                f"derive.{name} has the name of a column. To change that column, use columns.{name}.expr. "
                f"{rename_advice(name)}"
            )
        check_added_names(self.added, spec, {*available, *from_source})
        derived = [name for name in spec.derive if name not in spec.drop]
        names = [*from_source, *ColumnNames(list(self.added), spec).not_dropped(), *derived]
        everything = ColumnNames(
            list(dict.fromkeys((*available, *from_source, *self._columns, *self.new_names))), spec
        )
        rules = with_shared_ids(everything.rules(spec.columns), spec, everything)
        vectors = members_of(spec, self.published, self.published_spec, names, everything)
        splitting = self._splitting(ColumnNames(from_source, spec), everything, rules)
        implied = member_types(spec, vectors, rules, names)
        if isinstance(next(iter(spec.splits.values())), Period):
            implied |= dict.fromkeys(splitting.key, "timestamp")
        recipe = Recipe(
            fields=(),
            if_missing=if_missing_of(spec, rules, names),
            conditions=conditions_of(spec, everything),
            unique=uniqueness_of(spec, names, everything, self._key_floats),
            downsample=spec.downsample,
            whole_numbers_alike=self._whole_numbers_alike,
            vectors=vectors,
            splitting=splitting,
            sample=spec.sample,
            output=spec.output,
            statistics=spec.statistics,
            record_limit=spec.limits.record_size,
        )
        fields = self._fields(names, recipe, everything, rules, implied)
        # History sees what a column's `expr` gave, even if that column is not stored.
        if spec.history and spec.column_exprs:
            seen = recipe.but(fields=fields, order_by=spec.order_by).seen_late
            fields = self._fields(names, recipe, everything, rules, implied, seen)
        made = made_fields(spec, {*everything.all, *(field.column.name for field in fields)})
        recipe = recipe.but(fields=(*fields[: len(names)], *made, *fields[len(names) :]))
        recipe = with_history(recipe, spec, everything)
        return self.with_bools(with_lookups(recipe, spec, self.tables, everything), {})

    def with_bools(self, recipe: Recipe, sampled: Mapping[str, bools.Spelling]) -> Recipe:
        """Settle how bools are spelled: as published, or else as a label table or the samples have them."""

        def spelling(field: Field) -> bools.Spelling | None:
            if published := self._columns.get(name := field.column.name):
                return published.bools
            before = self._replaced_columns.get(name) if bools.makes_ids_of_text(field) else None
            return (before and before.bools) or bools.of_labels(field.rule) or sampled.get(name)

        return bools.with_spellings(recipe, {field.column.name: spelling(field) for field in recipe.fields})

    def _fields(
        self,
        stored: Sequence[str],
        recipe: Recipe,
        everything: ColumnNames,
        rules: Mapping[str, ColumnSpec],
        implied: Mapping[str, ColumnType],
        with_expr: Collection[str] = (),
    ) -> tuple[Field, ...]:
        """Make the stored fields, and then those that only an expression or the recipe's settings need."""
        splitting, kept, named = recipe.splitting, set(stored), recipe.named
        needed = list(dict.fromkeys((*stored, *splitting.key, *sorted(named))))
        computed = kept.union(
            with_expr, splitting.key if splitting.computed else (), recipe.unique.key if recipe.unique else ()
        )
        formulas: dict[str, dict[str, Formula]] = {}
        added = {name: _with_own_names(field, everything) for name, field in self.added.items()}
        for name in needed:  # it grows as expressions name more
            rule, own = rules.get(name, ColumnSpec()), formulas.setdefault(name, {})
            wanted = None if rule.makes_ids and implied.get(name) != "timestamp" else implied.get(name)
            if rule.expr is not None and name in computed:
                own["expr"], wanted = expr_of(name, rule.expr, everything, wanted), None
            if name in self.spec.derive:
                own["derive"] = derive_of(name, self.spec, rule, everything, wanted or rule.type)
            used = [one for formula in own.values() for one in formula.names.values()]
            used += added[name].inputs if name in added else []
            named.update(used)
            needed += [one for one in dict.fromkeys(used) if one not in formulas and one not in needed]
        return tuple(
            self._field(
                name,
                rules.get(name, ColumnSpec()),
                implied.get(name),
                formulas[name],
                name in kept,
                name in named,
                added.get(name),
            )
            for name in needed
        )

    def _field(
        self,
        name: str,
        rule: ColumnSpec,
        implied: ColumnType | None,
        formulas: Mapping[str, Formula],
        stored: bool,
        named: bool,
        added: Field | None,
    ) -> Field:
        """Make one field. `implied` is the type that its vector or the splits need of it."""
        if "derive" in formulas:
            read = Field(column=formulas["derive"].column(name), rule=rule, binding="declared")
        elif added:
            as_it_is = "expr" in formulas or rule.makes_ids or implied not in NUMBER_TYPES
            read = _as_added(added, rule, None if as_it_is else implied)
        elif rule.makes_ids and not rule.declared_type and implied != "timestamp":
            read = Field(column=Column(name=name, type="string"), rule=rule, binding="text")
        elif "expr" in formulas or (rule.makes_ids and implied != "timestamp"):
            read = self._as_read(name, rule, None, None)
        else:
            read = self._as_read(name, rule, implied, None if stored or named else "string")
        field = read.but(stored=stored, **formulas)
        if not (rule.makes_ids and stored):
            return field
        field = field.but(id_type=implied if implied in NUMBER_TYPES else "int64")
        _check_ids(field, in_vector=implied in NUMBER_TYPES)
        return field

    def _as_read(
        self, name: str, rule: ColumnSpec, implied: ColumnType | None, usual: ColumnType | None
    ) -> Field:
        """Say how a column's cells are read. With no `usual` type, one that is not stated is inferred."""
        declared, published = rule.declared_type, self._columns.get(name)
        suits = declared in (None, implied) or (implied in NUMBER_TYPES and declared in NUMBER_TYPES)
        if implied and not suits:
            need = "a vector holds numbers" if implied in NUMBER_TYPES else "splits by time need a timestamp"
            raise SpecError(f"columns.{name} is {a_type(declared or '')}, but {need}.")
        if implied in INTEGER_TYPES and rule.fractional:
            raise SpecError(
                f"columns.{name} is in a vector of integers, so it needs a whole scale and offset."
            )
        if type_ := implied or declared or usual:
            format_ = rule.format or (published.format if published and type_ == "timestamp" else None)
            column = Column(name=name, type=type_, format=format_, length=rule.length)
            return Field(column=column, rule=rule, binding="declared")
        if published and published.bound:
            field = Field(column=published, rule=rule, binding="published")
            return field.but(binding="declared") if field.from_text and not is_list(published.type) else field
        return Field(
            column=Column(name=name, type="string", bound=False), rule=rule, was=self._replaced.get(name)
        )

    def _splitting(
        self, stored: ColumnNames, everything: ColumnNames, rules: Mapping[str, ColumnSpec]
    ) -> Splitting:
        spec = self.spec
        if list(spec.splits.values()) == [1.0]:
            return Splitting(splits=spec.splits)
        earlier, by_share = self._earlier_splitting, isinstance(next(iter(spec.splits.values())), float)
        hash_ = earlier.hash if earlier.by_share else VALUE_HASH
        key = everything.pick(spec.split_by) or spec.split_by or self._whole_row(stored, everything, hash_)
        computed = bool(spec.split_by) and any(
            name in self.new_names or rules.get(name, ColumnSpec()).expr for name in key
        )
        return Splitting(
            splits=spec.splits,
            key=tuple(sorted(key)),
            hash=hash_ if by_share else TEXT_HASH,
            computed=computed,
        )

    def _whole_row(self, stored: ColumnNames, everything: ColumnNames, hash_: HashName) -> Sequence[str]:
        """Give the default key: the first version's columns, for as long as the dataset has them."""
        first = () if self._earlier_spec.split_by else self._earlier_splitting.key
        if first and (self.published or set(first) <= set(stored.all)):
            return first
        added = set(everything.pick(self.spec.path_columns)) if hash_ == VALUE_HASH else set()
        return [name for name in stored.all if name not in added] or stored.all


def _with_own_names(field: Field, names: ColumnNames) -> Field:
    """Call an added column's inputs as the dataset does."""
    assert field.added
    return field.but(added=field.added.but(inputs=tuple(map(names.own_name, field.inputs))))


def _as_added(field: Field, rule: ColumnSpec, wanted: ColumnType | None) -> Field:
    """Give an added column its settings, and the type of its vector, to which its transform converts it."""
    assert field.added
    column = field.column
    if wanted and column.bound and column.type != wanted:
        widens = column.type in ("bool", "int32") or (wanted == "float32" and column.type in NUMBER_TYPES)
        if not widens:
            raise SpecError(
                f"columns.{column.name} is {a_type(column.type)}, but its vector holds {wanted}. Set "
                f"columns.{column.name}.type: {wanted}, or take it out of the vector."
            )
    column = column.but(type=wanted, bound=True) if wanted else column
    return field.but(column=column, rule=rule, binding="declared", added=field.added.but(wanted=wanted))


def _check_ids(field: Field, *, in_vector: bool) -> None:
    """Raise if a column cannot be stored as ids. An expression's result is checked once it has a type."""
    column = field.computed
    if column.bound and element_type(column.type) not in ID_SOURCES:
        raise SpecError(
            f"columns.{column.name} is {a_type(column.type)}, but ids are made of text or integers."
        )
    if field.rule.scaled and field.binding == "text":
        raise SpecError(
            f"columns.{column.name} is read as text, for its ids. To scale it, declare type: int64."
        )
    if in_vector and is_list(column.type):
        raise SpecError(f"columns.{column.name} is {a_type(column.type)}, but a vector holds numbers.")


def published_columns(recipe: Recipe) -> tuple[Column, ...]:
    """Give the recipe's columns with their defaults, which only readers use."""
    return tuple(field.output.but(default=_default(field)) for field in recipe.fields if field.stored)


def _default(field: Field) -> Scalar | None:
    default, type_ = field.rule.default, element_type(field.output.type)
    if default is None:
        return None
    if isinstance(default, str) and element_of(type_).is_float:  # YAML writes these with a dot
        default = re.sub(r"(?i)^([-+]?)\.(nan|inf)$", r"\1\2", default)
    try:
        value: Scalar | datetime = TypeAdapter(element_of(type_).python_type).validate_python(default)
        return microseconds(value) if isinstance(value, datetime) else value
    except ValidationError:
        raise SpecError(
            f"columns.{field.column.name}.default: {quoted(str(default))} is not {a_type(type_)}."
        ) from None
