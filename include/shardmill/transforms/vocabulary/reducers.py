"""The reducers of vocabularies. One adds up counts by bucket, and the other gives out the ids."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.catalog.builds import Build
from shardmill.documents import File
from shardmill.format.parts import Share
from shardmill.format.receipts import ShareReport
from shardmill.format.recipe import Recipe
from shardmill.format.vocabularies import SlicedFile, Vocabulary
from shardmill.kernels import Ints
from shardmill.rounds.published import OwnedFile, owned_files
from shardmill.rounds.reports import unit_outputs
from shardmill.rounds.slices import read_ahead, read_checked
from shardmill.rows.buffer import roomy
from shardmill.spec.columns import FIRST_ID, UNKNOWN_ID
from shardmill.transforms.vocabulary.count_files import buckets_by_hash, entries_in, write_slices
from shardmill.transforms.vocabulary.dictionary import Cells, Dictionary, Values
from shardmill.transforms.vocabulary.ranking import ranked
from shardmill.transforms.vocabulary.vocabulary_files import StoredVocabulary, ids_of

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
        folder, recipe = build.folder, part.recipe
        self._folder, self._owner, self._buckets = folder, build.id, part.buckets
        outputs = unit_outputs(build, part.reports, part.sources)
        self._files = [OwnedFile(one) for _, output in outputs for one in output.counts]
        self._files += owned_files(folder, dict(enumerate(part.published)), build.plan.merged)
        self._dictionary, self._counts, self._found = Dictionary(), np.empty(0, np.int64), list[SlicedFile]()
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
        values = self._dictionary.values
        chosen = np.flatnonzero(self._counts[: len(values.slices)] >= self._least[values.numbers])
        # An older source may have counted a value that has an id by now.
        chosen = chosen[ids_of(values.take(chosen), self._known) == UNKNOWN_ID]
        if len(chosen):
            values, counts, names = values.take(chosen), self._counts[chosen], list(self._numbers)
            yield write_slices(self._folder, self._owner, values, counts, names, values.numbers, len(names))

    def _add_up(self, bucket: int, buckets: int) -> bool:
        """Put a bucket's values in the dictionary, and their totals beside it. False if they do not fit."""

        def read(one: OwnedFile) -> tuple[Values, Ints]:
            return entries_in(one.read(self._folder, bucket, buckets).data)

        self._dictionary.clear()
        for (file, _), (values, counts) in read_ahead(self._folder, read, self._files, _MOST_BUCKET_READS):
            numbers = np.array([self._numbers.get(name, -1) for name in file.columns])
            values = values._replace(numbers=numbers[values.numbers])
            wanted = values.numbers >= 0
            if len(file.slices) < buckets:
                wanted &= buckets_by_hash(values, buckets) == bucket
            chosen = slice(None) if wanted.all() else np.flatnonzero(wanted)
            self._add(values.take(chosen), counts[chosen])
            if self._dictionary.size > MOST_BYTES and len(self._dictionary) > 1:
                return False
        return True

    def _add(self, values: Values, counts: Ints) -> None:
        before, codes = len(self._dictionary), values.slices
        self._dictionary.put_codes(Cells.of(values.text, codes), values.numbers)
        self._counts = roomy(self._counts, before, len(self._dictionary))
        self._counts[before : len(self._dictionary)] = 0
        np.add.at(self._counts, codes, counts)


class Assigner:
    """Appends the candidates to their vocabularies."""

    def __init__(self, build: Build, part: Names, candidates: Sequence[Candidates]) -> None:
        self._folder, self._owner, self._recipe = build.folder, build.id, part.recipe
        self._files = [file for found in candidates for file in found.counts]
        self._names, self._grown = open_vocabularies(part.recipe), dict[str, Vocabulary]()

    def reduce(self, bucket: int) -> None:
        name = self._names[bucket]

        def read(file: SlicedFile) -> tuple[Values, Ints]:
            number = file.columns.index(name)
            return entries_in(read_checked(self._folder, file, range(number, number + 1)))

        candidates = self._folder.overlapped(read, self._files, most=_MOST_COLUMN_READS)
        known, rule = self._recipe.vocabularies[name], self._recipe.vocabulary_rules[name]
        added = ranked(candidates, known.type, rule.max_size - (known.size - FIRST_ID))
        self._grown[name] = StoredVocabulary(self._folder, known).extended(self._owner, added)

    def report(self) -> Assigned:
        return Assigned(vocabularies=self._grown)
