"""`hash` and `vocabulary`: storing each value as an id. An integer's text is its decimal digits."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import Bools, Bytes, Ints, OutBytes, OutIntGrid, OutInts, kernel, on_demand, store8
from shardmill.rows.arrow import Heaps
from shardmill.rows.farmhash import put_hashed_ids
from shardmill.rows.lists import elements
from shardmill.rows.slices import length_of, offsets_of, slice_at
from shardmill.rows.types import element_of
from shardmill.sources.records import Records
from shardmill.spec.columns import is_list
from shardmill.transforms.vocabulary.dataset_vocabularies import Coder
from shardmill.transforms.vocabulary.dictionary import Cells
from shardmill.transforms.vocabulary.vocabulary_files import unknown_ids

_Put = Callable[[Sequence[str], Cells], None]
_MOST_DIGITS = len(str(-(2**63)))
_ZERO, _MINUS = b"0-"


class Vocabularies(Protocol):
    """Gives the ids of the columns that have a vocabulary."""

    def put_ids(self, columns: Sequence[str], cells: Cells, splits: Ints) -> None:
        """Replace cells with their ids. Empty is missing. `splits` has each row's, or -1 to leave it out."""


class NoVocabularies:
    """Treats every value as unknown, for rows that are read only to be checked or measured."""

    def put_ids(self, columns: Sequence[str], cells: Cells, splits: Ints) -> None:
        ids = unknown_ids(cells.values[:, cells.places] * cells.present[:, cells.places])
        cells.values[:, cells.places], cells.present[:, cells.places] = ids, True


class Ids:
    """Replaces values with ids. It comes last, since only rows that are stored count towards a vocabulary."""

    def __init__(self, recipe: Recipe, vocabularies: Vocabularies, late: Container[str]) -> None:
        """`late` names the fields that `shorten` must leave as they are."""
        self._fields, self._vocabularies = recipe.fields, vocabularies
        self._types = tuple(field.output.type for field in recipe.fields)
        self._lists: list[int] = []
        self._floats = [index for index, field in enumerate(recipe.fields) if field.id_type == "float32"]
        early, others = (defaultdict[tuple[bool, bool], list[int]](list) for _ in range(2))
        for index, field in enumerate(recipe.fields):
            if recipe.shares_ids(field):  # `History` gives those their ids
                continue
            if field.id_type and is_list(field.computed.type):
                self._lists.append(index)
            elif field.id_type:
                groups = others if field.column.name in late else early
                groups[bool(field.rule.hash), element_of(field.computed.type).is_text].append(index)
        self._early, self._others = list(early.values()), list(others.values())
        """Columns that are handled together: all hashed or none, and all text or none."""

    def shorten(self, records: Records, coder: Coder) -> None:
        """Replace values with hashed ids or with codes, so that they are cheap to keep for a later pass."""
        coder.make_room()
        for group in self._early:
            self._replace_scalars(records, group, coder.put_codes)
        shortened = {index for group in self._early for index in group}
        types = tuple("int64" if index in shortened else own for index, own in enumerate(records.rows.types))
        records.rows = replace(records.rows, types=types)

    def apply(self, records: Records, coder: Coder | None) -> None:
        """Give the ids. With a `coder`, `shorten` has come first."""
        if not (self._early or self._others or self._lists or self._floats):
            return
        rows, good = records.rows, records.faults == 0
        splits, heaps = np.where(good, records.splits, -1), Heaps(rows.text, rows.items)
        for group in self._others if coder else (*self._early, *self._others):
            self._replace_scalars(records, group, partial(self._vocabularies.put_ids, splits=splits))
        for group in self._early:
            if coder and not self._fields[group[0]].rule.hash:
                cells = Cells(rows.text, rows.values, rows.present, np.array(group))
                coder.put_ids([self._fields[index].column.name for index in group], cells, splits)
        for index in self._lists:
            lists = rows.values[:, index] * (rows.present[:, index] & good)
            cells = Cells.of(rows.text, elements(rows.items, lists))
            of_elements = splits.repeat(length_of(lists))
            _replace([self._fields[index]], cells, partial(self._vocabularies.put_ids, splits=of_elements))
            rows.values[:, index] = heaps.add_lists(cells.values.ravel(), offsets_of(lists))
        for index in self._floats:  # in a vector with numbers
            rows.values[:, index] = rows.values[:, index].astype(np.float64).view(np.int64)
        records.rows = replace(rows, types=self._types, items=heaps.items)

    def _replace_scalars(self, records: Records, group: list[int], put: _Put) -> None:
        rows = records.rows
        if records.faults.any():
            rows.present[np.flatnonzero(records.faults)[:, None], group] = False
        cells = Cells(rows.text, rows.values, rows.present, np.array(group))
        _replace([self._fields[index] for index in group], cells, put)


def known_ids(field: Field, text: Bytes, values: OutInts, present: Bools | None, known: Vocabularies) -> Ints:
    """Replace some values of a field with their ids. By default all are `present`."""
    cells = Cells.of(text, values)
    cells.present[:, 0] = True if present is None else present
    _replace([field], cells, partial(known.put_ids, splits=np.zeros(len(values), np.int64)))
    return values


def _replace(fields: Sequence[Field], cells: Cells, put: _Put) -> None:
    """Hash the cells of some fields, or else hand them to `put`."""
    if not element_of(fields[0].computed.type).is_text:
        cells = cells._replace(text=np.empty(len(cells.values) * len(cells.places) * _MOST_DIGITS, np.uint8))
        _spell(cells.values, cells.places, cells.text)
    if fields[0].rule.hash:
        put_hashed_ids(*cells, np.array([field.rule.hash for field in fields], np.int64))
    else:
        put([field.column.name for field in fields], cells)


@on_demand
@kernel
def _spell(cells: OutIntGrid, places: Ints, text: OutBytes) -> None:
    """Replace integers with slices of their digits. The text fills from its end, last digit first."""
    ten, at = np.uint64(10), len(text)
    for row in range(len(cells)):
        for place in places:
            integer, end = cells[row, place], at
            size = np.uint64(0) - np.uint64(integer) if integer < 0 else np.uint64(integer)
            while size or at == end:
                at -= 1
                store8(text, at, _ZERO + np.int64(size % ten))  # type: ignore[arg-type]
                size //= ten
            if integer < 0:
                at -= 1
                store8(text, at, _MINUS)
            cells[row, place] = slice_at(at, end - at)
