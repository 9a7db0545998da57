"""The documents that steer a build: its plan, each worker's part, and a worker's progress or failure."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, Self

from shardmill.documents.base import Document, digest, unless
from shardmill.documents.choosing import Claimant, DownsampleSpec, DuplicatesByUnit, Made, Uniqueness
from shardmill.documents.columns import Column, ColumnSpec, ColumnType, is_list
from shardmill.documents.effects import Effect, settings_with
from shardmill.documents.formats import resolved_from_spec
from shardmill.documents.sources import Dialect, Packing, SourceFile, Unpacked
from shardmill.documents.spec import BadRows, HoldsSpec, Output, Spec
from shardmill.documents.splits import Splitting
from shardmill.documents.vocabularies import Vocabulary, VocabularySpec
from shardmill.errors import ShardmillError
from shardmill.remedies import Remedy

PROTOCOL = 4
"""Raise this whenever the same part would give other documents or other rows."""
_MAY_SPELL_A_VALUE = re.compile(r"(?i)\d|true|false|inf")


class Formula(Document):
    """An expression of the spec, fitted to a dataset's columns."""

    sql: str
    names: dict[str, str]
    """The field that each name in it stands for."""
    gives: ColumnType | None = None
    """The type of its result. None while it does not suit the types that are guessed for those fields."""
    wanted: ColumnType | None = None
    """The type that the result must be stored as, because it is declared or in a vector."""

    def column(self, name: str) -> Column:
        """Describe the column that holds its results."""
        type_ = self.wanted or self.gives
        return Column(name=name, type=type_ or "string", bound=type_ is not None)


class Field(Document):
    """A column that is read: one of the dataset's, or one that only a split's key or an expression needs."""

    column: Column
    """As it is read, or derived. `output` says how it is stored."""
    rule: ColumnSpec = ColumnSpec()
    binding: Literal["declared", "published", "inferred", "text"] = "inferred"
    """A misfit is a bad row if the type is declared, and a schema error if it is published.

    Of a published list, only a number that would be rounded is a schema error.
    `text` is for a column of ids whose type is not declared.
    """
    stored: bool = True
    was: Column | None = None
    """In a rebuild, the published column, if it held numbers, times or bools and its type is not declared."""
    derive: Formula | None = unless(None)
    expr: Formula | None = unless(None)
    id_type: ColumnType | None = unless(None)
    """The type of its ids, if it is stored as ids."""
    made: Made | None = unless(None)
    """What it holds, if `downsample` or `lineage` adds it."""

    @property
    def from_source(self) -> bool:
        return not (self.derive or self.made)

    @property
    def formulas(self) -> list[Formula]:
        return [formula for formula in (self.derive, self.expr) if formula]

    @property
    def computed(self) -> Column:
        """The column after its `expr`, and before it becomes ids."""
        return self.expr.column(self.column.name) if self.expr else self.column

    @property
    def output(self) -> Column:
        column = self.computed
        if not self.id_type:
            return column
        return Column(
            name=column.name,
            type="list<int64>" if is_list(column.type) else self.id_type,
            length=column.length,
            hash=self.rule.hash,
            vocabulary=bool(self.rule.vocabulary),
        )

    def goes_by_text(self, markers: Sequence[str]) -> bool:
        """Tell whether a setting goes by the text of its typed values, given its missing markers."""
        spells_a_value = any(map(_MAY_SPELL_A_VALUE.search, markers))
        return bool(self.rule.labels or self.rule.scaled or self.column.bools or spells_a_value)

    @property
    def from_text(self) -> bool:
        """Whether a transform makes its values from the cells' text: labels, a strptime format or a list."""
        made = self.rule.labels_all or "%" in (self.column.format or "") or is_list(self.column.type)
        return made and not self.derive


class Recipe(Document):
    """All that shapes the output and is the same for every source of a build."""

    fields: tuple[Field, ...]
    vectors: dict[str, tuple[str, ...]] = {}
    splitting: Splitting = Splitting()
    sample: float | None = None
    output: Output = Output()
    statistics: bool = True
    record_limit: int
    rebuild_of: int = 0
    """Keeps a rebuild from adopting the receipts, and so the shards, of the version that it replaces."""
    vocabularies: dict[str, Vocabulary] = unless({})
    counting: bool = unless(False)
    """Whether workers write no shards, but only the keys and the values that the vocabularies lack."""
    if_missing: dict[str, Literal["drop", "reject"]] = unless({})
    conditions: dict[str, Formula] = unless({})
    """`where` and `downsample.where`, by those names."""
    unique: Uniqueness | None = unless(None)
    downsample: DownsampleSpec | None = unless(None)
    whole_numbers_alike: bool = unless(False)
    """Whether 1 and 1.0 stand for each other in missing markers and label tables."""

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(field.output for field in self.fields if field.stored)

    @property
    def inputs(self) -> tuple[Column, ...]:
        """How the cells are read that expressions or ids are made from, where `columns` does not say it."""
        named = self.named
        return tuple(
            field.column
            for field in self.fields
            if field.from_source
            if field.expr or field.id_type or (field.column.name in named and not field.stored)
        )

    @property
    def named(self) -> set[str]:
        """The fields whose values expressions, `if_missing` or `unique` go by."""
        formulas = [*self.conditions.values(), *(one for field in self.fields for one in field.formulas)]
        named = {name for formula in formulas for name in formula.names.values()}
        return named.union(self.if_missing, self.unique.key if self.unique else ())

    @property
    def hashes_whole_rows(self) -> bool:
        """Whether the text of all a row's cells, selected or not, can decide if the row is kept."""
        return self.downsample is not None

    @property
    def has_formulas(self) -> bool:
        return bool(self.conditions) or any(field.derive or field.expr for field in self.fields)

    @property
    def rejects_rest_on_types(self) -> bool:
        """Whether a source's bad rows are known only once it has been read under settled types."""
        return self.has_formulas or bool(self.if_missing)

    @property
    def vocabulary_rules(self) -> dict[str, VocabularySpec]:
        """The settings of each column that is stored as ids from a vocabulary."""
        return {f.column.name: f.rule.vocabulary for f in self.fields if f.id_type and f.rule.vocabulary}


class SourceTable(Document):
    """Where a source's records are, and what their cells are called."""

    file: SourceFile
    format: str = "csv"
    """Its key in the table of source formats."""
    revision: int = unless(0)
    """Which revision of that format's rules reads it."""
    dialect: Dialect
    names: tuple[str, ...]
    """One per cell of a record, as the dataset calls it."""
    constants: dict[str, str] = {}
    """Columns taken from the path."""
    constants_found: bool = unless(False)
    """Whether the spec leaves them unnamed. Their numbers are then read as Spark and Arrow read them."""
    header: str = ""
    """The header's text, to notice a repeat of it among the rows."""
    paths: tuple[tuple[str, ...], ...] = unless(())
    """In a format whose values nest: the keys that lead to each of `names`, as the source spells them."""
    stated_keys: tuple[str, ...] = unless(())
    """Those of `names` that the spec adds to the sampled ones."""
    unseen_keys: tuple[int, ...] = unless(())
    """The places in `names` of the keys that no sampled line has. The spec or other files supply them."""
    ignores_other_keys: bool = unless(False)
    """Whether a key that is not among `paths` is sure to be one that the spec leaves out."""
    packing: Packing | None = None
    """With this, offsets count the unpacked text."""
    begin: int = 0
    end: int = 0
    """The records lie between these offsets. A stream's `end` is unknown."""
    row_groups: int | None = unless(None)
    """In a format that stores rows in groups: their number. Each is a range, and offsets count rows."""
    first_line: int = 1
    head_crc32c: int = 0
    foot_crc32c: int = 0
    """The checksums of the bytes before `begin` and after `end`."""
    texts: tuple[str, ...] = ()
    """Columns that the head proves to be text, so that their other cells need no examining."""
    multiline: bool = False
    """Whether a sampled record spans lines. It only informs the guess."""
    may_have_second_table: bool = unless(False)
    """Whether its rows are searched for another header. Not so where the spec states the whole layout."""
    may_have_sequences: bool = unless(False)
    """Whether nothing so far rules out that a database escaped its text, as in `\\t`."""
    thins_equal_rows_alike: bool = unless(False)
    """Whether `downsample` must go by the cells alone, as it did when format 2 published this source."""

    @property
    def stream(self) -> bool:
        """Whether it can only be read from its start."""
        return self.packing is not None and self.packing.unpacked is None

    @property
    def unpacked(self) -> Unpacked | None:
        return self.packing.unpacked if self.packing else None

    @property
    def bytes(self) -> int:
        """The size of what workers read: the file, or its unpacked copy."""
        return (self.unpacked or self.file).bytes

    @property
    def available(self) -> tuple[str, ...]:
        return (*self.names, *self.constants)

    def number_style(self, field: Field) -> tuple[str, str]:
        """Give the decimal mark and the thousands separator of a field's numbers in this source."""
        if self.format != "csv":
            return ".", ""
        decimal = field.rule.decimal or self.dialect.decimal
        if field.column.name in self.constants:  # a folder's name is not written in its files' style
            return (field.rule.decimal or ".") if self.constants_found else decimal, ""
        return decimal, "" if self.dialect.thousands == decimal else self.dialect.thousands


class Cut(Document):
    """A table cut into ranges, and the ranges dealt to units. Both follow from arithmetic."""

    table: SourceTable
    range_size: int
    units: int
    interleaved: bool
    """Whether a unit's ranges are spread over the source, or next to one another."""

    @property
    def ranges(self) -> int:
        if self.table.row_groups is not None:
            return self.table.row_groups
        return 1 if self.table.stream else -((self.table.begin - self.table.end) // self.range_size)

    def ranges_of(self, unit: int) -> range:
        if self.interleaved:
            return range(unit, self.ranges, self.units)
        return range(-(-unit * self.ranges // self.units), -(-(unit + 1) * self.ranges // self.units))

    def unit_of(self, index: int) -> int:
        return index % self.units if self.interleaved else index * self.units // self.ranges

    def bounds(self, index: int) -> tuple[int, int]:
        begin = self.table.begin + index * self.range_size
        return begin, min(begin + self.range_size, self.table.end)

    def range_at(self, offset: int) -> int:
        return (offset - self.table.begin) // self.range_size

    def unit_bytes(self) -> int:
        return self.table.bytes // max(self.units, 1)


Starts = dict[int, int | None]
"""By range: the proven offset of its first line, or None if no line starts in it."""


class Task(Document):
    """Some units of one source."""

    cut: Cut
    units: tuple[int, ...]
    starts: Starts = {}
    duplicates: DuplicatesByUnit = unless({})
    """The rows that `unique` drops."""


class Part(Document):
    """One worker's share of a round."""

    recipe: Recipe
    tasks: tuple[Task, ...]
    max_rejects: int | None = None
    """A unit with more rejects than this stops converting, since its source cannot be published."""

    @property
    def bytes(self) -> int:
        return sum(task.cut.unit_bytes() * len(task.units) for task in self.tasks)


class Rescan(Document):
    """One worker's share of a rescan: some sources, each with the reports that hold its ranges."""

    recipe: Recipe
    sources: tuple[tuple[Cut, tuple[str, ...]], ...]


class Share(Document):
    """One worker's share of an exchange. A subclass adds what its reducer needs to know."""

    buckets: int
    bytes: int
    """Both of the whole round."""
    own: tuple[int, ...] = ()


class Round(Document):
    """What `shardmill worker` is pointed at. Each index has a part of its own, stored beside this."""

    protocol: int = PROTOCOL
    name: str
    workers: int
    units: int
    bytes: int
    largest_part_bytes: int
    indexes: tuple[int, ...] = unless(())
    """In a backup for workers that lag: the index whose part each of its workers does."""


class Obstacle(Document):
    """A published source that must be converted again before a file can be taken, and cannot be."""

    source: str
    uri: str
    found: str | None
    """The generation that its file had at the time. None if it was gone."""


class Refusal(Document):
    """A generation of a file that cannot be converted under one spec."""

    uri: str
    generation: str
    spec: str
    """The `spec_digest` of that spec."""
    reason: str
    remedies: tuple[Remedy, ...] = unless(())
    refused_at: datetime | None = None
    rests_on: tuple[str, str] | None = unless(None)
    """The URI and generation of another file, without which this one could be taken."""
    obstacles: tuple[Obstacle, ...] = unless(())
    """The refusal also ends when one of these changes, or leaves the dataset."""
    unreadable: bool = unless(False)
    """Whether permission to read it was denied. The refusal then also ends once it can be read."""

    @classmethod
    def of(cls, file: SourceFile, spec: dict[str, Any], why: str | ShardmillError) -> Self:
        remedies = () if isinstance(why, str) else why.remedies
        return cls(
            uri=file.uri,
            generation=file.generation,
            spec=spec_digest(spec),
            reason=str(why),
            remedies=remedies,
        )


class Diagnosis(Document):
    """Why a column that looks like numbers, dates or lists is text, and settings that were seen to help."""

    reason: str
    advice: str = ""


class Basis(Document):
    """What a build relies on in the version that it was planned on. gc may expire that while it waits."""

    shape: str
    sources: str
    vocabularies: str
    claims: str
    """Digests. The last is only for a build with `unique` or vocabularies."""
    namesakes: tuple[str, ...]
    """The ids of the sources that have the URI of one of the build's files."""
    excluded: tuple[str, ...]
    """The ids of those of the build's files that were excluded."""


class Plan(HoldsSpec):
    """A build. Its id is this document's digest, so planning the same work again finds the same build."""

    protocol: int = PROTOCOL
    release: str
    spec: dict[str, Any]
    resolved: dict[str, Any] = resolved_from_spec()
    """What its version will have as `Manifest.resolved`."""
    base: int
    """The version it was planned on; 0 if there was none."""
    basis: Basis
    rebuild: bool = False
    new_vocabulary: bool = unless(False)
    retypes: bool = False
    """Whether it replaces every published source, and so may give a published column another type."""
    recipe: Recipe
    """Its inferred types are a first guess."""
    cuts: tuple[Cut, ...]
    workers: int
    max_rejects: int | None = 0
    published_columns: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    """The URIs of the sources without which nothing may be published."""
    dropped: tuple[str, ...] = ()
    """The ids of published sources that the new version leaves out."""
    missing: tuple[SourceFile, ...] = ()
    """Those of them whose files were gone or had changed."""
    refused: tuple[Refusal, ...] = ()
    notes: tuple[str, ...] = ()
    diagnoses: dict[str, Diagnosis] = unless({})
    """By column: what the samples say of one that is text, though it looks like something else."""
    claimants: tuple[Claimant, ...] = unless(())
    """With `unique`: the published sources that are not dropped."""
    again: dict[str, int] = unless({})
    """With `unique`: the published sources that are converted again, each with its number of bad rows."""
    removes: bool = unless(False)
    """Whether it is the work of `remove`, and converts only sources that had lost rows to those dropped."""
    keeps_vocabularies: bool = unless(False)
    """Whether it admits no values, since it only makes published files again."""

    def bad_rows_for(self, file: SourceFile) -> BadRows:
        """Give a file's budget. A published one may have the bad rows that it was published with."""
        if file.id in self.again:
            return BadRows(max=self.again[file.id])
        return self.settings.bad_rows

    @property
    def files(self) -> list[SourceFile]:
        return [cut.table.file for cut in self.cuts]

    @property
    def fits(self) -> bool:
        """Whether it has the steps that add to vocabularies."""
        return self.recipe.counting and bool(self.recipe.vocabulary_rules) and not self.keeps_vocabularies

    @property
    def deduplicates(self) -> bool:
        """Whether it has the steps that find duplicates."""
        return self.recipe.counting and self.recipe.unique is not None

    @property
    def takes_all(self) -> bool:
        """Whether it decides about every source, and so cannot follow a version that changed them."""
        return self.rebuild or self.retypes or self.removes or self.settings.mode == "replace"


class Progress(Document):
    """How far one worker, or a whole round, has come."""

    units: int = 0
    bytes: int = 0
    started: float
    updated: float
    """Seconds since 1970."""
    cpu_seconds: float = 0
    finished: bool = False


class Failure(Document):
    """Why a worker ended without finishing."""

    index: int
    message: str
    exit_status: int


def spec_digest(spec: dict[str, Any]) -> str:
    """Hash the settings of a recorded spec that bear on whether a file can be converted."""
    ignored = settings_with(Spec, Effect.OPERATION)
    return digest(
        json.dumps({key: value for key, value in spec.items() if key not in ignored}, sort_keys=True)
    )
