"""What the calls return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from shardmill.format.manifest import Manifest


@dataclass(frozen=True)
class VersionInfo:
    """One version of a dataset, in figures. `shardmill.load(dataset, info.version)` opens it.

    Attributes:
        version: Its number, from 1.
        created_at: When it was published, in UTC.
        operation: What made it, as `shardmill versions` says: such as `rollback`, `compact` or `repair`.
        rows: The number of rows in all splits.
        rejected_rows: The number of bad rows that were set aside.
        dropped: The number of good rows that were left out, by the setting that asked for it.
        sources: The number of source files.
        shards: The number of shards.
        bytes: The size of those shards, as stored.
        tags: The tags that name it.
        notes: What there was to say when it was made, such as which published rows changed.
    """

    version: int
    created_at: datetime
    operation: str
    rows: int
    rejected_rows: int
    dropped: dict[str, int] = field(hash=False)
    sources: int
    shards: int
    bytes: int
    tags: tuple[str, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Repair:
    """A fault that `shardmill.repair` fixed, or would fix in a dry run.

    Attributes:
        problem: What was wrong, as a sentence.
        remedy: What is done about it, as a sentence.
    """

    problem: str
    remedy: str


@dataclass(frozen=True)
class GcResult:
    """What `shardmill.gc` removed, or would remove in a dry run.

    Attributes:
        expired: The numbers of the versions that expired.
        files: The size in bytes of each deleted file, by its path inside the dataset.
        warning: Why no shard could be deleted, if a kept version's manifest is damaged. Otherwise None.
    """

    expired: tuple[int, ...]
    files: dict[str, int]
    warning: str | None


@dataclass(frozen=True)
class ExportResult:
    """What `shardmill.export` wrote.

    Attributes:
        uri: The export's folder.
        version: The number of the version that was exported.
        splits: The number of rows in each split, by name.
        files: The URIs of each split's files in order, by the split's name.
    """

    uri: str
    version: int
    splits: dict[str, int]
    files: dict[str, list[str]]


def version_info(manifest: Manifest, tags: Mapping[str, int] | None = None) -> VersionInfo:
    """Sum up a manifest. `tags` are the dataset's; a version that was just published has none."""
    return VersionInfo(
        version=manifest.version,
        created_at=manifest.created_at,
        operation=manifest.made_by,
        rows=manifest.rows,
        rejected_rows=manifest.rejected_rows,
        dropped=manifest.dropped,
        sources=len(manifest.source_list),
        shards=len(manifest.shards),
        bytes=sum(shard.bytes for shard in manifest.shards),
        tags=tuple(name for name, number in (tags or {}).items() if number == manifest.version),
        notes=manifest.notes,
    )
