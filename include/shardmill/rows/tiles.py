"""Laying some columns of a few rows end to end, for a loop that the compiler can vectorise, and back."""

import numpy as np

from shardmill.kernels import BoolGrid, IntGrid, Ints, OutBoolGrid, OutIntGrid, OutInts, inline, load_flag


@inline
def gather_cells(cells: IntGrid, present: BoolGrid, rows: range, places: Ints, out: OutInts) -> int:
    """Copy cells row by row, with 0 for a missing one. Returns how many."""
    at = np.uint64(0)
    for row in rows:
        own, here = cells[row], present[row]
        for place in places:
            out[at] = own[np.uint64(place)] * load_flag(here, place)
            at += np.uint64(1)
    return int(np.int64(at))


@inline
def scatter_cells(new: Ints, rows: range, places: Ints, cells: OutIntGrid, present: OutBoolGrid) -> None:
    """Overwrite the cells that `gather_cells` copied. They all become present."""
    at = np.uint64(0)
    for row in rows:
        own, here = cells[row], present[row]
        for place in places:
            own[np.uint64(place)], here[np.uint64(place)] = new[at], True
            at += np.uint64(1)
