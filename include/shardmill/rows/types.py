"""The one table of column types: how each is held in memory, stored, given to a trainer and printed.

A column's type is an element type, such as `float32`, or a list of one, such as `list<float32>`.
`spec.columns.ColumnType` lists the names that a spec may use. Importing this loads no Numba or Arrow.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from functools import cache, partial
from numbers import Integral, Real
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field

from shardmill.spec.columns import Scalar, element_type, is_list

FLOAT32_MAX = float(np.finfo(np.float32).max) * (1 + 2**-25)
"""Up to this a number rounds to a finite float32."""


class Encoding(IntEnum):
    """How an element is written in a feature of a `tf.train.Example`."""

    INT = 0
    """A varint in an `int64_list`."""
    FLOAT = 1
    """Four bytes in a `float_list`."""
    DOUBLE = 2
    """Eight little-endian bytes in a `bytes_list`, since an Example has no list of doubles."""
    TEXT = 3
    """UTF-8 in a `bytes_list`."""


@dataclass(frozen=True, kw_only=True)
class ElementType:
    """The type of a scalar column, or of the elements of a list column."""

    name: str
    kind: Literal["integer", "float", "text", "bool", "time"]
    """What a value means. Code outside this file asks the properties below, and never compares `name`."""
    arrow: Callable[[Any], Any]
    """Makes its Arrow type, given the module `pyarrow`. `rows.arrow.arrow_type` calls it."""
    dtype: str
    """What batches hold, by a name that NumPy and TensorFlow share. NumPy holds `string` as objects."""
    encoding: Encoding
    """How the `rows` layout stores it."""
    raw: str | None
    """The NumPy dtype in which the `blocks` layout stores it. None for text, which has no fixed size."""
    in_csv: str
    """The type as which the `csv` layout writes it."""
    printed: Callable[[Any], str] = str
    """Writes a stored value as a person would."""
    digits: int = 15
    """The most significant digits that are worth printing of a figure, such as a mean."""
    zero: Scalar = 0
    """What a missing value reads as, unless a default is given."""
    python_type: Any
    """The annotation by which pydantic validates and converts a default in a spec."""
    takes_default: Callable[[Any], bool]
    """Says whether a default that is passed to a reader fits `dtype` as it is."""
    sketch_bits: int = 11
    """The size of the sketch of its commonest values, as a power of two."""

    @property
    def is_text(self) -> bool:
        """Whether a cell is a slice of text."""
        return self.kind == "text"

    @property
    def is_integer(self) -> bool:
        return self.kind == "integer"

    @property
    def is_float(self) -> bool:
        """Whether a cell holds the bits of a float64."""
        return self.kind == "float"

    @property
    def is_single_precision(self) -> bool:
        """Whether a cell is rounded to a float32 when it is stored."""
        return self.encoding is Encoding.FLOAT

    @property
    def is_number(self) -> bool:
        """Whether values can be scaled, and put in a vector."""
        return self.kind in ("integer", "float")

    @property
    def is_bool(self) -> bool:
        return self.kind == "bool"

    @property
    def is_time(self) -> bool:
        """Whether a cell counts microseconds since 1970, in UTC."""
        return self.kind == "time"

    @property
    def has_range(self) -> bool:
        """Whether values lie on a scale. The others are categories."""
        return self.is_number or self.is_time

    @property
    def raw_size(self) -> int | None:
        """The bytes that one value takes as `raw`. None for text."""
        return np.dtype(self.raw).itemsize if self.raw else None


def _within_float32(value: float) -> float:
    if math.isfinite(value) and abs(value) > FLOAT32_MAX:
        raise ValueError("it is too large")
    return value


def _is_integer(bits: int, value: Any) -> bool:
    """Check the range too, since TensorFlow would wrap an integer that is too large."""
    return isinstance(value, Integral) and -(2 ** (bits - 1)) <= int(value) < 2 ** (bits - 1)


def _printed_time(microseconds: float) -> str:
    """Write a time. A figure such as a histogram's edge may lie just outside of what an int64 holds."""
    within = max(min(int(microseconds), 2**63 - 1), 1 - 2**63)
    return f"{np.datetime64(within, 'us')}".removesuffix(".000000") + "Z"


_TABLE = (
    ElementType(
        name="int32",
        kind="integer",
        arrow=lambda pa: pa.int32(),
        dtype="int32",
        encoding=Encoding.INT,
        raw="<i4",
        in_csv="int64",
        python_type=Annotated[int, Field(ge=-(2**31), lt=2**31)],
        takes_default=partial(_is_integer, 32),
    ),
    ElementType(
        name="int64",
        kind="integer",
        arrow=lambda pa: pa.int64(),
        dtype="int64",
        encoding=Encoding.INT,
        raw="<i8",
        in_csv="int64",
        python_type=Annotated[int, Field(ge=-(2**63), lt=2**63)],
        takes_default=partial(_is_integer, 64),
    ),
    ElementType(
        name="float32",
        kind="float",
        arrow=lambda pa: pa.float32(),
        dtype="float32",
        encoding=Encoding.FLOAT,
        raw="<f4",
        in_csv="float32",
        printed=lambda value: str(np.float32(value)),
        digits=7,
        python_type=Annotated[float, AfterValidator(_within_float32)],
        takes_default=lambda value: isinstance(value, Real),
        sketch_bits=6,  # floats seldom repeat
    ),
    ElementType(
        name="float64",
        kind="float",
        arrow=lambda pa: pa.float64(),
        dtype="float64",
        encoding=Encoding.DOUBLE,
        raw="<f8",
        in_csv="float64",
        python_type=float,
        takes_default=lambda value: isinstance(value, Real),
        sketch_bits=6,
    ),
    ElementType(
        name="string",
        kind="text",
        arrow=lambda pa: pa.large_string(),
        dtype="string",
        encoding=Encoding.TEXT,
        raw=None,
        in_csv="string",
        zero="",
        python_type=Annotated[Any, AfterValidator(str)],  # YAML reads `default: 0` as a number
        takes_default=lambda value: isinstance(value, str),
        sketch_bits=14,  # room for a whole vocabulary
    ),
    ElementType(
        name="bool",
        kind="bool",
        arrow=lambda pa: pa.bool_(),
        dtype="bool",
        encoding=Encoding.INT,
        raw="u1",
        in_csv="int64",
        printed=lambda value: "true" if value else "false",
        zero=False,
        python_type=bool,
        takes_default=lambda value: isinstance(value, bool),
    ),
    ElementType(
        name="timestamp",
        kind="time",
        arrow=lambda pa: pa.timestamp("us", "UTC"),
        dtype="int64",
        encoding=Encoding.INT,
        raw="<i8",
        in_csv="int64",
        printed=_printed_time,
        python_type=datetime,
        takes_default=partial(_is_integer, 64),
    ),
)
ELEMENT_TYPES = {element.name: element for element in _TABLE}


@cache  # it is asked for every column of every block of rows
def element_of(type_: str) -> ElementType:
    """Look up a column type's element type."""
    return ELEMENT_TYPES[element_type(type_)]


def is_text_column(type_: str) -> bool:
    """Say whether a column holds one text in each row. A list of texts does not count."""
    element = element_of(type_)
    return element.is_text and element.name == type_


def is_sliced(type_: str) -> bool:
    """Tell whether a cell of this type is a slice, of text or of list elements, and not its own value."""
    return is_list(type_) or element_of(type_).is_text
