"""The transform that joins each row with its row of every lookup table."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from shardmill.errors import SpecError
from shardmill.format.cuts import SourceTable
from shardmill.format.lookups import Lookup
from shardmill.format.recipe import Recipe
from shardmill.messages import a_type, quoted
from shardmill.rows.arrow import Heaps
from shardmill.rows.rows import Rows
from shardmill.rows.types import element_of, is_sliced
from shardmill.sources.records import LookedUp, Records
from shardmill.spec.values import in_microseconds
from shardmill.transforms.lookups.keys import shown
from shardmill.transforms.lookups.table import NO_ROW, Table, detach, opened
from shardmill.transforms.sql.expressions import Derivations
from shardmill.transforms.times import as_microseconds, calendar_number, check_not_dates


class Lookups:
    """Does the lookups in the spec's order. Before each, it derives the columns that its key needs."""

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        self._steps: list[Callable[[Records], None]] = []
        derived = {field.column.name for field in recipe.fields if field.derive}
        for lookup in recipe.lookups_in_use:
            if first := derived.intersection(recipe.with_inputs(lookup.by)):
                self._steps.append(Derivations(table, recipe, first).apply)
                derived -= first
            own = lookup.but(file=table.lookups.get(lookup.name, lookup.file))
            self._steps.append(_Join(own, recipe).apply)

    def apply(self, records: Records) -> None:
        for step in self._steps:
            step(records)


class _Join:
    def __init__(self, lookup: Lookup, recipe: Recipe) -> None:
        self._lookup, self._table = lookup, opened(lookup.name, lookup.folder, lookup.file)
        places = {field.column.name: place for place, field in enumerate(recipe.fields)}
        self._by = [places[name] for name in lookup.by]
        check_times(lookup, recipe, self._table)
        taken = {
            places[name]: self._table.names.index(own) for name, own in lookup.taken.items() if name in places
        }
        self._places, self._columns = np.array(list(taken)), np.array(list(taken.values()))
        self._sliced = [place for place in taken if is_sliced(recipe.fields[place].column.type)]
        self._to_floats = [
            place
            for place, column in taken.items()
            if element_of(recipe.fields[place].column.type).is_float
            if not element_of(self._table.rows.types[column]).is_float
        ]
        """Integers and bools that are in a vector of floats."""
        self._calendar = (
            calendar_number(self._table.timeline[[0, -1], 0]) if self._table.footer.has_time else None
        )

    def _check_scale(self, own: Rows, theirs: int) -> None:
        """Refuse to compare a year or a date's digits with a longer number, which is always later."""
        times, _ = as_microseconds(own.values[own.present[:, -1], -1], own.types[-1])
        if element_of(own.types[-1]).is_number and len(times) and times.min() > 10 * theirs * 10**6:
            raise SpecError(
                f"lookups.{self._lookup.name}.as_of compares times such as {theirs} in the table with far "
                f"larger numbers in {quoted(self._lookup.by[-1])}, so rows would see the future. Derive a "
                "column that is written as the table's is, and name that in as_of.by."
            )

    def apply(self, records: Records) -> None:
        rows, table, lookup = records.rows, self._table, self._lookup
        good = records.faults == 0
        own = rows.select(self._by)
        own.present[:] &= good[:, None]  # a bad record's cells can hold anything
        if self._calendar is not None:
            self._check_scale(own, self._calendar)
        found = table.find(own, lookup.delay, lookup.within)
        table.copy(found, self._columns, rows, self._places)
        for place in self._to_floats:
            rows.values[:, place] = rows.values[:, place].astype(np.float64).view(np.int64)
        if self._sliced:
            heaps = Heaps(rows.text, rows.items)
            detach(rows, self._sliced, table.rows, heaps)
            records.rows = replace(rows, text=heaps.text, items=heaps.items)
        unmatched = np.flatnonzero((found == NO_ROW) & good)
        records.looked_up[lookup.name] = LookedUp(int(np.count_nonzero(good)), unmatched, partial(shown, own))


def check_times(lookup: Lookup, recipe: Recipe, table: Table) -> None:
    """Refuse to compare timestamps with numbers. If 20240501 were a Unix time, rows would see the future."""
    if not table.footer.has_time:
        return
    ours = next(field.column for field in recipe.fields if field.column.name == lookup.by[-1])
    theirs, name = table.footer.columns[table.footer.key_parts], quoted(ours.name)
    if {element_of(one.type).kind for one in (ours, theirs)} in ({"time", "integer"}, {"time", "float"}):
        expr = f"epoch({name})" if ours.type == "timestamp" else f"make_timestamp(1000000 * {name})"
        raise SpecError(
            f"lookups.{lookup.name}.as_of compares {name}, {a_type(ours.type)}, with the table's "
            f"{quoted(theirs.name)}, {a_type(theirs.type)}. If the numbers spell dates, give their column a "
            f'format, such as "%Y%m%d". If they are Unix seconds, derive {expr} and name that in as_of.by.'
        )
    if theirs.type != "timestamp" and (lookup.delay or lookup.within < in_microseconds(None)):
        setting, times = f"lookups.{lookup.name}", table.timeline[[0, -1], 0].tolist()
        check_not_dates(f"{setting}.as_of", f"{setting}.columns.{theirs.name}", times)
