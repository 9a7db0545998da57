"""`scale` and `offset`: storing a number as `value * scale + offset`."""

import numpy as np

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Recipe
from shardmill.rows.types import FLOAT32_MAX
from shardmill.sources import kinds
from shardmill.sources.records import BAD_CELL, Explanation, Records
from shardmill.sources.text.numbers import FLOAT32_TINY
from shardmill.spec.columns import INTEGER_TYPES
from shardmill.transforms.type_check import bad_cell, faulty_field

_OF_THE_OLD_SIZE = kinds.CODE | kinds.PAST_2_24 | kinds.PAST_FLOAT32 | kinds.BELOW_FLOAT32
_INT64_LIMIT = 2.0**63 * (1 - 2**-50)
"""A little under 2^63, since the size is worked out in floats, which round."""


class Scale:
    def __init__(self, _table: SourceTable, recipe: Recipe) -> None:
        self._fields = recipe.fields
        self._scaled = [index for index, field in enumerate(recipe.fields) if field.rule.scaled]

    def apply(self, records: Records) -> None:
        """Scale the values. Their kinds are judged on floats, so they do not depend on a guessed type."""
        for place, index in enumerate(self._scaled):
            field, values, found = self._fields[index], records.rows.values, records.kinds[:, index]
            reals, rule = records.unscaled[:, place].view(np.float64), field.rule
            with np.errstate(all="ignore"):
                results = reals * rule.scale + rule.offset
            if field.column.type in INTEGER_TYPES:
                values[:, index] = values[:, index] * int(rule.scale) + int(rule.offset)
            elif field.column.type != "string":
                values[:, index] = results.view(np.int64)
            size, numbers = np.where(np.isfinite(reals), np.abs(results), 0), (found & kinds.NUMBER) != 0
            found[numbers] &= ~_OF_THE_OLD_SIZE
            found[numbers & (size >= 2**24)] |= kinds.PAST_2_24
            found[numbers & (size >= _INT64_LIMIT)] |= kinds.NOT_INT64
            found[numbers & (size > FLOAT32_MAX)] |= kinds.PAST_FLOAT32
            found[numbers & (size > 0) & (size < FLOAT32_TINY)] |= kinds.BELOW_FLOAT32
            records.faults[numbers & ~np.isfinite(size) & (records.faults == 0)] = BAD_CELL + index

    def explain(self, records: Records, record: int) -> Explanation | None:
        index = faulty_field(records, record)
        if index not in self._scaled:
            return None
        kind, field = records.kinds[record, index], self._fields[index]
        if not kind & kinds.NUMBER or kind & kinds.NOT_INT64 or field.column.type in INTEGER_TYPES:
            return None
        advice = f"Check columns.{field.column.name}.scale."
        return bad_cell(records, record, field, "is out of range once it is scaled", advice)
