"""The manifest: one version of a dataset. docs/internals/format.md specifies it."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    GetPydanticSchema,
    ValidationError,
    ValidationInfo,
    computed_field,
    model_validator,
)

from shardmill.documents import CHECKSUM, Document, File, digest, is_altered, unless
from shardmill.errors import FormatError
from shardmill.format.claims import KeyFloats
from shardmill.format.lookups import LookupTable
from shardmill.format.older_specs import digested_settings, resolved_from_spec
from shardmill.format.roles import Figures, Roles
from shardmill.format.side_files import FoldedSources, ShardSources, SideFile
from shardmill.format.source_lists import FoldedRows, SourceList
from shardmill.format.sources import DROPPED_BY, CsvColumns, Dialect, Source
from shardmill.format.vocabularies import Vocabulary
from shardmill.spec.columns import Column
from shardmill.spec.gates import GateResult
from shardmill.spec.layouts import BLOCK_ROWS
from shardmill.spec.spec import Compression, HoldsSpec, Layout
from shardmill.spec.splits import Splitting

FORMAT_VERSION = 3
"""The format that this release writes. It reads all earlier ones too."""
_FORMAT = re.compile(rb'"format_version":\s*(\d{1,9})')
_NOT_FIELDS = {("rows",), ("rejected_rows",), (CHECKSUM,)}


class NewerFormatError(FormatError):
    """A later release wrote this, so it is neither readable nor damaged."""


def _stored_as(kind: Any) -> Any:
    """Declare what a field holds in a stored manifest. A folded one has a stand-in there instead."""
    return GetPydanticSchema(lambda _, schema_of: schema_of(kind))


class Shard(File):
    split: str
    rows: int
    sources: Annotated[Mapping[str, int], _stored_as(dict[str, int])] = Field(
        default_factory=dict, exclude_if=lambda sources: type(sources) is FoldedRows
    )
    """Rows by source id. Only a compacted shard has more than one source."""
    folded_sources: ShardSources | None = unless(None)
    """Where `sources` is stored, if not here."""
    origins: File | None = None
    """For a shard of several sources: each row's index into `sources`, as little-endian uint32."""
    multiline: bool = False
    """In the `csv` layout: whether a cell holds a line break."""
    header: int | None = None
    """In the `csv` layout: the CRC32C of its header, so that readers know which shards share one."""
    plain_bytes: int | None = None
    """Its size before compression, if it is compressed. For packed blocks, that of its values as raw ones."""
    block_rows: int | None = unless(None)
    """For packed blocks: the rows in each but the last. Long rows make it less than the manifest's."""
    index: File | None = unless(None)
    """Where its rows start; see `shards.index`. A small shard has none, nor has one of format 1."""

    def files(self) -> Iterator[File]:
        """List it and the files that belong to it."""
        return filter(None, (self, self.origins, self.index))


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


class TextCause(Document):
    """Why a column that looks like numbers or dates is text."""

    sources: tuple[str, ...]
    """The keys of the sources whose cells need that. Empty once they have all been mended or removed."""
    codes: bool = False
    """Whether the cells were codes such as 007, and not just stray words."""


class AirflowRun(Document):
    dag_id: str
    run_id: str


class Manifest(HoldsSpec):
    format_version: int = FORMAT_VERSION
    version: int
    created_at: datetime
    operation: Literal["convert", "rebuild", "rollback", "remove", "retake", "compact", "gc"]
    repair: bool = False
    """Whether `shardmill repair` made it. Its `operation` is then `compact`: the same rows in other files."""
    shardmill_version: str
    airflow_run: AirflowRun | None = None
    build: str | None = None
    layout: Layout
    compression: Compression
    block_rows: int = unless(BLOCK_ROWS)
    columns: tuple[Column, ...]
    inputs: tuple[Column, ...] = unless(())
    """How the cells are read that expressions or ids are made from, where `columns` does not say it."""
    added: tuple[str, ...] = unless(())
    """The columns, stored or not, that lookups and history add."""
    lookups: dict[str, LookupTable] = unless({})
    """The tables for new uploads and for serving. Each source names those that its own rows got."""
    vocabularies: dict[str, Vocabulary] = unless({})
    """By name. One stays here when its column goes, so that its ids are the same if that comes back."""
    source_columns: tuple[str, ...] = ()
    """The cells of a record in the newest source, selected or not, as the dataset calls them."""
    csv_columns: tuple[CsvColumns, ...] = unless(())
    """The same for every CSV source so far, without repeats, so that no line is read in a wrong order."""
    key_floats: KeyFloats | None = unless(None)
    """How the float32s in the keys of `unique` are hashed. See `older.key_floats`."""
    whole_numbers_alike: bool = unless(False)
    """Whether 1 and 1.0 stand for each other in missing markers and label tables."""
    text_because: dict[str, TextCause] = {}
    vectors: dict[str, tuple[str, ...]] = {}
    """Each vector's columns. They are stored only in the vector."""
    roles: Roles = unless(Roles())
    splitting: Splitting = Splitting()
    spec: dict[str, Any] = {}
    """Only the keys that were set."""
    resolved: dict[str, Any] = resolved_from_spec()
    """The values in force of the settings that a later spec inherits by leaving them out."""
    label_tables: dict[str, File] = {}
    """By digest: the large label tables that `spec` refers to."""
    notes: tuple[str, ...] = ()
    """What the build that made this version had to say about the data."""
    gates: tuple[GateResult, ...] = ()
    approved: bool = False
    """Whether it was published by approval, past a gate that blocked it."""
    approvals: dict[str, tuple[str, ...]] = unless({})
    """By source id: the gates that it was approved past, each as its check and column. None is ever lost."""
    same_rows: bool = unless(False)
    """Whether readers get from it just what they got from the version before."""
    decided_by: str | None = unless(None)
    """Who approved it; or, if it is a `remove` with no `build`, who discarded a blocked build."""
    statistics: File | None = None
    figures: Figures | None = unless(None)
    """Taken from `statistics`. Formats 1 and 2 have none, nor has a version that only carries theirs on."""
    merged: File | None = unless(None)
    """A `MergedIndex`, which `compact` makes. It goes when a source leaves, as it has copies of values."""
    excluded: tuple[Exclusion, ...] = ()
    rolled_back: bool = False
    """From a rollback until the next build. Meanwhile `replace` keeps sources whose files are gone."""
    expiry: Expiry = Expiry()
    sources: tuple[Source, ...] | None = unless(None)
    """None if they are folded, which `Dataset.manifest` never is. `read_sources` gives them either way."""
    folded_sources: FoldedSources | None = unless(None)
    shards: tuple[Shard, ...]
    samples: tuple[Shard, ...] = ()
    """Shards with copies of a uniform sample of the rows. They do not count towards `rows`."""

    @model_validator(mode="after")
    def _with_side_files(self, info: ValidationInfo) -> Self:
        """Give what is folded the means to read its side files. The context is a `SideFileReader`."""
        if (self.sources is None) == (self.folded_sources is None):
            raise ValueError("it must have either sources or folded_sources")
        reader: Any = info.context
        if self.folded_sources:
            vars(self)["source_list"] = SourceList(self.folded_sources, reader)
        for shard in (*self.shards, *self.samples):
            if shard.folded_sources:
                vars(shard)["sources"] = FoldedRows(shard.folded_sources, reader)
            elif not shard.sources:
                raise ValueError(f"the shard {shard.path} has no sources")
        return self

    def but(self, **changes: Any) -> Self:
        """Make a copy with some fields changed. `sources` can be any sequence of them, or a `SourceList`."""
        if "sources" not in changes:
            return super().but(**changes)
        given = changes.pop("sources")
        listed = given if isinstance(given, SourceList) else SourceList(given)
        inline = None if listed.folded else listed.read()
        changed = super().but(**changes, sources=inline, folded_sources=listed.folded)
        vars(changed)["source_list"] = listed
        return changed

    @cached_property
    def source_list(self) -> SourceList:
        """Ways to ask about the sources, whose cost does not grow with a folded history."""
        return SourceList(self.sources or ())

    def read_sources(self) -> tuple[Source, ...]:
        """List all sources. If they are folded, this reads every side file, which can be a year of them."""
        return self.source_list.read()

    @property
    def shuffles(self) -> bool:
        """Whether this version's spec shuffles rows when it stores them."""
        return self.settings.output.shuffle

    def unfolded(self) -> Self:
        """Give the same version with all that its side files hold in it."""

        def whole(shards: Sequence[Shard]) -> tuple[Shard, ...]:
            return tuple(
                shard.but(sources=dict(shard.sources), folded_sources=None) if shard.folded_sources else shard
                for shard in shards
            )

        return self.but(sources=self.read_sources(), shards=whole(self.shards), samples=whole(self.samples))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rows(self) -> int:
        return self.source_list.total("rows")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rejected_rows(self) -> int:
        return self.source_list.total("rejected_rows")

    @property
    def dropped(self) -> dict[str, int]:
        """The good rows that were left out of all sources, by reason."""
        totals = self.source_list.totals().most_common()
        return {name.removeprefix(DROPPED_BY): rows for name, rows in totals if name.startswith(DROPPED_BY)}

    def dependents(self, winners: Collection[str]) -> list[Source]:
        """List the other sources from which `unique` dropped rows in favour of those with these ids."""
        if not winners:
            return []
        return [
            source
            for source in self.read_sources()
            if source.key not in winners and source.lost_to_any(winners)
        ]

    def side_files(self) -> Iterator[SideFile]:
        if self.folded_sources:
            yield from (*self.folded_sources.pages, self.folded_sources.index)
        yield from filter(None, (shard.folded_sources for shard in (*self.shards, *self.samples)))

    def files(self, sources: Iterable[Source] | None = None) -> Iterator[File]:
        """List every file that the manifest names. `merged` and the `indexes` of its sources name more.

        Given some `sources`, it leaves out the files that only the others' records name.
        """
        yield from (copy for file in self.side_files() for copy in file.copies())
        for shard in (*self.shards, *self.samples):
            yield from shard.files()
        tables = {table.file.path: table.file for table in self.lookups.values()}
        for source in self.read_sources() if sources is None else sources:
            yield from filter(None, (*source.indexes, source.statistics))
            tables |= {joined.table.path: joined.table for joined in source.lookups.values()}
        yield from tables.values()
        yield from filter(None, [self.statistics, self.merged])
        yield from self.label_tables.values()
        for vocabulary in self.vocabularies.values():
            yield from vocabulary.files()

    def read_columns(self) -> dict[str, Column]:
        """Say, by name, how the sources' cells are read: before any expression or ids."""
        derived = {*self.added, *self.settings.derive, *self.settings.made_columns}
        return {column.name: column for column in (*self.columns, *self.inputs) if column.name not in derived}

    def split_rows(self) -> dict[str, int]:
        counts = dict.fromkeys(self.splitting.splits, 0)
        for shard in self.shards:
            counts[shard.split] += shard.rows
        return counts

    @property
    def made_by(self) -> str:
        """The operation, as people are told of it."""
        if self.operation == "remove" and self.decided_by and not self.build:
            return "discard"
        return "repair" if self.repair else self.operation

    @property
    def changes_no_row(self) -> bool:
        """Whether it has the rows and columns of the version before."""
        return self.same_rows or self.operation in ("gc", "compact", "retake") or self.made_by == "discard"

    @property
    def newest_source(self) -> Source | None:
        """The source with rows that arrived last. An overwritten one keeps its place in `sources`."""
        return self.source_list.arrived_last(lambda source: source.has_good_rows)

    @property
    def newest_dialect(self) -> Dialect | None:
        """The dialect of the CSV source with rows that arrived last."""
        newest = self.source_list.arrived_last(lambda source: source.has_good_rows and source.format == "csv")
        return newest.dialect if newest else None

    def value_settings(self) -> str:
        """Give a digest of all that decides which values a source gives, and which rows are sampled."""
        columns = [
            column.model_dump(mode="json", exclude={"default"}) for column in (*self.columns, *self.inputs)
        ]
        return digest(json.dumps([digested_settings(self.spec), columns], sort_keys=True))[:16]

    @classmethod
    def parse(cls, data: bytes, uri: str, context: Any = None) -> Self:
        stated = _FORMAT.search(data)
        if stated and int(stated[1]) > FORMAT_VERSION and not is_altered(data):
            raise NewerFormatError(
                f"{uri} cannot be used: it has format {int(stated[1])}, "
                "which needs a newer shardmill than this one."
            )
        return super().parse(data, uri, context)

    @classmethod
    def unknown_keys(cls, data: bytes) -> list[str]:
        """List the keys of a stored manifest that this release ignores, and would lose in a new version."""
        try:
            cls.model_validate_json(data, extra="forbid")
        except ValidationError as error:
            places = (fault["loc"] for fault in error.errors() if fault["type"] == "extra_forbidden")
            return [".".join(map(str, place)) for place in places if place not in _NOT_FIELDS]
        return []


class Tags(Document):
    tags: dict[str, int] = {}
