"""The stages that go from a build's events to each row's history.

    plan_history  →  history (workers)  →  record_history  →  count_results (workers)

Until here workers have only stored events. If published rows would change, `record_history` stores which
sources they are in, and the build is planned again with those. `count_results` counts values once more, if
history decides which values there are.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import NoReturn

import numpy as np

from shardmill.catalog.builds import WITH_HISTORY, Build, ReplanError
from shardmill.catalog.damage import all_whole
from shardmill.documents import digest
from shardmill.format.events import Affected, Block, BlocksByUnit, EventFile, EventIndex, Events
from shardmill.format.receipts import Settlement
from shardmill.format.recipe import Recipe
from shardmill.kernels import Bools
from shardmill.messages import count
from shardmill.rounds.exchange import Exchange, buckets_for
from shardmill.rounds.parts import parts_of, store_parts
from shardmill.rounds.proof import check_counted
from shardmill.rounds.reports import Reported, gather
from shardmill.rounds.slices import published_indexes
from shardmill.spec.spec import KiB, MiB
from shardmill.transforms.dependents import add_affected, reading_of
from shardmill.transforms.history.reducer import (
    Chosen,
    EventBuckets,
    FoundHistory,
    HistoryFinder,
    Role,
    flags_of,
    new_inputs,
)
from shardmill.transforms.history.streams import Stream, streams_of
from shardmill.transforms.times import check_not_dates

HISTORY = Exchange("history", EventBuckets, HistoryFinder, FoundHistory)

BYTES_PER_BUCKET, BYTES_PER_READ, _MOST_BYTES_PER_BUCKET = 16 * MiB, 128 * KiB, 96 * MiB
"""A bucket should stay in the processor's cache, unless that would make many small reads."""
_EVENTS_PER_FILE, _EVENTS_PER_SOURCE = 4096, 16
"""What it costs to open a file, and for a tail to list a source, as so many events."""


def plan_history(build: Build) -> None:
    """Plan the round that gives the new rows their history. It gets only the stored events that it needs."""
    settlement, plan = build.deduplicated_settlement(), build.plan
    reported = gather(build, settlement.reports)
    if settlement.duplicates:  # so `recount` has read some units again
        check_counted(build, settlement, reported)
    streams = {stream.name: stream for stream in streams_of(settlement.recipe)}
    by_source = {key: [f for f in _files_of(reported[key]) if f.events] for key in settlement.sources}
    new, (staying, leaving) = list(chain(*by_source.values())), _published(build, settlement)
    if new and not build.plan.events:  # later numbers could look like dates by chance
        _check_times(settlement.recipe, streams, new)
    changing: list[EventFile | Events] = [*new, *leaving.values()]
    start = min((one.first for one in changing), default=None)
    # A repair makes files again, and so changes no row.
    if start is None or plan.keeps_vocabularies or all(one.last < start for one in staying.values()):
        changing, leaving, start = [*new], {}, None
    choice = _Choice(build, streams, changing, compares=start is not None)
    if changing and not plan.keeps_vocabularies:
        choice.add_tail(staying)
    choice.add(Role.STAYING, staying)
    choice.add(Role.LEAVING, _readable(build, leaving, staying, streams.values()))
    files, tail = [*new, *choice.files], None
    # A new tail pays once what came after the last costs as much to read as a tail does.
    cost = _cost(file for file in files if streams[file.stream].has_tail)
    tail_cost = _cost(choice.tail) + _EVENTS_PER_SOURCE * len(staying)
    if new and cost > 2 * tail_cost and not plan.keeps_vocabularies:
        keeper = max(by_source, key=lambda key: max((file.last for file in by_source[key]), default=-(2**63)))
        tail = keeper, max([*(file.last for file in new), *(one.last for one in staying.values())])
    size = sum(file.bytes for file in files)
    per_bucket = min(max(BYTES_PER_BUCKET, len(files) * BYTES_PER_READ), _MOST_BYTES_PER_BUCKET)
    work = EventBuckets(
        recipe=settlement.recipe,
        reports=settlement.reports,
        sources=settlement.sources,
        published=tuple(choice.chosen),
        changes_from=start,
        tail=tail,
        buckets=max(buckets_for(size, per_bucket), buckets_for(size, _MOST_BYTES_PER_BUCKET, most=None)),
        bytes=size,
    )
    HISTORY.deal(build, work)


def _check_times(recipe: Recipe, streams: Mapping[str, Stream], files: Sequence[EventFile]) -> None:
    time = next(field.computed for field in recipe.fields if field.column.name == recipe.order_by[0])
    if time.type != "timestamp" and any(stream.goes_by_durations for stream in streams.values()):
        span = min(file.first for file in files), max(file.last for file in files)
        check_not_dates("history", f"columns.{time.name}", span)


def _cost(files: Iterable[EventFile]) -> int:
    return sum(file.events + _EVENTS_PER_FILE for file in files)


class _Choice:
    """Picks the stored files that are within reach of the events that come or go."""

    def __init__(
        self,
        build: Build,
        streams: Mapping[str, Stream],
        changing: Sequence[EventFile | Events],
        *,
        compares: bool,
    ) -> None:
        """A build that `compares` also needs the later events, whose results may change."""
        self._compares = compares
        self._folder, self._streams, self._covered = build.folder, streams, set[str]()
        self._span = (
            (min(one.first for one in changing), max(one.last for one in changing)) if changing else None
        )
        self.chosen: list[Chosen] = []
        self.files: list[EventFile] = []
        self.tail: Sequence[EventFile] = ()

    def add_tail(self, staying: Mapping[str, Events]) -> None:
        """Use the newest tail whose sources all stay, and end before anything changes."""
        assert self._span
        early = {events.files_digest: key for key, events in staying.items() if events.last < self._span[0]}
        for key in sorted(early.values(), key=lambda key: -staying[key].last):
            if tail := staying[key].tail:
                (index,) = published_indexes(self._folder, [tail], EventIndex)
                if early.keys() >= set(index.covers):
                    self._covered = {early[files] for files in index.covers}
                    self.chosen.append(
                        Chosen(source=key, role=Role.TAIL, index=tail, files=tuple(range(len(index.files))))
                    )
                    self.files += index.files
                    self.tail = index.files
                    return

    def add(self, role: Role, sources: Mapping[str, Events]) -> None:
        streams = self._streams.values()
        keys = [key for key, events in sources.items() if any(self._needs(s, key, events) for s in streams)]
        indexes = published_indexes(self._folder, [sources[key].index for key in keys], EventIndex)
        for key, index in zip(keys, indexes, strict=True):
            files = {
                at: f for at, f in enumerate(index.files) if self._needs(self._streams[f.stream], key, f)
            }
            self.chosen.append(Chosen(source=key, role=role, index=sources[key].index, files=tuple(files)))
            self.files += files.values()

    def _needs(self, stream: Stream, source: str, events: EventFile | Events) -> bool:
        if self._span is None or (stream.has_tail and source in self._covered):
            return False
        start, end = self._span
        return events.last > start - stream.reach and events.first <= end + stream.reach * self._compares


def _published(build: Build, settlement: Settlement) -> tuple[dict[str, Events], dict[str, Events]]:
    """Give the events of the published sources that stay, and of those that leave or are converted again."""
    accepted, dropped = set(settlement.sources), set(build.plan.dropped)
    uris = {file.uri for file in build.plan.files if file.id in accepted}
    staying, leaving = dict[str, Events](), dict[str, Events]()
    for key, (uri, events) in build.plan.events.items():
        (leaving if uri in uris or key in dropped else staying)[key] = events
    return staying, leaving


def _readable(
    build: Build, leaving: Mapping[str, Events], staying: Mapping[str, Events], streams: Collection[Stream]
) -> dict[str, Events]:
    """Leave out the sources whose events are damaged. All that those can reach must be converted again."""
    readable, reach = dict(leaving), max((stream.reach for stream in streams), default=0)
    for key, events in leaving.items():
        if not (
            all_whole(build.folder, [events.index])
            and all_whole(build.folder, build.folder.read_document(events.index, EventIndex).files)
        ):
            del readable[key]
            near = [
                k
                for k, one in staying.items()
                if one.last >= events.first and one.first < events.last + reach
            ]
            if near:
                _replan(build, {key: near}, dict.fromkeys(near, 0))
    return readable


def record_history(build: Build) -> None:
    """Record each source's events and each unit's results, and plan counting again if that is needed."""
    settlement = build.deduplicated_settlement()
    reported = gather(build, settlement.reports)
    files = {key: _files_of(reported[key]) for key in settlement.sources}
    total = sum(file.events for own in files.values() for file in own)
    reports = HISTORY.proven_reports(build, lambda found: sum(one.events for one in found) == total)
    if any(report.changed for report in reports):
        causes = defaultdict[str, list[str]](list)
        for cause, sources in chain(*(report.causes.items() for report in reports)):
            causes[cause] += sources
        _replan(build, causes, _changed_rows(reports))
    work = build.folder.get(build.worker_path(HISTORY.name, "parts", 0), EventBuckets)
    events = _events(build, settlement, reported, files)
    if work.tail:
        covered = (*_published(build, settlement)[0].values(), *events.values())
        index = EventIndex(
            files=tuple(chain(*(one.tail for one in reports))),
            covers=tuple(one.files_digest for one in covered),
        )
        keeper = work.tail[0]
        events[keeper] = events[keeper].but(
            tail=build.folder.add_file("events", keeper, index.dump(), ".json")
        )
    settlement = settlement.but(events=events, results=_blocks(build, work, reports))
    if build.plan.fits and settlement.recipe.counts_rest_on_history:
        parts = parts_of(build, settlement)
        store_parts(build, "count_results", parts)
        settlement = settlement.but(reports=tuple(part.digest() for part in parts))
    build.folder.put(build.path(WITH_HISTORY), settlement)


def _files_of(source: Reported) -> list[EventFile]:
    units = sorted(source.units, key=lambda unit: unit.output.unit)
    return [file for unit in units for file in unit.output.event_files]


def _changed_rows(reports: Sequence[FoundHistory]) -> dict[str, int]:
    """Count each source's rows that change. One row can change under several keys."""
    found = defaultdict[tuple[str, int], list[str]](list)
    for source, runs in chain(*(report.changed.items() for report in reports)):
        for run, flags in runs.items():
            found[source, run].append(flags)
    rows = defaultdict[str, int](int)
    for (source, _), own in found.items():
        changed: Bools = np.logical_or.reduce(list(map(flags_of, own)))
        rows[source] += int(changed.sum())
    return rows


def _replan(build: Build, causes: Mapping[str, Collection[str]], rows: dict[str, int]) -> NoReturn:
    """Store the sources that must come along. One that is only converted again passes on the blame."""
    plan, by = build.plan, defaultdict[str, set[str]](set)
    uploads = {file.uri: file.id for file in plan.files if file.id not in plan.again}
    overwrites = {key: uploads[uri] for key, (uri, _) in plan.events.items() if uri in uploads}
    changes = [*plan.dropped, *overwrites.values()] or uploads.values()
    for cause, sources in causes.items():
        for change in changes if cause in plan.again else [overwrites.get(cause, cause)]:
            by[change].update(sources)
    add_affected(
        build.folder, plan.base, Affected(by={k: tuple(sorted(own)) for k, own in by.items()}, rows=rows)
    )
    build.delete_results()
    affected = count(len(set(chain(*causes.values()))), "published file")
    raise ReplanError(f"The history of {affected} changes, so a new build must convert those too.")


def _events(
    build: Build,
    settlement: Settlement,
    reported: Mapping[str, Reported],
    files: Mapping[str, list[EventFile]],
) -> dict[str, Events]:
    events = {}
    for key, table in ((cut.table.file.id, cut.table) for cut in build.plan.cuts):
        if not (filled := [file for file in files.get(key, ()) if file.events]):
            continue
        contents = digest(key, *(str(file.slices) for file in files[key]))
        _, before = build.plan.events.get(key, (None, None))
        is_same = before and before.files_digest == contents and not build.plan.keeps_vocabularies
        events[key] = Events(
            index=build.folder.add_file("events", key, EventIndex(files=tuple(files[key])).dump(), ".json"),
            files_digest=contents,
            tail=before.tail if before and is_same else None,
            first=min(file.first for file in filled),
            last=max(file.last for file in filled),
            reading=reading_of(
                table, settlement.recipe, has_rejects=bool(reported[key].chain(table).rejects)
            ),
        )
    return events


def _blocks(build: Build, work: EventBuckets, reports: Sequence[FoundHistory]) -> dict[str, BlocksByUnit]:
    """Say, by source, where each unit finds its results."""
    inputs, blocks = list(new_inputs(build, work)), defaultdict[str, BlocksByUnit](dict)
    sizes = {one.group: one.before + one.file.rows for _, one in inputs}
    pieces = {group: tuple(chain(*(one.pieces.get(group, ()) for one in reports))) for group in sizes}
    for unit, (file, source, _, _, group, before) in inputs:
        block = Block(
            stream=file.stream,
            start=file.start,
            rows=file.rows,
            pieces=pieces[group],
            before=before,
            in_group=sizes[group],
        )
        blocks[source][unit] = (*blocks[source].get(unit, ()), block)
    return dict(blocks)
