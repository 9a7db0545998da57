"""The elements of list cells. One cell can hold tens of millions, so nothing here copies them twice."""

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import Ints, OutInts, kernel
from shardmill.rows.slices import length_of, offsets_of, slice_at, start_of

ELEMENTS_AT_ONCE = 2**20
"""Enough to hide the Python around each run, and few enough that some arrays of them are small."""


def elements(items: Ints, lists: Ints) -> NDArray[np.int64]:
    """Copy the elements of some lists, end to end."""
    joined = np.empty(length_of(lists).sum(), np.int64)
    _copy_elements(items, np.ascontiguousarray(lists), joined)
    return joined


def in_runs(lists: Ints) -> tuple[list[Ints], Ints]:
    """Cut lists into pieces, and group those into runs of at most `ELEMENTS_AT_ONCE` elements.

    A piece is a slice of `items`, as a list is. Also returns the number of pieces before each list,
    and then their total.
    """
    offsets = offsets_of(lists)
    cuts = np.arange(ELEMENTS_AT_ONCE, offsets[-1], ELEMENTS_AT_ONCE)
    if not len(cuts):
        return [lists], np.arange(len(offsets))
    bounds = np.union1d(offsets, cuts)
    owners = np.searchsorted(offsets, bounds[:-1], "right") - 1
    starts = start_of(lists[owners]) + bounds[:-1] - offsets[owners]
    pieces = slice_at(starts, np.diff(bounds))
    return np.split(pieces, np.searchsorted(bounds, cuts)), np.searchsorted(bounds, offsets)


@kernel
def _copy_elements(items: Ints, lists: Ints, out: OutInts) -> None:
    end = 0
    for one in lists:
        start, length = start_of(one), length_of(one)
        for item in range(length):
            out[np.uint64(end + item)] = items[np.uint64(start + item)]
        end += length
