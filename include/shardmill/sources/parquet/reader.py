"""Turns batches of Arrow arrays into typed rows.

A column whose values suit its field goes straight in. Any other is spelled out and read as CSV's cells are,
so that the same rows give the same values whatever their format.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import Ints
from shardmill.messages import quoted, settings
from shardmill.rows.arrow import Heaps, validity_of
from shardmill.sources import kinds
from shardmill.sources.cell_reader import CellReader
from shardmill.sources.parquet import values
from shardmill.sources.parquet.file import Path
from shardmill.sources.parquet.refusals import Unstorable, described, refusal
from shardmill.sources.parquet.types import (
    STORED_TYPE,
    Form,
    elements_of,
    form_of,
    inexact_durations,
    out_of_range,
    spelled,
    unwrap,
    unwrapped,
)
from shardmill.sources.records import Explanation, Records
from shardmill.spec.columns import element_type, is_list

# The format's faults. Only a list of floats has a place for a null, as NaN.
NULL_IN_A_LIST, OUT_OF_RANGE = 1, 2
CHECKS_TIMES = 1
"""The revision from which a time out of range makes a bad row. Earlier sources store it."""
_MOST_PROPOSED = 5
"""So many of a column's times are proposed as markers of missing values."""
_EXACT_DIGITS = 15
"""A float64 keeps every decimal with no more digits than this."""
_LOSSY = (Form.UNSIGNED, Form.NANOSECONDS, Form.LIST)
"""The forms that go straight in, and get the kind `CODE` where that changes a value."""
_FLOATS, _TIMES = (Form.SINGLE, Form.DOUBLE), (Form.MICROSECONDS, Form.NANOSECONDS)


@dataclass(frozen=True)
class RowsOrigin:
    """Some rows of a Parquet file. Offsets and lines both count rows."""

    size: int
    columns: Sequence["_Column"]
    arrays: Sequence[pa.Array]
    bad_times: dict[int, list[int]]
    """By place in `columns`: the records whose times are out of range."""
    multiline_count = 0

    @property
    def line_count(self) -> int:
        return self.size

    def offsets(self) -> NDArray[np.int64]:
        return np.arange(self.size)

    def place(self, record: int) -> tuple[int, int]:
        return record, record

    def text(self, record: int) -> str:
        pairs = zip(self.columns, self.arrays, strict=True)
        return json.dumps(
            {one.name: _spell(array, one.form, record) for one, array in pairs}, ensure_ascii=False
        )

    def explain(self, record: int, fault: int) -> Explanation:
        if fault == OUT_OF_RANGE:
            place = next(place for place, records in self.bad_times.items() if record in records)
            column, value = f"column {quoted(self.columns[place].name)}", self._cell(place, record)
            problem = "is infinite, or outside the years 1 to 9999"
            problem = problem if self.columns[place].form in _TIMES else "is not a time of day"
            return Explanation(f"{column} {problem}", f"{column}: {quoted(value)} {problem}")
        pairs = zip(self.columns, self.arrays, strict=True)
        name = next(
            one.name
            for one, array in pairs
            if one.refuses_nulls and array[record : record + 1].flatten().null_count
        )
        return Explanation(cause := f"column {quoted(name)} has a null inside a list", cause)

    def advice(self, record: int, fault: int) -> str:
        if fault == NULL_IN_A_LIST:
            return "Only lists of floats can hold one, as NaN."
        changes: dict[str, list[str]] = {}
        for place, records in self.bad_times.items():
            column = self.columns[place]
            times = spelled(self.arrays[place].take(records).unique()[:_MOST_PROPOSED], column.form)
            changes[f"columns.{column.name}.missing"] = [*column.markers, *times.to_pylist()]
        return f"To read it as missing, set {settings(changes)}."

    def _cell(self, place: int, record: int) -> str:
        return _spell(self.arrays[place], self.columns[place].form, record)

    def warning(self) -> str:
        return ""


def _spell(array: pa.Array, form: Form, record: int) -> str:
    return str(spelled(array[record : record + 1], form)[0].as_py() or "")


def _has_durations(type_: pa.DataType) -> bool:
    return bool(pa.types.is_duration(getattr(type_, "value_type", type_)))


class _Column:
    """A field that the source has, and the way in which it is read."""

    def __init__(
        self, index: int, field: Field, position: int, type_: pa.DataType, table: SourceTable
    ) -> None:
        self.index, self.field, self.position, self.name = index, field, position, field.column.name
        self.path: Path = table.paths[position]
        form, self.inferred = form_of(type_), field.binding == "inferred"
        assert form is not None
        self.form: Form = form
        self.has_durations = _has_durations(type_)
        as_text = field.column.type == "string" and field.binding in ("declared", "text")
        is_time = form in _TIMES or pa.types.is_time(type_)
        self.checks_times = is_time and not as_text and table.revision >= CHECKS_TIMES
        self.element = form_of(unwrapped(type_).value_type) if form == Form.LIST else None
        self.target = {"float32": values.AS_FLOAT32, "float64": values.AS_FLOAT64}.get(
            element_type(field.column.type), values.AS_INTEGER
        )
        takes_nan = not self.inferred and (self.target != values.AS_INTEGER or not is_list(field.column.type))
        self.refuses_nulls = form == Form.LIST and self.element not in _FLOATS and not takes_nan
        self.markers = table.dialect.missing if field.rule.missing is None else field.rule.missing
        self.reads_text = field.goes_by_text(self.markers)
        self.stored_type = self._stored_type(type_)

    def _stored_type(self, type_: pa.DataType) -> int:
        if self.form == Form.DECIMAL and type_.scale <= 0:
            return kinds.OF_INTEGERS
        if self.element is not None:
            return kinds.LIST | (
                kinds.OF_INTEGERS if self.element == Form.BOOL else STORED_TYPE[self.element]
            )
        return STORED_TYPE[self.form]

    def goes_straight_in(self, *, is_key: bool) -> bool:
        column = self.field.column
        if self.form == Form.TEXT:
            return column.type == "string" and not (self.reads_text or self.markers or self.field.from_text)
        if self.field.rule.labels or (column.type == "string" and column.bound):
            return False
        if self.form == Form.LIST:  # a key's floats are hashed as their text gives them
            element = element_type(column.type)
            suits = (element == "string") == (self.element == Form.TEXT)
            rounds = self.element in _FLOATS and element == "int64"
            return not column.bound or (is_list(column.type) and suits and not rounds and not is_key)
        if self.form in _TIMES and column.type == "timestamp":
            return not self.reads_text or "%" in (column.format or "")
        as_flag = column.type == "bool" and self.form != Form.BOOL and self.field.binding == "declared"
        return self.form <= Form.NANOSECONDS and not (self.reads_text or self.field.from_text or as_flag)


class BatchReader:
    """Reads the batches of one source by one recipe."""

    def __init__(
        self,
        table: SourceTable,
        types: Mapping[Path, pa.DataType],
        recipe: Recipe,
        dropped: Sequence[int | str] = (),
    ) -> None:
        """`dropped` is the spec's `drop`, for advice."""
        self._table, self._dropped = table, dropped
        keys = set(table.names if recipe.hashes_whole_rows else recipe.splitting.key)
        places = {name: position for position, name in enumerate(table.names)}
        self._columns: list[_Column] = []
        self._unusable: list[Unstorable] = []
        for index, field in enumerate(recipe.fields):
            if (position := places.get(field.column.name)) is None:
                continue
            if form_of(type_ := types[table.paths[position]]) is None:
                self._unusable.append(Unstorable(field.column.name, described(type_)))
            else:
                self._columns.append(_Column(index, field, position, type_, table))
        chosen = {column.position for column in self._columns}
        forms = {
            at: form_of(types[path])
            for at, path in enumerate(table.paths)
            if recipe.hashes_whole_rows and at not in chosen and not _has_durations(types[path])
        }
        self._others = {at: form for at, form in forms.items() if form is not None and form != Form.BYTES}
        """The columns that are read only for their part in a hash."""
        self.paths = [table.paths[at] for at in (*(one.position for one in self._columns), *self._others)]
        """The columns to read."""
        self._straight = {one.index for one in self._columns if one.goes_straight_in(is_key=one.name in keys)}
        self._spelled = {
            one.index for one in self._columns if one.index not in self._straight or one.name in keys
        }
        texts = [one.name for one in self._columns if one.form == Form.TEXT and not one.field.rule.labels]
        self._cells = CellReader(table.but(texts=texts), recipe, left_out=self._straight)
        self._marks = np.zeros(len(recipe.fields), np.int32)
        """By field: the kinds that give a column of text its type."""
        for one in self._columns:
            self._marks[one.index] = kinds.OF_TEXTS * (
                one.inferred and one.name in texts and one.index not in self._straight
            )

    def read(self, count: int, arrays: Sequence[pa.Array], start: int = 0) -> Records:
        """Read a batch of the columns in `paths`, whose first row has the number `start`.

        A `DataError` names every column that cannot be stored, and goes on from the source's name.
        """
        stored, others = arrays[: len(self._columns)], arrays[len(self._columns) :]
        arrays = list(map(unwrap, stored))
        pairs, heaps = list(zip(self._columns, arrays, strict=True)), Heaps()
        cells = np.zeros((count, len(self._table.names)), np.int64)
        for column, array in pairs:
            if column.index in self._spelled and not (column.form == Form.BYTES and column.inferred):
                cells[:, column.position] = _text_cells(column, array, heaps)
        for (position, form), array in zip(self._others.items(), others, strict=True):
            cells[:, position] = _add_text(heaps, spelled(unwrap(array), form))
        origin = RowsOrigin(count, self._columns, arrays, {})
        records = self._cells.read(origin, start, heaps.text, cells, np.zeros(count, np.int64))
        heaps, by_column = Heaps(records.rows.text), np.empty((2, len(self._straight), count), np.int64)
        places = zip(*by_column, strict=True)
        for column, array in pairs:
            if column.index in self._straight:
                _put(column, array, heaps, *next(places))
            elif column.form != Form.TEXT:
                _restore_kinds(column, array, records.kinds[:, column.index])
            if column.refuses_nulls and array.flatten().null_count:
                records.faults[_owners(array, ~validity_of(array.flatten()))] = NULL_IN_A_LIST
        straight = np.array(sorted(self._straight), np.int64)
        values.into_rows(by_column[0], by_column[1], straight, records.rows.values, records.kinds)
        for place, (column, array) in enumerate(pairs):
            if column.checks_times and len(bad := out_of_range(array)):
                bad = bad[records.kinds[bad, column.index] & kinds.MISSING == 0]
                records.faults[bad], records.rows.values[bad, column.index] = OUT_OF_RANGE, 0
                if len(bad):
                    origin.bad_times[place] = bad.tolist()
        losses = (
            self._loss(column, array, records) for column, array in zip(self._columns, stored, strict=True)
        )
        if unstorable := [*self._unusable, *filter(None, losses)]:
            raise refusal(unstorable, self._dropped)
        if self._marks.any():
            records.kinds |= self._marks
        present = (records.kinds & self._cells.absent) == 0
        records.rows = replace(records.rows, present=present, text=heaps.text, items=heaps.items)
        records.typed = {
            one.index: partial(_spell, array, one.form) for one, array in pairs if one.index in self._straight
        }
        records.list_sizes = {
            column.index: _sizes_of_elements(column, array)
            for column, array in pairs
            if column.element is not None and column.element != Form.TEXT
            if column.inferred or column.target != values.AS_INTEGER
        }
        return records

    def _loss(self, column: _Column, array: pa.Array, records: Records) -> Unstorable | None:
        """Find a value that the column's own type would change, unless the spec has chosen a type."""
        name, listed = column.name, "list<{}>" if column.form == Form.LIST else "{}"
        if column.has_durations:
            unit = getattr(array.type, "value_type", array.type).unit
            cut = listed.format("int64") if unit == "ns" else None
            if not (cut and column.field.binding == "declared") and (inexact := inexact_durations(array)):
                return Unstorable(name, f"({array.type}) has {inexact[0]} {unit}", rounded=cut)
        if not column.inferred:
            return None
        if column.form == Form.BYTES:
            return Unstorable(name, described(array.type), as_text=_is_text(array))
        if column.form == Form.DECIMAL or (column.form in _LOSSY and column.index in self._straight):
            lossy = (records.kinds[:, column.index] & kinds.CODE != 0) & (records.faults != OUT_OF_RANGE)
            if lossy.any():
                value = quoted(_spell(unwrap(array), column.form, int(lossy.argmax())))
                rounded = listed.format("timestamp" if column.form in _TIMES else "float64")
                return Unstorable(name, f"({array.type}) has {value}", as_text=True, rounded=rounded)
        return None


def _is_text(array: pa.Array) -> bool:
    try:
        return not any("\0" in text for text in spelled(unwrap(array), Form.BYTES).drop_null().to_pylist())
    except pa.ArrowInvalid:
        return False


def _put(column: _Column, array: pa.Array, heaps: Heaps, cells: Ints, found: Ints) -> None:
    """Write the cells and the kinds of a column that goes straight in."""
    if column.form == Form.TEXT:
        with _as_text(column):
            values.put_text(spelled(array, column.form), heaps, cells, found)
    elif column.form == Form.LIST:
        _put_lists(column, array, heaps, cells, found)
    else:
        values.put(array, column.form, column.target, cells, found)


def _put_lists(column: _Column, array: pa.Array, heaps: Heaps, cells: Ints, found: Ints) -> None:
    found[:] = np.where(
        validity_of(array), column.stored_type, kinds.MISSING | column.stored_type & ~kinds.LIST
    )
    if column.field.column.bound:
        items, misfits = _items(column, *elements_of(array), heaps)
        found[_owners(array, misfits)] |= kinds.CODE
        cells[:] = heaps.add_lists(items, _list_offsets(array))


def _sizes_of_elements(column: _Column, lists: pa.Array) -> NDArray[np.int32]:
    """Give each list the kinds that say how large and precise its elements are. A float32 has none."""
    found = np.zeros(len(lists), np.int32)
    if column.element in (Form.INTEGER, Form.UNSIGNED, Form.DOUBLE):
        elements, form = elements_of(lists)
        items, of_elements = np.empty((2, len(elements)), np.int64)
        values.put(elements, form, max(column.target, values.AS_FLOAT64), items, of_elements)
        kinds.add_sizes(found, _list_offsets(lists), of_elements)
    return found


@contextmanager
def _as_text(column: _Column) -> Iterator[None]:
    try:
        yield
    except pa.ArrowInvalid:
        raise DataError(f"column {quoted(column.name)} holds bytes that are not UTF-8 text.") from None


def _text_cells(column: _Column, array: pa.Array, heaps: Heaps) -> NDArray[np.int64]:
    with _as_text(column):
        texts = spelled(array, column.form)
        if column.form == Form.DECIMAL and column.field.binding == "text":  # an id is made of the integer
            import pyarrow.compute as pc

            texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$|^(0)E-\d+$", r"\1\2")
        return _add_text(heaps, texts)


def _add_text(heaps: Heaps, texts: pa.Array) -> NDArray[np.int64]:
    cells, found = np.empty((2, len(texts)), np.int64)
    values.put_text(texts, heaps, cells, found)
    return np.asarray(cells)


def _items(
    column: _Column, elements: pa.Array, form: Form, heaps: Heaps
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Give the elements of lists as `Rows.items` holds them, and which of them their type cannot hold."""
    if form in (Form.TEXT, Form.NULL):
        items = _add_text(heaps, spelled(elements, form))
        nan = np.float64(np.nan).view(np.int64)
        return (items if column.target == values.AS_INTEGER else items * 0 + nan), np.zeros(
            len(items), np.bool_
        )
    items, found = np.empty((2, len(elements)), np.int64)
    target = min(column.target, values.AS_FLOAT64)
    if values.put(elements, form, target, items, found) & kinds.MISSING and target != values.AS_INTEGER:
        items.view(np.float64)[found & kinds.MISSING != 0] = np.nan
    misfit = {values.AS_INTEGER: kinds.NOT_INT64, values.AS_FLOAT32: kinds.PAST_FLOAT32}.get(column.target, 0)
    return items, found & misfit != 0


def _list_offsets(lists: pa.Array) -> NDArray[np.int64]:
    import pyarrow.compute as pc

    lengths = values.words(pc.list_value_length(lists).cast(pa.int64())) * validity_of(lists)
    return np.concatenate([[0], np.cumsum(lengths)])


def _owners(lists: pa.Array, chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Find the lists that hold the chosen ones among their elements."""
    places = np.flatnonzero(chosen)
    return np.searchsorted(_list_offsets(lists), places, "right") - 1 if len(places) else places


def _restore_kinds(column: _Column, array: pa.Array, found: NDArray[np.int32]) -> None:
    """Mend what spelling has hidden: that `1` was a float, or that `[1]` was a list."""
    field = column.field
    if column.form == Form.LIST and (field.binding in ("inferred", "text") or field.rule.separator):
        found[found & kinds.VALUE != 0] = column.stored_type
    elif column.form in _FLOATS:
        found[found & kinds.MARKER != 0] = kinds.MISSING  # NaN, also in a column of text
    if field.binding not in ("inferred", "published") or column.form == Form.LIST:
        return
    if column.stored_type & kinds.OF_FLOATS:
        found[found & kinds.INTEGER != 0] ^= kinds.INTEGER | kinds.FLOAT
    if column.form == Form.SINGLE:
        found &= ~(kinds.SIZES | kinds.PRECISE)
    fractional = column.form == Form.DECIMAL and array.type.scale > 0
    if fractional and (column.inferred or column.target != values.AS_INTEGER):
        long = _has_many_digits(array) & (found & kinds.MISSING == 0)
        found &= ~(kinds.PAST_2_53 | kinds.CODE)  # only its digits count, however many zeros follow them
        found[long] |= np.where(found[long] & kinds.NOT_INT64, kinds.CODE, kinds.PAST_2_53)
    found |= column.stored_type


def _has_many_digits(decimals: pa.Array) -> NDArray[np.bool_]:
    import pyarrow.compute as pc

    if decimals.type.precision <= _EXACT_DIGITS:
        return np.zeros(len(decimals), np.bool_)
    pattern = rf"^[^E]*[1-9](\.?\d){{{_EXACT_DIGITS - 1},}}\.?[1-9]"
    matched = pc.match_substring_regex(decimals.cast(pa.string()), pattern).cast(pa.int64())
    return (values.words(matched) != 0) & validity_of(decimals)  # type: ignore[no-any-return]
