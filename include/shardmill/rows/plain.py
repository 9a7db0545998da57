"""Rows as plain Python values that JSON can hold."""

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.messages import clipped
from shardmill.rows.arrow import to_arrow
from shardmill.rows.rows import Rows
from shardmill.rows.types import element_of
from shardmill.spec.columns import is_list


def plain_rows(rows: Rows) -> list[tuple[Any, ...]]:
    """Convert rows to tuples of Python values.

    Missing is None, a timestamp is ISO 8601 text, and a float32 has no more digits than it needs.
    """
    return list(zip(*(_plain_column(rows, column) for column in range(len(rows.types))), strict=True))


def shown_rows(rows: Rows, characters: int) -> list[list[str | None]]:
    """Write each cell as a short text for a person to read. Missing is None."""

    def shown(value: Any) -> str:
        return clipped(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), characters)

    return [[None if v is None else shown(v) for v in row] for row in plain_rows(rows.abridged(characters))]


def _plain_column(rows: Rows, column: int) -> list[Any]:
    element, listed = element_of(rows.types[column]), is_list(rows.types[column])
    if not rows.present[:, column].any():  # most columns of a sparse table, which then cost no call to Arrow
        return [None] * len(rows)
    if element.is_time:
        texts = np.datetime_as_string(rows.values[:, column].view("M8[us]")).tolist()
        pairs = zip(texts, rows.present[:, column].tolist(), strict=True)
        return [text.removesuffix(".000000") + "Z" if here else None for text, here in pairs]
    array: pa.Array = to_arrow(rows, column)
    if element.is_single_precision:  # through its shortest text, or 0.1 would become 0.10000000149011612
        for step in (pa.large_string(), pa.float64()):
            array = array.cast(pa.large_list(step) if listed else step)
    values: list[Any] = array.to_pylist()
    if listed and element.is_float:
        return [items and [None if math.isnan(item) else item for item in items] for items in values]
    return values
