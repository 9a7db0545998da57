"""A packed column, as the packer and the unpacker both know it.

    | text | missing | ends | codes | values | footer |

The four sections in the middle are arrays of bit-packed integers, whose counts and widths the footer has.
So a column is found from its end alone, and reading eight bytes at any of its values stays inside it.
"""

from typing import NamedTuple

from shardmill.kernels import Bytes, OutBytes, inline, load8, load32, load64, store8, store32, store64
from shardmill.rows.types import element_of
from shardmill.spec.columns import is_list

FOOTER = 24
"""The size of a footer."""
ROWS_AT = 8
"""Where in it `rows` is."""

LIST, TEXT, SINGLE, NAN_IS_MISSING = 1, 2, 4, 8
"""The bits of a column's *form*, which is all that a kernel knows of its type. SINGLE is a float32."""


def form_of(type_: str) -> int:
    element = element_of(type_)
    return LIST * is_list(type_) | TEXT * element.is_text | SINGLE * element.is_single_precision


class Footer(NamedTuple):
    base: int
    """What is added to each of the values. For text, the length of the shortest."""
    rows: int
    """0 if none has a value, so that it reads alike if the column's type is only decided later."""
    elements: int
    """As many as the rows, unless these are lists."""
    entries: int
    """How many values there are. Fewer than the elements are a dictionary, and each element has a code."""
    missing_bits: int
    end_bits: int
    code_bits: int
    value_bits: int


@inline
def store_footer(out: OutBytes, at: int, footer: Footer) -> None:
    store64(out, at, footer.base)
    store32(out, at + ROWS_AT, footer.rows)
    store32(out, at + 12, footer.elements)
    store32(out, at + 16, footer.entries)
    store8(out, at + 20, footer.missing_bits)
    store8(out, at + 21, footer.end_bits)
    store8(out, at + 22, footer.code_bits)
    store8(out, at + 23, footer.value_bits)


@inline
def load_footer(data: Bytes, at: int) -> Footer:
    return Footer(
        load64(data, at),
        load32(data, at + ROWS_AT),
        load32(data, at + 12),
        load32(data, at + 16),
        load8(data, at + 20),
        load8(data, at + 21),
        load8(data, at + 22),
        load8(data, at + 23),
    )
