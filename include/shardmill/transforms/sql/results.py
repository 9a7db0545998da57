"""The results of an expression as cells of the type that is stored."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.format.recipe import Formula
from shardmill.kernels import Bools, Ints
from shardmill.rows.arrow import Heaps, arrow_type, validity_of
from shardmill.rows.slices import length_of
from shardmill.rows.types import FLOAT32_MAX, ElementType, element_of
from shardmill.spec.columns import element_type, is_list

_FIRST_TIME, _END_OF_TIME = -62135596800 * 10**6, 253402300800 * 10**6
"""The years 1 to 9999, as in a source. DuckDB has far more, and infinities."""


def can_store(gives: str, wanted: str) -> bool:
    """Tell whether results of one type can be stored as another. A bool counts as 0 or 1."""
    old, new = element_of(gives), element_of(wanted)
    convertible = (old.is_number or old.is_bool) and new.is_number
    return gives == wanted or (convertible and is_list(gives) == is_list(wanted))


def stored_results(
    array: pa.Array, formula: Formula, length: int | None, heaps: Heaps
) -> tuple[Ints, Bools, Bools]:
    """Give the cells, which of them are present, and which do not fit their type.

    As in a source, NaN and the empty text are missing.
    """
    assert formula.gives
    array, wanted = array.cast(arrow_type(formula.gives)), element_of(formula.wanted or formula.gives)
    if not is_list(formula.gives):
        return _scalars(array, formula.gives, wanted, heaps)
    present, offsets = validity_of(array), np.frombuffer(array.offsets.buffers()[1], np.int64)
    offsets = offsets[array.offset : array.offset + len(array) + 1]
    items, filled, misfits = _scalars(array.values, element_type(formula.gives), wanted, heaps)
    if wanted.is_float:
        items = np.where(filled, items, np.array(np.nan).view(np.int64))
    else:  # only a list of floats can have a gap
        misfits = misfits | ~(validity_of(array.values) if wanted.is_text else filled)
    lists, before = heaps.add_lists(items, offsets), np.concatenate([[0], np.cumsum(misfits)])
    bad = np.diff(before[offsets]) > 0
    return lists, present, present & (bad | (length_of(lists) != length) if length else bad)


def _scalars(array: pa.Array, gives: str, wanted: ElementType, heaps: Heaps) -> tuple[Ints, Bools, Bools]:
    element, cells, present = element_of(gives), heaps.add(array, gives), validity_of(array)
    fits = np.ones(len(cells), np.bool_)
    if element.is_text:
        present &= length_of(cells) > 0
    elif element.is_time:
        fits = (cells >= _FIRST_TIME) & (cells < _END_OF_TIME)
    elif element.is_float:
        present &= ~np.isnan(cells.view(np.float64))
    if wanted.is_number:
        numbers = cells.view(np.float64) if element.is_float else cells
        with np.errstate(all="ignore"):
            cells, fits = _as_floats(numbers, wanted) if wanted.is_float else _as_integers(numbers, wanted)
    return cells, present, present & ~fits


def _as_floats(numbers: NDArray[np.number], wanted: ElementType) -> tuple[Ints, Bools]:
    floats = numbers.astype(np.float64, copy=False)
    too_large = (np.abs(floats) > FLOAT32_MAX) & np.isfinite(floats) & wanted.is_single_precision
    return floats.view(np.int64), ~too_large


def _as_integers(numbers: NDArray[np.number], wanted: ElementType) -> tuple[Ints, Bools]:
    integers = numbers.astype(wanted.dtype)
    in_range = numbers < 2.0**63 if numbers.dtype.kind == "f" else True  # where a cast could round into range
    return integers.astype(np.int64, copy=False), (integers == numbers) & in_range
