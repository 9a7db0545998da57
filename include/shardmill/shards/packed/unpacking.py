"""Decoding any rows of packed blocks, straight into their places in the arrays that are wanted.

The kernels check every count, code and offset that they take from a block before they follow it. The one
for numbers is small, since a first batch may have to wait for it to be compiled.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import FormatError
from shardmill.kernels import (
    Bytes,
    IntGrid,
    Ints,
    OutBytes,
    copy16,
    inline,
    kernel,
    load32,
    on_demand,
    store8,
    store32,
    store64,
)
from shardmill.rows.recycler import fresh
from shardmill.rows.rows import Rows
from shardmill.rows.slices import LONGEST
from shardmill.rows.types import element_of, is_sliced
from shardmill.shards.packed import spans
from shardmill.shards.packed.column import (
    DAMAGED,
    Footer,
    Sections,
    bits_at,
    cell_of,
    end_if_filled,
    entry_of,
    form_of,
    located,
)
from shardmill.shards.packed.spans import FIELDS, FLAG, FORM, SIZE, SLOT, SOURCE, STAGED, START, WIDTH
from shardmill.shards.packed.texts_and_lists import unpack_slices

Array = NDArray[Any]

_COUNTED = np.arange(spans.TILE)
_SHORTEST_RUN = 16
_FEW, _FAR = 7, 256
"""Places lie close together if this many follow each other, and a row is shorter than this many bytes."""
_PART = 64
"""A few lines are prefetched for every this many rows. All at once would keep the processor waiting."""
_UNFLAGGED = -1


class Block(NamedTuple):
    """Some columns of a block, whose checksums have been checked."""

    data: Bytes
    ends: Ints
    """Where in `data` each column ends, or 0 if its shard is older than it."""
    rows: int


class Unpacker:
    """Knows where some columns go: numbers into matrices of their own type, and any others into `Rows`."""

    def __init__(
        self,
        types: Sequence[str],
        matrices: Sequence[Sequence[int]],
        flagged: Sequence[bool],
        cells: Sequence[int],
    ) -> None:
        """`matrices` and `cells` list places in `types`, which describes the columns of every `Block`.

        `flagged` says of each matrix whether it matters where its gaps are.
        """
        self.flagged = [*flagged, True] if cells else list(flagged)
        self.cell_types = tuple(types[column] for column in cells)
        self.shapes = [(len(one), np.dtype(element_of(types[one[0]]).dtype)) for one in matrices]
        """The width and type of each matrix, and then of the cells if there are any."""
        self.shapes += [(len(cells), np.dtype(np.int64))] if cells else []
        targets, groups = [], []
        for group, (columns, (width, dtype)) in enumerate(zip([*matrices, cells], self.shapes, strict=False)):
            for place, column in enumerate(columns):
                size = dtype.itemsize
                start, slot = place * size, place * size % spans.CACHE_LINE
                run = min(width * size - (start - slot), spans.CACHE_LINE)
                if run < _SHORTEST_RUN or group == len(matrices):
                    run = 0
                targets.append((column, form_of(types[column]), start, place, width, size, run, slot))
                groups.append(group)
        self.targets = np.array(targets, np.int64).reshape(-1, len(FIELDS))
        self.groups = np.array(groups, np.int64)
        self.is_sliced = np.array([is_sliced(types[target[SOURCE]]) for target in targets], np.bool_)


class Unpacked:
    """Room for some rows, which `add` fills from any blocks in any order.

    There is one spare place after them, for rows that are not wanted.
    """

    def __init__(self, unpacker: Unpacker, count: int, lend: Callable[[int], OutBytes] = fresh) -> None:
        self._unpacker, self._count, self._lend = unpacker, count, lend
        self._starts, self._first_flags = [0], [0]
        for (width, dtype), flagged in zip(unpacker.shapes, unpacker.flagged, strict=True):
            size = (count + 1) * width * dtype.itemsize
            self._starts.append(self._starts[-1] + size + -size % spans.CACHE_LINE)
            self._first_flags.append(self._first_flags[-1] + ((count + 1) * width if flagged else 0))
        self._out, self._gaps = lend(self._starts[-1]), np.zeros(self._first_flags[-1], np.uint8)
        targets = unpacker.targets.copy()
        targets[:, START] += np.take(self._starts, unpacker.groups)
        targets[:, FLAG] += np.take(self._first_flags, unpacker.groups)
        targets[~np.array(unpacker.flagged, np.bool_)[unpacker.groups], FLAG] = _UNFLAGGED
        self._numbers, self._sliced = targets[~unpacker.is_sliced], targets[unpacker.is_sliced]
        self._has_gaps, self._work = False, np.empty(spans.WORK_BYTES, np.uint8)
        self._text, self._items = np.empty(0, np.uint8), np.empty(0, np.int64)
        self._text_size = self._item_count = self._added = 0

    def add(self, block: Block, rows: Ints, places: Ints) -> None:
        """Decode these rows of a block into these places."""
        common = (*block, rows, places, self._out, self._gaps)
        found = _numbers(*common, self._numbers, self._work) if len(self._numbers) else 0
        self._has_gaps |= found > 0
        self._added += len(rows)
        while len(self._sliced) and found != DAMAGED:
            heaps = (self._text, self._text_size, self._items, self._item_count)
            found, items = unpack_slices(*common, self._sliced, self._work, *heaps)
            if 0 <= found <= len(self._text) and items <= len(self._items):
                self._text_size, self._item_count = found, items
                return
            # No block that is written holds more than LONGEST.
            if found == DAMAGED or max(found - self._text_size, items - self._item_count) > LONGEST:
                found = DAMAGED
                break
            self._text = self._with_room(self._text, self._text_size, found)
            self._items = self._with_room(self._items, self._item_count, items)
        if found == DAMAGED:
            raise FormatError("a block does not fit this dataset's columns")

    def _with_room(self, heap: Array, used: int, needed: int) -> Array:
        """Grow a heap, for what is needed so far and for as much in each row to come."""
        if needed <= len(heap):
            return heap
        to_come = min(needed * max(self._count - self._added, 0) // self._added, 2**26)
        size = max(needed + to_come * 5 // 4, 2 * len(heap))
        larger = self._lend(size * heap.itemsize).view(heap.dtype)
        larger[:used] = heap[:used]
        return larger

    def matrices(self) -> list[tuple[Array, Array | None]]:
        """Give each matrix, with 0 in its gaps. One that is flagged and has gaps comes with flags."""
        found = []
        for group in range(len(self._unpacker.shapes) - bool(self._unpacker.cell_types)):
            gaps = self._flags(group) if self._has_gaps and self._unpacker.flagged[group] else None
            found.append((self._values(group), gaps if gaps is not None and gaps.any() else None))
        return found

    def cells(self) -> Rows:
        """Give the columns that were wanted as `Rows`."""
        if not (types := self._unpacker.cell_types):
            return Rows((), np.empty((self._count, 0), np.int64), np.empty((self._count, 0), np.bool_))
        last = len(self._unpacker.shapes) - 1
        heaps = self._text[: self._text_size], self._items[: self._item_count]
        return Rows(types, self._values(last), ~self._flags(last), *heaps)

    def _values(self, group: int) -> Array:
        width, dtype = self._unpacker.shapes[group]
        return np.ndarray((self._count, width), dtype, self._out, self._starts[group])

    def _flags(self, group: int) -> Array:
        width, _ = self._unpacker.shapes[group]
        return np.ndarray((self._count, width), np.bool_, self._gaps, self._first_flags[group])


@on_demand
@kernel
def _numbers(
    data: Bytes,
    ends: Ints,
    count: int,
    rows: Ints,
    places: Ints,
    out: OutBytes,
    gaps: OutBytes,
    targets: IntGrid,
    work: OutBytes,
) -> int:
    """Decode columns of numbers. Returns 1 if one may have a gap, and otherwise 0 or `DAMAGED`."""
    found, staging = 0, work[spans.STAGING_AT :]
    for first in range(0, len(rows), spans.TILE):
        tile, own = rows[first : first + spans.TILE], places[first : first + spans.TILE]
        span, are_neighbours = spans.span_of(tile), len(own) > _FEW and own[_FEW] - own[0] == _FEW
        for target in range(len(targets)):
            lines = spans.look_ahead(data, ends, count, targets, target, span, work)
            end, form = end_if_filled(data, ends[targets[target, SOURCE]]), targets[target, FORM]
            start, flag = targets[target, START], targets[target, FLAG]
            width, size = targets[target, WIDTH], targets[target, SIZE]
            # Rows that lie far apart can evict each other, so a run of columns is first put together.
            staged = 0 if are_neighbours and width * size < _FAR else targets[target, STAGED]
            slot = targets[target, SLOT]
            to, origin, step, where = (
                (staging, slot, spans.CACHE_LINE, _COUNTED) if staged else (out, start, width * size, own)
            )
            footer, column = located(data, end, count)
            if end:
                if column.missing < 0 or footer.elements != count:
                    return DAMAGED
                is_picked = size == 4 or (size == 8 and not form)
                is_picked = is_picked and spans.unpack_span(data, end, footer, column, span, work, False)
                if is_picked and not _has_sound_codes(work, span, footer):
                    return DAMAGED
                share, line = lines * _PART // len(tile) + 1, 0
                for part in range(0, len(tile), _PART):
                    spans.prefetch_lines(data, work, line, min(line + share, lines))
                    some, theirs, line = tile[part : part + _PART], where[part : part + _PART], line + share
                    # The sizes are constants here, so that each gets a loop with no test of it.
                    if not is_picked:
                        if not _fill(data, footer, column, some, theirs, to, origin, step, size, form):
                            return DAMAGED
                    elif size == 4:
                        _pick(work, span, footer, some, theirs, to, origin, step, 4)
                    else:
                        _pick(work, span, footer, some, theirs, to, origin, step, 8)
            if footer.missing_bits or not end:
                found = 1
                for gap in range(_list_gaps(data, footer, column, tile, work)):
                    at = load32(work, 4 * gap)
                    _store(to, origin + where[at] * step, size, form, 0)
                    if flag != _UNFLAGGED:
                        store8(gaps, flag + own[at] * width, 1)
            if staged == slot + size:
                _copy_runs(staging, staged, out, start - slot, width * size, own)
    return found


@inline
def _list_gaps(data: Bytes, footer: Footer, column: Sections, rows: Ints, work: OutBytes) -> int:
    """List which of some rows are missing, and count them. With no branch, since nothing foretells a gap."""
    count = 0
    for at in range(len(rows)):
        store32(work, 4 * count, at)
        count += bits_at(data, column.missing, rows[at], 1) if footer.rows else 1
    return count


@inline
def _fill(
    data: Bytes,
    footer: Footer,
    column: Sections,
    rows: Ints,
    places: Ints,
    out: OutBytes,
    start: int,
    step: int,
    size: int,
    form: int,
) -> bool:
    """Decode some rows of a column of numbers. Returns whether all their codes are in its dictionary."""
    for at in range(len(rows)):
        entry = entry_of(data, footer, column, rows[at])
        if entry >= footer.entries:
            return False
        number = footer.base + bits_at(data, column.values, entry, footer.value_bits)
        _store(out, start + places[at] * step, size, form, number)
    return True


@inline
def _has_sound_codes(work: OutBytes, span: tuple[int, int], footer: Footer) -> bool:
    """Tell whether all the codes of an unpacked span, if it has any, are in its dictionary."""
    if footer.entries == footer.elements:
        return True
    greatest = np.uint32(0)  # in a loop of its own, which vector instructions can do
    for row in range(span[1] - span[0]):
        greatest = max(greatest, np.uint32(load32(work, spans.GROUP_BYTES + 4 * row)))
    return bool(greatest < footer.entries)


@inline
def _pick(
    work: OutBytes,
    span: tuple[int, int],
    footer: Footer,
    rows: Ints,
    places: Ints,
    out: OutBytes,
    start: int,
    step: int,
    size: int,
) -> None:
    """Do as `_fill` does, with a span that `spans.unpack_span` has unpacked and whose codes are sound."""
    origin = spans.GROUP_BYTES - 4 * span[0]
    if footer.entries == footer.elements:
        for at in range(len(rows)):
            number = footer.base + load32(work, origin + 4 * rows[at])
            _store(out, start + places[at] * step, size, 0, number)
        return
    for at in range(len(rows)):
        number = footer.base + load32(work, spans.DICTIONARY_AT + 4 * load32(work, origin + 4 * rows[at]))
        _store(out, start + places[at] * step, size, 0, number)


@inline
def _copy_runs(staging: OutBytes, size: int, out: OutBytes, start: int, step: int, places: Ints) -> None:
    last = size - _SHORTEST_RUN
    for at in range(len(places)):
        for piece in range(0, spans.CACHE_LINE, _SHORTEST_RUN):
            offset = min(piece, last)
            copy16(out, start + places[at] * step + offset, staging, at * spans.CACHE_LINE + offset)


@inline
def _store(out: OutBytes, at: int, size: int, form: int, number: int) -> None:
    if size == 4:
        store32(out, at, number)
    elif size == 8:
        store64(out, at, cell_of(number, form))
    else:
        store8(out, at, number & 1)
