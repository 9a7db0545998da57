"""What a worker does in the `match` round."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardmill.catalog.builds import Build
from shardmill.compiled import IntGrid, Ints
from shardmill.documents.base import File, digest
from shardmill.documents.choosing import Claimant, Duplicates, DuplicatesByUnit
from shardmill.documents.plans import Match
from shardmill.documents.receipts import Matched, SourceDuplicates
from shardmill.documents.vocabularies import CountFile
from shardmill.rounds.reports import adopted, published_files, task_reports
from shardmill.steps.convert import Advance
from shardmill.storage import overlapped
from shardmill.transforms.dedup.first_rows import FirstRows
from shardmill.transforms.dedup.key_files import BYTES_PER_KEY, read_keys

_MOST_READS = 4
_DUPLICATES_PER_FILE = 2**22


class _KeyFile(NamedTuple):
    file: CountFile
    rank: int
    """The place of its source among the claimants."""
    unit: int = 0


def match(build: Build, part: Match, advance: Advance) -> None:
    """Find the new rows that repeat a key in some buckets. Only a bucket's new keys are held in memory."""
    folder, path = build.folder, build.report_path(part.digest())
    if adopted(folder, path, Matched):
        return
    new, published = _files(build, part)
    found, new_bytes = _Found(build, part.claimants), sum(one.file.bytes for one in new)

    def read(files: Sequence[_KeyFile], bucket: int) -> Iterator[tuple[_KeyFile, IntGrid]]:
        at_once = min(_MOST_READS, folder.store.parallel_requests)
        keys = overlapped(lambda one: read_keys(folder, one.file, bucket, part.pieces), files, at_once)
        return zip(files, keys, strict=True)

    done, looked_up = [], 0
    for bucket in part.own:
        first_rows = FirstRows(new_bytes // BYTES_PER_KEY // part.pieces)
        for one, keys in read(new, bucket):
            first_rows.add(keys, one.rank)
        for one, keys in read(published, bucket):
            first_rows.contest(keys, one.rank)
        for one, keys in read(new, bucket):
            found.add(one, *first_rows.duplicates(keys, one.rank))
            looked_up += len(keys)
        done.append(bucket)
        advance(1, (new_bytes + sum(one.file.bytes for one in published)) // part.pieces)
    folder.create(path, found.finish().but(done=tuple(done), keys=looked_up))


def _files(build: Build, part: Match) -> tuple[list[_KeyFile], list[_KeyFile]]:
    """List the files of keys of the build's accepted sources, and those of the published ones."""
    ranks = {one.source: rank for rank, one in enumerate(part.claimants) if not one.index}
    new = [
        _KeyFile(file, ranks[task.source], output.unit)
        for _, task in task_reports(build, part.reports)
        if task.source in ranks
        for output in task.outputs
        for file in output.key_files
    ]
    indexes = {rank: one.index for rank, one in enumerate(part.claimants) if one.index}
    listed = zip(indexes, published_files(build, list(indexes.values())), strict=True)
    return new, [_KeyFile(file, rank) for rank, files in listed for file in files]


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

    def finish(self) -> Matched:
        self._write()
        sources = {
            key: SourceDuplicates(
                by_unit=own, first=self._firsts[key], lost_to=tuple(sorted(self._winners[key]))
            )
            for key, own in self._stored.items()
        }
        return Matched(sources=sources, offsets=tuple(self._files))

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
