"""`if_missing`, `where` and `downsample.where`: judging rows by their values."""

from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Recipe
from shardmill.kernels import Bools
from shardmill.messages import quoted
from shardmill.rows.arrow import Heaps, validity_of
from shardmill.sources.records import DROPS, FAILED_CONDITION, MISSING_CELL, Explanation, Records
from shardmill.transforms.sql.evaluation import evaluate
from shardmill.transforms.sql.queries import Queries


class IfMissing:
    """Rejects or drops the rows in which certain columns of the source are missing."""

    of_derived = False

    def __init__(self, _table: SourceTable, recipe: Recipe) -> None:
        self._names = [field.column.name for field in recipe.fields]
        actions = [
            recipe.if_missing.get(field.column.name) if bool(field.derive) == self.of_derived else None
            for field in recipe.fields
        ]
        self._rejecting, self._dropping = (
            np.flatnonzero([action == wanted for action in actions]) for wanted in ("reject", "drop")
        )

    def apply(self, records: Records) -> None:
        present = records.rows.present
        if len(self._rejecting):
            gaps = ~present.take(self._rejecting, axis=1)
            bad = np.flatnonzero(gaps.any(axis=1) & (records.faults == 0))
            records.faults[bad] = MISSING_CELL + self._rejecting[gaps[bad].argmax(axis=1)]
            for fault in np.unique(records.faults[bad]).tolist():
                records.failures[fault] = partial(self._explain, fault - MISSING_CELL)
        if len(self._dropping):
            whole = np.asarray(present.take(self._dropping, axis=1).all(axis=1))
            records.leave_out(~whole, DROPS["if_missing"])

    def _explain(self, index: int, _record: int) -> Explanation:
        name = self._names[index]
        return Explanation(
            f"{name} is missing",
            f"column {quoted(name)}: its value is missing",
            f"To leave such rows out, set columns.{name}.if_missing: drop.",
        )


class IfDerivedMissing(IfMissing):
    """Does the same for derived columns, once they have their values."""

    of_derived = True


class Where:
    """Drops the rows for which a condition is false or NULL."""

    setting = "where"

    def __init__(self, _table: SourceTable, recipe: Recipe) -> None:
        self._query = None
        if (formula := recipe.conditions.get(self.setting)) and formula.gives:
            self._queries = Queries(recipe)
            self._query = self._queries.of(formula)
            self._fault = FAILED_CONDITION + list(recipe.conditions).index(self.setting)

    def apply(self, records: Records) -> None:
        if not (self._query and len(records.rows)):
            return
        table = self._queries.table(records.rows, records.faults == 0, [self._query])
        ((results, failed),) = evaluate([self._query.sql], table)
        if failed is not None:
            records.leave_out(failed, self._fault)
            records.failures[self._fault] = partial(self._explain, table)
        self._act(records, (Heaps().add(results, "bool") != 0) & validity_of(results))

    def _act(self, records: Records, holds: Bools) -> None:
        records.leave_out(~holds, DROPS["where"])

    def _explain(self, table: pa.Table, record: int) -> Explanation:
        assert self._query
        return Explanation(
            f"{self.setting} fails",
            f"{self.setting} {self._queries.failure(self._query, table.slice(record, 1))}",
            f"Change {self.setting}. TRY(...) makes a failure count as false.",
        )


class WhereToThin(Where):
    """Finds the rows that `downsample` applies to, while their values are still those before any `expr`."""

    setting = "downsample.where"

    def _act(self, records: Records, holds: Bools) -> None:
        records.to_thin = holds
