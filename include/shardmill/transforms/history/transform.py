"""Giving rows their history and what is derived from it, and noting the rows that are history to others."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Protocol, cast

import numpy as np

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Formula, Recipe
from shardmill.kernels import Bools, Ints
from shardmill.messages import quoted
from shardmill.rows.arrow import Heaps, to_arrow
from shardmill.rows.lists import elements
from shardmill.rows.rows import Rows, relocate
from shardmill.rows.slices import offsets_of
from shardmill.rows.types import element_of
from shardmill.sources.records import BAD_CELL, DROPS, FROM_EXPRESSION, Explanation, Records
from shardmill.spec.columns import ColumnType, is_list
from shardmill.transforms.history.aggregates import Cells
from shardmill.transforms.sql.expressions import Derivations, Expressions
from shardmill.transforms.sql.filters import IfDerivedMissing, IfMissing, WhereToThin
from shardmill.transforms.sql.results import stored_results
from shardmill.transforms.vocabulary.transform import Vocabularies, known_ids

Results = Mapping[str, Sequence[Cells]]
"""By name: a result for each of some rows, in one or more parts."""


class Past(Protocol):
    """The rows that came before those in hand, as a worker or a server knows them."""

    @property
    def vocabularies(self) -> Vocabularies:
        """They only look values up. A result's values have been counted in their own rows."""

    def results(self, records: Records, good: Rows, places: Mapping[str, int]) -> Results | None:
        """Give the history of the good records. None in a first pass, where it is not yet known."""

    def item_ids(self, field: Field, lists: Cells) -> Ints:
        """Give the ids of all the `items` of some results."""

    def note(self, rows: Rows, places: Mapping[str, int], stored: Bools) -> None:
        """Take the rows for which `results` had none. Those that `downsample` drops are not `stored`."""


_OF_REQUEST: ContextVar[Past | None] = ContextVar("past", default=None)


@contextmanager
def serving_after(past: Past | None) -> Iterator[None]:
    """Give this thread's request its own past, since many requests share one set of transforms."""
    token = _OF_REQUEST.set(past)
    try:
        yield
    finally:
        _OF_REQUEST.reset(token)


class History:
    """`apply` comes before `downsample`, and `finish` after it. Samples have no past, and no results."""

    def __init__(self, table: SourceTable, recipe: Recipe, past: Past | None) -> None:
        self._past, self._fields, late = past, recipe.fields, recipe.after_history()
        self._places = {field.column.name: index for index, field in enumerate(recipe.fields)}
        self._results = [index for index, field in enumerate(recipe.fields) if field.history]
        self._late = {self._places[name]: recipe.fields[self._places[name]] for name in recipe.late}
        self._thins = bool(late.conditions)
        self._steps = [
            step(table, late) for step in (IfMissing, Derivations, IfDerivedMissing, WhereToThin, Expressions)
        ]
        self._sharing = [index for index in self._results if recipe.shares_ids(recipe.fields[index])]
        unused = {self._places[name] for name in recipe.late - late.in_expressions}
        self._at_once = [
            at for at in self._sharing if at in unused and is_list(recipe.fields[at].column.type)
        ]
        """The lists that become ids while rows still share their elements, since no expression needs them."""
        self._noting = False

    def apply(self, records: Records) -> None:
        past, good = self._past or _OF_REQUEST.get(), _chosen(records.faults == 0)
        results = past.results(records, records.rows.take(good), self._places) if past else None
        self._noting = results is None
        if past is None or results is None:
            records.to_thin = False if self._thins else records.to_thin
        else:
            for index in self._results:
                self._put(records, good, index, results[self._fields[index].column.name], past)
            for step in self._steps:
                step.apply(records)
            for index in (index for index in self._sharing if index not in self._at_once):
                self._put_ids(records, index, past.vocabularies)
        types = list(records.rows.types)
        for index, field in self._late.items():
            types[index] = field.output.type if index in self._sharing else field.computed.type
        records.rows = replace(records.rows, types=tuple(types))

    def finish(self, records: Records) -> None:
        if self._past and self._noting:
            counted = _chosen((records.faults == 0) | (records.faults == DROPS["downsample"]))
            self._past.note(records.rows.take(counted), self._places, records.faults[counted] == 0)

    def _put(
        self, records: Records, good: Ints | slice, index: int, parts: Sequence[Cells], past: Past
    ) -> None:
        rows, field = records.rows, self._fields[index]
        assert field.added
        assert field.added.gives
        heaps, type_, values = Heaps(rows.text, rows.items), field.added.gives, []
        has_text = element_of(type_).is_text and index not in self._at_once
        for part in parts:
            cells = part.values * part.present
            items = past.item_ids(field, part) if index in self._at_once else part.items
            own = elements(items, cells) if is_list(type_) else cells
            if has_text:
                heaps.add_text(relocate(part.text, own, heaps.text_size))
            values.append(heaps.add_lists(own, offsets_of(cells)) if is_list(type_) else own)
        rows.present[:, index] = False
        if parts:
            rows.values[good, index] = np.concatenate(values)
            rows.present[good, index] = np.concatenate([part.present for part in parts])
        records.rows = replace(rows, text=heaps.text, items=heaps.items)
        if field.rule.scaled or field.column.type != type_:
            _convert(records, index, field, type_)

    def _put_ids(self, records: Records, index: int, known: Vocabularies) -> None:
        rows, field = records.rows, self._fields[index]
        present = rows.present[:, index] & (records.faults == 0)
        cells = rows.values[:, index] * present
        if is_list(field.column.type):
            ids = known_ids(field, rows.text, elements(rows.items, cells), None, known)
            heaps = Heaps(items=rows.items)
            rows.values[:, index] = heaps.add_lists(ids, offsets_of(cells))
            records.rows = replace(rows, items=heaps.items)
        else:
            rows.values[:, index] = known_ids(field, rows.text, cells, present, known)
            rows.present[:, index] = True


def _chosen(flags: Bools) -> Ints | slice:
    return slice(None) if flags.all() else np.flatnonzero(flags)


def _convert(records: Records, index: int, field: Field, type_: str) -> None:
    """Scale a result, and give it the type that is declared for it or that its vector has."""
    rows = records.rows
    column = replace(rows.select([index]), types=(type_,))
    if field.rule.scaled:
        numbers = column.values.view(np.float64) if element_of(type_).is_float else column.values
        with np.errstate(all="ignore"):
            scaled = numbers.astype(np.float64) * field.rule.scale + field.rule.offset
        column = replace(column, values=scaled.view(np.int64))
    gives = "float64" if field.rule.scaled else type_.replace("float32", "float64")  # so nothing is rounded
    formula = Formula(sql="", names={}, gives=cast(ColumnType, gives), wanted=field.column.type)
    heaps = Heaps(rows.text, rows.items)
    array = to_arrow(replace(column, types=(gives,)), 0)
    rows.values[:, index], rows.present[:, index], misfits = stored_results(array, formula, None, heaps)
    records.rows = replace(rows, items=heaps.items)
    fault = FROM_EXPRESSION + BAD_CELL + 2 * index
    records.leave_out(misfits, fault)
    records.failures[fault] = partial(_explain, field)


def _explain(field: Field, _record: int) -> Explanation:
    name = field.column.name
    return Explanation(
        f"history.{name} does not fit",
        f"column {quoted(name)}: its history does not fit {field.column.type}",
        f"Change columns.{name}.type, or the type of its vector.",
    )
