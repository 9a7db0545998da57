"""The values of a packed shard, for its statistics. A value that a block's dictionary has comes only once.

It is for a shard that this process has just made, so nothing is checked.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.format.manifest import Shard
from shardmill.kernels import Bytes, Ints, OutInts, count_ones, inline, kernel, load8, trailing_zeros
from shardmill.rows.counted import Counted
from shardmill.rows.lists import ELEMENTS_AT_ONCE
from shardmill.shards.packed.column import (
    LIST,
    TEXT,
    Footer,
    Sections,
    bits_at,
    cell_of,
    end_if_filled,
    form_of,
    located,
    slice_entries,
)
from shardmill.shards.packed.records import ColumnIndex, key_hash
from shardmill.spec.columns import Column, is_list
from shardmill.spec.layouts import PACKED

_FIGURES = _LISTED, _ROWS, _SHORTEST, _LONGEST = range(4)


def counted_columns(
    shard: Shard, data: Bytes, index: bytes, columns: Sequence[Column]
) -> Iterator[Iterator[Counted]]:
    """Give each column's values: all at once, or those of lists in runs. Each run overwrites the last."""
    found = ColumnIndex(index, shard)
    ends = found.sizes.cumsum(dtype=np.int64).reshape(found.sizes.shape)
    places = {key: place for place, key in enumerate(found.keys.tolist())}
    rows = np.diff(found.marks["row"]).astype(np.int64)
    scratch = np.empty((2, shard.rows + 1), np.int64)
    for column in columns:
        own = ends[:, places[key_hash((PACKED + column.name).encode())]].copy()
        yield _runs(column, data, own, rows, scratch)


def _runs(column: Column, data: Bytes, ends: Ints, rows: Ints, scratch: OutInts) -> Iterator[Counted]:
    listed, form = is_list(column.type), form_of(column.type)
    scratch = np.empty((2, ELEMENTS_AT_ONCE), np.int64) if listed else scratch
    while len(ends):
        figures, (cells, weights) = np.array([0, 0, 2**62, 0]), scratch
        done = _count(data, ends, rows, form, column.holds_ids and not listed, cells, weights, figures)
        ends, rows, (count, present, shortest, longest) = ends[done:], rows[done:], figures.tolist()
        if not done:
            scratch = np.empty((2, 2 * len(cells)), np.int64)
        elif present:
            yield Counted(
                cells[:count], weights[:count], data, present, (shortest, longest) if listed else None
            )


@kernel
def _count(
    data: Bytes,
    ends: Ints,
    rows: Ints,
    form: int,
    zero_is_missing: bool,
    cells: OutInts,
    weights: OutInts,
    figures: OutInts,
) -> int:
    """List the values of a column that ends at these places, for as many blocks as fit. Returns how many."""
    count = np.uint64(0)
    for block in range(len(ends)):
        if not end_if_filled(data, ends[block]):
            continue
        footer, sections = located(data, ends[block], rows[block])
        if np.int64(count) + footer.entries >= len(cells):
            return block
        gap_bits = 0 if form & LIST else footer.missing_bits
        # Numbers of so few bits that some must repeat are their own codes.
        is_narrow = (
            not form & TEXT
            and footer.entries == footer.elements
            and footer.entries >> min(footer.value_bits, 62) > 0
        )
        size = 1 << footer.value_bits if is_narrow else footer.entries
        own_cells, own = cells[count:][:size], weights[count:][:size]
        if is_narrow:
            _weigh(data, sections.values, footer.value_bits, footer.elements, sections.missing, gap_bits, own)
        elif footer.entries < footer.elements:
            _weigh(data, sections.codes, footer.code_bits, footer.elements, sections.missing, gap_bits, own)
        else:
            own[:] = 1
            for entry in range(size if gap_bits else 0):
                own[entry] -= bits_at(data, sections.missing, entry, 1)
        if form & TEXT:
            slice_entries(data, footer, sections, own_cells)
        else:
            for entry in range(size):
                own_cells[entry] = (
                    entry if is_narrow else bits_at(data, sections.values, entry, footer.value_bits)
                )
            for entry in range(size):  # on its own, this loop becomes vector instructions
                own_cells[entry] = cell_of(footer.base + own_cells[entry], form)
        total = unused = 0
        for entry in range(size):
            own[entry] *= (own_cells[entry] != 0) | (not zero_is_missing)
            total, unused = total + own[entry], unused + (own[entry] == 0)
        count += _without_unused(own_cells, own) if unused else np.uint64(size)
        figures[_LISTED] = count
        figures[_ROWS] += _measure_lists(data, footer, sections, figures) if form & LIST else total
    return len(ends)


@inline
def _weigh(
    data: Bytes, codes: int, bits: int, count: int, gaps: int, gap_bits: int, weights: OutInts
) -> None:
    """Count how often each code occurs outside the gaps, which all have the same one."""
    weights[:] = 0
    for at in range(count):
        weights[np.uint64(bits_at(data, codes, at, bits))] += 1
    missing = gap = 0
    for byte in range((count + 7) >> 3 if gap_bits else 0):
        flags = load8(data, (gaps >> 3) + byte)
        missing, gap = missing + count_ones(flags), 8 * byte + trailing_zeros(flags) if flags else gap
    weights[np.uint64(bits_at(data, codes, gap, bits))] -= missing


@inline
def _without_unused(cells: OutInts, weights: OutInts) -> np.uint64:
    """Move the cells that have any weight to the front, and return how many they are."""
    kept = np.uint64(0)
    for at in range(len(cells)):
        cells[kept], weights[kept], kept = cells[at], weights[at], kept + np.uint64(weights[at] != 0)
    return kept


@inline
def _measure_lists(data: Bytes, footer: Footer, sections: Sections, figures: OutInts) -> int:
    """Note the shortest and the longest of a block's lists, and count those that are not missing."""
    present = start = 0
    for row in range(footer.rows):
        stop = bits_at(data, sections.ends, row, footer.end_bits)
        if not bits_at(data, sections.missing, row, footer.missing_bits):
            figures[_SHORTEST] = min(figures[_SHORTEST], stop - start)
            figures[_LONGEST] = max(figures[_LONGEST], stop - start)
            present += 1
        start = stop
    return present
