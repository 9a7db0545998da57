"""Values that are made from a cell's text: labels, times in a stated format, and lists."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import Bytes, Ints
from shardmill.messages import a_type
from shardmill.rows.arrow import Heaps, arrow_type, strings
from shardmill.rows.slices import length_of
from shardmill.sources import kinds
from shardmill.sources.records import BAD_CELL, Explanation, Records
from shardmill.spec.columns import element_type, is_list, microseconds, spellings_of
from shardmill.transforms.number_lists import CellValues, number_lists, parsed_lists
from shardmill.transforms.text_lists import split_at, text_lists
from shardmill.transforms.type_check import bad_cell, faulty_field, not_of_its_type

Cells = NDArray[np.int64]


class FromText:
    """Converts the fields whose text the cell parser left as it was."""

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        self._table, self._whole_numbers_alike = table, recipe.whole_numbers_alike
        self._fields = {index: field for index, field in enumerate(recipe.fields) if field.from_text}

    def apply(self, records: Records) -> None:
        if self._fields:
            self._convert_fields(records)
        for index, sizes in records.list_sizes.items():
            records.kinds[:, index] &= ~(kinds.SIZES | kinds.PRECISE)
            records.kinds[:, index] |= sizes

    def _convert_fields(self, records: Records) -> None:
        rows, heaps = records.rows, Heaps(records.rows.text, records.rows.items)
        for index, field in self._fields.items():
            found = records.kinds[:, index]
            if index in records.typed:
                _check_typed(records, index, field)
                continue
            chosen = (records.faults == 0) & (found & kinds.MISSING == 0)
            rows.present[:, index] = False
            if field.rule.separator:  # an array of JSON or Parquet has its elements apart already
                arrays, unseparated = found & kinds.LIST != 0, field.but(rule=field.rule.but(separator=None))
                self._convert(records, index, unseparated, np.flatnonzero(chosen & arrays), heaps)
                chosen &= ~arrays
            self._convert(records, index, field, np.flatnonzero(chosen), heaps)
        records.rows = replace(rows, text=heaps.text, items=heaps.items)

    def _convert(self, records: Records, index: int, field: Field, chosen: Ints, heaps: Heaps) -> None:
        """Replace one field's text with its values, in the chosen records."""
        if not len(chosen):
            return
        rows = records.rows
        cells, marked = rows.values[chosen, index], records.kinds[chosen, index] & kinds.MARKER != 0
        decimal = self._table.number_style(field)[0]
        values, good, sizes = values_of(field, decimal, rows.text, cells, heaps, self._whole_numbers_alike)
        if field.rule.labels_all and field.rule.other is not None:
            others = ~good & ~marked
            values[others], good[others] = _fallback(field, heaps), True
        rows.values[chosen, index] = values
        # A marker is missing unless the label table has an entry for it.
        rows.present[chosen, index] = good & (~marked | field.rule.labels_all)
        if field.binding != "inferred":  # an inferred column changes its type instead
            records.faults[chosen[~good & ~marked]] = BAD_CELL + index
            if sizes is not None:
                records.kinds[chosen, index] |= sizes

    def explain(self, records: Records, record: int) -> Explanation | None:
        field = self._fields.get(faulty_field(records, record))
        if field is None:
            return None
        column, setting = field.column, f"columns.{field.column.name}"
        if field.rule.labels_all:
            advice = f"Add it to {setting}.labels or to csv.missing, or set {setting}.other."
            return bad_cell(records, record, field, "is not in its label table", advice)
        if column.length:
            problem = f"is not {a_type(column.type)} of length {column.length}"
            return bad_cell(records, record, field, problem, f"Check {setting}.length.")
        return not_of_its_type(records, record, field)


def _check_typed(records: Records, index: int, field: Field) -> None:
    """Reject Parquet's lists that have the wrong length, or an element that does not fit (kind `CODE`)."""
    if is_list(field.column.type):
        misfits = records.kinds[:, index] & kinds.CODE != 0
        if field.column.length:
            misfits |= length_of(records.rows.values[:, index]) != field.column.length
        records.faults[misfits & records.rows.present[:, index] & (records.faults == 0)] = BAD_CELL + index


def _fallback(field: Field, heaps: Heaps) -> Cells:
    """Give the cell for the label `other`."""
    type_, other = field.column.type, field.rule.other
    return heaps.add(pa.array([str(other) if type_ == "string" else other], arrow_type(type_)), type_)


def values_of(
    field: Field, decimal: str, text: Bytes, cells: Cells, heaps: Heaps, whole_numbers_alike: bool = False
) -> CellValues:
    """Give the values of some cells, and which cells have one."""
    column, labels = field.column, field.rule.labels
    if isinstance(labels, Mapping) and field.rule.labels_all:

        def label(cell: str) -> Any:
            if (found := labels.get(cell := cell.strip())) is not None or not whole_numbers_alike:
                return found
            return next((labels[one] for one in spellings_of(cell, decimal) if one in labels), None)

        return _by_distinct_text(label, column.type, text, cells, heaps)
    if not is_list(column.type):
        return _by_distinct_text(lambda cell: _time(cell, column.format or ""), "int64", text, cells, heaps)
    if field.rule.separator:
        lists = _separated(field.rule.separator, column.type, decimal, text, cells, heaps)
    elif column.type == "list<string>":
        distinct, which = _distinct(text, cells)
        values, good = text_lists(distinct, heaps)
        lists = CellValues(values[which], good[which])
    else:
        lists = number_lists(element_type(column.type), text, cells, heaps)
    if column.length:
        return lists._replace(good=lists.good & (length_of(lists.values) == column.length))
    return lists


def _separated(
    separator: str, type_: str, decimal: str, text: Bytes, cells: Cells, heaps: Heaps
) -> CellValues:
    elements, offsets = split_at(separator, text, cells)
    if type_ != "list<string>":
        return parsed_lists(element_type(type_), text, elements, offsets, heaps, decimal)
    good = np.ones(len(cells), np.bool_)
    good[np.searchsorted(offsets, np.flatnonzero(length_of(elements) == 0), "right") - 1] = False
    return CellValues(heaps.add_lists(elements, offsets), good)


def _by_distinct_text(
    convert: Callable[[str], Any], type_: str, text: Bytes, cells: Cells, heaps: Heaps
) -> CellValues:
    """Convert each different text once. `convert` returns None for a bad one."""
    distinct, which = _distinct(text, cells)
    results = list(map(convert, distinct))
    good = np.array([result is not None for result in results], bool)
    return CellValues(heaps.add(pa.array(results, arrow_type(type_)), type_)[which], good[which])


def _distinct(text: Bytes, cells: Cells) -> tuple[list[str], NDArray[np.int32]]:
    """Find the different texts of some cells, and each cell's index among them."""
    encoded = strings(text, cells).dictionary_encode()
    return encoded.dictionary.to_pylist(), np.frombuffer(encoded.indices.buffers()[1], np.int32, len(cells))


def _time(cell: str, format_: str) -> int | None:
    # Arrow's strptime is not used because it reads 30 February as a day in March.
    try:
        return microseconds(datetime.strptime(cell.strip(), format_))  # noqa: DTZ007
    except ValueError:
        return None
