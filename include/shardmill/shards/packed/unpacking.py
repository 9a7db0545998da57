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
    OutInts,
    append,
    copy16,
    inline,
    kernel,
    load32,
    load64,
    on_demand,
    outlined,
    prefetch,
    store8,
    store32,
    store64,
)
from shardmill.rows.recycler import fresh
from shardmill.rows.rows import Rows
from shardmill.rows.slices import LONGEST, length_of, slice_at, start_of
from shardmill.rows.types import element_of, is_sliced
from shardmill.shards.packed.footer import FOOTER, LIST, TEXT, Footer, form_of
from shardmill.shards.packed.groups import GROUP_BYTES, OVERRUN, WIDEST, unpack_groups
from shardmill.shards.packed.sections import (
    Sections,
    bits_at,
    cell_of,
    end_if_filled,
    is_whole,
    located,
    text_end,
)

Array = NDArray[Any]

# The fields of a target. A column's value for place `p` goes to byte `START + p * WIDTH * SIZE` of the
# output, and its flag to `FLAG + p * WIDTH`. SOURCE is its place in `Block.ends`. If it is in a *run* of
# neighbouring columns, STAGED is the run's size in bytes, and SLOT is its own offset in that.
_FIELDS = _SOURCE, _FORM, _START, _FLAG, _WIDTH, _SIZE, _STAGED, _SLOT = range(8)
_CACHE_LINE = 64
_TILE = 1024
"""Rows whose output stays in the cache while their columns are decoded one by one."""
_COUNTED = np.arange(_TILE)
_SHORTEST_RUN = 16
_FEW, _FAR = 7, 256
"""Places lie close together if this many follow each other, and a row is shorter than this many bytes."""
_AHEAD = 2
"""Columns."""
_PART = 64
"""A few lines are prefetched for every this many rows. All at once would keep the processor waiting."""
_SPARSEST = 16
"""Prefetching and unpacking a whole span of rows pay if one in this many is wanted."""
_MOST_UNPACKED = _SPARSEST * _TILE
_DICTIONARY_AT = 4 * _MOST_UNPACKED + 3 * GROUP_BYTES
_STAGING_AT, _STAGING_BYTES = 2 * _DICTIONARY_AT, _TILE * _CACHE_LINE
_LINES_AT, _MOST_LINES = _STAGING_AT + _STAGING_BYTES, 1024
"""Working memory has a span, as many entries, a tile's runs or texts, and the cache lines to prefetch."""
_LEAST_SPAN = 256
"""What a dictionary costs, as rows of a span."""
_DAMAGED = _UNFLAGGED = -1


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
                start, slot = place * size, place * size % _CACHE_LINE
                run = min(width * size - (start - slot), _CACHE_LINE)
                if run < _SHORTEST_RUN or group == len(matrices):
                    run = 0
                targets.append((column, form_of(types[column]), start, place, width, size, run, slot))
                groups.append(group)
        self.targets = np.array(targets, np.int64).reshape(-1, len(_FIELDS))
        self.groups = np.array(groups, np.int64)
        self.is_sliced = np.array([is_sliced(types[target[_SOURCE]]) for target in targets], np.bool_)


class Unpacked:
    """Room for some rows, which `add` fills from any blocks in any order.

    There is one spare place after them, for rows that are not wanted.
    """

    def __init__(self, unpacker: Unpacker, count: int, lend: Callable[[int], OutBytes] = fresh) -> None:
        self._unpacker, self._count, self._lend = unpacker, count, lend
        self._starts, self._first_flags = [0], [0]
        for (width, dtype), flagged in zip(unpacker.shapes, unpacker.flagged, strict=True):
            size = (count + 1) * width * dtype.itemsize
            self._starts.append(self._starts[-1] + size + -size % _CACHE_LINE)
            self._first_flags.append(self._first_flags[-1] + ((count + 1) * width if flagged else 0))
        self._out, self._gaps = lend(self._starts[-1]), np.zeros(self._first_flags[-1], np.uint8)
        targets = unpacker.targets.copy()
        targets[:, _START] += np.take(self._starts, unpacker.groups)
        targets[:, _FLAG] += np.take(self._first_flags, unpacker.groups)
        targets[~np.array(unpacker.flagged, np.bool_)[unpacker.groups], _FLAG] = _UNFLAGGED
        self._numbers, self._sliced = targets[~unpacker.is_sliced], targets[unpacker.is_sliced]
        self._has_gaps, self._work = False, np.empty(_LINES_AT + 8 * _MOST_LINES, np.uint8)
        self._text, self._items = np.empty(0, np.uint8), np.empty(0, np.int64)
        self._text_size = self._item_count = self._added = 0

    def add(self, block: Block, rows: Ints, places: Ints) -> None:
        """Decode these rows of a block into these places."""
        common = (*block, rows, places, self._out, self._gaps)
        found = _numbers(*common, self._numbers, self._work) if len(self._numbers) else 0
        self._has_gaps |= found > 0
        self._added += len(rows)
        while len(self._sliced) and found != _DAMAGED:
            heaps = (self._text, self._text_size, self._items, self._item_count)
            found, items = _slices(*common, self._sliced, self._work, *heaps)
            if 0 <= found <= len(self._text) and items <= len(self._items):
                self._text_size, self._item_count = found, items
                return
            # No block that is written holds more than LONGEST.
            if found == _DAMAGED or max(found - self._text_size, items - self._item_count) > LONGEST:
                found = _DAMAGED
                break
            self._text = self._with_room(self._text, self._text_size, found)
            self._items = self._with_room(self._items, self._item_count, items)
        if found == _DAMAGED:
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


@inline
def _span(rows: Ints) -> tuple[int, int]:
    """Find the first of some rows and the one after the last, or no span if they are few for its length."""
    low = high = rows[0] if len(rows) else 0
    for at in range(len(rows)):
        low, high = min(low, rows[at]), max(high, rows[at])
    return (low, high + 1) if len(rows) * _SPARSEST > max(high - low, _LEAST_SPAN) else (0, 0)


@outlined
def _look_ahead(
    data: Bytes, ends: Ints, count: int, targets: IntGrid, target: int, span: tuple[int, int], work: OutBytes
) -> int:
    """List the cache lines that a coming column needs for a span of rows. Returns how many there are.

    A lane's block has long left the cache, and its rows come in no order that the processor could foresee.
    """
    (low, high), lines = span, 0
    for ahead in range(target + 2 * _AHEAD if target else 0, min(target + 2 * _AHEAD + 1, len(targets))):
        prefetch(data, ends[targets[ahead, _SOURCE]] - FOOTER, FOOTER)
    for ahead in range(
        target + _AHEAD if target else 0, min(target + _AHEAD + 1, len(targets)) if high else 0
    ):
        end = ends[targets[ahead, _SOURCE]]
        footer, column = located(data, end, count)
        if column.missing < 0 or footer.elements != count:
            continue
        start, width = column.missing, footer.missing_bits
        lines = _list_lines(start + low * width, start + high * width, work, lines)
        start, width = column.values, footer.value_bits
        if footer.entries != count or targets[ahead, _FORM] & TEXT:
            lines = _list_lines(start, 8 * end, work, lines)
            start, width = column.codes, footer.code_bits
        lines = _list_lines(start + low * width, start + high * width, work, lines)
    return lines


@inline
def _list_lines(start: int, stop: int, work: OutBytes, lines: int) -> int:
    """Add the cache lines of some bits to the list, as far as it has room. Returns its new length."""
    first = start >> 3 & -_CACHE_LINE
    added = min(((stop >> 3) - first) // _CACHE_LINE + 1, _MOST_LINES - lines)
    for line in range(added):
        store64(work, _LINES_AT + 8 * (lines + line), first + line * _CACHE_LINE)
    return lines + added


@inline
def _prefetch_lines(data: Bytes, work: OutBytes, first: int, stop: int) -> None:
    for line in range(first, stop):
        prefetch(data, load64(work, _LINES_AT + 8 * line), 1)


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
    """Decode columns of numbers. Returns 1 if one may have a gap, and otherwise 0 or `_DAMAGED`."""
    found, staging = 0, work[_STAGING_AT:]
    for first in range(0, len(rows), _TILE):
        tile, own = rows[first : first + _TILE], places[first : first + _TILE]
        span, are_neighbours = _span(tile), len(own) > _FEW and own[_FEW] - own[0] == _FEW
        for target in range(len(targets)):
            lines = _look_ahead(data, ends, count, targets, target, span, work)
            end, form = end_if_filled(data, ends[targets[target, _SOURCE]]), targets[target, _FORM]
            start, flag = targets[target, _START], targets[target, _FLAG]
            width, size = targets[target, _WIDTH], targets[target, _SIZE]
            # Rows that lie far apart can evict each other, so a run of columns is first put together.
            staged = 0 if are_neighbours and width * size < _FAR else targets[target, _STAGED]
            slot = targets[target, _SLOT]
            to, origin, step, where = (
                (staging, slot, _CACHE_LINE, _COUNTED) if staged else (out, start, width * size, own)
            )
            footer, column = located(data, end, count)
            if end:
                if column.missing < 0 or footer.elements != count:
                    return _DAMAGED
                is_picked = size == 4 or (size == 8 and not form)
                is_picked = is_picked and _unpack_span(data, end, footer, column, span, work, False)
                if is_picked and not _has_sound_codes(work, span, footer):
                    return _DAMAGED
                share, line = lines * _PART // len(tile) + 1, 0
                for part in range(0, len(tile), _PART):
                    _prefetch_lines(data, work, line, min(line + share, lines))
                    some, theirs, line = tile[part : part + _PART], where[part : part + _PART], line + share
                    # The sizes are constants here, so that each gets a loop with no test of it.
                    if not is_picked:
                        if not _fill(data, footer, column, some, theirs, to, origin, step, size, form):
                            return _DAMAGED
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
        entry = _entry(data, footer, column, rows[at])
        if entry >= footer.entries:
            return False
        number = footer.base + bits_at(data, column.values, entry, footer.value_bits)
        _store(out, start + places[at] * step, size, form, number)
    return True


@inline
def _unpack_span(
    data: Bytes,
    end: int,
    footer: Footer,
    column: Sections,
    span: tuple[int, int],
    work: OutBytes,
    is_text: bool,
) -> bool:
    """Unpack a span of a column's rows, if that can be done and pays. Says if it was.

    The entries of a dictionary or of text are all unpacked too.
    """
    low, high = span
    if not high or footer.value_bits > WIDEST or end - FOOTER + OVERRUN > len(data):
        return False
    start, width = column.values, footer.value_bits
    if footer.entries != footer.elements or is_text:
        if footer.entries > _MOST_UNPACKED:
            return False
        unpack_groups(data, start >> 3, width, 0, footer.entries, work, _DICTIONARY_AT)
        start, width = column.codes, footer.code_bits
    unpack_groups(data, start >> 3, width, low, high, work, GROUP_BYTES)
    return True


@inline
def _has_sound_codes(work: OutBytes, span: tuple[int, int], footer: Footer) -> bool:
    """Tell whether all the codes of an unpacked span, if it has any, are in its dictionary."""
    if footer.entries == footer.elements:
        return True
    greatest = np.uint32(0)  # in a loop of its own, which vector instructions can do
    for row in range(span[1] - span[0]):
        greatest = max(greatest, np.uint32(load32(work, GROUP_BYTES + 4 * row)))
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
    """Do as `_fill` does, with a span that `_unpack_span` has unpacked and whose codes are sound."""
    origin = GROUP_BYTES - 4 * span[0]
    if footer.entries == footer.elements:
        for at in range(len(rows)):
            number = footer.base + load32(work, origin + 4 * rows[at])
            _store(out, start + places[at] * step, size, 0, number)
        return
    for at in range(len(rows)):
        number = footer.base + load32(work, _DICTIONARY_AT + 4 * load32(work, origin + 4 * rows[at]))
        _store(out, start + places[at] * step, size, 0, number)


@inline
def _copy_runs(staging: OutBytes, size: int, out: OutBytes, start: int, step: int, places: Ints) -> None:
    last = size - _SHORTEST_RUN
    for at in range(len(places)):
        for piece in range(0, _CACHE_LINE, _SHORTEST_RUN):
            offset = min(piece, last)
            copy16(out, start + places[at] * step + offset, staging, at * _CACHE_LINE + offset)


@inline
def _store(out: OutBytes, at: int, size: int, form: int, number: int) -> None:
    if size == 4:
        store32(out, at, number)
    elif size == 8:
        store64(out, at, cell_of(number, form))
    else:
        store8(out, at, number & 1)


@on_demand
@kernel
def _slices(
    data: Bytes,
    ends: Ints,
    count: int,
    rows: Ints,
    places: Ints,
    out: OutBytes,
    gaps: OutBytes,
    targets: IntGrid,
    work: OutBytes,
    text: OutBytes,
    text_size: int,
    items: OutInts,
    item_count: int,
) -> tuple[int, int]:
    """Decode columns of text and of lists. Returns how much of each heap is then in use, or `_DAMAGED`.

    What does not fit in a heap is only counted.
    """
    span = _span(rows)
    for target in range(len(targets)):
        _prefetch_lines(data, work, 0, _look_ahead(data, ends, count, targets, target, span, work))
        end, form = end_if_filled(data, ends[targets[target, _SOURCE]]), targets[target, _FORM]
        start, flag, width = targets[target, _START], targets[target, _FLAG], targets[target, _WIDTH]
        if not end:
            for place in places:
                store64(out, start + 8 * place * width, 0)
                store8(gaps, flag + place * width, 1)
            continue
        footer, column = located(data, end, count)
        if column.missing < 0 or not is_whole(data, footer, column, form):
            return _DAMAGED, 0
        size = text_end(data, footer, column, footer.entries) if form & TEXT else 0
        if not 0 <= size <= min(column.missing >> 3, LONGEST):
            return _DAMAGED, 0
        for at in range(len(rows) if footer.missing_bits else 0):
            store8(gaps, flag + places[at] * width, bits_at(data, column.missing, rows[at], 1))
        can_be_staged = form == TEXT and 8 * len(rows) <= _STAGING_BYTES
        if can_be_staged and _unpack_span(data, end, footer, column, span, work, True):
            if not _find_texts(data, footer, column, span, rows, size, work):
                return _DAMAGED, 0
            text_size = _copy_texts(data, work, places, out, start, 8 * width, text, text_size)
            continue
        for at in range(len(rows)):
            first, stop, cell = rows[at], rows[at] + 1, 0
            if form & LIST:
                first = bits_at(data, column.ends, rows[at] - 1, footer.end_bits) if rows[at] else 0
                stop = bits_at(data, column.ends, rows[at], footer.end_bits)
                if not first <= stop <= footer.elements:
                    return _DAMAGED, 0
            for element in range(first, stop):
                entry = _entry(data, footer, column, element)
                if entry >= footer.entries:
                    return _DAMAGED, 0
                if form & TEXT:
                    begin, past = (
                        text_end(data, footer, column, entry),
                        text_end(data, footer, column, entry + 1),
                    )
                    if not 0 <= begin <= past <= size:
                        return _DAMAGED, 0
                    cell = _copied(data, (column.missing >> 3) - size + begin, past - begin, text, text_size)
                    text_size += past - begin
                else:
                    cell = cell_of(footer.base + bits_at(data, column.values, entry, footer.value_bits), form)
                if form & LIST:
                    if item_count < len(items):
                        items[np.uint64(item_count)] = cell
                    item_count += 1
            cell = slice_at(item_count - (stop - first), stop - first) if form & LIST else cell
            store64(out, start + 8 * places[at] * width, cell)
    return text_size, item_count


@inline
def _entry(data: Bytes, footer: Footer, column: Sections, element: int) -> int:
    if footer.entries == footer.elements:
        return element
    return bits_at(data, column.codes, element, footer.code_bits)


@inline
def _find_texts(
    data: Bytes,
    footer: Footer,
    column: Sections,
    span: tuple[int, int],
    rows: Ints,
    size: int,
    work: OutBytes,
) -> bool:
    """Stage a slice of `data` for each row of an unpacked span. Returns whether all are within its text.

    They are all found before any is copied, so that they are on their way into the cache together.
    """
    origin, text_start = GROUP_BYTES - 4 * span[0], (column.missing >> 3) - size
    store32(work, _DICTIONARY_AT - 4, 0)  # what comes before the first entry
    for at in range(len(rows)):
        entry = rows[at] if footer.entries == footer.elements else load32(work, origin + 4 * rows[at])
        if entry >= footer.entries:
            return False
        before = load32(work, _DICTIONARY_AT + 4 * entry - 4)
        begin = entry * footer.base + before
        length = footer.base + load32(work, _DICTIONARY_AT + 4 * entry) - before
        if length < 0 or begin + length > size:
            return False
        prefetch(data, text_start + begin, 1)
        store64(work, _STAGING_AT + 8 * at, slice_at(text_start + begin, length))
    return True


@outlined
def _copy_texts(
    data: Bytes, work: OutBytes, places: Ints, out: OutBytes, start: int, step: int, text: OutBytes, end: int
) -> int:
    """Copy the staged slices into a heap of text, and their cells into their places. Returns its new end."""
    for at in range(len(places)):
        found = load64(work, _STAGING_AT + 8 * at)
        store64(out, start + places[at] * step, _copied(data, start_of(found), length_of(found), text, end))
        end += length_of(found)
    return end


@inline
def _copied(data: Bytes, start: int, length: int, text: OutBytes, at: int) -> int:
    """Copy some text into a heap, if it fits. Returns its slice of that heap."""
    if at + length <= len(text):
        append(text, at, data, start, length)
    cell: int = slice_at(at, length)
    return cell
