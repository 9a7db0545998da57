"""A grid of cells in as few whole bytes as each column needs, which is nearly as fast as copying it."""

import numpy as np

from shardmill.kernels import (
    BoolGrid,
    Bools,
    Bytes,
    IntGrid,
    OutBytes,
    OutIntGrid,
    as_bytes,
    bits_float,
    float_bits,
    kernel,
    leading_zeros,
    load64,
    on_demand,
    shift_right,
    store64,
    trailing_zeros,
)

# What is stored of each column ahead of the rows: the bits that are set in all its cells, the lowest bit in
# which any differ, the bytes that hold those from there up, and a mask of so many bytes.
_LINES = _COMMON, _SHIFT, _WIDTH, _MASK = range(4)
_SPARE = 8
"""Cells are written and read as whole words."""


def narrowed(cells: OutIntGrid, present: BoolGrid | None = None, singles: Bools | None = None) -> Bytes:
    """Lay out the cells that are present. The columns marked as `singles` are first rounded to float32."""
    columns = cells.shape[1]
    present = np.ones(cells.shape, np.bool_) if present is None else present
    forms = np.empty((len(_LINES), columns), np.int64)
    _find_forms(cells, present, np.zeros(columns, np.bool_) if singles is None else singles, forms)
    data = np.empty(forms.nbytes + len(cells) * int(forms[_WIDTH].sum()) + _SPARE, np.uint8)
    data[: forms.nbytes], data[-_SPARE:] = as_bytes(forms.tobytes()), 0
    _narrow(cells, forms, data[forms.nbytes :])
    return data


def widened(data: Bytes, rows: int, columns: int) -> OutIntGrid:
    """Undo `narrowed`. Nothing is checked, so the bytes must be known to be whole."""
    forms = data[: 8 * len(_LINES) * columns].copy().view(np.int64).reshape(len(_LINES), columns)
    cells = np.empty((rows, columns), np.int64)
    _widen(data[forms.nbytes :], forms, cells)
    return cells


@on_demand
@kernel
def _find_forms(cells: OutIntGrid, present: BoolGrid, singles: Bools, forms: OutIntGrid) -> None:
    in_all, in_any = forms[_COMMON], forms[_MASK]
    in_all[:], in_any[:] = -1, 0
    for row in range(len(cells)):
        own, here = cells[row], present[row]
        for column in range(len(singles)):
            rounded = float_bits(np.float64(np.float32(bits_float(own[column]))))
            own[column] = cell = rounded if singles[column] else own[column]
            in_all[column] &= cell if here[column] else -1
            in_any[column] |= cell if here[column] else 0
    for column in range(len(singles)):
        varying = in_any[column] & ~in_all[column]
        shift = trailing_zeros(varying) & 63
        width = (71 - leading_zeros(varying) - shift) // 8
        forms[_SHIFT, column], forms[_WIDTH, column] = shift, width
        forms[_MASK, column] = ~(-1 << 4 * width << 4 * width)  # in two steps, since 64 is no valid shift


@on_demand
@kernel
def _narrow(cells: IntGrid, forms: IntGrid, data: OutBytes) -> None:
    shifts, widths, at = forms[_SHIFT], forms[_WIDTH], 0
    for row in range(len(cells)):
        own = cells[row]
        for column in range(len(widths)):
            store64(data, at, shift_right(own[column], shifts[column]))
            at += widths[column]


@on_demand
@kernel
def _widen(data: Bytes, forms: IntGrid, cells: OutIntGrid) -> None:
    common, shifts, widths, masks, at = forms[_COMMON], forms[_SHIFT], forms[_WIDTH], forms[_MASK], 0
    for row in range(len(cells)):
        own = cells[row]
        for column in range(len(widths)):
            own[column] = common[column] | (load64(data, at) & masks[column]) << shifts[column]
            at += widths[column]
