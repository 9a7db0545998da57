"""Checks cells against their declared types, and words the fault of a record that has one bad cell."""

import numpy as np

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.messages import a_type, quoted
from shardmill.sources import kinds
from shardmill.sources.records import BAD_CELL, Explanation, Records
from shardmill.spec.columns import is_list


class TypeCheck:
    def __init__(self, _table: SourceTable, recipe: Recipe) -> None:
        self._fields = recipe.fields
        self._refused = np.array([_refused_kinds(field) for field in recipe.fields], np.int32)
        self._narrow = [index for index, field in enumerate(recipe.fields) if field.column.type == "int32"]

    def apply(self, records: Records) -> None:
        if self._refused.any():
            misfits = (records.kinds & self._refused) != 0
            if self._narrow:
                values, present = records.rows.values[:, self._narrow], records.rows.present[:, self._narrow]
                misfits[:, self._narrow] |= present & (values != values.astype(np.int32))
            bad = np.flatnonzero(misfits.any(axis=1) & (records.faults == 0))
            records.faults[bad] = BAD_CELL + misfits[bad].argmax(axis=1)

    def explain(self, records: Records, record: int) -> Explanation | None:
        index = faulty_field(records, record)
        if index < 0 or not self._refused[index]:
            return None
        separated = records.kinds[record, index] & kinds.SEPARATED
        advice = "Set csv.thousands or csv.decimal." if separated else None
        return not_of_its_type(records, record, self._fields[index], advice)


def _refused_kinds(field: Field) -> int:
    """Give the kinds of cell that make a bad row. A column that is scaled must at least hold numbers."""
    if not field.from_source:
        return 0
    if field.binding == "declared" and not field.from_text:
        return kinds.impossible(field.column)
    return kinds.VALUE & ~kinds.NUMBER if field.rule.scaled else 0


def faulty_field(records: Records, record: int) -> int:
    """Give the index of the field whose cell makes a record bad. It is negative for any other fault."""
    return int(records.faults[record]) - BAD_CELL


def bad_cell(records: Records, record: int, field: Field, problem: str, advice: str) -> Explanation:
    column = f"column {quoted(field.column.name)}"
    value = quoted(records.cell(record, faulty_field(records, record)))
    return Explanation(f"{column} {problem}", f"{column}: {value} {problem}", advice)


def not_of_its_type(records: Records, record: int, field: Field, advice: str | None = None) -> Explanation:
    """Explain a cell that has no value of its column's type."""
    column, setting = field.column, f"columns.{field.column.name}"
    if column.type == "timestamp":
        problem = f"is not a timestamp ({column.format})" if column.format else "is not a timestamp"
        advice = f"Set {setting}.format to day_first, month_first or a strptime format, or use csv.missing."
    else:
        binds = field.binding == "declared" or is_list(column.type)
        problem = f"is not {a_type(column.type) if binds else 'a number'}"
    return bad_cell(
        records, record, field, problem, advice or f"Add it to csv.missing, or change {setting}.type."
    )
