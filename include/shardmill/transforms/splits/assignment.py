"""Which split a row belongs to, and whether it is in the sample. docs/internals/format.md specifies the hash.

A split is given as an index into the splits' sorted names, and -1 stands for none.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import Bytes, IntGrid, OutInts, as_bytes, inline, kernel, load8
from shardmill.rows.rows import Rows, trimmed
from shardmill.rows.slices import slices_of
from shardmill.spec.splits import Period, Splitting

FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
END_OF_CELL = 0xFF  # never part of UTF-8

Hashes = NDArray[np.uint64]
Assigned = NDArray[np.int64]


def by_share(splitting: Splitting, hashes: Hashes) -> Assigned:
    """Assign each row by the hash of its key."""
    shares = [rule for _, rule in sorted(splitting.splits.items()) if isinstance(rule, float)]
    return np.searchsorted(np.cumsum(shares)[:-1], uniform(hashes), "right")


def by_period(splitting: Splitting, key: Rows) -> Assigned:
    """Assign each row by the time in its one key column."""
    assigned, times = np.full(len(key), -1, np.int64), key.values[:, 0]
    for index, (_, rule) in enumerate(sorted(splitting.splits.items())):
        if isinstance(rule, Period):
            since, before = rule.bounds()
            assigned[key.present[:, 0] & (since <= times) & (times < before)] = index
    return assigned


def by_list(lists: Sequence[Hashes], hashes: Hashes) -> Assigned:
    """Assign each row to the one split whose list holds its hash. A hash that two lists hold gets none."""
    listed = np.array([np.isin(hashes, own) for own in lists])
    return np.where(listed.sum(axis=0) == 1, listed.argmax(axis=0), -1)


def sampled(offsets: NDArray[np.int64], share: float, seed: int) -> NDArray[np.bool_]:
    """Choose the sample by each record's offset, so that it does not depend on how the source was cut."""
    return uniform(offsets.view(np.uint64) * _FNV_PRIME + np.uint64(seed % 2**64)) < share


def text_hashes(text: Bytes, cells: IntGrid) -> Hashes:
    """Hash each row's cells as they are spelled."""
    hashes = np.empty(len(cells), np.int64)
    _fnv1a(text, cells, hashes)
    return hashes.view(np.uint64)


def listed_text_hashes(texts: Sequence[str]) -> Hashes:
    """Hash some texts from a spec as they are spelled, each as a key of one cell."""
    encoded = [text.encode() for text in texts]
    return text_hashes(as_bytes(b"".join(encoded)), slices_of(encoded)[:, None])


def uniform(hashes: Hashes) -> NDArray[np.float64]:
    """Spread hashes evenly over [0, 1): MurmurHash3's finaliser, then the top 53 bits as a fraction."""
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        hashes = (hashes ^ hashes >> np.uint64(33)) * np.uint64(factor)
    return ((hashes ^ hashes >> np.uint64(33)) >> np.uint64(11)).astype(np.float64) / 2**53


@inline
def absorb(state: np.uint64, byte: int) -> np.uint64:
    """Take one byte into an FNV-1a hash."""
    return (state ^ np.uint64(byte)) * _FNV_PRIME


@inline
def absorb_text(state: np.uint64, text: Bytes, start: int, end: int) -> np.uint64:
    for at in range(start, end):
        state = absorb(state, load8(text, at))
    return state


@kernel
def _fnv1a(text: Bytes, cells: IntGrid, hashes: OutInts) -> None:
    for row in range(len(cells)):
        state = FNV_BASIS
        for column in range(cells.shape[1]):
            start, end = trimmed(text, cells[row, column])
            state = absorb(absorb_text(state, text, start, end), END_OF_CELL)
        hashes[row] = np.int64(state)
