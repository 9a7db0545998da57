"""An upload against the rows that were published before it, which is also what a gate compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from threading import Lock

from shardmill.catalog.folder import Folder
from shardmill.catalog.summaries import read_summaries
from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source
from shardmill.messages import clipped
from shardmill.stats.distributions import Drift, drift
from shardmill.stats.summary import Summaries
from shardmill.stats.wording import brief, percent
from shardmill.web.columns import is_categorical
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
    name: str
    drift: Drift | None
    """None unless both have values of one type."""
    missing_before: float
    missing_now: float

    @property
    def distance(self) -> float:
        return self.drift.distance if self.drift else 0

    @property
    def missing_change(self) -> float:
        return abs(self.missing_now - self.missing_before)

    @property
    def severity(self) -> float:
        return max(self.distance, self.missing_change)


@dataclass(frozen=True)
class Comparison:
    rows: int
    earlier_rows: int
    columns: dict[str, ColumnChange]
    """The worst first."""
    typical: dict[str, tuple[str, str]]
    """For the worst few: a usual value before, and in the upload."""

    @property
    def notable(self) -> list[ColumnChange]:
        return [change for change in self.columns.values() if change.severity >= NOTABLE]

    @property
    def worst(self) -> ColumnChange | None:
        return next(iter(self.columns.values()), None)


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
    """Compare an upload with the version before it. None if that has no rows, or has expired."""
    if not (previous := upload.previous) or not previous.rows:
        return None
    key = (folder.uri, upload.holder.created_at, previous.created_at, split, *(s.key for s in upload.sources))
    if (found := _remembered.get(key)) is None:
        earlier = read_summaries(folder, previous, split)
        found = _compare(folder, previous, upload.holder, earlier, _summaries(folder, upload, split))
        with _remembering:
            _remembered[key] = found
            if len(_remembered) > _REMEMBERED:
                del _remembered[next(iter(_remembered))]
    return found


def _summaries(folder: Folder, upload: Upload, split: str | None) -> Summaries:
    from shardmill.catalog.version_statistics import of_sources

    manifest, bare = upload.holder, {source.key for source in upload.sources if not source.statistics}
    if not manifest.statistics:
        raise UsageError(f"Version {manifest.version} has no statistics to compare.")
    if bare and sum(s.bytes for s in manifest.shards if not bare.isdisjoint(s.sources)) > _MOST_SHARD_BYTES:
        raise UsageError(
            "These small files have no statistics of their own, and too many shards to read here."
        )
    statistics = of_sources(folder, manifest, upload.sources)
    return Summaries(statistics, manifest.columns, list(manifest.splitting.splits), split)


def _compare(
    folder: Folder, previous: Manifest, holder: Manifest, earlier: Summaries, new: Summaries
) -> Comparison:
    changes = []
    for column in holder.columns[:MOST_COLUMNS] if earlier.rows and new.rows else ():
        old, now = earlier.tally(column.name) if column.name in earlier else None, new.tally(column.name)
        comparable = old and old.type == now.type and old.values and now.values
        moved = drift(old, now, categories=column.holds_ids) if old and comparable else None
        missing_before = 1 - (old.count if old else 0) / earlier.rows
        changes.append(ColumnChange(column.name, moved, missing_before, 1 - now.count / new.rows))
    by_name = {change.name: change for change in sorted(changes, key=lambda change: -change.severity)}
    typical = {
        name: (_typical(folder, previous, earlier, name), _typical(folder, holder, new, name))
        for name in islice(by_name, _WORST_SHOWN)
    }
    return Comparison(new.rows, earlier.rows, by_name, typical)


def _typical(folder: Folder, manifest: Manifest, summaries: Summaries, name: str) -> str:
    if (column := next((one for one in manifest.columns if one.name == name), None)) is None:
        return "no such column"
    summary = summaries[name]
    if not summary.values:
        return "no values"
    if summary.quantiles and not is_categorical(summary):
        low, median, high = (brief(summary, summary.quantiles[rank]) for rank in (0.05, 0.5, 0.95))
        return median if low == high else f"{median} ({low} to {high})"
    for value, count in summary.commonest.items():
        label = id_label(folder, manifest, column, int(value)) if column.holds_ids else brief(summary, value)
        return f"{clipped(label, 80)} ({percent(count / summary.values)})"
    return "no common value"
