"""The reducers of vocabularies. One adds up counts by bucket, and the other gives out the ids."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.catalog.builds import Build
from shardmill.documents import File
from shardmill.format.parts import Share
from shardmill.format.receipts import ShareReport
from shardmill.format.recipe import Recipe
from shardmill.format.vocabularies import SlicedFile, Vocabulary
from shardmill.rounds.reports import task_reports
from shardmill.rounds.slices import buckets_of, published_files, read_ahead, slices_with
from shardmill.spec.columns import FIRST_ID, UNKNOWN_ID
from shardmill.transforms.vocabulary.count_files import hashes_of, read_slices, write_slices
from shardmill.transforms.vocabulary.counter import Counter, Entries
from shardmill.transforms.vocabulary.ranking import ranked
from shardmill.transforms.vocabulary.vocabulary_files import StoredVocabulary

MOST_BYTES = 96 * 2**20
"""The most bytes of entries in one bucket. A bucket that has more is done as two halves."""
_MOST_BUCKET_READS, _MOST_COLUMN_READS = 8, 4


class ValueBuckets(Share):
    """Some buckets of the values' hashes."""

    recipe: Recipe
    reports: tuple[str, ...]
    sources: tuple[str, ...]
    """Those sources of the reports that count."""
    published: tuple[File, ...]
    """The `SlicedIndex` of each published source that stays."""


class Candidates(ShareReport):
    """The values in some `ValueBuckets` that have reached `min_count`. Files are sliced by vocabulary."""

    counts: tuple[SlicedFile, ...]

    def files(self) -> tuple[File, ...]:
        return self.counts


class Names(Share):
    """Some of the recipe's `open_vocabularies`. Each is one bucket."""

    recipe: Recipe


class Assigned(ShareReport):
    """The vocabularies of some `Names`, with their new values."""

    vocabularies: dict[str, Vocabulary]

    def files(self) -> list[File]:
        return [file for vocabulary in self.vocabularies.values() for file in vocabulary.files()]


def open_vocabularies(recipe: Recipe) -> list[str]:
    """Name the vocabularies that have room for more values."""
    rules = recipe.vocabulary_rules.items()
    return [name for name, rule in rules if recipe.vocabularies[name].size - FIRST_ID < rule.max_size]


class Merger:
    """Adds up the counts of the new sources and of those that stay, and stores the values to admit."""

    def __init__(self, build: Build, part: ValueBuckets) -> None:
        folder, recipe, counted = build.folder, part.recipe, set(part.sources)
        self._folder, self._owner, self._buckets = folder, build.id, part.buckets
        tasks = (task for _, task in task_reports(build, part.reports) if task.source in counted)
        self._files = [file for task in tasks for output in task.outputs for file in output.counts]
        self._files += (file for own in published_files(folder, part.published) for file in own)
        self._counter, self._found = Counter(), list[SlicedFile]()
        self._numbers = {name: number for number, name in enumerate(open_vocabularies(recipe))}
        rules = recipe.vocabulary_rules
        self._least = np.array([min(rules[name].min_count, 2**63 - 1) for name in self._numbers], np.int64)
        self._known = [StoredVocabulary(folder, recipe.vocabularies[name]) for name in self._numbers]

    def reduce(self, bucket: int) -> None:
        self._found += self._candidates(bucket, self._buckets)

    def report(self) -> Candidates:
        return Candidates(counts=tuple(self._found))

    def _candidates(self, bucket: int, buckets: int) -> Iterator[SlicedFile]:
        if not self._add_up(bucket, buckets):
            for half in (2 * bucket, 2 * bucket + 1):
                yield from self._candidates(half, 2 * buckets)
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

        def read(file: SlicedFile) -> Entries:
            return read_slices(self._folder, file, slices_with(file, bucket, buckets))

        self._counter.clear()
        for file, entries in read_ahead(self._folder, read, self._files, _MOST_BUCKET_READS):
            numbers = np.array([self._numbers.get(name, -1) for name in file.columns])
            entries = entries._replace(columns=numbers[entries.columns])
            if len(file.slices) < buckets:
                entries = entries.take(buckets_of(hashes_of(entries), buckets) == bucket)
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


class Assigner:
    """Appends the candidates to their vocabularies."""

    def __init__(self, build: Build, part: Names, candidates: Sequence[Candidates]) -> None:
        self._folder, self._owner, self._recipe = build.folder, build.id, part.recipe
        self._files = [file for found in candidates for file in found.counts]
        self._names, self._grown = open_vocabularies(part.recipe), dict[str, Vocabulary]()

    def reduce(self, bucket: int) -> None:
        name = self._names[bucket]

        def read(file: SlicedFile) -> Entries:
            number = file.columns.index(name)
            return read_slices(self._folder, file, range(number, number + 1))

        candidates = (one for _, one in read_ahead(self._folder, read, self._files, _MOST_COLUMN_READS))
        known, rule = self._recipe.vocabularies[name], self._recipe.vocabulary_rules[name]
        added = ranked(candidates, known.type, rule.max_size - (known.size - FIRST_ID))
        self._grown[name] = StoredVocabulary(self._folder, known).extended(self._owner, added)

    def report(self) -> Assigned:
        return Assigned(vocabularies=self._grown)
