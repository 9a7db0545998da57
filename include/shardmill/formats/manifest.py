"""The manifest: one version of a dataset. docs/format.md specifies it."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

from pydantic import computed_field, field_validator

from shardmill.formats.base import Document, File
from shardmill.formats.columns import Column
from shardmill.formats.gates import GateResult
from shardmill.formats.sources import Dialect, SourceFile
from shardmill.formats.spec import Compression, Layout
from shardmill.formats.splits import Splitting

FORMAT_VERSION = 1


class Shard(File):
    split: str
    rows: int
    sources: dict[str, int]
    """Rows by source id. Only a compacted shard has more than one source."""
    origins: File | None = None
    """For a shard of several sources: each row's index into `sources`, as little-endian uint32."""
    multiline: bool = False
    """In the `csv` layout: whether a cell holds a line break."""
    header: int | None = None
    """In the `csv` layout: the CRC32C of its header, so that readers know which shards share one."""
    plain_bytes: int | None = None
    """Its size before compression, if it is compressed."""


class Source(SourceFile):
    """A source that a version holds, with the proof that nothing of it was lost."""

    key: str
    """Its id, as shards refer to it."""
    rows: int
    rejected_rows: int
    records: int
    """What the scanner counted: always `rows + rejected_rows`."""
    ranges: int
    data_bytes: int
    """The bytes that its ranges covered: all but titles, header and footer."""
    dialect: Dialect
    added_in: int
    rejects: File | None = None
    """An index of its rejects."""
    statistics: File | None = None


class Exclusion(Document):
    """A generation of a file that was taken out, and so is not sensed again."""

    uri: str
    generation: str
    reason: Literal["removed", "rolled back"]


class Expiry(Document):
    """The versions that gc has given up. Their files may be gone."""

    below: int = 0
    spared: tuple[int, ...] = ()

    def covers(self, version: int) -> bool:
        return version < self.below and version not in self.spared


class AirflowRun(Document):
    dag_id: str
    run_id: str


class Manifest(Document):
    format_version: int = FORMAT_VERSION
    version: int
    created_at: datetime
    operation: Literal["convert", "rebuild", "rollback", "remove", "compact", "gc"]
    shardmill_version: str
    airflow_run: AirflowRun | None = None
    build: str | None = None
    layout: Layout
    compression: Compression
    columns: tuple[Column, ...]
    source_columns: tuple[str, ...] = ()
    """The cells of a record in the newest source, selected or not, as the dataset calls them."""
    vectors: dict[str, tuple[str, ...]] = {}
    """Each vector's columns. They are stored only in the vector."""
    splitting: Splitting = Splitting()
    spec: dict[str, Any] = {}
    notes: tuple[str, ...] = ()
    """What the build that made this version had to say about the data."""
    gates: tuple[GateResult, ...] = ()
    approved: bool = False
    """Whether it was published by approval, past a gate that blocked it."""
    statistics: File | None = None
    excluded: tuple[Exclusion, ...] = ()
    rolled_back: bool = False
    """From a rollback until the next build. Meanwhile `replace` keeps sources whose files are gone."""
    expiry: Expiry = Expiry()
    sources: tuple[Source, ...]
    shards: tuple[Shard, ...]
    samples: tuple[Shard, ...] = ()
    """Shards with copies of a uniform sample of the rows. They do not count towards `rows`."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rows(self) -> int:
        return sum(source.rows for source in self.sources)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rejected_rows(self) -> int:
        return sum(source.rejected_rows for source in self.sources)

    def files(self) -> Iterator[File]:
        """Every file that the manifest names. An index of rejects names more."""
        for shard in (*self.shards, *self.samples):
            yield from filter(None, (shard, shard.origins))
        for source in self.sources:
            yield from filter(None, (source.rejects, source.statistics))
        yield from filter(None, [self.statistics])

    def split_rows(self) -> dict[str, int]:
        counts = dict.fromkeys(self.splitting.splits, 0)
        for shard in self.shards:
            counts[shard.split] += shard.rows
        return counts

    @field_validator("format_version")
    @classmethod
    def _known_format(cls, number: int) -> int:
        if number > FORMAT_VERSION:
            raise ValueError(f"it has format {number}, which needs a newer shardmill than this one")
        return number


class Tags(Document):
    tags: dict[str, int] = {}
