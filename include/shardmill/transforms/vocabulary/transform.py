"""`hash` and `vocabulary`: storing each value as an id. An integer's text is its decimal digits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from shardmill.format.recipe import Recipe
from shardmill.kernels import BoolGrid, Bytes, IntGrid, Ints
from shardmill.rows.arrow import Heaps
from shardmill.rows.by_column import put_columns, take_columns
from shardmill.rows.farmhash import hashed_ids
from shardmill.rows.lists import elements
from shardmill.rows.slices import length_of, offsets_of
from shardmill.rows.types import element_of
from shardmill.sources.records import Records
from shardmill.spec.columns import MISSING_ID, UNKNOWN_ID, is_list
from shardmill.transforms.vocabulary.digits import as_digits


class Vocabularies(Protocol):
    """Gives the ids of the columns that have a vocabulary."""

    def ids(self, columns: Sequence[str], text: Bytes, cells: IntGrid, counted: BoolGrid) -> IntGrid:
        """Look up slices of text by column and row. Empty is missing, and `counted` marks those to fit on."""


class NoVocabularies:
    """Treats every value as unknown, for rows that are read only to be checked or measured."""

    def ids(self, columns: Sequence[str], text: Bytes, cells: IntGrid, counted: BoolGrid) -> IntGrid:
        return np.where(length_of(cells) > 0, UNKNOWN_ID, MISSING_ID)


class Ids:
    """Replaces values with ids. It comes last, since only rows that are kept count towards a vocabulary."""

    def __init__(self, recipe: Recipe, vocabularies: Vocabularies) -> None:
        self._fields, self._vocabularies = recipe.fields, vocabularies
        self._types = tuple(field.output.type for field in recipe.fields)
        names = sorted(recipe.splitting.splits)
        self._fitted = {
            field.column.name: [name in field.rule.vocabulary.splits for name in names] + [False]
            for field in recipe.fields
            if field.rule.vocabulary
        }
        """By column and split: whether its rows are counted. The last entry is for rows that are left out."""
        self._lists: list[int] = []
        scalars = defaultdict(list)
        for index, field in enumerate(recipe.fields):
            if field.id_type and is_list(field.computed.type):
                self._lists.append(index)
            elif field.id_type:
                scalars[bool(field.rule.hash), element_of(field.computed.type).is_text].append(index)
        self._scalars = [np.array(columns) for columns in scalars.values()]
        """Columns that are handled together: all hashed or none, and all text or none."""

    def apply(self, records: Records) -> None:
        if not (self._scalars or self._lists):
            return
        rows, good = records.rows, records.faults == 0
        splits, heaps = np.where(good, records.splits, -1), Heaps(rows.text, rows.items)
        for columns in self._scalars:
            text, cells = rows.text, take_columns(rows, columns, good)
            if not self._is_text(columns[0]):
                text, cells = as_digits(cells)
                cells *= rows.present.take(columns, axis=1).T & good
            put_columns(rows, columns, self._ids(columns, text, cells, splits))
        for index in self._lists:
            lists = rows.values[:, index] * (rows.present[:, index] & good)
            text, cells = rows.text, elements(rows.items, lists)[None]
            if not self._is_text(index):
                text, cells = as_digits(cells)
            ids = self._ids(np.array([index]), text, cells, splits.repeat(length_of(lists)))
            rows.values[:, index] = heaps.add_lists(ids.ravel(), offsets_of(lists))
        records.rows = replace(rows, types=self._types, items=heaps.items)

    def _is_text(self, index: int) -> bool:
        return element_of(self._fields[index].computed.type).is_text

    def _ids(self, columns: Ints, text: Bytes, cells: IntGrid, splits: Ints) -> IntGrid:
        """Give the ids of slices of text, by column and row."""
        fields = [self._fields[index] for index in columns.tolist()]
        if fields[0].rule.hash:
            return hashed_ids(text, cells, np.array([field.rule.hash for field in fields], np.int64))
        names = [field.column.name for field in fields]
        counted = np.array([self._fitted[name] for name in names]).take(splits, axis=1)
        return self._vocabularies.ids(names, text, cells, counted)
