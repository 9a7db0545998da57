"""Finding a line of a file that shows why a gate failed it. The file is read again, up to that line."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from shardmill.catalog.builds import Build
from shardmill.errors import ShardmillError
from shardmill.format.cuts import Cut, Starts
from shardmill.format.receipts import Correction
from shardmill.format.recipe import Recipe
from shardmill.format.sources import Source
from shardmill.messages import clipped
from shardmill.rows.types import element_of
from shardmill.sources import kinds
from shardmill.sources.formats import format_of
from shardmill.sources.records import FIRST_DROP, Records
from shardmill.spec.gates import VOCABULARY_CHECKS, GateResult
from shardmill.spec.spec import MiB
from shardmill.stats.checks import Evidence
from shardmill.stats.collect import summarise
from shardmill.stats.drift import Tallies
from shardmill.stats.gates import evaluate
from shardmill.transforms.pipeline import Transforms, late_fields

_MOST_SEARCHED = 512 * MiB
_LINE_LENGTH = 300
_MAKES_TEXT = kinds.TEXT | kinds.CODE | kinds.SEPARATED | kinds.BOOL

_Search = Callable[[Records], int | None]
"""Finds the first of some records that shows the fault."""


def example(build: Build, recipe: Recipe, file: Source, result: GateResult) -> str:
    """Say where the first such line is, and quote it. Empty if none is found."""
    if result.check == "max_row_change":
        return ""
    cut = next(cut for cut in build.plan.cuts if cut.table.file.id == file.key)
    search = _in_column(build, recipe, result) if result.column else _in_rows(file, result)
    correction = build.folder.find(build.correction_path(file.key), Correction)
    with suppress(ShardmillError):  # the gate's finding stands without it
        return _first_line(cut, recipe, correction.starts if correction else {}, search) if search else ""
    return ""


def _first_line(cut: Cut, recipe: Recipe, starts: Starts, search: _Search) -> str:
    table, line, searched = cut.table, cut.table.first_line, 0
    reader, transforms = format_of(table).range_reader(cut, recipe), Transforms(table, recipe)
    fetches = filter(None, (reader.fetch(index, starts) for index in range(cut.ranges)))
    read = (records for span in filter(None, map(reader.open, fetches)) for records in span.records)
    for records in chain.from_iterable(map(transforms.apply, read)):
        if (record := search(records)) is not None:
            offset, line = records.offsets[record], line + records.origin.place(record)[1]
            where = f"line {line}" if table.row_groups is None else f"row {offset + 1}"
            return f"{table.file.uri}, {where}: {clipped(records.origin.text(record).strip(), _LINE_LENGTH)}"
        line += records.origin.line_count
        searched += max(records.origin.size, records.rows.values.nbytes // 2)
        if searched > _MOST_SEARCHED:
            break
    return ""


def _in_rows(file: Source, result: GateResult) -> _Search:
    def search(records: Records) -> int | None:
        if result.check == "max_unmatched":
            own = (one for name, one in records.looked_up.items() if f"lookups.{name} " in result.message)
            return next((int(one.unmatched[0]) for one in own if len(one.unmatched)), None)
        shows = records.faults >= FIRST_DROP if result.check == "max_dropped" else False
        if file.claims and file.claims.duplicates:
            shows |= records.offsets == file.claims.first_duplicate
        return _first(shows)

    return search


def _first(shows: ArrayLike) -> int | None:
    return next(map(int, np.flatnonzero(shows)), None)


def _in_column(build: Build, recipe: Recipe, result: GateResult) -> _Search | None:
    """Search by judging ever fewer rows, so that a line fails exactly as its file did."""
    names = [one.name for one in recipe.columns]
    if result.column not in names or result.check in VOCABULARY_CHECKS:
        return None
    column = recipe.columns[place := names.index(result.column)]
    if column.name in late_fields(recipe) and not recipe.fields[place].from_source:
        return None
    if result.check in ("min", "max") and not element_of(column.type).has_range:
        return lambda records: _first((records.kinds[:, place] & _MAKES_TEXT > 0) & (records.faults == 0))
    gates = build.plan.settings.gates
    is_emptied = result.message.startswith(f'Column "{column.name}": missing in')

    def search(records: Records) -> int | None:
        good, rows = np.flatnonzero(records.faults == 0), records.rows.select([place])

        def shows(count: int) -> bool:
            new = Tallies(lambda: summarise([column], rows, good[:count], ""))
            if is_emptied:
                return new.missing(column.name) > 0
            if result.check == "max_drift":  # no line fails it, so any value but 0 stands for all
                return bool((tally := new.of(column.name)) and (tally.min, tally.max) != (0, 0))
            results = evaluate(gates, [result.check], [column], Evidence(new=new))
            return any(one.blocks and one.column == column.name for one in results)

        return int(good[bisect_left(range(len(good) + 1), True, key=shows) - 1]) if shows(len(good)) else None

    return search
