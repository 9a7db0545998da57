"""`derive` and `expr`: columns that DuckDB computes from a row's values."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Formula, Recipe
from shardmill.kernels import Bools, Ints
from shardmill.messages import quoted
from shardmill.rows.arrow import Heaps
from shardmill.rows.rows import Rows
from shardmill.rows.types import is_sliced
from shardmill.sources.records import BAD_CELL, FROM_EXPRESSION, Explanation, Records
from shardmill.transforms.sql.connection import QueryError
from shardmill.transforms.sql.evaluation import evaluate
from shardmill.transforms.sql.growth import is_metered, query
from shardmill.transforms.sql.memo import Memo
from shardmill.transforms.sql.queries import Queries, Query, as_table
from shardmill.transforms.sql.results import stored_results


class _Step(NamedTuple):
    target: int
    """The index of the field that gets its results."""
    formula: Formula
    query: Query


class _Stage(NamedTuple):
    """Expressions that all see the same values."""

    alike: list[tuple[Memo, list[_Step]]]
    """Those that map one integer to a number, grouped by their SQL and types. Each group has a cache."""
    others: list[_Step]


class Expressions:
    """Evaluates every `expr` on the same values."""

    def __init__(self, _table: SourceTable, recipe: Recipe) -> None:
        self._fields, self._queries = recipe.fields, Queries(recipe)
        self._types = self._result_types()
        self._stages = [self._grouped(formulas) for formulas in self._in_stages() if formulas]

    def apply(self, records: Records) -> None:
        for stage in self._stages:
            self._run(stage, records)
        if self._stages:
            records.rows = replace(records.rows, types=self._types)

    def _result_types(self) -> tuple[str, ...]:
        return tuple(field.computed.type for field in self._fields)

    def _in_stages(self) -> list[dict[int, Formula]]:
        """Group the expressions, by their fields, into as few queries as their order allows."""
        return [{index: field.expr for index, field in enumerate(self._fields) if field.expr}]

    def _grouped(self, formulas: dict[int, Formula]) -> _Stage:
        alike, others = defaultdict(list), []
        for target, formula in formulas.items():
            step = _Step(target, formula, self._queries.of(formula))
            types = [self._queries.types[place] for place in step.query.inputs.values()]
            is_simple = types == ["int64"] and formula.gives and not is_sliced(formula.gives)
            if is_simple and not is_metered(step.query.sql):  # a cache would try values that no row has
                alike[formula.sql, formula.wanted].append(step)
            else:
                others.append(step)
        return _Stage([(self._memo(own), own) for own in alike.values()], others)

    def _memo(self, steps: Sequence[_Step]) -> Memo:
        sources = [place for step in steps for place in step.query.inputs.values()]
        sql, formula = steps[0].query.sql, steps[0].formula

        def results(cells: Ints, present: Bools) -> tuple[Ints, Bools] | None:
            try:
                (array,) = query(
                    [sql], as_table(Rows(("int64",), cells[:, None], present[:, None]), sources[:1])
                )
            except QueryError:
                return None
            values, filled, misfits = stored_results(array, formula, None, Heaps())
            return None if misfits.any() else (values, filled)

        return Memo(sources, [step.target for step in steps], results, (sql, formula.wanted))

    def _run(self, stage: _Stage, records: Records) -> None:
        steps, recalled, good = list(stage.others), [], records.faults == 0
        for memo, own in stage.alike:
            if found := memo.results(records.rows, good):
                recalled.append(found)
            else:  # to find the rows that fail, and why
                steps += own
        if steps:
            self._evaluate(sorted(steps, key=lambda step: step.target), records)
        for found in recalled:
            found.store_in(records.rows)

    def _evaluate(self, stage: Sequence[_Step], records: Records) -> None:
        rows, steps = records.rows, [step for step in stage if step.query.sql and len(records.rows)]
        table = self._queries.table(rows, records.faults == 0, [step.query for step in steps])
        rows.present[:, [step.target for step in stage]] = False
        heaps = Heaps(rows.text, rows.items)
        results = evaluate([step.query.sql for step in steps], table) if steps else []
        for step, (array, failed) in zip(steps, results, strict=True):
            field = self._fields[step.target]
            length = field.column.length if step.formula is field.derive else None
            values, present, misfits = stored_results(array, step.formula, length, heaps)
            rows.values[:, step.target], rows.present[:, step.target] = values, present
            bad = misfits if failed is None else misfits | failed
            if bad.any():
                fault = FROM_EXPRESSION + BAD_CELL + 2 * step.target + (step.formula is field.expr)
                records.leave_out(bad, fault)
                records.failures[fault] = partial(self._explain, step, table, misfits)
        records.rows = replace(rows, text=heaps.text, items=heaps.items)

    def _explain(self, step: _Step, table: pa.Table, misfits: Bools, record: int) -> Explanation:
        field = self._fields[step.target]
        name = field.column.name
        setting = f"derive.{name}" if step.formula is field.derive else f"columns.{name}.expr"
        misfit = f"its result does not fit {step.formula.column(name).type}" if misfits[record] else None
        failure = self._queries.failure(step.query, table.slice(record, 1), misfit)
        return Explanation(
            f"{setting} fails",
            f"column {quoted(name)}: its expression {failure}",
            f"Change {setting}." + ("" if misfit else " TRY(...) makes a failure a missing value."),
        )


class Derivations(Expressions):
    """Derives columns, each from those before it."""

    def __init__(self, table: SourceTable, recipe: Recipe, only: Container[str] | None = None) -> None:
        """`only` has the names of those to derive here. By default, all that no lookup has needed earlier."""
        early = recipe.before_lookups
        self._derived = {
            index: field.derive
            for index, field in enumerate(recipe.fields)
            if field.derive
            and (field.column.name not in early if only is None else field.column.name in only)
        }
        super().__init__(table, recipe)

    def _result_types(self) -> tuple[str, ...]:
        return tuple(field.column.type for field in self._fields)

    def _in_stages(self) -> list[dict[int, Formula]]:
        def depth(index: int) -> int:
            derive, places = self._derived.get(index), self._queries.places
            return 1 + max((depth(places[n]) for n in derive.names.values()), default=0) if derive else 0

        return [
            {index: formula for index, formula in self._derived.items() if depth(index) == level}
            for level in sorted(set(map(depth, self._derived)))
        ]
