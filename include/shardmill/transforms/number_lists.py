"""Reading cells that hold lists of numbers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import Bytes, Ints, OutInts, inline, kernel, load8
from shardmill.rows.arrow import Heaps
from shardmill.rows.rows import trimmed
from shardmill.rows.slices import length_of, slice_at
from shardmill.sources import kinds
from shardmill.sources.text.cells import AS_FLOAT, AS_INTEGER, CellRule, parser_for
from shardmill.sources.text.dates import COMMA, SPACE
from shardmill.spec.columns import Column

_N, _P, _OPENING, _CLOSING, _QUOTE = b'np()"'
_BRACKETS = tuple(int.from_bytes(pair) for pair in (b"[]", b"{}", b"()"))
_PARSED_AT_ONCE = 2**17
"""Parsing takes several arrays per element, and one cell can hold tens of millions."""


class CellValues(NamedTuple):
    """What some cells' text was turned into."""

    values: Ints
    good: NDArray[np.bool_]
    """Which cells have a value."""
    sizes: NDArray[np.int32] | None = None
    """For lists of floats: the `kinds.SIZES` of each one's elements."""


def number_lists(type_: str, text: Bytes, cells: Ints, heaps: Heaps) -> CellValues:
    """Read cells as lists of numbers of this type."""
    elements = np.empty((length_of(cells) + 1).sum(), np.int64)
    offsets = np.zeros(len(cells) + 1, np.int64)
    _split_lists(text, cells, elements, offsets)
    return parsed_lists(type_, text, elements[: offsets[-1]], offsets, heaps)


def parsed_lists(
    type_: str, text: Bytes, elements: Ints, offsets: Ints, heaps: Heaps, decimal: str = "."
) -> CellValues:
    """Read lists whose elements are cut out already. Those slices of text are overwritten."""
    good = np.ones(len(offsets) - 1, np.bool_)
    parser = parser_for((CellRule(0, AS_INTEGER if type_ == "int64" else AS_FLOAT, decimal),))
    refused = kinds.impossible(Column(name="", type=type_)) | kinds.MISSING | kinds.BLANK
    if type_ == "int64":
        refused |= kinds.MARKER
    sizes = None if type_ == "int64" else np.zeros(len(good), np.int32)
    for first in range(0, len(elements), _PARSED_AT_ONCE):
        some = elements[first : first + _PARSED_AT_ONCE, None]
        values, found = parser.parse(text, some)
        values.view(np.float64)[(found & kinds.MARKER) != 0] = np.nan
        some[:] = values  # each element's value takes the place of its slice of the text
        good[np.searchsorted(offsets, first + np.flatnonzero(found & refused), "right") - 1] = False
        if sizes is not None:
            kinds.add_sizes(sizes, offsets - first, found[:, 0])
    return CellValues(heaps.add_lists(elements, offsets), good, sizes)


@inline
def _unwrapped(text: Bytes, start: int, end: int) -> int:
    """Give the number in an element. NumPy 2 writes `np.float32(0.5)`, and BigQuery's JSON `"7"`."""
    last = load8(text, end - 1) if start < end else 0
    if last == _CLOSING or last == _QUOTE:
        first, _ = trimmed(text, slice_at(start, end - start))
        if first + 2 < end and last == _QUOTE and load8(text, first) == _QUOTE:
            start, end = first + 1, end - 1
        elif first + 3 < end and load8(text, first) == _N and load8(text, first + 1) == _P:
            while first < end - 2 and load8(text, first) != _OPENING:
                first += 1
            if last == _CLOSING and load8(text, first) == _OPENING:
                start, end = first + 1, end - 1
    return slice_at(start, end - start)  # type: ignore[no-any-return]


@kernel
def _split_lists(text: Bytes, cells: Ints, elements: OutInts, offsets: OutInts) -> None:
    """Cut each cell into elements, at commas or else at spaces. Brackets around them are optional."""
    count = 0
    for i in range(len(cells)):
        start, end = trimmed(text, cells[i])
        if end - start >= 2 and ((load8(text, start) << 8) | load8(text, end - 1)) in _BRACKETS:
            start, end = trimmed(text, slice_at(start + 1, end - start - 2))
        commas = False
        for at in range(start, end):
            commas |= load8(text, at) == COMMA
        for at in range(start, end + (start < end)):
            if at == end or (load8(text, at) == COMMA if commas else load8(text, at) <= SPACE):
                if commas or at > start:
                    elements[count] = _unwrapped(text, start, at)
                    count += 1
                start = at + 1
        offsets[i + 1] = count
