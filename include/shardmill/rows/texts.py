"""Arrow's values as text, a column at a time. Nothing here loads pandas, as `pa.array` would."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
_MICROSECONDS_TO_YEAR_1 = -62_135_596_800 * 10**6
_MICROSECONDS_TO_YEAR_10000 = 253_402_300_800 * 10**6
_MAY_BE_ESCAPED = r'["\\\p{Cc}\p{Cf}\p{Zl}\p{Zp}]'


def text_array(texts: Iterable[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    buffers = [None, pa.py_buffer(np.cumsum([0, *map(len, encoded)])), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(TEXT, len(encoded), buffers)


def text_scalar(text: str) -> pa.Scalar:
    return text_array([text])[0]


def joined(*parts: pa.Array | str, separator: str = "", missing: str | None = None) -> pa.Array:
    """Concatenate texts row by row. A null part is written as `missing`, or else makes its row null."""
    values = [text_scalar(part) if isinstance(part, str) else part for part in (*parts, separator)]
    if missing is None:
        return pc.binary_join_element_wise(*values)
    return pc.binary_join_element_wise(*values, null_handling="replace", null_replacement=missing)


def end_to_end(texts: pa.Array) -> memoryview:
    """View the bytes of some texts, none of which is null."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset :]
    return memoryview(data or b"").cast("B")[bounds[0] : bounds[len(texts)]]


def number_texts(numbers: pa.Array) -> pa.Array:
    """Write numbers or bools. A whole float gets `.0`, so that readers infer one type in every file."""
    texts = numbers.cast(TEXT)
    if not pa.types.is_floating(numbers.type):
        return texts
    return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")), joined(texts, ".0"), texts)


def time_texts(times: pa.Array) -> pa.Array:
    """Write timestamps in ISO 8601, with all six decimals and without their zone."""
    counts = np.frombuffer(times.buffers()[1], np.int64, len(times), 8 * times.offset)
    if ((counts >= _MICROSECONDS_TO_YEAR_1) & (counts < _MICROSECONDS_TO_YEAR_10000)).all():
        return pc.binary_replace_slice(times.view(pa.timestamp("us")).cast(TEXT), 10, 11, "T")
    texts = text_array(np.datetime_as_string(counts.view("M8[us]")).tolist())  # Arrow has no text for these
    return pc.if_else(times.is_valid(), texts, pa.nulls(len(times), TEXT))


def json_strings(texts: pa.Array, encode: Callable[[str], str]) -> pa.Array:
    """Write texts as JSON. Only those with a quote, a backslash or an unprintable character need `encode`."""
    quoted, data = joined('"', texts, '"'), np.frombuffer(end_to_end(texts), np.uint8)
    if not ((data < ord(" ")) | (data > ord("~")) | (data == ord('"')) | (data == ord("\\"))).any():
        return quoted
    special = pc.and_kleene(pc.match_substring_regex(texts, _MAY_BE_ESCAPED), texts.is_valid())
    return pc.replace_with_mask(quoted, special, text_array(map(encode, texts.filter(special).to_pylist())))


def json_arrays(lists: pa.Array, write: Callable[[pa.Array], pa.Array], separator: str) -> pa.Array:
    """Write lists as JSON, given what writes their elements. A list that is null stays null."""
    offsets = pc.subtract(lists.offsets, lists.offsets[0])
    elements = write(lists.values[lists.offsets[0].as_py() : lists.offsets[-1].as_py()])
    written = pa.LargeListArray.from_arrays(offsets, joined(elements, missing="null"), mask=lists.is_null())
    return joined("[", pc.binary_join(written, text_scalar(separator)), "]")
