"""Cuts lines into cells, by a table of the keys that they may have.

{"n":7,"s":"a\\n","x":null,"in":{"l":[1,2]}}   ->   7   a⏎   (empty)   [1,2]
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import (
    Bytes,
    Ints,
    OutBytes,
    OutFlagGrid,
    OutIntGrid,
    append,
    as_bytes,
    inline,
    kernel,
    load8,
    load32,
    load64,
    on_demand,
    trailing_zeros,
)
from shardmill.rows.slices import LONGEST, length_of, slice_at, slices_of, start_of
from shardmill.sources.jsonl import tokens
from shardmill.sources.jsonl.objects import Path
from shardmill.sources.jsonl.tokens import CLOSING_BRACE, COMMA, NULL, OPENING_BRACE, OPENING_BRACKET, PADDING

# What a value was in JSON, where its text alone does not show that.
STRING, ARRAY, EMPTY_OBJECT = 1, 2, 4
# The columns of the table of keys. Its first row stands for the line itself. The last three are the kernel's
# notes: the key that came next, the last line that had this object, and how many keys came before it there.
_PARENT, _NAME, _POSITION, _MOST, _NEXT, _LAST_LINE, _KEYS_BEFORE = range(7)
_OBJECT, _LINE_FEED, _NAN = -1, ord("\n"), int.from_bytes(b"NaN", "little")
_USUAL_DEPTH = 64


class Cells(NamedTuple):
    text: Bytes
    cells: NDArray[np.int64]
    forms: NDArray[np.int32]
    """Like `cells`, by line and position. One more row gathers all the others."""
    refused: NDArray[np.int64]
    """The lines that were not cut. Their cells mean nothing."""


class Cutter:
    """Cuts the lines that are well formed and fit some keys. msgspec is left to say why another does not."""

    def __init__(
        self, positions: Mapping[Path, int], *, strict: bool, objects: Mapping[Path, int] | None = None
    ) -> None:
        """`strict` refuses any other key. `objects` limits the keys in each, inner ones included."""
        self._strict, self._width, most = strict, max(positions.values(), default=0) + 1, objects or {}
        inner: defaultdict[Path, set[str]] = defaultdict(set)
        for path in (*positions, *most):
            for size, key in enumerate(path):
                inner[path[:size]].add(key)
        paths, parents = list[Path]([()]), [-1]
        for parent, path in enumerate(paths):  # it grows meanwhile, in the order that `_find_key` needs
            keys = sorted(inner.get(path, ()), key=lambda key: (len(key.encode()), key))
            paths += [(*path, key) for key in keys]
            parents += [parent] * len(keys)
        names = [b"", *(path[-1].encode() for path in paths[1:])]
        self._names = as_bytes(b"".join(names) + PADDING)
        self._keys = np.zeros((len(paths), _KEYS_BEFORE + 1), np.int64)
        self._keys[:, _PARENT], self._keys[:, _NAME] = parents, slices_of(names)
        self._keys[:, _POSITION] = [positions.get(path, _OBJECT) for path in paths]
        self._keys[:, _MOST] = [most.get(path, LONGEST) for path in paths]

    def cut(self, data: bytes, starts: Ints, depth: int = _USUAL_DEPTH) -> Cells:
        """Cut the lines at some rising offsets. One with a value that is nested past `depth` is refused."""
        text, count = as_bytes(data + PADDING), len(starts)
        out, closers = np.empty_like(text), np.empty(depth, np.uint8)
        cells, forms = np.zeros((count, self._width), np.int64), np.zeros((count + 1, self._width), np.int32)
        is_cut, keys = np.empty(count, np.uint8), self._keys.copy()
        end = _cut_lines(text, starts, keys, self._names, self._strict, closers, out, cells, forms, is_cut)
        return Cells(out[:end], cells, forms, np.flatnonzero(is_cut == 0))


@inline
def _compare(out: OutBytes, start: int, size: int, names: Bytes, name: int) -> int:
    """Order a key against a name, by length and then by bytes. Gives 0 if they are equal."""
    if size != length_of(name):
        return size - length_of(name)
    for word in range(0, size, 8):
        differing = load64(out, start + word) ^ load64(names, start_of(name) + word)
        at = word + (trailing_zeros(differing) >> 3)
        if differing and at < size:
            return load8(out, start + at) - load8(names, start_of(name) + at)
    return 0


@inline
def _find_key(
    keys: OutIntGrid, names: Bytes, parent: int, out: OutBytes, at: int, size: int, key: int
) -> int:
    """Search the table by halves, starting with a likely `key`. Gives 0 if the object has no such key."""
    low, high = 0, len(keys)
    while low < high:
        row = keys[np.uint64(key)]
        order = parent - row[_PARENT] or _compare(out, at, size, names, row[_NAME])
        if not order:
            return key
        low, high = (key + 1, high) if order > 0 else (low, key)
        key = (low + high) >> 1
    return 0


@inline
def _read_value(text: Bytes, at: int, out: OutBytes, end: int, closers: OutBytes) -> tuple[int, int, int]:
    """Write a value's cell to `out` from `end` on. Gives where it ends in each, and its form."""
    first, form = load8(text, at), 0
    if first == tokens.QUOTE:
        at, end = tokens.read_string(text, at, out, end)
        return at, end, STRING
    if load32(text, at) == NULL:
        return at + 4, end, form
    if load32(text, at) & 0xFF_FFFF == _NAN:
        return at + 3, end, form
    if first == OPENING_BRACKET or first == OPENING_BRACE:
        stop = tokens.end_of_nested(text, at, out, end, closers)
        form = ARRAY if first == OPENING_BRACKET else EMPTY_OBJECT * (stop == at + 2)
    else:
        stop = tokens.end_of_scalar(text, at)
    is_whole = load8(text, stop) != _LINE_FEED
    return stop, append(out, end, text, at, stop - at) if is_whole else end, form


@on_demand
@kernel
def _cut_lines(
    text: Bytes,
    starts: Ints,
    keys: OutIntGrid,
    names: Bytes,
    strict: bool,
    closers: OutBytes,
    out: OutBytes,
    cells: OutIntGrid,
    forms: OutFlagGrid,
    is_cut: OutBytes,
) -> int:
    """Write the cells to `out`, and give where they end. None is longer than its value is in `text`.

    A line is refused by leaving its loop before the last brace.
    """
    end = 0
    for line in range(len(starts)):
        at, parent, previous, count, opens = tokens.after_space(text, starts[line]), 0, 0, 0, True
        while parent >= 0 and load8(text, at) == (OPENING_BRACE if opens else COMMA):
            at = tokens.after_space(text, at + 1)
            if not (opens and load8(text, at) == CLOSING_BRACE):
                at, key_end = tokens.read_key(text, at, out, end)
                likely = keys[np.uint64(previous), _NEXT]
                key = _find_key(keys, names, parent, out, end, key_end - end, likely)
                keys[np.uint64(previous), _NEXT], previous, count = key, key, count + 1
                row = keys[np.uint64(key)]
                if key and row[_POSITION] == _OBJECT:
                    if row[_LAST_LINE] == line + 1:  # the values of the key's first object would have to go
                        break
                    row[_LAST_LINE], row[_KEYS_BEFORE] = line + 1, count
                    if load8(text, at) == OPENING_BRACE:
                        parent, opens = key, True
                        continue
                at, stop, form = _read_value(text, at, out, end, closers)
                if row[_POSITION] != _OBJECT:
                    cell = np.uint64(line), np.uint64(row[_POSITION])
                    cells[cell], forms[cell], end = slice_at(end, stop - end), form, stop
                    forms[len(cells), cell[1]] |= form
                elif (form or stop > end) if key else strict:  # only null may stand in an object's place
                    break
            at, opens = tokens.after_space(text, at), False
            while parent >= 0 and load8(text, at) == CLOSING_BRACE:
                if count - keys[parent, _KEYS_BEFORE] > keys[parent, _MOST]:
                    break
                at, parent = tokens.after_space(text, at + 1), keys[parent, _PARENT]
        is_cut[line] = parent < 0 and load8(text, at) == _LINE_FEED
    return end
