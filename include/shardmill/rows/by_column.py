"""Taking some columns out of rows, each as one run of cells, and putting them back."""

import numpy as np

from shardmill.kernels import BoolGrid, Bools, IntGrid, Ints, OutBoolGrid, OutIntGrid, kernel, on_demand
from shardmill.rows.rows import Rows

_TILE = 64
"""Rows that stay in the cache while their columns are visited one by one."""


def take_columns(rows: Rows, columns: Ints, chosen: Bools) -> IntGrid:
    """Give the cells by column and row, with 0 for a missing one and for all of a row that is not chosen."""
    cells = np.empty((len(columns), len(rows)), np.int64)
    _take(rows.values, rows.present, chosen, columns, cells)
    return cells


def put_columns(rows: Rows, columns: Ints, cells: IntGrid) -> None:
    """Overwrite some columns with cells by column and row, which are all present."""
    _put(cells, columns, rows.values, rows.present)


@on_demand
@kernel
def _take(values: IntGrid, present: BoolGrid, chosen: Bools, columns: Ints, cells: OutIntGrid) -> None:
    for start in range(0, len(values), _TILE):
        for i in range(len(columns)):
            column, out = np.uint64(columns[i]), cells[i]
            for at in range(start, min(start + _TILE, len(values))):
                row = np.uint64(at)
                out[row] = values[row, column] * (present[row, column] & chosen[row])


@on_demand
@kernel
def _put(cells: IntGrid, columns: Ints, values: OutIntGrid, present: OutBoolGrid) -> None:
    for row in range(len(values)):
        own, filled = values[row], present[row]
        for i in range(len(columns)):
            column = np.uint64(columns[i])
            own[column], filled[column] = cells[i, row], True
