"""Which feature of an Example holds which columns, as arrays that kernels can read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shardmill.kernels import as_bytes
from shardmill.rows.types import Encoding, element_of
from shardmill.spec.columns import is_list
from shardmill.spec.layouts import MISSING

# How the elements of a feature are written, as plain integers for the kernels.
INT, FLOAT, DOUBLE, TEXT = map(int, (Encoding.INT, Encoding.FLOAT, Encoding.DOUBLE, Encoding.TEXT))
SCALAR, LIST, VECTOR, GAPS = range(4)
"""The shapes of features. GAPS follows a vector of integers that lacks a value, with 1 for each such."""
# The fields of `Features.table`. FIRST and COUNT locate the feature's columns in `members`, and COLUMN
# is the first of them. QUICK is the element of a scalar whose entry has a template, or else NO_TEMPLATE.
ELEMENT, SHAPE, KEY_START, KEY_SIZE, FIRST, COUNT, COLUMN, QUICK = _FIELDS = range(8)
NO_TEMPLATE = -1
FIELD_1, FIELD_2, FIELD_3 = 0x0A, 0x12, 0x1A
"""The tags of a protobuf message's length-delimited fields. `encode` has a picture of them."""
LIST_TAGS = (FIELD_3, FIELD_2, FIELD_1, FIELD_1)
"""By element: the tag of a Feature's int64_list, float_list or bytes_list."""
TEMPLATE = 64
"""The bytes kept for each scalar's template, which is its entry up to its value."""
ENTRY_OVERHEAD = 10
"""The bytes of a short entry beside its key and its value: five tags, each with a size of one byte."""
_FIXED_SIZES = {FLOAT: 4, DOUBLE: 8}
_APPEND_SLACK = 16
"""Bytes after the last key, so that `append` can take its fast path."""


class _Feature(NamedTuple):
    name: str
    element: int
    shape: int
    columns: list[int]


class Features:
    """One feature per column, except that a vector stands for its columns, in place of the first."""

    def __init__(
        self, names: Sequence[str], types: Sequence[str], vectors: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        self.types = tuple(types)
        index = {name: position for position, name in enumerate(names)}
        groups = {name: [index[member] for member in members] for name, members in (vectors or {}).items()}
        packed = {column for group in groups.values() for column in group}
        features = [one for name, group in groups.items() for one in _of_vector(name, group, types)] + [
            _Feature(name, int(element_of(type_).encoding), LIST if is_list(type_) else SCALAR, [column])
            for column, (name, type_) in enumerate(zip(names, types, strict=True))
            if column not in packed
        ]
        keys, templates, table = bytearray(), bytearray(), []
        members: list[int] = []
        for name, element, shape, columns in sorted(features, key=lambda feature: feature.columns[0]):
            key = name.encode()
            quick = element if shape == SCALAR and len(key) + ENTRY_OVERHEAD <= TEMPLATE else NO_TEMPLATE
            table.append((element, shape, len(keys), len(key), len(members), len(columns), columns[0], quick))
            templates += (b"" if quick == NO_TEMPLATE else _template(key, element)).ljust(TEMPLATE)
            keys += key
            members += columns
        self.table = np.array(table, np.int64).reshape(len(table), len(_FIELDS))  # there may be no column
        breaks = (np.diff(self.table[:, QUICK]) != 0) | (np.diff(self.table[:, COLUMN]) != 1)
        self.runs = np.concatenate([[0], np.flatnonzero(breaks) + 1, [len(table)]])
        """The bounds of the runs of features that have the same QUICK and neighbouring columns."""
        self.template_sizes = self.table[:, KEY_SIZE] + ENTRY_OVERHEAD
        self.members = np.array(members, np.int64)
        self.templates = as_bytes(bytes(templates))
        self.keys = as_bytes(bytes(keys) + bytes(_APPEND_SLACK))


def _of_vector(name: str, columns: list[int], types: Sequence[str]) -> list[_Feature]:
    if element_of(types[columns[0]]).is_float:
        return [_Feature(name, FLOAT, VECTOR, columns)]
    return [_Feature(name, INT, VECTOR, columns), _Feature(MISSING + name, INT, GAPS, columns)]


def _template(key: bytes, element: int) -> bytes:
    """Write a scalar's entry up to its value. Where the value's size varies, the four sizes leave it out."""
    size = _FIXED_SIZES.get(element, 0)
    # Each size takes in the tags and sizes of the fields inside it, at two bytes a field.
    opening = [FIELD_2, size + 4, LIST_TAGS[element], size + 2, FIELD_1, size]
    return bytes([FIELD_1, len(key) + 8 + size, FIELD_1, len(key), *key, *opening])
