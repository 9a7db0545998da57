"""A hash table of the first row of each key: by its source's rank, and then by its offset."""

import numpy as np

from shardmill.kernels import IntGrid, Ints, OutIntGrid, OutInts, inline, kernel, on_demand, prefetch
from shardmill.rows.slots import AHEAD, slots_for
from shardmill.transforms.dedup.key_files import HIGH, LOW, OFFSET

_RANK = OFFSET + 1
"""A slot is a key as its file has it, and then 1 + the rank of its source. 0 marks a free slot."""
_ADDED_AT_ONCE = 2**16
"""Room is made for this many at a time, so that many rows of one key take no memory."""
_EARLIER = -1
"""The offset that stands for any row of a source that is not being converted."""


class FirstRows:
    def __init__(self, expected: int) -> None:
        self._slots, self._count = np.zeros((slots_for(expected), _RANK + 1), np.int64), 0

    def __len__(self) -> int:
        return self._count

    def add(self, keys: IntGrid, rank: int) -> None:
        for start in range(0, len(keys), _ADDED_AT_ONCE):
            some = keys[start : start + _ADDED_AT_ONCE]
            if (needed := slots_for(self._count + len(some))) > len(self._slots):
                old, self._slots = self._slots, np.zeros((needed, _RANK + 1), np.int64)
                _move(old, self._slots)
            self._count += _add(some, rank + 1, self._slots)

    def contest(self, keys: IntGrid, ranks: Ints) -> None:
        """Make published sources the first for those of their keys that only later sources had so far."""
        _contest(keys, ranks + 1, self._slots)

    def duplicates(self, keys: IntGrid, rank: int) -> tuple[Ints, Ints]:
        """Give the offsets of the rows that repeat a key, and the rank of each one's first source."""
        offsets, winners = np.empty((2, len(keys)), np.int64)
        count = _duplicates(keys, rank + 1, self._slots, offsets, winners)
        return offsets[:count].copy(), winners[:count] - 1


@inline
def _slot(slots: IntGrid, keys: IntGrid, i: int) -> int:
    """Find the slot of key `i`, or else the next free one."""
    last = len(slots) - 1
    at = keys[i, LOW] & last
    while slots[at, _RANK] and (slots[at, LOW] != keys[i, LOW] or slots[at, HIGH] != keys[i, HIGH]):
        at = (at + 1) & last
    return int(at)


@inline
def _prefetch_for(slots: IntGrid, keys: IntGrid, i: int) -> None:
    ahead = keys[min(i + AHEAD, len(keys) - 1), LOW] & (len(slots) - 1)
    prefetch(slots[ahead], 0, 0)


@on_demand
@kernel
def _add(keys: IntGrid, rank: int, slots: OutIntGrid) -> int:
    added = 0
    for i in range(len(keys)):
        _prefetch_for(slots, keys, i)
        slot = slots[_slot(slots, keys, i)]
        added += slot[_RANK] == 0
        if not slot[_RANK] or rank < slot[_RANK] or (rank == slot[_RANK] and keys[i, OFFSET] < slot[OFFSET]):
            slot[HIGH], slot[LOW], slot[OFFSET], slot[_RANK] = (
                keys[i, HIGH],
                keys[i, LOW],
                keys[i, OFFSET],
                rank,
            )
    return added


@on_demand
@kernel
def _move(old: IntGrid, slots: OutIntGrid) -> None:
    for i in range(len(old)):
        if old[i, _RANK]:
            at = _slot(slots, old, i)
            for field in range(_RANK + 1):
                slots[at, field] = old[i, field]


@on_demand
@kernel
def _contest(keys: IntGrid, ranks: Ints, slots: OutIntGrid) -> None:
    for i in range(len(keys)):
        _prefetch_for(slots, keys, i)
        slot = slots[_slot(slots, keys, i)]
        if ranks[i] < slot[_RANK]:
            slot[OFFSET], slot[_RANK] = _EARLIER, ranks[i]


@on_demand
@kernel
def _duplicates(keys: IntGrid, rank: int, slots: IntGrid, offsets: OutInts, winners: OutInts) -> int:
    count = 0
    for i in range(len(keys)):
        _prefetch_for(slots, keys, i)
        slot = slots[_slot(slots, keys, i)]
        if slot[_RANK] != rank or slot[OFFSET] != keys[i, OFFSET]:
            offsets[count], winners[count] = keys[i, OFFSET], slot[_RANK]
            count += 1
    return count
