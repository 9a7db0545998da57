"""Whole columns of a request, as Arrow arrays that the reader of Parquet takes.

They give the rows that `CellWriter` would give value by value. An array whose type suits its column stays as
it is. Any other is spelled out by Arrow, and `CellWriter` writes only the values that need a decision.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardmill.errors import DataError
from shardmill.messages import quoted
from shardmill.read.record_columns import Values, python_values
from shardmill.read.record_text import CellWriter
from shardmill.rows.types import element_of
from shardmill.sources.parquet.types import Form, form_of, out_of_range, spelled, unwrap
from shardmill.spec.columns import is_list

_HELD_EXACTLY = ({str, float}, {int}, {bool}, {date}, {list, np.ndarray, float})
"""The Python types that Arrow holds unchanged in one array, or refuses. Beside others, a float is a NaN."""
_NUMBERS = (Form.INTEGER, Form.UNSIGNED, Form.SINGLE, Form.DOUBLE)
_TIMES = (Form.MICROSECONDS, Form.NANOSECONDS)
_UNUSUAL_EDGE = np.isin(np.arange(256), list(b" \t\\"))
"""By byte: whether a text that starts or ends with it may be padded, or be `\\N`."""

Spelled = tuple[pa.Array, NDArray[np.bool_]]
"""The text of each value, and which of those texts do not count."""


class ColumnWriter(CellWriter):
    """Writes the values of one field, many at a time."""

    def prepared(self, values: Values) -> Values:
        """Make an array for the reader of Parquet, or else give Python values, to be written one by one."""
        array = unwrap(values) if isinstance(values, pa.Array) else _as_array(values)
        if array is None or (form := form_of(array.type)) is None:
            return python_values(values)
        if form in _TIMES and len(bad := out_of_range(array)):
            name = quoted(self._column.name)
            raise DataError(f"Record {bad[0]}: column {name} is outside the years 1 to 9999.")
        if self._suits(array, form):
            return array
        if form in (Form.LIST, Form.NULL) or array.type == pa.uuid() or (form in _TIMES and self.keeps_times):
            return python_values(values)
        texts, unusual = self._spelled(array, form)
        if not unusual.any():
            return texts
        places = np.flatnonzero(unusual)
        distinct = array.take(places).dictionary_encode("encode")
        firsts = places[np.unique(distinct.indices, return_index=True)[1]]
        written = pa.array(self.cells(python_values(distinct.dictionary), firsts), pa.large_string())
        return pc.replace_with_mask(texts, pa.array(unusual), written.take(distinct.indices))

    def _suits(self, array: pa.Array, form: Form) -> bool:
        """Tell whether the reader of Parquet makes of an array what its values' text would give."""
        column, element = self._column, element_of(self._column.type)
        if not column.bound or self._field.rule.labels:
            return False
        if form == Form.LIST:
            elements = array.type.value_type
            fits = pa.types.is_floating(elements) and element.is_float
            fits = fits or pa.types.is_integer(elements) or (_is_text(elements) and element.is_text)
            is_array = self._has_typed_sources or not self._field.rule.separator
            return fits and is_array and is_list(column.type) and not any("[" in one for one in self._listed)
        by_text = self._field.goes_by_text(self._markers)
        if form in _TIMES and column.type == "timestamp":
            return self.keeps_times and not by_text if self._field.from_text else not self._listed_times
        if by_text or self._field.from_text:
            return False
        if form == Form.SINGLE and not self._widens:  # only a float32 has no use for its shortest spelling
            return column.type == "float32" and not self._is_computed_with
        return element.is_bool if form == Form.BOOL else element.is_number and form in _NUMBERS

    def _spelled(self, array: pa.Array, form: Form) -> Spelled:
        if _is_text(array.type):
            return _with_unusual_edges(array.cast(pa.large_string()))
        if form in _TIMES and self._column.type == "timestamp" and not self._field.from_text:
            times = array.cast(pa.timestamp("us", "UTC"), safe=False)
            listed = pc.is_in(times, pa.array(self._listed_times, times.type))
            return spelled(array, form).cast(pa.large_string()), listed.to_numpy(zero_copy_only=False)
        if form in (*_NUMBERS, Form.DECIMAL) and not self._padding[0]:
            return self._spelled_numbers(array, form)
        return pa.nulls(len(array), pa.large_string()), np.ones(len(array), np.bool_)

    def _spelled_numbers(self, array: pa.Array, form: Form) -> Spelled:
        texts, unusual = array, np.zeros(len(array), np.bool_)
        if form in (Form.SINGLE, Form.DOUBLE):
            reals = array.cast(pa.float64()).to_numpy(zero_copy_only=False)
            if self._takes_whole:
                texts = array.cast(pa.int64(), safe=False)
                unusual = (np.floor(reals) != reals) | (np.abs(reals) > 2**53)
            else:
                texts = array.cast(pa.float64()) if self._widens else array
                unusual = ~(np.abs(reals) < 10**10)  # from there on, Arrow writes an exponent
        texts = spelled(texts, form).cast(pa.large_string())
        if self._listed_numbers:
            numbers = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
            unusual |= np.isin(numbers, [float(number) for number in self._listed_numbers])
        is_whole = pa.types.is_integer(array.type) or getattr(array.type, "scale", None) == 0
        if is_whole and (form != Form.DECIMAL or self._takes_whole):
            return texts, unusual
        if self._takes_whole:
            return texts, unusual | (form == Form.DECIMAL)
        if self._decimal != ".":
            texts = pc.replace_substring(texts, ".", self._decimal)
        return texts, unusual | (not element_of(self._column.type).is_number or self._field.from_text)


def _as_array(values: Sequence[Any]) -> pa.Array | None:
    """Convert Python values, if that changes none of them."""
    types = set(map(type, values)) - {type(None)}
    if any(types <= held for held in _HELD_EXACTLY):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            array = pa.array(values, from_pandas=True)
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return None


def _is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.string_view())


def _with_unusual_edges(texts: pa.Array) -> Spelled:
    _, bounds, data = texts.buffers()
    offsets = np.frombuffer(bounds, np.int64, len(texts) + 1, 8 * texts.offset)
    text = np.frombuffer(data or b"\0", np.uint8)
    first, last = text.take(offsets[:-1], mode="clip"), text.take(offsets[1:] - 1, mode="clip")
    return texts, _UNUSUAL_EDGE.take(first) | _UNUSUAL_EDGE.take(last)
