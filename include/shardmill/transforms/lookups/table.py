"""A stored lookup table, mapped into memory, and finding rows in it."""

from collections.abc import Sequence
from dataclasses import replace
from threading import Lock
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from shardmill.catalog.folder import Folder
from shardmill.catalog.mapped import mapped
from shardmill.documents import Document, File, unless
from shardmill.format.sources import table_digest
from shardmill.kernels import (
    BoolGrid,
    Bytes,
    IntGrid,
    Ints,
    OutBoolGrid,
    OutIntGrid,
    OutInts,
    inline,
    kernel,
    leading_zeros,
    on_demand,
    prefetch,
    shift_right,
)
from shardmill.rows.arrow import Heaps
from shardmill.rows.lists import elements
from shardmill.rows.rows import Rows, relocate
from shardmill.rows.slices import offsets_of
from shardmill.rows.slots import AHEAD, PLACE, same_hash
from shardmill.rows.types import element_of, is_sliced
from shardmill.spec.columns import Column, is_list
from shardmill.transforms.lookups.keys import converted, words_of
from shardmill.transforms.times import as_microseconds

NO_ROW = -1
WORD = 8
AT_ONCE = 2**16
"""Rows that are copied together."""
_GOLDEN = -0x61C8864680B583EB
"""2^64 over the golden ratio."""


class Sections(NamedTuple):
    """The arrays of a table's file, in their order, as bytes."""

    values: Bytes
    present: Bytes
    text: Bytes
    items: Bytes
    """These four are its `Rows`."""
    hashes: Bytes
    """Two words for each row's key, unless that is its own word."""
    slots: Bytes
    """A hash table, whose slots hold 1 plus the first row of a key."""
    bounds: Bytes
    """With `as_of`, by a key's first row: where its entries start in `timeline`. They end at the next."""
    timeline: Bytes
    """With `as_of`: each row's time in microseconds and its number, sorted by key and time."""


class Footer(Document):
    """Ends a table's file, but for a word that holds its length."""

    columns: tuple[Column, ...]
    """The key's, then any time, and then the others."""
    key_parts: int
    has_time: bool
    lowest: int | None = None
    """The lowest key, if the table is dense: its keys are so close that their low bits give each a slot."""
    decimal_codes: dict[int, str] = unless({})
    """By the part of the key: one of its texts, such as `428.0`, that the number it spells would not find."""
    sizes: tuple[int, ...] = ()
    """The bytes of each of the `Sections`, which are padded to whole words."""


class Table:
    def __init__(self, data: Bytes) -> None:
        size = int.from_bytes(data[-WORD:].tobytes(), "little")
        self.footer = Footer.model_validate_json(data[-WORD - size : -WORD].tobytes())
        starts = np.cumsum([0, *(size + -size % WORD for size in self.footer.sizes)]).tolist()
        own = Sections(*(data[at : at + size] for at, size in zip(starts, self.footer.sizes, strict=False)))
        self.names = [column.name for column in self.footer.columns]
        self.rows = rows_of(self.footer.columns, own.values, own.present, own.text, own.items)
        self.key_types = self.rows.types[: self.footer.key_parts + self.footer.has_time]
        """The types of the key, and then of any time."""
        self._slots, self._bounds = own.slots.view(np.int64), own.bounds.view(np.int64)
        self.timeline = own.timeline.view(np.int64).reshape(-1, 2)
        self._known = own.hashes.view(np.int64).reshape(-1, 2) if len(own.hashes) else self.rows.values
        """Each row of this starts with the words of its key."""

    def find(self, key: Rows, delay: int, within: int) -> Ints:
        """Give the table's row for each key, or else `NO_ROW`. With `as_of`, the last column is the time."""
        if not self.footer.has_time:
            return self._first_rows(converted(key, self.key_types))
        time_type = key.types[-1] if element_of(key.types[-1]).is_number else self.key_types[-1]
        key = converted(key, (*self.key_types[:-1], time_type))
        times, finite = as_microseconds(key.values[:, -1], time_type)
        key.present[:, -1] &= finite
        found = self._first_rows(key)
        _find_times(times, self._bounds, self.timeline, delay, within, found)
        return found

    def shares_a_key(self, other: "Table") -> bool:
        """Tell whether any key of another state of the table is in this one, at whatever time."""
        parts = self.footer.key_parts
        for start in range(0, len(other.rows), AT_ONCE):
            key = other.rows.take(slice(start, start + AT_ONCE)).select(list(range(parts)))
            heaps = Heaps()
            detach(key, range(parts), other.rows, heaps)
            key = converted(replace(key, text=heaps.text), self.key_types[:parts])
            if (self._first_rows(key) != NO_ROW).any():
                return True
        return False

    def _first_rows(self, key: Rows) -> NDArray[np.int64]:
        words, found = words_of(key, self.footer.key_parts), np.empty(len(key), np.int64)
        if self.footer.lowest is None:
            _find_keys(words, self._known, self._slots, found)
        else:
            _find_dense_keys(words, self.footer.lowest, self._slots, found)
        for part in range(len(key.types)):
            found[~key.present[:, part]] = NO_ROW
        return found

    def copy(self, found: Ints, columns: Ints, rows: Rows, places: Ints) -> None:
        """Copy cells of the rows that were found into other rows. Text and lists still refer to the table."""
        _copy_cells(found, self.rows.values, self.rows.present, columns, places, rows.values, rows.present)


def rows_of(columns: Sequence[Column], values: Bytes, present: Bytes, text: Bytes, items: Bytes) -> Rows:
    """View the first four `Sections` as rows."""
    cells, filled = values.view(np.int64).reshape(-1, len(columns)), present.view(np.bool_)
    types = tuple(column.type for column in columns)
    return Rows(types, cells, filled.reshape(cells.shape), text, items.view(np.int64))


def detach(rows: Rows, places: Sequence[int], origin: Rows, heaps: Heaps) -> None:
    """Copy the text and lists of some columns from the heaps of `origin` to others, and point at those."""
    for place in (place for place in places if is_sliced(rows.types[place])):
        type_, cells = rows.types[place], rows.values[:, place] * rows.present[:, place]
        own = elements(origin.items, cells) if is_list(type_) else cells
        if element_of(type_).is_text:
            heaps.add_text(relocate(origin.text, own, heaps.text_size))
        rows.values[:, place] = heaps.add_lists(own, offsets_of(cells)) if is_list(type_) else own


_open = WeakValueDictionary[str, Table]()
_newest: dict[str, Table] = {}
"""By the lookup's name: the table that was used last. It stays open, since the next source will need it."""
_opening = Lock()


def opened(name: str, folder: str, file: File, data: Bytes | None = None) -> Table:
    """Map a lookup's table, unless this process has done so. `data` is the content of one that is new."""
    with _opening:
        table = _open.get(digest := table_digest(file))
        if table is None:
            table = _open[digest] = Table(mapped(Folder(folder), file) if data is None else data)
        _newest[name] = table
    return table


@inline
def home_of(word: int, slots: int, dense: bool) -> int:
    """Give the slot at which a key starts probing."""
    return word & (slots - 1) if dense else shift_right(word * _GOLDEN, leading_zeros(slots - 1))


@inline
def tag_of(word: int) -> int:
    """Give the high bits of a key's slot."""
    return (word * _GOLDEN) << 32


@inline
def _holds(slot: int, words: IntGrid, i: int, known: IntGrid) -> bool:
    """Tell whether a slot that is in use has a key."""
    word, last, row = words[i, 0], words.shape[1] - 1, (slot & PLACE) - 1
    return same_hash(slot, tag_of(word)) and known[row, 0] == word and known[row, last] == words[i, last]


@inline
def slot_for(words: IntGrid, i: int, known: IntGrid, slots: Ints, dense: bool) -> int:
    """Find the slot that has a key. If none has, give a free one."""
    at = home_of(words[i, 0], len(slots), dense)
    while slots[at] and not _holds(slots[at], words, i, known):
        at = (at + 1) & (len(slots) - 1)
    return at


@on_demand
@kernel
def _find_keys(words: IntGrid, known: IntGrid, slots: Ints, found: OutInts) -> None:
    for i in range(len(words)):
        if i + AHEAD < len(words):  # a large table misses the cache twice for each key
            prefetch(slots, WORD * home_of(words[i + AHEAD, 0], len(slots), False), 0)
            row = (slots[home_of(words[i + AHEAD // 2, 0], len(slots), False)] & PLACE) - 1
            prefetch(known, WORD * known.shape[1] * row, 0)
        found[i] = (slots[slot_for(words, i, known, slots, False)] & PLACE) - 1  # a free slot gives NO_ROW


@on_demand
@kernel
def _find_dense_keys(words: IntGrid, lowest: int, slots: Ints, found: OutInts) -> None:
    for i in range(len(words)):
        slot = slots[np.uint64(home_of(words[i, 0], len(slots), True))]
        in_range = np.uint64(words[i, 0] - lowest) < np.uint64(len(slots))
        found[i] = (slot & PLACE) * in_range - 1


@on_demand
@kernel
def _find_times(
    times: Ints, bounds: Ints, timeline: IntGrid, delay: int, within: int, found: OutInts
) -> None:
    """Replace each key's first row with its newest in the period."""
    for i in range(len(found)):
        if found[i] == NO_ROW:
            continue
        latest, first = times[i] - delay, bounds[found[i]]
        low, high = first, bounds[found[i] + 1]
        while low < high:
            middle = (low + high) // 2
            if timeline[middle, 0] <= latest:
                low = middle + 1
            else:
                high = middle
        in_time = low > first and timeline[low - 1, 0] >= latest - within
        found[i] = timeline[low - 1, 1] if in_time else NO_ROW


@on_demand
@kernel
def _copy_cells(
    found: Ints,
    values: IntGrid,
    present: BoolGrid,
    columns: Ints,
    places: Ints,
    out: OutIntGrid,
    filled: OutBoolGrid,
) -> None:
    for i in range(len(found)):
        ahead = found[min(i + AHEAD, len(found) - 1)]
        prefetch(values, WORD * values.shape[1] * ahead, 0)
        prefetch(present, values.shape[1] * ahead, 0)
        at, row = np.uint64(i), np.uint64(max(found[i], 0))
        for one in range(len(columns)):
            column, place = np.uint64(columns[one]), np.uint64(places[one])
            out[at, place], filled[at, place] = (
                values[row, column],
                present[row, column] & (found[i] != NO_ROW),
            )
