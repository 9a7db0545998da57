"""A dataset's vocabularies as the `Ids` transform uses them. A worker's also count values."""

from collections.abc import Sequence

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Recipe
from shardmill.format.vocabularies import IdCounts, SlicedFile
from shardmill.kernels import (
    BoolGrid,
    Ints,
    OutIntGrid,
    OutInts,
    kernel,
    load_flag,
    on_demand,
    prefetch,
    shift_right,
)
from shardmill.rows.buffer import roomy
from shardmill.spec.columns import MISSING_ID, UNKNOWN_ID
from shardmill.transforms.vocabulary.count_files import write_by_hash
from shardmill.transforms.vocabulary.dictionary import Cells, Dictionary, Values
from shardmill.transforms.vocabulary.vocabulary_files import StoredVocabulary, ids_of

_BYTES_PER_FILE = 48 * 2**20
"""The size at which a dictionary's counts are written out. It then takes about four times this in memory."""
_TILE = 16
"""Rows that stay in the cache while their columns are visited one by one."""


class DatasetVocabularies:
    """Looks values up."""

    def __init__(self, folder: Folder, holder: Manifest | Recipe) -> None:
        named = {name: StoredVocabulary(folder, one) for name, one in holder.vocabularies.items()}
        self.stored = {one.name: named[one.vocabulary_name] for one in holder.columns if one.vocabulary}
        """By column. Those that share a vocabulary map its files once."""

    def put_ids(self, columns: Sequence[str], cells: Cells, splits: Ints) -> None:
        slices = np.ascontiguousarray((cells.values[:, cells.places] * cells.present[:, cells.places]).T)
        for line, column in enumerate(columns):
            slices[line] = self.stored[column].ids(cells.text, slices[line])
        cells.values[:, cells.places], cells.present[:, cells.places] = slices.T, True


class CountingVocabularies:
    """Gives ids and counts the unknown values, one unit at a time. A value that has an id needs no count."""

    def __init__(self, folder: Folder, recipe: Recipe) -> None:
        stored = {
            name: StoredVocabulary(folder, recipe.vocabularies[name]) for name in recipe.vocabulary_rules
        }
        self.kept, self._others = Coder(folder, recipe, stored), Coder(folder, recipe, stored)
        """The first is for the cells that a first pass keeps as codes."""
        self._sizes = {
            one.name: stored[one.vocabulary_name].vocabulary.size for one in recipe.columns if one.vocabulary
        }
        self._copies = {
            field.column.name: field.history.of
            for field in recipe.fields
            if field.history and field.history.of in self._sizes and recipe.shares_ids(field)
        }
        """The columns that hold earlier values of another, whose totals stand for theirs."""

    def begin_unit(self, source: str) -> None:
        self.kept.begin_unit(source)
        self._others.begin_unit(source)

    def put_ids(self, columns: Sequence[str], cells: Cells, splits: Ints) -> None:
        self._others.make_room()
        self._others.put_codes(columns, cells)
        self._others.put_ids(columns, cells, splits)

    def end_unit(self) -> tuple[tuple[SlicedFile, ...], dict[str, IdCounts]]:
        """Store the rest of the unit's counts. Gives their files, and each column's totals."""
        self.kept.write()
        self._others.write()
        tallies = zip(self._sizes.items(), (self.kept.tallies + self._others.tallies).tolist(), strict=True)
        totals = {column: IdCounts(size, *own) for (column, size), own in tallies}
        return (*self.kept.files, *self._others.files), totals | {
            name: totals[of] for name, of in self._copies.items() if name in totals
        }


class Coder:
    """Turns cells into codes and codes into ids, so that each distinct value is looked up only once."""

    def __init__(self, folder: Folder, recipe: Recipe, stored: dict[str, StoredVocabulary]) -> None:
        self._folder, self._stored, self._dictionary = folder, stored, Dictionary()
        columns = [column for column in recipe.columns if column.vocabulary]
        self._lines = {column.name: line for line, column in enumerate(columns)}
        numbers, rules = {name: number for number, name in enumerate(stored)}, recipe.vocabulary_rules
        self._numbers = np.array([numbers[column.vocabulary_name] for column in columns], np.int64)
        splits = sorted(recipe.splitting.splits)
        fitted = [[split in rules[one.vocabulary_name].splits for split in splits] for one in columns]
        self._fitted = np.array(fitted, np.bool_)
        """By column and split: whether its values are counted."""
        self._outcomes = np.empty(0, np.int64)
        """By code: its id, or, if it has none, the complement of its count, which is negative."""
        self._looked_up = self._handed_out = 0
        """How many codes have an outcome, and how many `new_values` has given."""
        self.begin_unit("")

    def begin_unit(self, source: str) -> None:
        self._source, self.files = source, list[SlicedFile]()
        self.tallies = np.zeros((len(self._lines), 2), np.int64)
        """By column: the values that were not missing, and those that were unknown."""
        self._clear()

    def make_room(self) -> None:
        """Start again from code 0 if the dictionary is full. No codes may be waiting for their ids."""
        if self._dictionary.size > _BYTES_PER_FILE:
            self.write()

    def put_codes(self, columns: Sequence[str], cells: Cells) -> None:
        self._dictionary.put_codes(cells, self._numbers[[self._lines[column] for column in columns]])

    def put_ids(self, columns: Sequence[str], cells: Cells, splits: Ints) -> None:
        """Replace codes with ids, and count those that get none. A row whose split is -1 is left out."""
        self._look_up_new_values()
        lines, tallies = [self._lines[column] for column in columns], np.zeros((len(columns), 2), np.int64)
        _put_ids(cells.values, cells.places, splits, self._fitted[lines], self._outcomes, tallies)
        self.tallies[lines] += tallies

    def new_values(self) -> tuple[int, Values]:
        """Give the values that have come since the last call, and the code of the first of them."""
        first, self._handed_out = self._handed_out, len(self._dictionary)
        return first, self._dictionary.values.take(slice(first, None))

    def add_values(self, first: int, values: Values) -> None:
        """Take what an earlier pass's `new_values` gave, with its text end to end."""
        if first == 0:
            self.write()
        self._dictionary.extend(values)

    def write(self) -> None:
        """Store the counts, and forget the codes."""
        outcomes = self._outcomes[: self._looked_up]
        counts = np.invert(outcomes, out=outcomes)
        if counts.max(initial=0):
            values, names = self._dictionary.values.take(slice(len(counts))), list(self._stored)
            self.files.append(write_by_hash(self._folder, self._source, values, counts, names))
        self._clear()

    def _clear(self) -> None:
        self._dictionary.clear()
        self._looked_up = self._handed_out = 0

    def _look_up_new_values(self) -> None:
        new = slice(self._looked_up, len(self._dictionary))
        ids = ids_of(self._dictionary.values.take(new), list(self._stored.values()))
        self._outcomes = roomy(self._outcomes, new.start, new.stop)
        self._outcomes[new], self._looked_up = np.where(ids == UNKNOWN_ID, ~0, ids), new.stop


@on_demand
@kernel
def _put_ids(
    cells: OutIntGrid, places: Ints, splits: Ints, fitted: BoolGrid, outcomes: OutInts, tallies: OutIntGrid
) -> None:
    for start in range(0, len(cells), _TILE):
        for ahead in range(start + _TILE, min(start + 2 * _TILE, len(cells))):
            for column in places:
                prefetch(outcomes, 8 * cells[ahead, np.uint64(column)], 0)
        for i in range(len(places)):
            place, values, unknowns = np.uint64(places[i]), 0, 0
            for row in range(np.uint64(start), np.uint64(min(start + _TILE, len(cells)))):
                if splits[row] >= 0:
                    code = np.uint64(cells[row, place])
                    outcome = outcomes[code]
                    unknown = shift_right(outcome, 63)
                    outcomes[code] = outcome - (unknown & load_flag(fitted[i], splits[row]))
                    cells[row, place] = max(outcome, 0) + UNKNOWN_ID * unknown
                    values, unknowns = values + (outcome != MISSING_ID), unknowns + unknown
            tallies[i, 0] += values
            tallies[i, 1] += unknowns
