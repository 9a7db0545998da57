"""Looking values up in a vocabulary, through a hash table whose slots hold ids."""

from typing import NamedTuple

import numpy as np

from shardmill.kernels import Bytes, Ints, OutInts, kernel, on_demand, prefetch
from shardmill.rows.farmhash import farm_hashes
from shardmill.rows.slices import length_of, slices, start_of
from shardmill.rows.slots import AHEAD, PLACE, same_bytes, same_hash
from shardmill.spec.columns import FIRST_ID, MISSING_ID, UNKNOWN_ID

_INDEXED_AT_ONCE = 2**18


class Lookup(NamedTuple):
    """A vocabulary's arrays, which are usually mapped from its files."""

    text: Bytes
    offsets: Ints
    """Where the text of each id starts, and where the last ends."""
    slots: Ints
    size: int
    """Ids from here on count as unknown, so that an earlier state of the vocabulary needs no files."""

    def ids(self, text: Bytes, cells: Ints) -> Ints:
        """Give the id of each slice of text. An empty one is missing."""
        if self.size == FIRST_ID:
            return np.minimum(length_of(cells), UNKNOWN_ID)
        ids = farm_hashes(text, cells)
        _look_up(text, cells, self.text, self.offsets, self.slots, self.size, ids)
        return ids


EMPTY = Lookup(np.empty(0, np.uint8), np.zeros(FIRST_ID + 1, np.int64), np.zeros(1, np.int64), FIRST_ID)


def fill_index(text: Bytes, offsets: Ints, slots: OutInts) -> None:
    """Enter every value of a vocabulary into slots that are all free."""
    for first in range(FIRST_ID, len(offsets) - 1, _INDEXED_AT_ONCE):
        _enter(farm_hashes(text, slices(offsets[first : first + _INDEXED_AT_ONCE + 1])), first, slots)


@on_demand
@kernel
def _enter(hashes: Ints, first: int, slots: OutInts) -> None:
    last = len(slots) - 1
    for i in range(len(hashes)):
        prefetch(slots, 8 * (hashes[min(i + AHEAD, len(hashes) - 1)] & last), 0)
        at = hashes[i] & last
        while slots[at]:
            at = (at + 1) & last
        slots[at] = (hashes[i] & ~PLACE) | (first + i)


@on_demand
@kernel
def _look_up(
    text: Bytes, cells: Ints, values: Bytes, offsets: Ints, slots: Ints, size: int, found: OutInts
) -> None:
    """Replace each cell's hash in `found` with its id."""
    last, final = len(slots) - 1, len(cells) - 1
    for i in range(len(cells)):
        if i + AHEAD <= final:  # a large vocabulary misses the cache three times for each value
            prefetch(slots, 8 * (found[i + AHEAD] & last), 0)
            prefetch(offsets, 8 * (slots[found[i + AHEAD // 2] & last] & PLACE), 0)
            prefetch(values, offsets[slots[found[i + AHEAD // 4] & last] & PLACE], 0)
        hash_, length = found[i], length_of(cells[i])
        at, result = hash_ & last, UNKNOWN_ID if length else MISSING_ID
        while length and slots[at]:
            id_ = slots[at] & PLACE
            alike = same_hash(slots[at], hash_) and offsets[id_ + 1] - offsets[id_] == length
            if alike and same_bytes(text, start_of(cells[i]), values, offsets[id_], length):
                result = id_ if id_ < size else UNKNOWN_ID
                break
            at = (at + 1) & last
        found[i] = result
