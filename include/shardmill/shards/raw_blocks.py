"""Number columns of the `blocks` layout, copied straight into arrays. It needs no kernel.

A block already holds its numbers as a trainer wants them, so all the work is to find them. Blocks of one
size nearly always have their features in the same places. So one is parsed, and the others are only
compared with it in the few bytes between the values.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import FormatError
from shardmill.format.manifest import Manifest
from shardmill.rows.types import element_of
from shardmill.shards.tfrecord.framing import HEAD, TAIL
from shardmill.spec.layouts import FLAG_TYPE, MISSING, ROWS, VALUES

Array = NDArray[Any]
_LENGTH, _ROWS = struct.Struct("<Q"), ROWS.encode()
_MOST_OUTLINES = 8
"""Blocks with text differ in size, and so their outlines are seldom used again."""


@dataclass
class _Outline:
    """Where a block's record has what. Offsets count from the start of its framing."""

    size: int
    rows: int
    values: dict[bytes, tuple[int, int]]
    """By key: where a wanted feature's value starts and stops."""
    seen: list[tuple[int, int]]
    """The ranges of all the bytes that parsing looked at."""
    record: bytes

    @cached_property
    def _fixed(self) -> tuple[Array, bytes]:
        places = np.array([place for start, stop in self.seen for place in range(start, stop)])
        return places, np.frombuffer(self.record, np.uint8)[places].tobytes()

    def repeats(self, data: bytes, at: int) -> int:
        """Count the records from `at` on that have the same outline."""
        count, (places, fixed) = (len(data) - at) // self.size, self._fixed
        found = np.ndarray((count, self.size), np.uint8, data, at).take(places, 1)
        if found.tobytes() == fixed * count:
            return count
        return next(number for number, one in enumerate(found) if one.tobytes() != fixed)


class _Run(NamedTuple):
    """Consecutive blocks with one outline."""

    at: int
    blocks: int
    outline: _Outline


class _Feature(NamedTuple):
    """A column or a vector, as blocks store it."""

    values: bytes
    missing: bytes | None
    """None for a vector of floats, which has NaN for a gap."""
    raw: np.dtype[Any]
    width: int
    absent: bytes
    """What stands for a row's values in a block that lacks the feature."""


class Blocks:
    """Some whole blocks, whose checksums have been checked."""

    def __init__(self, data: bytes, runs: list[_Run]) -> None:
        self._data, self._runs = data, runs

    def values(self, feature: _Feature) -> Array:
        """Give a feature's values as `[rows, width]`. A block that lacks it gives zeros, or NaN for gaps."""
        parts = [self._part(run, feature.values, feature.absent) for run in self._runs]
        return np.frombuffer(_joined(parts), feature.raw).reshape(-1, feature.width)

    def have_only(self, keys: set[bytes], absent: set[bytes]) -> bool:
        """Tell whether every block has all of some keys, and none of some others."""
        return all(
            keys <= run.outline.values.keys() and absent.isdisjoint(run.outline.values) for run in self._runs
        )

    def gaps(self, feature: _Feature) -> Array:
        """Say which of a feature's values are missing."""
        if feature.missing is None:
            return np.asarray(np.isnan(self.values(feature)))
        none, all_ = b"\0" * feature.width, b"\1" * feature.width
        parts = [
            self._part(run, feature.missing, none if feature.values in run.outline.values else all_)
            for run in self._runs
        ]
        return np.asarray(np.frombuffer(_joined(parts), FLAG_TYPE).reshape(-1, feature.width) != 0)

    def _part(self, run: _Run, key: bytes, absent_row: bytes) -> Any:
        """Give the bytes of one feature in a run of blocks. Only an array is a writable copy."""
        at, blocks, outline = run
        if key not in outline.values:
            return absent_row * (outline.rows * blocks)
        start, stop = outline.values[key]
        if stop - start != len(absent_row) * outline.rows:
            raise FormatError("a block does not fit this dataset's columns")
        if blocks == 1:
            return memoryview(self._data)[at + start : at + stop]
        return np.ndarray((blocks, stop - start), np.uint8, self._data, at + start, (outline.size, 1)).copy()


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 and isinstance(parts[0], np.ndarray) else bytearray().join(parts)


class BlockFinder:
    """Finds the blocks in some bytes, and in them the features that some matrices need."""

    def __init__(self, matrices: Sequence["Matrix"]) -> None:
        features = [feature for matrix in matrices for feature in matrix.features]
        self._keys = {_ROWS, *(key for one in features for key in (one.values, one.missing) if key)}
        self._outlines: dict[int, _Outline] = {}

    def find(self, data: bytes) -> Blocks:
        """Find the blocks of some whole records. The caller has checked their checksum."""
        runs, at = [], 0
        try:
            while at < len(data):
                runs.append(self._run(data, at))
                at += runs[-1].blocks * runs[-1].outline.size
        except (IndexError, struct.error):
            raise FormatError("a record is not a block") from None
        return Blocks(data, runs)

    def _run(self, data: bytes, at: int) -> _Run:
        size = HEAD + _LENGTH.unpack_from(data, at)[0] + TAIL
        if (known := self._outlines.get(size)) and (blocks := known.repeats(data, at)):
            return _Run(at, blocks, known)
        if len(self._outlines) >= _MOST_OUTLINES:
            self._outlines.clear()
        self._outlines[size] = outline = _parsed(data[at : at + size], self._keys)
        return _Run(at, 1, outline)


class Matrix:
    """Reads some number columns of one batch type, as `[rows, columns]`."""

    def __init__(self, manifest: Manifest, columns: Sequence[int]) -> None:
        names = [manifest.columns[column].name for column in columns]
        types = {column.name: column.type for column in manifest.columns}
        self._dtype = np.dtype(element_of(types[names[0]]).dtype)
        homes = {
            member: (vector, place)
            for vector, members in manifest.vectors.items()
            for place, member in enumerate(members)
        }
        found = [homes.get(name, (name, 0)) for name in names]
        starts: dict[str, int] = {}
        self.features: list[_Feature] = []
        width = 0
        for name in dict.fromkeys(home for home, _ in found):
            members = manifest.vectors.get(name, (name,))
            element = element_of(types[members[0]])
            missing = None if name in manifest.vectors and element.is_float else (MISSING + name).encode()
            absent = np.full(len(members), 0 if missing else np.nan, element.raw)
            key = (VALUES + name).encode()
            self.features.append(_Feature(key, missing, absent.dtype, len(members), absent.tobytes()))
            starts[name], width = width, width + len(members)
        picks = [starts[home] + place for home, place in found]
        self._picks = None if picks == list(range(width)) else picks
        self._has_nan_gaps = any(feature.missing is None for feature in self.features)
        self._values = {feature.values for feature in self.features}
        self._flags = {feature.missing for feature in self.features if feature.missing}

    def read(self, blocks: Blocks, *, flags: bool) -> tuple[Array, Array | None]:
        """Give the values, and which are gaps, or None if none is.

        Without `flags` it may also give None where all gaps hold 0.
        """
        values = self._side_by_side(map(blocks.values, self.features)).astype(self._dtype, copy=False)
        is_flagged = flags and not blocks.have_only(self._values, self._flags)
        if is_flagged or (self._has_nan_gaps and math.isnan(values.min())):
            return values, self._side_by_side(map(blocks.gaps, self.features))
        return values, None

    def _side_by_side(self, features: Iterator[Array]) -> Array:
        first, *others = features
        whole = np.concatenate([first, *others], axis=1) if others else first
        return whole if self._picks is None else whole.take(self._picks, axis=1)


def _parsed(record: bytes, keys: set[bytes]) -> _Outline:
    """Parse a record's Example. `tfrecord.encode` has a picture of its bytes."""
    at, last = field_at(record, HEAD)
    rows, values, seen = 0, {}, [(0, at)]
    while at < last:
        entry, (content, at) = at, field_at(record, at)
        key_start, start = field_at(record, content)
        if (key := record[key_start:start]) in keys:
            start, stop = field_at(record, field_at(record, start)[0])
            if start < stop:
                start, stop = field_at(record, start)
            if key == _ROWS:
                rows, start = varint_at(record, start)
            values[key] = (start, stop)
        seen.append((entry, start))
    if not rows or last + TAIL != len(record):
        raise FormatError("a record is not a block")
    return _Outline(len(record), rows, values, seen, record)


def field_at(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """Find where the content of the field at `at` starts and ends."""
    size, start = data[at + 1], at + 2
    if size >= 0x80:
        size, start = varint_at(data, at + 1)
    return start, start + size


def varint_at(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """Read the varint at `at`. Also returns its end."""
    value = shift = 0
    while data[at] >= 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1
