"""Adding up counts, one bucket of hashes at a time, to find the values that have reached `min_count`."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.documents.plans import Recipe
from shardmill.documents.vocabularies import FIRST_ID, UNKNOWN_ID, CountFile
from shardmill.storage import overlapped
from shardmill.transforms.vocabulary.count_files import buckets_of, read_slices, slices_with, write_slices
from shardmill.transforms.vocabulary.counter import Counter, Entries
from shardmill.transforms.vocabulary.vocabulary_files import StoredVocabulary

MOST_BYTES = 96 * 2**20
"""The most bytes of entries in one bucket. A bucket that has more is done as two halves."""
_MOST_READS = 8


def open_columns(recipe: Recipe) -> list[str]:
    """List the columns whose vocabularies have room for more values."""
    rules = recipe.vocabulary_rules.items()
    return [name for name, rule in rules if recipe.vocabularies[name].size - FIRST_ID < rule.max_size]


class Merger:
    """Merges some files of counts. The candidates that it stores have a slice for each of `open_columns`."""

    def __init__(self, folder: Folder, owner: str, recipe: Recipe, files: Sequence[CountFile]) -> None:
        self._folder, self._owner, self._files, self._counter = folder, owner, files, Counter()
        self._numbers = {name: number for number, name in enumerate(open_columns(recipe))}
        rules = recipe.vocabulary_rules
        self._least = np.array([min(rules[name].min_count, 2**63 - 1) for name in self._numbers], np.int64)
        self._known = [StoredVocabulary(folder, recipe.vocabularies[name]) for name in self._numbers]

    def candidates(self, bucket: int, buckets: int) -> Iterator[CountFile]:
        if not self._add_up(bucket, buckets):
            for half in (2 * bucket, 2 * bucket + 1):
                yield from self.candidates(half, 2 * buckets)
            return
        entries = self._counter.entries()
        entries = entries.take(entries.counts >= self._least[entries.columns])
        entries = entries.take(self._without_id(entries))
        if len(entries.values):
            numbers = entries.columns.astype(np.min_scalar_type(len(self._numbers)))
            yield write_slices(
                self._folder, self._owner, entries, list(self._numbers), numbers, len(self._numbers)
            )

    def _add_up(self, bucket: int, buckets: int) -> bool:
        """Put a bucket's totals in the counter. False if they do not fit."""

        def read(file: CountFile) -> Entries:
            return read_slices(self._folder, file, slices_with(file, bucket, buckets))

        self._counter.clear()
        at_once = min(_MOST_READS, self._folder.store.parallel_requests)
        for file, entries in zip(self._files, overlapped(read, self._files, at_once), strict=True):
            numbers = np.array([self._numbers.get(name, -1) for name in file.columns])
            entries = entries._replace(columns=numbers[entries.columns])
            if len(file.slices) < buckets:
                entries = entries.take(buckets_of(entries, buckets) == bucket)
            if (numbers < 0).any():
                entries = entries.take(entries.columns >= 0)
            self._counter.add(entries.data, entries.values, entries.columns, entries.counts)
            if self._counter.size > MOST_BYTES and len(self._counter) > 1:
                return False
        return True

    def _without_id(self, entries: Entries) -> np.ndarray:
        """Find the values that are still unknown. An older source may have counted one that has an id now."""
        unknown = np.ones(len(entries.values), np.bool_)
        for number, known in enumerate(self._known):
            if known.vocabulary.size > FIRST_ID and len(own := np.flatnonzero(entries.columns == number)):
                unknown[own] = known.lookup.ids(entries.data, entries.values[own]) == UNKNOWN_ID
        return unknown
