"""A dataset's vocabularies as the `Ids` transform uses them. A worker's also count values."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.format.recipe import Recipe
from shardmill.format.vocabularies import IdCounts, SlicedFile, Vocabulary
from shardmill.kernels import BoolGrid, Bytes, IntGrid, Ints, OutIntGrid, OutInts, kernel, on_demand
from shardmill.spec.columns import MISSING_ID, UNKNOWN_ID
from shardmill.transforms.vocabulary.count_files import write_by_hash
from shardmill.transforms.vocabulary.counter import Counter
from shardmill.transforms.vocabulary.vocabulary_files import StoredVocabulary

_BYTES_PER_FILE = 48 * 2**20
"""The size of entries at which the counter is written out. It then takes about five times this in memory."""


class DatasetVocabularies:
    """Looks values up."""

    def __init__(self, folder: Folder, vocabularies: Mapping[str, Vocabulary]) -> None:
        self.stored = {column: StoredVocabulary(folder, one) for column, one in vocabularies.items()}

    def ids(self, columns: Sequence[str], text: Bytes, cells: IntGrid, counted: BoolGrid) -> IntGrid:
        ids = np.empty_like(cells)
        for line, column in enumerate(columns):
            ids[line] = self.stored[column].lookup.ids(text, cells[line])
        return ids


class CountingVocabularies(DatasetVocabularies):
    """Also counts the unknown values, one unit at a time. A value that has an id needs no count."""

    def __init__(self, folder: Folder, recipe: Recipe) -> None:
        super().__init__(folder, recipe.vocabularies)
        self._folder, self._counter = folder, Counter()
        self._numbers = {column: number for number, column in enumerate(recipe.vocabulary_rules)}
        self.begin_unit("")

    def begin_unit(self, source: str) -> None:
        self._source = source
        self._files: list[SlicedFile] = []
        self._tallies = np.zeros((len(self._numbers), 2), np.int64)
        """By column: the values that were not missing, and those that were unknown."""
        self._counter.clear()

    def ids(self, columns: Sequence[str], text: Bytes, cells: IntGrid, counted: BoolGrid) -> IntGrid:
        ids, numbers = (
            super().ids(columns, text, cells, counted),
            np.array([self._numbers[c] for c in columns]),
        )
        chosen, of_chosen = np.empty((2, cells.size), np.int64)
        if count := _tally(ids, cells, counted, numbers, self._tallies, chosen, of_chosen):
            self._counter.add(text, chosen[:count], of_chosen[:count])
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
            self._files.append(
                write_by_hash(self._folder, self._source, self._counter.entries(), list(self._numbers))
            )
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
    """Add to the tallies, and list the unknown cells that count, with their columns. Returns how many."""
    count = np.uint64(0)
    for line in range(len(ids)):
        values = unknown = 0
        for i in range(ids.shape[1]):
            values += ids[line, i] != MISSING_ID
            unknown += ids[line, i] == UNKNOWN_ID
            chosen[count], of_chosen[count] = cells[line, i], numbers[line]
            count += np.uint64((ids[line, i] == UNKNOWN_ID) & counted[line, i])
        tallies[numbers[line], 0] += values
        tallies[numbers[line], 1] += unknown
    return int(count)
