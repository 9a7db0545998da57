"""How each of Parquet's types is read, and how its values are spelled as text."""

import json
import uuid
from enum import IntEnum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from shardmill.rows.arrow import validity_of
from shardmill.sources import kinds


class Form(IntEnum):
    """The groups of Arrow types that are read alike. `form_of` finds a type's group."""

    INTEGER = 0
    UNSIGNED = 1
    SINGLE = 2
    DOUBLE = 3
    BOOL = 4
    MICROSECONDS = 5
    NANOSECONDS = 6
    """Those up to here are held in 64 bits each."""
    TEXT = 7
    DECIMAL = 8
    BYTES = 9
    NULL = 10
    LIST = 11


STORED_TYPE = {
    Form.INTEGER: kinds.OF_INTEGERS,
    Form.UNSIGNED: kinds.OF_INTEGERS,
    Form.SINGLE: kinds.OF_FLOATS,
    Form.DOUBLE: kinds.OF_FLOATS | kinds.DOUBLE,
    Form.BOOL: kinds.OF_BOOLS,
    Form.MICROSECONDS: kinds.OF_TIMES,
    Form.NANOSECONDS: kinds.OF_TIMES,
    Form.TEXT: kinds.OF_TEXTS,
    Form.DECIMAL: kinds.OF_FLOATS | kinds.DOUBLE,
    Form.BYTES: kinds.OF_TEXTS,
    Form.NULL: 0,
}
"""The kinds that give a column its type even if it has no value."""
_ELEMENTS = (Form.INTEGER, Form.UNSIGNED, Form.SINGLE, Form.DOUBLE, Form.BOOL, Form.TEXT, Form.NULL)
_FORMS = {
    types.is_uint64: Form.UNSIGNED,
    types.is_integer: Form.INTEGER,
    types.is_duration: Form.INTEGER,
    types.is_float64: Form.DOUBLE,
    types.is_floating: Form.SINGLE,
    types.is_boolean: Form.BOOL,
    lambda type_: types.is_timestamp(type_) and type_.unit == "ns": Form.NANOSECONDS,
    lambda type_: types.is_timestamp(type_) or types.is_date(type_): Form.MICROSECONDS,
    lambda type_: types.is_string(type_) or types.is_large_string(type_): Form.TEXT,
    lambda type_: types.is_string_view(type_) or types.is_time(type_) or type_ == pa.uuid(): Form.TEXT,
    types.is_decimal: Form.DECIMAL,
    lambda type_: types.is_binary(type_) or types.is_large_binary(type_): Form.BYTES,
    lambda type_: types.is_binary_view(type_) or types.is_fixed_size_binary(type_): Form.BYTES,
    types.is_null: Form.NULL,
}
_PER_DAY = {"D": 1, "s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_DAYS_OF_YEARS_1_TO_9999 = (-719_162, 2_932_897)
"""Counted from 1970: the first day, and the one after the last."""
_LISTS = (
    types.is_list,
    types.is_large_list,
    types.is_fixed_size_list,
    types.is_list_view,
    types.is_large_list_view,
)


def form_of(type_: pa.DataType) -> Form | None:
    """Find a type's form. None if no column type can hold it."""
    type_ = unwrapped(type_)
    if any(is_list(type_) for is_list in _LISTS):
        return Form.LIST if form_of(type_.value_type) in _ELEMENTS else None
    return next((form for fits, form in _FORMS.items() if fits(type_)), None)


def unwrapped(type_: pa.DataType) -> pa.DataType:
    """Look through a dictionary or an extension, such as JSON or a tensor."""
    if types.is_dictionary(type_):
        return unwrapped(type_.value_type)
    return type_.storage_type if _is_plain_extension(type_) else type_


def _is_plain_extension(type_: pa.DataType) -> bool:
    """Tell whether an extension's stored values mean what they seem to. Those of pandas' periods do not."""
    return isinstance(type_, pa.BaseExtensionType) and type_.extension_name in _PLAIN_EXTENSIONS


_PLAIN_EXTENSIONS = ("arrow.json", "arrow.fixed_shape_tensor", "arrow.bool8")


def unwrap(array: pa.Array) -> pa.Array:
    """Give an array's plain values. Those of durations are microseconds."""
    if types.is_dictionary(array.type):
        return unwrap(array.dictionary_decode())
    if types.is_duration(array.type):
        return array.cast(pa.duration("us"), safe=False).view(pa.int64())
    return array.storage if _is_plain_extension(array.type) else array


def _counts(times: pa.Array) -> NDArray[np.integer]:
    """View the integers that an array of dates, times or durations is stored as."""
    size = times.type.byte_width
    return np.frombuffer(times.buffers()[1] or b"", f"i{size}", len(times), size * times.offset)


def inexact_durations(array: pa.Array) -> list[int]:
    """Give the stored counts of the durations, in lists too, that an int64 of microseconds cannot hold."""
    if not types.is_duration(array.type):
        return inexact_durations(unwrap(array).flatten())
    back = unwrap(array).view(pa.duration("us")).cast(array.type, safe=False)
    return list(_counts(array)[(_counts(back) != _counts(array)) & validity_of(array)].tolist())


def out_of_range(times: pa.Array) -> NDArray[np.int64]:
    """Find the dates and times outside the years 1 to 9999, and the times of day outside a day.

    Databases write infinity as the greatest count that a type has.
    """
    per_day = _PER_DAY[getattr(times.type, "unit", "D" if types.is_date32(times.type) else "ms")]
    first, stop = (0, 1) if types.is_time(times.type) else _DAYS_OF_YEARS_1_TO_9999
    counts = _counts(times)
    outside = (counts < max(first * per_day, 2 - 2**63)) | (counts >= min(stop * per_day, 2**63 - 1))
    return np.flatnonzero(outside & validity_of(times) if outside.any() else outside)


def in_64_bits(array: pa.Array, form: Form) -> pa.Array:
    """Widen the values of a form up to `NANOSECONDS`. A time that is `out_of_range` may wrap around."""
    if form in (Form.SINGLE, Form.DOUBLE):
        wide = pa.float64()
    elif form == Form.MICROSECONDS:
        wide = pa.timestamp("us", getattr(array.type, "tz", None))
    else:
        wide = pa.int64() if form in (Form.INTEGER, Form.BOOL) else array.type
    return array if array.type == wide else array.cast(wide, safe=False)


def spelled(array: pa.Array, form: Form) -> pa.Array:
    """Write values as a CSV file would have them: floats in their shortest form, and times in UTC."""
    if form == Form.LIST:
        return _spelled_lists(array)
    if array.type == pa.uuid():
        return pa.array([raw and str(uuid.UUID(bytes=raw)) for raw in array.storage.to_pylist()], pa.string())
    if types.is_timestamp(array.type) or types.is_time(array.type):
        import pyarrow.compute as pc

        naive = array.cast(pa.timestamp(array.type.unit)) if types.is_timestamp(array.type) else array
        return pc.replace_substring_regex(naive.cast(pa.string()), r"\.0+$", "")
    if types.is_float16(array.type):
        array = array.cast(pa.float32())
    return array if types.is_string(array.type) else array.cast(pa.large_string())


def elements_of(lists: pa.Array) -> tuple[pa.Array, Form]:
    """Give the elements of the lists that are not null, end to end."""
    elements = unwrap(lists.flatten())
    form = form_of(elements.type)
    assert form is not None
    return (elements.cast(pa.int64()), Form.INTEGER) if form == Form.BOOL else (elements, form)


def _spelled_lists(lists: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    elements, form = elements_of(lists)
    texts = spelled(elements, form).cast(pa.large_string())
    if form == Form.TEXT:
        texts = pa.array(
            [json.dumps(text, ensure_ascii=False) for text in texts.to_pylist()], pa.large_string()
        )
    ends = pc.cumulative_sum(pc.list_value_length(lists).cast(pa.int64()).fill_null(0))
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), ends])
    grouped = pa.LargeListArray.from_arrays(offsets, texts.fill_null("null"), mask=lists.is_null())
    opening, comma, closing, nothing = (pa.scalar(mark, pa.large_string()) for mark in ("[", ", ", "]", ""))
    return pc.binary_join_element_wise(opening, pc.binary_join(grouped, comma), closing, nothing)
