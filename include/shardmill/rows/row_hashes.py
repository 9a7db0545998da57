"""128-bit hashes of some columns' values. Stored keys depend on them, so they may never change.

A row is taken in as 64-bit words: a number is one, text is its length and then its bytes, and a list is its
length and then its elements. docs/internals/format.md specifies it.
"""

import numpy as np

from shardmill.kernels import (
    BoolGrid,
    Bytes,
    IntGrid,
    Ints,
    OutIntGrid,
    bits_float,
    float_bits,
    inline,
    kernel,
    load8,
    load64,
    on_demand,
    shift_right,
)
from shardmill.rows.rows import Rows
from shardmill.rows.slices import length_of, start_of
from shardmill.rows.types import element_of
from shardmill.spec.columns import is_list

_IS_LIST, _IS_TEXT, _IS_FLOAT = range(3)
_FIRST, _SECOND, _GOLDEN = -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15, -0x61C8864680B583EB
"""SplitMix64's constants."""

State = tuple[int, int]


def row_hashes(rows: Rows) -> IntGrid:
    """Give two words for each row. A missing cell counts as 0, or as empty."""
    forms = [(is_list(type_), element_of(type_).is_text, element_of(type_).is_float) for type_ in rows.types]
    hashes = np.empty((len(rows), 2), np.int64)
    _hash_rows(rows.values, rows.present, rows.text, rows.items, np.array(forms, np.int64), hashes)
    return hashes


@inline
def _mix(word: int) -> int:
    word = (word ^ shift_right(word, 30)) * _FIRST
    word = (word ^ shift_right(word, 27)) * _SECOND
    return word ^ shift_right(word, 31)


@inline
def _absorb(state: State, word: int) -> State:
    high = _mix(state[0] ^ word) + state[1]
    return high, _mix(state[1] + high + _GOLDEN)


@inline
def _absorb_value(state: State, cell: int, text: Bytes, is_text: int, is_float: int) -> State:
    if is_float:  # so that -0.0 is 0.0, and a list's gaps are all alike
        return _absorb(state, -1 if np.isnan(bits_float(cell)) else float_bits(bits_float(cell) + 0.0))
    if not is_text:
        return _absorb(state, cell)
    at, end = start_of(cell), start_of(cell) + length_of(cell)
    state = _absorb(state, end - at)
    while at + 8 <= end:
        state, at = _absorb(state, load64(text, at)), at + 8
    rest = 0
    for byte in range(end - at):
        rest |= load8(text, at + byte) << (8 * byte)
    return _absorb(state, rest)


@on_demand
@kernel
def _hash_rows(
    values: IntGrid, present: BoolGrid, text: Bytes, items: Ints, forms: IntGrid, hashes: OutIntGrid
) -> None:
    for row in range(len(values)):
        state = (_GOLDEN, _FIRST)
        for column in range(len(forms)):
            cell = values[row, column] * present[row, column]
            is_text, is_float = forms[column, _IS_TEXT], forms[column, _IS_FLOAT]
            if forms[column, _IS_LIST]:
                state = _absorb(state, length_of(cell))
                for item in range(start_of(cell), start_of(cell) + length_of(cell)):
                    state = _absorb_value(state, items[item], text, is_text, is_float)
            else:
                state = _absorb_value(state, cell, text, is_text, is_float)
        hashes[row, 0], hashes[row, 1] = state
