"""Samples one source, to find its columns, guess their types, and choose how to cut it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from dataclasses import field as with_default
from functools import cached_property, lru_cache, partial

import numpy as np

from shardmill.advice.text_columns import advice_on_misfits, diagnoses
from shardmill.candidates import AmbiguityError
from shardmill.errors import DataError
from shardmill.format.cuts import Cut, SourceTable
from shardmill.format.plans import Diagnosis
from shardmill.format.receipts import Findings
from shardmill.format.recipe import Field, Recipe
from shardmill.format.sources import Packing, SourceFile
from shardmill.messages import quoted, settings
from shardmill.rows.buffer import MEMORY_PER_OUTPUT, MEMORY_PER_ROW, size_in_buffer
from shardmill.schema import bools
from shardmill.schema.findings import PLAINLY_TEXT, FindingsCollector, kinds_seen, watched_kinds
from shardmill.schema.formulas import typed
from shardmill.schema.globs import ColumnNames, is_wanted, shaped, unnamed_indexes
from shardmill.schema.recipes import Schema
from shardmill.schema.refusals import bad_rows, certain, check_types_kept, judge, over_budget
from shardmill.shards.shard_format import ShardFormat
from shardmill.sources import kinds
from shardmill.sources.base import Hints, ProbeContext
from shardmill.sources.chain import SpanChain, packed
from shardmill.sources.formats import format_of, probe
from shardmill.sources.records import BAD_CELL, Records
from shardmill.spec.columns import Column
from shardmill.spec.spec import Output
from shardmill.transforms.pipeline import Transforms

FEW_SHARDS = 4
"""One worker is done with so many about as soon as several would be."""
_MOST_OF_A_UNIT = 0.5
_MOST_RESULTS = 32 * 2**20
_SOURCE_PER_OUTPUT = 16
"""A unit reads at most this many times `shard_size`, however few columns are kept, so that it ends soon."""


@dataclass(frozen=True)
class RecordSize:
    """The bytes of an average record: in the source, in a shard, and in a worker's memory."""

    source: float = 1
    output: float = 1
    memory: float = 1


@dataclass(frozen=True)
class Survey:
    """All that planning keeps of a source's samples."""

    table: SourceTable
    stored: tuple[str, ...]
    kinds: dict[str, int]
    record: RecordSize
    notes: tuple[str, ...]
    named: tuple[str, ...] = ()
    """The columns that expressions use, whether or not the source has them."""
    diagnoses: dict[str, Diagnosis] = with_default(default_factory=dict)
    text_size: int = 0
    """The bytes of its unpacked text. Of a stream, that is an estimate."""
    packing_notes: tuple[str, ...] = ()
    """Those of `notes` that are about its members."""
    spellings: dict[str, bools.Spelling] = with_default(default_factory=dict)
    """For each column of ids that holds bools: how they are spelled."""

    @property
    def records(self) -> float:
        """About how many it has."""
        return (
            (self.text_size if self.table.stream else self.table.end) - self.table.begin
        ) / self.record.source

    def shards(self, output: Output) -> float:
        return self.records / self._unit_records(output)

    def _unit_records(self, output: Output) -> float:
        record = self.record
        weight = max(record.output, record.memory / MEMORY_PER_OUTPUT, record.source / _SOURCE_PER_OUTPUT)
        return max(output.shard_size / weight, 1)

    def cut(self, output: Output, range_size: int | None) -> Cut:
        """Cut the source into units of one shard's worth of records, or as many as fit in memory."""
        table, unit_records = self.table, self._unit_records(output)
        return format_of(table).cut(table, self.record.source, unit_records, output.shuffle, range_size)


def kinds_among(surveys: Iterable[Survey]) -> dict[str, int]:
    """Merge the kinds of some files' samples, by column."""
    seen: dict[str, int] = {}
    for survey in surveys:
        for name, kind in survey.kinds.items():
            seen[name] = seen.get(name, 0) | kind
    return seen


@contextmanager
def about(file: SourceFile) -> Iterator[None]:
    """Put a file's name before a format's message, once however these blocks nest."""
    try:
        yield
    except DataError as error:
        error.args = (f"{file.uri}: {str(error).removeprefix(f'{file.uri}: ')}",)
        raise


def _while_they_fit(sampled: Iterable[Records], transforms: Transforms) -> list[Records]:
    """Finish transforming sampled records, and stop early if the results of expressions are large."""
    kept, size = [], 0
    for records in sampled:
        for piece in transforms.after_cells(records):
            kept.append(piece)
            size += 0 if piece is records else piece.rows.items.nbytes + piece.rows.text.nbytes
            if size > _MOST_RESULTS:
                return kept
    return kept


@dataclass(frozen=True)
class _Parsed:
    """The samples under one recipe, with their cells converted and no expression run."""

    recipe: Recipe
    transforms: Transforms
    first: list[Records]
    later: list[Records]


@lru_cache(maxsize=4)
def _recipe_for(
    schema: Schema, stored: tuple[str, ...], available: tuple[str, ...], seen: tuple[int, ...] | None = None
) -> Recipe:
    """Make a recipe, with types if kinds are given. Most files of a build lead to the same."""
    if seen is None:
        return schema.recipe(stored, available)
    return typed(_recipe_for(schema, stored, available), seen)


class Samples:
    """The head of a source, whose start is certain, and some records from all over the rest."""

    def __init__(
        self,
        file: SourceFile,
        schema: Schema,
        hints: Hints | None = None,
        packing: Packing | None = None,
        before_growing: Callable[[], object] | None = None,
        expected: Mapping[str, int] | None = None,
        *,
        brief: bool = False,
    ) -> None:
        """Probe the file. `ProbeContext` explains most of the arguments.

        `expected` has the `kinds` of the build's first files, by column. Where they lead to the same types,
        the samples are parsed only once.
        """
        self._schema, self._expected, spec = schema, expected or {}, schema.spec
        with about(file):
            context = ProbeContext(spec, schema.published, hints or Hints(), packing, before_growing, brief)
            opened, self._probe = probe(file, context)
            self.table = shaped(self._probe.table, spec)
        self._text_size = opened.text_size
        self._packing_notes = tuple(f"{file.uri}: {note}" for note in opened.notes)
        kept = ColumnNames(self.table.available, spec).kept()
        self._indexes = unnamed_indexes(kept, spec, schema.known)
        blank = {
            name: place
            for place in self.table.blank_columns
            if (name := self._probe.table.names[place]) in kept and not is_wanted(name, spec, schema.known)
        }
        self.table = self.table.but(blank_columns=tuple(blank.values()))
        self.stored = tuple(name for name in kept if name not in self._indexes and name not in blank)

    def survey(self) -> Survey:
        """Sum the samples up. Raises a `DataError` if they already show that the source will be refused."""
        if not self.records:
            return Survey(self.table, self.stored, {}, RecordSize(), self.notes)
        self.judge()
        seen = {field.column.name: kind for field, kind in zip(self.recipe.fields, self.kinds, strict=True)}
        table = self.table.but(texts=self._plainly_text())
        named = tuple(sorted(self.recipe.named))
        survey = Survey(
            table,
            self.stored,
            seen,
            self._record_size,
            self.notes,
            named,
            self.diagnoses,
            self._text_size,
            self._packing_notes,
            bools.of_samples(self.records[0], self.recipe.fields),
        )
        if table.row_groups and survey.shards(self._schema.spec.output) > FEW_SHARDS * table.row_groups:
            note = (
                f"{table.file.uri}: each row group fills many shards. Only one worker can read it, so "
                "smaller row groups are better."
            )
            return replace(survey, notes=(*survey.notes, note))
        return survey

    def suffice(self) -> bool:
        """Tell whether more samples could add nothing that converting will not find.

        Brief ones do if no row is bad and no column is open. The file must also fit well into one unit, so
        that it gives the same shards when it is converted alone.
        """
        if not (self._probe.is_brief and self.stored):
            return True
        if any(map(self._is_open, self.recipe.fields, self.kinds)):
            return False
        if not self.records or any(records.rejected.any() for records in self.records):
            return False
        sized = Survey(self.table, self.stored, {}, self._record_size, (), text_size=self._text_size)
        return sized.shards(self._schema.spec.output) < _MOST_OF_A_UNIT

    def _is_open(self, field: Field, seen: int) -> bool:
        """Tell whether more samples could change a column's type, order of day and month, or spelling."""
        expected, column = self._expected.get(field.column.name, 0), field.column
        if column.name not in self.table.available:
            return False
        retypes = kinds.inferred(expected | seen, field.rule) != kinds.inferred(expected, field.rule)
        is_declared_time = field.binding == "declared" and column.type == "timestamp"
        may_have_order = is_declared_time or column.format or (expected | seen) & kinds.DATES & ~kinds.DATE
        return bool(retypes or may_have_order or not (expected | seen) & kinds.VALUE)

    def judge(self) -> None:
        """Raise if the samples already show that the source cannot be published."""
        if sampled := self.records:
            with about(self.table.file):
                self._probe.check(sampled, self._schema.spec)
        (spans, findings), budget = self.head, self._schema.spec.bad_rows
        findings, named = self._with_tried_advice(findings), self.recipe.named
        guessed = any(
            field.binding == "inferred" and field.column.name in named for field in self.recipe.fields
        )
        judge(spans, findings, self.recipe.fields, budget, whole=False, guessed=guessed)
        check_types_kept(self._untyped.fields, [self.head], whole=False)
        # A share of bad rows is known only at the end, but nobody waits for that if most samples are bad.
        allowed = budget.allowed(spans.records)
        mostly_bad = all(2 * np.count_nonzero(some.cell_faults) > len(some.faults) for some in self.records)
        findings = certain(findings)
        if (
            mostly_bad
            and 2 * allowed < spans.records
            and bad_rows(findings) > allowed
            and self._later_records
        ):
            raise DataError(over_budget(spans, findings, allowed, whole=False))

    def share_that_stops(self) -> float:
        """Give the share of bad rows if they would stop the file, or else 0. Any other obstacle is raised."""
        try:
            if self.records:
                self.judge()
        except DataError as error:
            spans, findings = self.head
            if isinstance(error, AmbiguityError) or not bad_rows(findings):
                raise
            return bad_rows(findings) / spans.records
        return 0

    @property
    def kinds(self) -> list[int]:
        """The kinds of each field's sampled cells."""
        return self._settled[0]

    @property
    def recipe(self) -> Recipe:
        return self._settled[1].recipe

    @property
    def records(self) -> list[Records]:
        """All the sampled records, under the guessed types. There are none if no column is kept."""
        return self._first_records + self._later_records if self.stored and self._first_records else []

    @cached_property
    def head(self) -> tuple[SpanChain, Findings]:
        """The span and the findings of the first records, as a worker would report them."""
        collector = FindingsCollector(self._transforms, self.table.begin, watched_kinds(self.recipe.fields))
        for records in self._first_records:
            collector.observe(records)
            collector.advance(records)
        return SpanChain.of(self.table, [packed([collector.span()])]), collector.findings()

    @property
    def notes(self) -> tuple[str, ...]:
        records = self.records
        notes = list(self._probe.notes(records, self.recipe.fields if records else (), self._schema.spec))
        for name in self._indexes:
            notes.append(
                f"column {quoted(name)} is a data frame's unnamed index, and is left out. "
                f"To keep it, set {settings({f'rename.{name}': name.strip('_')})}."
            )
        for column in self._with_assumed_order() if records else ():
            notes.append(
                f"column {quoted(column.name)} is read as {column.format}, like the published dates."
            )
        return (*self._packing_notes, *(f"{self.table.file.uri}: {note}" for note in notes))

    @cached_property
    def diagnoses(self) -> dict[str, Diagnosis]:
        return diagnoses(self.records, self.recipe.fields, self.table) if self.records else {}

    @cached_property
    def _first_records(self) -> list[Records]:
        with about(self.table.file):
            return _while_they_fit(self._settled[1].first, self._transforms)

    @cached_property
    def _later_records(self) -> list[Records]:
        with about(self.table.file):
            return _while_they_fit(self._settled[1].later, self._transforms)

    def _with_tried_advice(self, findings: Findings) -> Findings:
        """Where cells do not fit a declared type, propose the settings under which they would."""
        causes, asked = dict(findings.causes), set[int]()
        for records in self._first_records if causes else ():
            faults, firsts = np.unique(records.cell_faults, return_index=True)
            for index, record in zip((faults - BAD_CELL).tolist(), firsts.tolist(), strict=True):
                if index < 0 or index in asked:
                    continue
                asked.add(index)
                if advice := advice_on_misfits(self.records, index, self.recipe.fields[index], self.table):
                    cause = self._transforms.explain(records, record).cause
                    causes[cause] = causes[cause].but(advice=advice)
        return findings.but(causes=causes)

    def _with_assumed_order(self) -> list[Column]:
        """List the columns whose sampled dates fit either order, and take the published one."""
        return [
            field.column
            for field, seen in zip(self._untyped.fields, self.kinds, strict=True)
            if field.column.format and not field.rule.format
            if seen & kinds.DATES & ~kinds.DATE == kinds.EITHER_ORDER
        ]

    @cached_property
    def _untyped(self) -> Recipe:
        return _recipe_for(self._schema, self.stored, self.table.available)

    @property
    def _transforms(self) -> Transforms:
        return self._settled[1].transforms

    @cached_property
    def _settled(self) -> tuple[list[int], _Parsed]:
        """The kinds of each field's cells, and the samples under the types that those lead to."""
        fields = self._untyped.fields
        with_types = partial(_recipe_for, self._schema, self.stored, self.table.available)
        parsed = self._parse(with_types(tuple(map(self._expected_kinds, fields))))
        seen = np.zeros(len(fields), np.int64)
        declared = np.array([field.binding == "declared" for field in fields])
        for records in (*parsed.first, *parsed.later):
            seen |= kinds_seen(records)
            if records.faults.any():  # a declared timestamp's rows look bad until it has an order from here
                seen |= np.bitwise_or.reduce(records.kinds, axis=0) & kinds.DATES * declared
        if (recipe := with_types(tuple(seen.tolist()))) != parsed.recipe:
            del parsed
            parsed = self._parse(recipe)
        return seen.tolist(), parsed

    def _expected_kinds(self, field: Field) -> int:
        """Give no kinds where a wrong type could change what is found: for lists, and for typed formats."""
        expected = self._expected.get(field.column.name, 0)
        from_text = self.table.row_groups is None and not expected & kinds.LIST
        return expected if field.binding == "inferred" and from_text else 0

    def _parse(self, recipe: Recipe) -> _Parsed:
        transforms = Transforms(self.table, recipe)
        with about(self.table.file):
            first, later = self._probe.read(self.table, recipe)
            for records in (*first, *later):
                transforms.convert_cells(records)
        return _Parsed(recipe, transforms, first, later)

    def _plainly_text(self) -> tuple[str, ...]:
        findings = self.head[1]
        evidence = zip(self.recipe.fields, findings.kinds, findings.numbers, findings.others, strict=True)
        return tuple(
            field.column.name
            for field, seen, numbers, others in evidence
            if seen & kinds.TEXT and not seen & kinds.DATES and others > max(numbers, PLAINLY_TEXT)
        )

    @cached_property
    def _record_size(self) -> RecordSize:
        codec = ShardFormat.of(self.recipe).codec
        spread = self._later_records or self._first_records
        rows = [records.stored_rows(self.recipe) for records in spread]
        count = max(1, sum(len(records.faults) for records in spread))
        return RecordSize(
            source=max(1, sum(records.origin.size for records in spread) / count),
            output=sum(int(codec.sizes(some).sum()) for some in rows) / count,
            memory=sum(map(size_in_buffer, rows)) / count + MEMORY_PER_ROW,
        )
