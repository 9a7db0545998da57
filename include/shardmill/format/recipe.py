"""A build's recipe: all that shapes the output and is the same for every source."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from shardmill.documents import Document, digest, unless
from shardmill.format.claims import Uniqueness
from shardmill.format.lookups import Lookup
from shardmill.format.vocabularies import Vocabulary
from shardmill.spec.columns import FOR_READERS, Column, ColumnSpec, ColumnType, VocabularySpec, is_list
from shardmill.spec.history import HistorySpec
from shardmill.spec.spec import DownsampleSpec, Made, Output
from shardmill.spec.splits import Splitting

Reason = Literal["if_missing", "where", "unique", "downsample"]
"""Why a good row is dropped, in the order in which a row meets these settings."""

_MAY_SPELL_A_VALUE = re.compile(r"(?i)\d|true|false|inf")


class Formula(Document):
    """An expression of the spec, fitted to a dataset's columns."""

    sql: str
    names: dict[str, str]
    """The field that each name in it stands for."""
    gives: ColumnType | None = None
    """The type of its result. None while it does not suit the types that are guessed for those fields."""
    wanted: ColumnType | None = None
    """The type that the result must be stored as, because it is declared or in a vector."""

    def column(self, name: str) -> Column:
        """Describe the column that holds its results."""
        type_ = self.wanted or self.gives
        return Column(name=name, type=type_ or "string", bound=type_ is not None)


class Addition(Document):
    """Says that a transform of its own makes a column from other fields."""

    setting: str
    """Where the spec asks for it, such as `lookups.plane`."""
    inputs: tuple[str, ...]
    """The fields that it is made from."""
    wanted: ColumnType | None = unless(None)
    """The type that it must be stored as, because it is in a vector."""
    history: HistorySpec | None = unless(None)
    gives: ColumnType | None = unless(None)
    """The type of that history, before the column's settings. None while it does not suit its inputs."""


class Field(Document):
    """A column that is read: one of the dataset's, or one that only a split's key or an expression needs."""

    column: Column
    """As it is read, or derived. `output` says how it is stored."""
    rule: ColumnSpec = ColumnSpec()
    binding: Literal["declared", "published", "inferred", "text"] = "inferred"
    """A misfit is a bad row if the type is declared, and a schema error if it is published.

    Of a published list, only a number that would be rounded is a schema error.
    `text` is for a column of ids whose type is not declared.
    """
    stored: bool = True
    was: Column | None = None
    """In a rebuild, the published column, if it held numbers, times or bools and its type is not declared."""
    derive: Formula | None = unless(None)
    expr: Formula | None = unless(None)
    id_type: ColumnType | None = unless(None)
    """The type of its ids, if it is stored as ids."""
    made: Made | None = unless(None)
    """What it holds, if `downsample` or `lineage` adds it."""
    added: Addition | None = unless(None)

    @property
    def from_source(self) -> bool:
        return not (self.derive or self.made or self.added)

    @property
    def history(self) -> HistorySpec | None:
        return self.added.history if self.added else None

    @property
    def formulas(self) -> list[Formula]:
        return [formula for formula in (self.derive, self.expr) if formula]

    @property
    def inputs(self) -> list[str]:
        """The fields that `column` is made from. Its `expr` may name more."""
        if self.added:
            return list(self.added.inputs)
        return list(self.derive.names.values()) if self.derive else []

    @property
    def named(self) -> list[str]:
        """The fields that its stored values are made from."""
        return [*self.inputs, *(self.expr.names.values() if self.expr else ())]

    @property
    def computed(self) -> Column:
        """The column after its `expr`, and before it becomes ids."""
        return self.expr.column(self.column.name) if self.expr else self.column

    @property
    def output(self) -> Column:
        column = self.computed
        if not self.id_type:
            return column
        named = self.rule.vocabulary.name if self.rule.vocabulary else None
        return Column(
            name=column.name,
            type="list<int64>" if is_list(column.type) else self.id_type,
            length=column.length,
            hash=self.rule.hash,
            vocabulary=bool(self.rule.vocabulary),
            shares=None if named == column.name else named,
        )

    def goes_by_text(self, markers: Sequence[str]) -> bool:
        """Tell whether a setting goes by the text of its typed values, given its missing markers."""
        spells_a_value = any(map(_MAY_SPELL_A_VALUE.search, markers))
        return bool(self.rule.labels or self.rule.scaled or self.column.bools or spells_a_value)

    @property
    def from_text(self) -> bool:
        """Whether a transform makes its values from the cells' text: labels, a strptime format or a list."""
        made = self.rule.labels_all or "%" in (self.column.format or "") or is_list(self.column.type)
        return made and self.from_source


class Recipe(Document):
    """All that shapes the output and is the same for every source of a build."""

    fields: tuple[Field, ...]
    vectors: dict[str, tuple[str, ...]] = {}
    splitting: Splitting = Splitting()
    sample: float | None = None
    output: Output = Output()
    statistics: bool = True
    record_limit: int
    rebuild_of: int = 0
    """Keeps a rebuild from adopting the receipts, and so the shards, of the version that it replaces."""
    vocabularies: dict[str, Vocabulary] = unless({})
    counting: bool = unless(False)
    """Whether workers write no shards, but only the keys and the values that the vocabularies lack."""
    if_missing: dict[str, Literal["drop", "reject"]] = unless({})
    lookups: tuple[Lookup, ...] = unless(())
    conditions: dict[str, Formula] = unless({})
    """`where` and `downsample.where`, by those names."""
    unique: Uniqueness | None = unless(None)
    order_by: tuple[str, ...] = unless(())
    """Empty unless it has `history`."""
    downsample: DownsampleSpec | None = unless(None)
    whole_numbers_alike: bool = unless(False)
    """Whether 1 and 1.0 stand for each other in missing markers and label tables."""

    def key(self) -> str:
        """Hash it without what only readers use, so that a change to that keeps finished work.

        A vocabulary or a lookup table counts by its digest, and not by the names of its files.
        """
        fields = {"__all__": {"column": {"default"}, "rule": FOR_READERS}}
        vocabularies = {"__all__": {"origin", "values", "index"}}
        left_out: dict[str, Any] = {
            "fields": fields,
            "vocabularies": vocabularies,
            "lookups": {"__all__": {"folder", "file"}},
        }
        return digest(self.model_dump_json(exclude=left_out), *(lookup.id for lookup in self.lookups))

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(field.output for field in self.fields if field.stored)

    @property
    def inputs(self) -> tuple[Column, ...]:
        """How the cells are read that expressions or ids are made from, where `columns` does not say it."""
        named = self.named
        return tuple(
            field.column
            for field in self.fields
            if field.from_source
            if field.expr or field.id_type or (field.column.name in named and not field.stored)
        )

    @property
    def named(self) -> set[str]:
        """The fields whose values expressions, added columns, `if_missing` or `unique` go by."""
        named = self.in_expressions.union(
            name for field in self.fields if field.added for name in field.inputs
        )
        return named.union(self.if_missing, self.unique.key if self.unique else ())

    def with_inputs(self, names: Iterable[str]) -> list[str]:
        """List some fields, and all that they are derived or added from, directly or not."""
        fields, found = {field.column.name: field for field in self.fields}, list(dict.fromkeys(names))
        for name in found:  # it grows
            found += [one for one in dict.fromkeys(fields[name].inputs) if one not in found]
        return found

    @property
    def lookups_in_use(self) -> list[Lookup]:
        """The lookups that add any of its fields."""
        added = {field.column.name for field in self.fields if field.added} if self.lookups else set()
        return [lookup for lookup in self.lookups if not added.isdisjoint(lookup.taken)]

    @property
    def before_lookups(self) -> list[str]:
        """The fields that the lookups go by, and all that those are made from."""
        return self.with_inputs(name for lookup in self.lookups_in_use for name in lookup.by)

    @property
    def late(self) -> set[str]:
        """The fields that `history` makes, and those that are derived from them."""
        late = {field.column.name for field in self.fields if field.history} if self.order_by else set()
        while more := late and {f.column.name for f in self.fields if not late.isdisjoint(f.inputs)} - late:
            late |= more
        return late

    @property
    def in_expressions(self) -> set[str]:
        """The fields that its SQL names."""
        formulas = [*self.conditions.values(), *(one for field in self.fields for one in field.formulas)]
        return {name for formula in formulas for name in formula.names.values()}

    @property
    def seen_late(self) -> set[str]:
        """The fields that `history` or a setting after it goes by. Those see what a field's `expr` gave."""
        if not self.order_by:
            return set()
        inputs = (name for field in self.fields if field.history for name in field.inputs)
        return self.after_history().in_expressions.union(inputs)

    def before_history(self) -> Self:
        """Keep only the expressions and the filters that come before `history`."""
        return self._on_one_side(after=False) if self.order_by else self

    def after_history(self) -> Self:
        """Keep only the expressions and the filters that come after `history`."""
        return self._on_one_side(after=True)

    def _on_one_side(self, *, after: bool) -> Self:
        late, made = self.late, Addition(setting="", inputs=())

        def own(field: Field) -> Field:
            if (field.column.name in late) == after:
                return field
            column, added = field.computed if after else field.column, None if field.from_source else made
            return field.but(column=column, derive=None, expr=None, added=added)

        return self.but(
            fields=tuple(map(own, self.fields)),
            if_missing={name: how for name, how in self.if_missing.items() if (name in late) == after},
            conditions={
                k: one for k, one in self.conditions.items() if late.isdisjoint(one.names.values()) != after
            },
        )

    def shares_ids(self, field: Field) -> bool:
        """Tell whether a field holds some earlier values of another, as ids that were counted there."""
        if not (field.id_type and field.history and field.history.copies_values) or field.expr:
            return False
        of = next((one.output for one in self.fields if one.column.name == field.history.of), None)
        # A server's recipe may lack that field. It counts nothing, so both ways give the same there.
        return bool(
            field.rule.hash or (of and of.vocabulary and of.vocabulary_name == field.output.vocabulary_name)
        )

    @property
    def counts_rest_on_history(self) -> bool:
        """Whether `history` decides which values a vocabulary counts."""
        after, late = self.after_history(), self.late
        own = (field for field in self.fields if field.column.name in late and field.output.vocabulary)
        return bool(after.if_missing or after.conditions) or not all(map(self.shares_ids, own))

    @property
    def hashes_whole_rows(self) -> bool:
        """Whether the text of all a row's cells, selected or not, can decide if the row is kept."""
        return self.downsample is not None

    @property
    def has_formulas(self) -> bool:
        return bool(self.conditions) or any(field.derive or field.expr for field in self.fields)

    @property
    def rejects_rest_on_types(self) -> bool:
        """Whether a source's bad rows are known only once it has been read under settled types."""
        return self.has_formulas or bool(self.if_missing)

    @property
    def vocabulary_rules(self) -> dict[str, VocabularySpec]:
        """The settings of each vocabulary that a column is stored by, under its name."""
        rules = ((field.column.name, field.rule.vocabulary) for field in self.fields if field.id_type)
        return {rule.name or column: rule for column, rule in rules if rule}
