"""The reducer of `history`. It gives the new rows their results, and finds the published rows that change."""

import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.catalog.builds import Build
from shardmill.documents import Document, File
from shardmill.errors import SpecError
from shardmill.format.events import EventFile, EventIndex
from shardmill.format.parts import Share
from shardmill.format.receipts import ShareReport
from shardmill.format.recipe import Recipe
from shardmill.format.vocabularies import Piece
from shardmill.kernels import Bools, IntGrid, Ints
from shardmill.machine import usable_memory
from shardmill.rounds.parts import PROCESS_MEMORY
from shardmill.rounds.reports import task_reports
from shardmill.rounds.slices import PieceWriter, published_indexes, read_ahead
from shardmill.rows.row_hashes import row_hashes
from shardmill.rows.rows import Rows
from shardmill.spec.spec import GiB, MiB
from shardmill.transforms.history.aggregates import Cells
from shardmill.transforms.history.event_files import bytes_in, read_events, write_events
from shardmill.transforms.history.result_files import as_piece
from shardmill.transforms.history.streams import (
    HIGH,
    MARKS,
    MOST_ROWS,
    STORED,
    TIME,
    Batch,
    Stream,
    Window,
    rows_at_once,
    streams_of,
)
from shardmill.transforms.history.timeline import Timeline

BYTES_AT_ONCE = 48 * MiB
"""A bucket with more than twice this, as one key can make it, is done in periods of time of this size."""
_FEW_EVENTS = 256 * MiB
_WORK_PER_EVENT = 80
"""The bytes that sorting and sliding windows take for each event, besides its own."""
_MOST_READS, _SAMPLED, _SIEVE = 8, 64, 2**18
_NEVER, _FOREVER = -(2**63), 2**63 - 1


class Role(IntEnum):
    """What the events of a file are to a build."""

    NEW, LEAVING, STAYING, TAIL = range(4)


class Chosen(Document):
    """The files of one index that a build needs."""

    source: str
    role: Role
    index: File
    files: tuple[int, ...]


class EventBuckets(Share):
    """Some buckets of the keys' hashes."""

    recipe: Recipe
    reports: tuple[str, ...]
    sources: tuple[str, ...]
    published: tuple[Chosen, ...]
    changes_from: int | None
    """The time from which published rows may change. None if none can."""
    tail: tuple[str, int] | None
    """If a tail is to be stored: the source that keeps it, and the time of the last event."""


class FoundHistory(ShareReport):
    """What was made of some `EventBuckets`."""

    events: int
    """The new events that got results."""
    pieces: dict[str, tuple[Piece, ...]]
    """By their group."""
    results: tuple[File, ...]
    tail: tuple[EventFile, ...]
    changed: dict[str, dict[int, str]]
    """By published source and run: the rows that change, as `flags_of` reads them."""
    causes: dict[str, tuple[str, ...]]
    """By each source that comes or goes: the published ones that it changes."""

    def files(self) -> tuple[File, ...]:
        return (*self.results, *self.tail)


class Input(NamedTuple):
    file: EventFile
    source: str
    role: Role
    run: int = 0
    """The same for the files of all streams that come from the same rows."""
    group: str = ""
    before: int = 0
    """For new events: the runs that get their results together, and the rows of those before this."""


def new_inputs(build: Build, part: EventBuckets) -> Iterator[tuple[int, Input]]:
    """List the new files of events, each with its unit. A group is some of one worker's runs, in order."""
    # However lists overlap, they have no more elements between them than there are events.
    most = rows_at_once(streams_of(part.recipe), with_lists=part.bytes > _FEW_EVENTS)
    accepted, last = set(part.sources), dict[tuple[str, str], Input]()
    for report, task in task_reports(build, part.reports):
        for output in sorted(task.outputs, key=lambda one: one.unit) if task.source in accepted else ():
            for file in output.event_files:
                own = Input(file, task.source, Role.NEW, group=file.path)
                one = last.get((report, file.stream))
                if one and one.before + one.file.rows + file.rows <= most:
                    own = own._replace(group=one.group, before=one.before + one.file.rows)
                last[report, file.stream] = own
                yield output.unit, own


def flags_of(text: str) -> Bools:
    return np.unpackbits(np.frombuffer(zlib.decompress(b64decode(text)), np.uint8)).view(np.bool_)


class HistoryFinder:
    def __init__(self, build: Build, part: EventBuckets) -> None:
        self._folder, self._part, self._streams = build.folder, part, streams_of(part.recipe)
        inputs = [one for _, one in new_inputs(build, part)]
        indexes = published_indexes(build.folder, [one.index for one in part.published], EventIndex)
        for one, index in zip(part.published, indexes, strict=True):
            inputs += [
                Input(index.files[at], one.source, one.role, at // len(self._streams)) for at in one.files
            ]
        self._inputs = sorted((one for one in inputs if one.file.events), key=lambda one: one.file.first)
        self._results = PieceWriter[str](build.folder, "events", build.id, ".results")
        self._events, self._tail = 0, list[EventFile]()
        self._changed = defaultdict[str, dict[int, Bools]](dict)
        self._causes = defaultdict[str, set[str]](set)

    def reduce(self, bucket: int) -> None:
        for stream in self._streams:
            own = (one for one in self._inputs if one.file.stream == stream.name)
            if inputs := [one for one in own if bytes_in(one.file, bucket, self._part.buckets)]:
                self._reduce(stream, inputs, bucket)

    def report(self) -> FoundHistory:
        self._results.flush()
        changed = {
            source: {
                run: b64encode(zlib.compress(np.packbits(flags).data)).decode() for run, flags in own.items()
            }
            for source, own in self._changed.items()
        }
        return FoundHistory(
            events=self._events,
            pieces=self._results.pieces,
            results=tuple(self._results.files),
            tail=tuple(self._tail),
            changed=changed,
            causes={cause: tuple(sorted(own)) for cause, own in self._causes.items()},
        )

    def _reduce(self, stream: Stream, inputs: Sequence[Input], bucket: int) -> None:
        roles, ends = np.array([one.role for one in inputs], np.uint8), self._ends(stream, inputs, bucket)
        tail = self._part.tail if stream.has_tail else None
        needed = (roles == Role.NEW) | (roles == Role.LEAVING) | bool(tail or ends)
        timeline = Timeline(stream)
        for after, until in pairwise([_NEVER, *ends, _FOREVER]):
            files = {
                at: file for at, (file, *_) in enumerate(inputs) if file.last > after and file.first <= until
            }
            batches = self._read(stream, files, needed, bucket, (after, until))
            if ends:
                _check_memory(stream, [Batch(timeline.events, timeline.text), *batches])
            timeline.add(batches, list(files))
            del batches
            role, due = roles[timeline.owners], timeline.events[:, TIME] > after if ends else True
            now, before = role != Role.LEAVING, role != Role.NEW
            self._answer(timeline, inputs, np.flatnonzero(~before & due), None if now.all() else now)
            if self._part.changes_from is not None:
                due &= (role == Role.STAYING) & (timeline.events[:, MARKS] & STORED != 0)
                due &= timeline.events[:, TIME] >= self._part.changes_from + stream.delay
                self._compare(timeline, inputs, np.flatnonzero(due), before, now)
            if until != _FOREVER:
                timeline.keep(timeline.within_reach(until, now) | timeline.within_reach(until, before))
            elif tail:
                timeline.keep(timeline.within_reach(tail[1], now))
                last = Batch(timeline.events, timeline.text)
                self._tail.append(write_events(self._folder, tail[0], stream, last, self._part.buckets))

    def _ends(self, stream: Stream, inputs: Sequence[Input], bucket: int) -> list[int]:
        """Choose the times at which a bucket's periods end, but for the last."""
        files = [one.file for one in inputs]
        if sum(bytes_in(file, bucket, self._part.buckets) for file in files) <= 2 * BYTES_AT_ONCE:
            return []
        samples, size = [], 0
        for file in files:
            events, text = read_events(self._folder, file, stream, bucket, self._part.buckets)
            samples.append(events[::_SAMPLED, TIME].copy())
            size += events.nbytes + len(text)
        times, periods = np.sort(np.concatenate(samples)), size // BYTES_AT_ONCE + 1
        return sorted(set(times[np.arange(1, periods) * len(times) // periods].tolist()))

    def _read(
        self,
        stream: Stream,
        files: Mapping[int, EventFile],
        needed: Bools,
        bucket: int,
        period: tuple[int, int],
    ) -> list[Batch]:
        """Read a period's events. Of files that are not `needed` whole, keep just the keys of the others."""
        (after, until), has_key = period, np.zeros(_SIEVE, np.bool_)

        def read(at: int) -> Batch:
            events, text = batch = read_events(self._folder, files[at], stream, bucket, self._part.buckets)
            if not needed[at]:
                wanted = has_key.take(events[:, HIGH] & _SIEVE - 1)
            elif after < files[at].first and files[at].last <= until:
                return batch
            else:
                wanted = (events[:, TIME] > after) & (events[:, TIME] <= until)
            return stream.with_own_text(Batch(events.compress(wanted, axis=0), text))

        batches = dict(read_ahead(self._folder, read, [at for at in files if needed[at]], _MOST_READS))
        if others := [at for at in files if not needed[at]]:  # so the period is all of time
            for batch in batches.values():
                has_key[batch.events[:, HIGH] & _SIEVE - 1] = True
            batches |= read_ahead(self._folder, read, others, _MOST_READS)
        return [batches[at] for at in files]

    def _answer(
        self, timeline: Timeline, inputs: Sequence[Input], wanted: Ints, counted: Bools | None
    ) -> None:
        """Hand on the results for some new events, group by group."""
        if not len(wanted):
            return
        results, owners = timeline.results(wanted, counted), timeline.owners[wanted]
        rows = timeline.events[:, MARKS][wanted] & MOST_ROWS - 1
        rows += np.array([one.before for one in inputs])[owners]
        groups, numbers = np.unique([one.group for one in inputs], return_inverse=True)
        for number, own in _by_owner(numbers[owners], len(groups)):
            piece = as_piece(timeline.stream, rows[own], [one.take(own) for one in results])
            self._results.add(str(groups[number]), *piece)
        self._events += len(wanted)

    def _compare(
        self, timeline: Timeline, inputs: Sequence[Input], wanted: Ints, before: Bools, now: Bools
    ) -> None:
        """Find which of some published events have other results now, and through whose events."""
        stream, differs = timeline.stream, np.zeros(len(wanted), np.bool_)
        for window, old, new in zip(
            stream.windows, timeline.results(wanted, before), timeline.results(wanted, now), strict=True
        ):
            differs |= (_hashes(window, old) != _hashes(window, new)).any(axis=1)
            differs |= old.present != new.present
        if not len(changed := wanted[differs]):
            return
        owners = timeline.owners[changed]
        for owner, own in _by_owner(owners, len(inputs)):
            one = inputs[owner]
            flags = self._changed[one.source].setdefault(one.run, np.zeros(one.file.rows, np.bool_))
            flags[timeline.events[changed[own], MARKS] % MOST_ROWS] = True
        for role, counted in ((Role.LEAVING, before), (Role.NEW, now)):
            among = [at for at, one in enumerate(inputs) if one.role == role]
            for cause, seen in timeline.seen_owners(changed, counted, among):
                self._causes[inputs[cause].source].update(inputs[at].source for at in np.unique(owners[seen]))


def _check_memory(stream: Stream, batches: Sequence[Batch]) -> None:
    """Refuse the events that windows span, if working on them would get the process killed."""
    events, memory = sum(len(one.events) for one in batches), usable_memory()
    size = sum(one.events.nbytes + len(one.text) for one in batches)
    if PROCESS_MEMORY + size + _WORK_PER_EVENT * events > memory:
        widest = max(stream.windows, key=lambda window: (window.last, window.over))
        raise SpecError(
            f"history.{widest.name} has a window of about {events:,} rows of one key, which is too many "
            f"for a worker's {memory / GiB:.1f} GiB. Give it a shorter over or a last, leave that key out "
            "with where, or give the workers more memory."
        )


def _by_owner(owners: NDArray[np.integer], count: int) -> list[tuple[int, Ints]]:
    """Give each owner that occurs, with its places in rising order."""
    order = np.argsort(owners.astype(np.min_scalar_type(count)), kind="stable")
    ends = np.cumsum(np.bincount(owners)).tolist()
    return [
        (owner, order[start:end]) for owner, (start, end) in enumerate(pairwise([0, *ends])) if start < end
    ]


def _hashes(window: Window, cells: Cells) -> IntGrid:
    element = "string" if window.has_text else "int64"
    type_ = f"list<{element}>" if window.agg == "list" else element
    return row_hashes(Rows((type_,), cells.values[:, None], cells.present[:, None], cells.text, cells.items))
