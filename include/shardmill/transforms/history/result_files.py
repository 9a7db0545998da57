"""Results on their way from the reducer, which has them by key, to the workers that have their rows.

A piece holds arrays after their sizes: the numbers of some rows, and then the `Cells` of each window.
The lists of one key share their elements, so a piece is smaller than its rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.catalog.folder import Folder
from shardmill.format.events import Block
from shardmill.kernels import Bytes, Ints, OutInts, kernel, on_demand
from shardmill.rounds.slices import read_piece
from shardmill.rows.rows import relocate
from shardmill.rows.slices import length_of, slice_at, start_of
from shardmill.transforms.history.aggregates import NO_ITEMS, Cells
from shardmill.transforms.history.streams import NO_TEXT, Stream, Window

_DTYPES = (np.int64, np.bool_, np.int64, np.uint8)
"""Those of the arrays in `Cells`."""


def as_piece(stream: Stream, rows: Ints, results: Sequence[Cells]) -> list[NDArray[Any]]:
    """Give the arrays of a piece that has each window's results for some rows."""
    arrays: list[NDArray[Any]] = [rows.astype(np.int32)]
    for window, cells in zip(stream.windows, results, strict=True):
        arrays += _with_own_heaps(cells, window.agg == "list", window.has_text)
    return [np.array([len(one) for one in arrays], np.int64), *arrays]


def read_group(folder: Folder, stream: Stream, block: Block) -> list[Cells]:
    """Give each window's results, in the order of the rows of a block's group."""
    rows, found = [], []
    for data in folder.overlapped(lambda piece: read_piece(folder, piece), block.pieces):
        own, *arrays = _arrays(data, [np.int32, *_DTYPES * len(stream.windows)])
        rows.append(own.astype(np.int64))
        found.append([Cells(*arrays[at : at + len(_DTYPES)]) for at in range(0, len(arrays), len(_DTYPES))])
    return [
        in_rows(window, block.in_group, rows, [one[at] for one in found])
        for at, window in enumerate(stream.windows)
    ]


def in_rows(window: Window, count: int, rows: Sequence[Ints], parts: Sequence[Cells]) -> Cells:
    """Put some parts of a window's results at their rows. Any other row has no history."""
    values, present = np.zeros(count, np.int64), np.full(count, window.agg in ("count", "sum"))
    is_list, is_text = window.agg == "list", window.has_text
    items, item_count, text_size = [NO_ITEMS], 0, 0
    for own, part in zip(rows, parts, strict=True):
        shift = item_count if is_list else text_size * is_text
        values[own], present[own] = part.values + slice_at(shift, 0) if shift else part.values, part.present
        items.append(part.items + slice_at(text_size, 0) if is_text else part.items)
        item_count, text_size = item_count + len(part.items), text_size + len(part.text)
    return Cells(values, present, np.concatenate(items), np.concatenate([NO_TEXT, *(p.text for p in parts)]))


def _with_own_heaps(cells: Cells, is_list: bool, is_text: bool) -> Cells:
    """Keep only the elements and the text that some cells use. Their `values` are overwritten."""
    items = NO_ITEMS
    if is_list:
        items = np.empty(min(len(cells.items), length_of(cells.values).sum()), np.int64)
        items = items[: _copy_once(cells.items, cells.values, items)]
    text = relocate(cells.text, items if is_list else cells.values, 0) if is_text else NO_TEXT
    return Cells(cells.values, cells.present, items, text)


def _arrays(data: Bytes, dtypes: Sequence[type]) -> list[NDArray[Any]]:
    arrays, at = list[NDArray[Any]](), 8 * len(dtypes)
    for dtype, count in zip(dtypes, data[:at].view(np.int64).tolist(), strict=True):
        arrays.append(np.frombuffer(data, dtype, count, at))
        at += -(-arrays[-1].nbytes // 8) * 8
    return arrays


@on_demand
@kernel
def _copy_once(items: Ints, lists: OutInts, out: OutInts) -> int:
    """Copy each element that some sliding lists have, and point them at the copies. Returns how many."""
    size = copied = 0
    for i in range(len(lists)):
        start, length = start_of(lists[i]), length_of(lists[i])
        first = max(start, copied)
        copied = start + length
        for at in range(copied - first):
            out[np.uint64(size + at)] = items[np.uint64(first + at)]
        size += copied - first
        lists[i] = slice_at(size - length, length)
    return size
