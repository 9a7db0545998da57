"""The files of an upload against the earlier ones, which is also what `max_drift` compares."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock

from shardmill.catalog.folder import Folder
from shardmill.catalog.summaries import statistics_file
from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source
from shardmill.format.statistics import Statistics, Tally
from shardmill.stats.drift import SMALL, Drift, Tallies
from shardmill.stats.wording import typical
from shardmill.web.history import History
from shardmill.web.ids import id_label

NOTABLE, SEVERE = 0.1, 0.5
"""From these on, a drift or a change in the missing share is marked. TFX's examples warn from 0.01 to 0.1."""
MOST_COLUMNS = 5000
"""Comparing a column takes about a millisecond."""
_WORST_SHOWN = 8
_MOST_SHARD_BYTES = 256 * 2**20
"""A small source keeps no statistics of its own, so its shards are read."""

_REMEMBERED = 64
_remembered: dict[tuple[object, ...], "Comparison"] = {}
"""Versions never change, so a comparison holds for good."""
_remembering = Lock()


@dataclass(frozen=True)
class ColumnChange:
    """How a column differs from the earlier uploads, in the files where it differs most."""

    name: str
    files: Sequence[str]
    """Their URIs."""
    drift: Drift | None
    """None if there is nothing to compare, or the column is one that always moves."""
    missing_before: float
    missing_now: float
    missing_change: float
    """0 if the difference may be chance."""
    typical: tuple[str, str] | None = None
    """For the worst few: a usual value before, and in those files."""
    other_files: Sequence[str] = ()
    """Those in which it differs less, though notably."""

    @property
    def distance(self) -> float:
        return self.drift.distance if self.drift else 0

    @property
    def severity(self) -> float:
        return max(self.distance, self.missing_change)


@dataclass(frozen=True)
class Comparison:
    columns: dict[str, ColumnChange]
    """The worst first."""

    @property
    def notable(self) -> list[ColumnChange]:
        return [change for change in self.columns.values() if change.severity >= NOTABLE]

    @property
    def worst(self) -> ColumnChange | None:
        return next(iter(self.columns.values()), None)

    @property
    def most_drifted(self) -> ColumnChange | None:
        return max(
            (one for one in self.columns.values() if one.drift), key=lambda one: one.distance, default=None
        )


@dataclass(frozen=True)
class Upload:
    """The sources that one version added."""

    version: int
    sources: Sequence[Source]
    holder: Manifest
    """That version; or, if it has expired, a later one."""
    previous: Manifest | None

    @property
    def replaced(self) -> list[Source]:
        """The published sources that it has overwritten, as far as the version before tells."""
        uris = [source.uri for source in self.sources if not source.arrived_in]
        return self.previous.source_list.named(uris) if self.previous else []


def newest_upload(history: History, manifest: Manifest) -> Upload | None:
    """Find the last sources with rows that a version has."""
    if (newest := manifest.newest_source) is None:
        return None
    number = newest.added_in
    sources = [source for source in manifest.source_list.added_since(number) if source.added_in == number]
    return Upload(number, sources, history.find(number) or manifest, history.find(number - 1))


def compared(folder: Folder, upload: Upload, split: str | None = None) -> Comparison | None:
    """Compare an upload with those before it. None if the version before has no rows, or has expired."""
    if not (previous := upload.previous) or not previous.rows:
        return None
    key = (folder.uri, upload.holder.created_at, previous.created_at, split, *(s.key for s in upload.sources))
    if (found := _remembered.get(key)) is None:
        found = _compare(folder, upload, previous, split)
        with _remembering:
            _remembered[key] = found
            if len(_remembered) > _REMEMBERED:
                del _remembered[next(iter(_remembered))]
    return found


def _compare(folder: Folder, upload: Upload, previous: Manifest, split: str | None) -> Comparison:
    from shardmill.catalog.version_statistics import baseline

    statistics_file(folder, previous)
    earlier = baseline(folder, previous, split, whole=upload.holder.operation == "rebuild")
    assert earlier
    worst: dict[str, tuple[ColumnChange, Tally | None, Tally | None]] = {}
    notable_in = defaultdict[str, list[str]](list)
    columns = upload.holder.columns[:MOST_COLUMNS]
    for files in _groups(upload, len(columns)):
        new = Tallies(partial(_statistics, folder, upload.holder, files, split))
        for column in columns:
            if not (gaps := earlier.missing_change(column.name, new, NOTABLE)):
                continue
            found = earlier.drift(column, new, NOTABLE)
            before, now = (
                gaps.earlier.missing(column.name) / gaps.earlier.rows,
                new.missing(column.name) / new.rows,
            )
            uris = [file.uri for file in files]
            change = ColumnChange(
                column.name, uris, found.drift if found else None, before, now, gaps.drift.distance
            )
            if change.severity >= NOTABLE:
                notable_in[column.name] += uris
            if column.name not in worst or change.severity > worst[column.name][0].severity:
                worst[column.name] = change, (found or gaps).earlier.of(column.name), new.of(column.name)
    ranked = sorted(worst.values(), key=lambda entry: -entry[0].severity)
    by_name, changes = {column.name: column for column in columns}, {}
    for place, (change, old, tally) in enumerate(ranked):
        column = by_name[change.name]
        old_ids, ids = (partial(id_label, folder, one, column) for one in (previous, upload.holder))
        usual = (typical(old, column, old_ids), typical(tally, column, ids)) if place < _WORST_SHOWN else None
        others = sorted(set(notable_in[change.name]) - set(change.files))
        changes[change.name] = replace(change, typical=usual, other_files=others)
    return Comparison(changes)


def _groups(upload: Upload, columns: int) -> list[Sequence[Source]]:
    """Choose the files to compare together. Each stands alone, unless it is small or there are very many."""
    files = [source for source in upload.sources if source.rows]
    if upload.holder.operation == "rebuild":
        return [files]
    published = upload.previous.source_list.named([one.uri for one in files]) if upload.previous else []
    again = {source.key for source in published}
    files = [source for source in files if source.key not in again] or files
    small = [source for source in files if source.rows < SMALL]
    alone = files if len(files) * columns <= MOST_COLUMNS else [one for one in files if one.rows >= SMALL]
    size = max(-(-len(alone) * columns // MOST_COLUMNS), 1)
    groups: list[Sequence[Source]] = [alone[start : start + size] for start in range(0, len(alone), size)]
    return groups + [small] * (len(small) > 1)


def _statistics(
    folder: Folder, manifest: Manifest, sources: Sequence[Source], split: str | None
) -> Statistics:
    from shardmill.catalog.version_statistics import of_sources

    bare = {source.key for source in sources if not source.statistics}
    statistics_file(folder, manifest)
    if bare and sum(s.bytes for s in manifest.shards if not bare.isdisjoint(s.sources)) > _MOST_SHARD_BYTES:
        raise UsageError(
            "These small files have no statistics of their own, and too many shards to read here."
        )
    statistics = of_sources(folder, manifest, sources)
    return statistics.only([split]) if split else statistics
