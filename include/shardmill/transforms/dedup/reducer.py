"""The reducer of `unique`, which finds the duplicates in buckets of keys."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from shardmill.catalog.builds import Build
from shardmill.documents import Document, File, digest
from shardmill.format.claims import Claimant, Duplicates, DuplicatesByUnit
from shardmill.format.parts import Share
from shardmill.format.receipts import ShareReport
from shardmill.format.vocabularies import SlicedFile
from shardmill.kernels import IntGrid, Ints
from shardmill.rounds.published import OwnedFile, owned_files
from shardmill.rounds.reports import task_reports
from shardmill.rounds.slices import read_ahead
from shardmill.transforms.dedup.first_rows import FirstRows
from shardmill.transforms.dedup.key_files import BYTES_PER_KEY, as_keys, read_keys

_MOST_READS = 4
_DUPLICATES_PER_FILE = 2**22


class KeyBuckets(Share):
    """Some buckets of the keys' hashes."""

    reports: tuple[str, ...]
    claimants: tuple[Claimant, ...]
    """In the order of their ranks."""


class SourceDuplicates(Document):
    """The duplicates that one worker found in one source."""

    by_unit: DuplicatesByUnit
    first: int
    """The least of their offsets."""
    lost_to: tuple[str, ...]


class FoundDuplicates(ShareReport):
    """The duplicates in some `KeyBuckets`."""

    keys: int = 0
    """The new rows whose keys were looked up."""
    sources: dict[str, SourceDuplicates]
    offsets: tuple[File, ...]

    def files(self) -> tuple[File, ...]:
        return self.offsets


class _KeyFile(NamedTuple):
    file: SlicedFile
    rank: int
    """The place of its source among the claimants."""
    unit: int


class DuplicateFinder:
    """Finds the new rows that repeat a key. Only one bucket's new keys are held in memory."""

    def __init__(self, build: Build, part: KeyBuckets) -> None:
        self._folder, self._buckets = build.folder, part.buckets
        self._new, self._published = _files(build, part)
        self._expected = sum(one.file.bytes for one in self._new) // BYTES_PER_KEY // part.buckets
        self._found, self._looked_up = _Found(build, part.claimants), 0

    def reduce(self, bucket: int) -> None:
        first_rows = FirstRows(self._expected)
        for one, keys in self._read(self._new, bucket):
            first_rows.add(keys, one.rank)
        read = partial(OwnedFile.read, folder=self._folder, bucket=bucket, buckets=self._buckets)
        for _, runs in read_ahead(self._folder, read, self._published, _MOST_READS):
            # Keys of other buckets are among these, but find no rival.
            first_rows.contest(as_keys(runs.data), np.repeat(runs.owners, runs.sizes // BYTES_PER_KEY))
        for one, keys in self._read(self._new, bucket):
            self._found.add(one, *first_rows.duplicates(keys, one.rank))
            self._looked_up += len(keys)

    def report(self) -> FoundDuplicates:
        return self._found.finish().but(keys=self._looked_up)

    def _read(self, files: Sequence[_KeyFile], bucket: int) -> Iterator[tuple[_KeyFile, IntGrid]]:
        def read(one: _KeyFile) -> IntGrid:
            return read_keys(self._folder, one.file, bucket, self._buckets)

        return read_ahead(self._folder, read, files, _MOST_READS)


def _files(build: Build, part: KeyBuckets) -> tuple[list[_KeyFile], list[OwnedFile]]:
    """List the files of keys of the build's accepted sources, and those of the published ones."""
    ranks = {one.source: rank for rank, one in enumerate(part.claimants) if not one.index}
    new = [
        _KeyFile(file, ranks[task.source], output.unit)
        for _, task in task_reports(build, part.reports)
        if task.source in ranks
        for output in task.outputs
        for file in output.key_files
    ]
    return new, published_keys(build, part.claimants)


def published_keys(build: Build, claimants: Sequence[Claimant]) -> list[OwnedFile]:
    """List the files of keys of the sources that are not converted. Their owners are ranks."""
    indexes = {rank: one.index for rank, one in enumerate(claimants) if one.index}
    return owned_files(build.folder, indexes, build.plan.merged)


class _Found:
    """Gathers duplicates by unit, and stores their offsets whenever many are waiting."""

    def __init__(self, build: Build, claimants: Sequence[Claimant]) -> None:
        self._build, self._sources = build, [one.source for one in claimants]
        self._waiting = defaultdict[tuple[str, int], list[Ints]](list)
        self._count = 0
        self._files: list[File] = []
        self._stored = defaultdict[str, DuplicatesByUnit](dict)
        self._firsts: dict[str, int] = {}
        self._winners = defaultdict[str, set[str]](set)

    def add(self, of: _KeyFile, offsets: Ints, winners: Ints) -> None:
        if not len(offsets):
            return
        source, first = self._sources[of.rank], int(offsets.min())
        self._waiting[source, of.unit].append(offsets)
        self._firsts[source] = min(first, self._firsts.get(source, first))
        self._winners[source].update(self._sources[rank] for rank in np.flatnonzero(np.bincount(winners)))
        self._count += len(offsets)
        if self._count >= _DUPLICATES_PER_FILE:
            self._write()

    def finish(self) -> FoundDuplicates:
        self._write()
        sources = {
            key: SourceDuplicates(
                by_unit=own, first=self._firsts[key], lost_to=tuple(sorted(self._winners[key]))
            )
            for key, own in self._stored.items()
        }
        return FoundDuplicates(sources=sources, offsets=tuple(self._files))

    def _write(self) -> None:
        if not self._count:
            return
        joined = {place: np.sort(np.concatenate(some)).tobytes() for place, some in self._waiting.items()}
        file, start = (
            self._build.folder.add_file("keys", self._build.id, b"".join(joined.values()), ".offsets"),
            0,
        )
        for (source, unit), data in joined.items():
            own = Duplicates(path=file.path, start=start, count=len(data) // 8, sha256=digest(data))
            self._stored[source][unit] = (*self._stored[source].get(unit, ()), own)
            start += own.count
        self._files.append(file)
        self._waiting.clear()
        self._count = 0
