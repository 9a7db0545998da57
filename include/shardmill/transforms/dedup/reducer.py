"""The reducer of `unique`, which finds the duplicates in buckets of keys."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from shardmill.catalog.builds import Build
from shardmill.documents import File
from shardmill.format.claims import Claimant
from shardmill.format.parts import Share
from shardmill.format.receipts import ShareReport
from shardmill.format.vocabularies import Piece, SlicedFile
from shardmill.kernels import IntGrid, Ints
from shardmill.rounds.published import OwnedFile, owned_files
from shardmill.rounds.reports import unit_outputs
from shardmill.rounds.slices import PieceWriter, read_ahead
from shardmill.transforms.dedup.first_rows import FirstRows
from shardmill.transforms.dedup.key_files import BYTES_PER_KEY, as_keys, read_keys

_MOST_READS = 4
_DUPLICATES_PER_FILE = 2**22


class KeyBuckets(Share):
    """Some buckets of the keys' hashes."""

    reports: tuple[str, ...]
    claimants: tuple[Claimant, ...]
    """In the order of their ranks."""


class FoundDuplicates(ShareReport):
    """The duplicates in some `KeyBuckets`."""

    keys: int
    """The new rows whose keys were looked up."""
    pieces: list[tuple[tuple[str, int], tuple[Piece, ...]]]
    """The duplicates' offsets, after the source and the unit that they are in."""
    firsts: dict[str, int]
    lost_to: dict[str, list[str]]
    """Both by source: its least offset, and the sources that have the first rows of those keys."""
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
        self._sources = [one.source for one in part.claimants]
        ranks = {one.source: rank for rank, one in enumerate(part.claimants) if not one.index}
        self._new = [
            _KeyFile(file, ranks[source], output.unit)
            for source, output in unit_outputs(build, part.reports, ranks)
            for file in output.key_files
        ]
        self._published = published_keys(build, part.claimants)
        self._expected = sum(one.file.bytes for one in self._new) // BYTES_PER_KEY // part.buckets
        self._offsets = PieceWriter[tuple[str, int]](build.folder, "keys", build.id, ".offsets")
        self._waiting = defaultdict[tuple[str, int], list[Ints]](list)
        """By source and unit: the duplicates of several buckets, so that a unit has few pieces to read."""
        self._looked_up = self._waiting_count = 0
        self._firsts, self._winners = dict[str, int](), defaultdict[str, set[str]](set)

    def reduce(self, bucket: int) -> None:
        first_rows = FirstRows(self._expected)
        for one, keys in self._read(self._new, bucket):
            first_rows.add(keys, one.rank)
        read = partial(OwnedFile.read, folder=self._folder, bucket=bucket, buckets=self._buckets)
        for runs in self._folder.overlapped(read, self._published, most=_MOST_READS):
            # Keys of other buckets are among these, but find no rival.
            first_rows.contest(as_keys(runs.data), np.repeat(runs.owners, runs.sizes // BYTES_PER_KEY))
        for one, keys in self._read(self._new, bucket):
            self._add(one, *first_rows.duplicates(keys, one.rank))
            self._looked_up += len(keys)

    def report(self) -> FoundDuplicates:
        self._write()
        return FoundDuplicates(
            keys=self._looked_up,
            pieces=list(self._offsets.pieces.items()),
            firsts=self._firsts,
            lost_to={source: sorted(own) for source, own in self._winners.items()},
            offsets=tuple(self._offsets.files),
        )

    def _read(self, files: Sequence[_KeyFile], bucket: int) -> Iterator[tuple[_KeyFile, IntGrid]]:
        def read(one: _KeyFile) -> IntGrid:
            return read_keys(self._folder, one.file, bucket, self._buckets)

        return read_ahead(self._folder, read, files, _MOST_READS)

    def _add(self, of: _KeyFile, offsets: Ints, winners: Ints) -> None:
        if not len(offsets):
            return
        source, first = self._sources[of.rank], int(offsets.min())
        self._firsts[source] = min(first, self._firsts.get(source, first))
        self._winners[source].update(self._sources[rank] for rank in np.flatnonzero(np.bincount(winners)))
        self._waiting[source, of.unit].append(offsets)
        self._waiting_count += len(offsets)
        if self._waiting_count >= _DUPLICATES_PER_FILE:
            self._write()

    def _write(self) -> None:
        for place, some in self._waiting.items():
            self._offsets.add(place, np.sort(np.concatenate(some)))
        self._offsets.flush()
        self._waiting.clear()
        self._waiting_count = 0


def published_keys(build: Build, claimants: Sequence[Claimant]) -> list[OwnedFile]:
    """List the files of keys of the sources that are not converted. Their owners are ranks."""
    indexes = {rank: one.index for rank, one in enumerate(claimants) if one.index}
    return owned_files(build.folder, indexes, build.plan.merged)
