"""A dataset's vocabularies as the `Ids` transform uses them. A worker's also count values."""

from collections.abc import Sequence

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Recipe
from shardmill.format.vocabularies import IdCounts, SlicedFile
from shardmill.kernels import BoolGrid, Bytes, IntGrid, Ints, OutIntGrid, OutInts, kernel, on_demand
from shardmill.spec.columns import MISSING_ID, UNKNOWN_ID
from shardmill.transforms.vocabulary.count_files import write_by_hash
from shardmill.transforms.vocabulary.counter import Counter
from shardmill.transforms.vocabulary.vocabulary_files import StoredVocabulary

_BYTES_PER_FILE = 48 * 2**20
"""The size of entries at which the counter is written out. It then takes about five times this in memory."""


class DatasetVocabularies:
    """Looks values up."""

    def __init__(self, folder: Folder, holder: Manifest | Recipe) -> None:
        named = {name: StoredVocabulary(folder, one) for name, one in holder.vocabularies.items()}
        self.stored = {one.name: named[one.vocabulary_name] for one in holder.columns if one.vocabulary}
        """By column. Those that share a vocabulary map its files once."""

    def ids(self, columns: Sequence[str], text: Bytes, cells: IntGrid, counted: BoolGrid) -> IntGrid:
        ids = np.empty_like(cells)
        for line, column in enumerate(columns):
            ids[line] = self.stored[column].lookup.ids(text, cells[line])
        return ids


class CountingVocabularies(DatasetVocabularies):
    """Also counts the unknown values, one unit at a time. A value that has an id needs no count."""

    def __init__(self, folder: Folder, recipe: Recipe) -> None:
        super().__init__(folder, recipe)
        self._folder, self._counter = folder, Counter()
        self._names = list(recipe.vocabulary_rules)
        numbers = {name: number for number, name in enumerate(self._names)}
        self._numbers = {one.name: numbers[one.vocabulary_name] for one in recipe.columns if one.vocabulary}
        """By column: the number of its vocabulary."""
        self._places = {column: place for place, column in enumerate(self._numbers)}
        self.begin_unit("")

    def begin_unit(self, source: str) -> None:
        self._source = source
        self._files: list[SlicedFile] = []
        self._tallies = np.zeros((len(self._numbers), 2), np.int64)
        """By column: the values that were not missing, and those that were unknown."""
        self._counter.clear()

    def ids(self, columns: Sequence[str], text: Bytes, cells: IntGrid, counted: BoolGrid) -> IntGrid:
        ids = super().ids(columns, text, cells, counted)
        numbers = np.array([self._numbers[column] for column in columns])
        tallies = np.empty((len(columns), 2), np.int64)
        chosen, of_chosen = np.empty((2, cells.size), np.int64)
        if count := _tally(ids, cells, counted, numbers, tallies, chosen, of_chosen):
            self._counter.add(text, chosen[:count], of_chosen[:count])
        self._tallies[[self._places[column] for column in columns]] += tallies
        if self._counter.size > _BYTES_PER_FILE:
            self._write()
        return ids

    def end_unit(self) -> tuple[tuple[SlicedFile, ...], dict[str, IdCounts]]:
        """Store the rest of the unit's counts. Gives their files, and each column's totals."""
        self._write()
        totals = {
            name: IdCounts(self.stored[name].vocabulary.size, *own)
            for name, own in zip(self._numbers, self._tallies.tolist(), strict=True)
        }
        return tuple(self._files), totals

    def _write(self) -> None:
        if len(self._counter):
            entries = self._counter.entries()
            self._files.append(write_by_hash(self._folder, self._source, entries, self._names))
            self._counter.clear()


@on_demand
@kernel
def _tally(
    ids: IntGrid,
    cells: IntGrid,
    counted: BoolGrid,
    numbers: Ints,
    tallies: OutIntGrid,
    chosen: OutInts,
    of_chosen: OutInts,
) -> int:
    """Tally each column, and list the unknown cells that count, with their numbers. Returns how many."""
    count = np.uint64(0)
    for line in range(len(ids)):
        values = unknown = 0
        for i in range(ids.shape[1]):
            values += ids[line, i] != MISSING_ID
            unknown += ids[line, i] == UNKNOWN_ID
            chosen[count], of_chosen[count] = cells[line, i], numbers[line]
            count += np.uint64((ids[line, i] == UNKNOWN_ID) & counted[line, i])
        tallies[line, 0], tallies[line, 1] = values, unknown
    return int(count)
