"""Reading the tables of a build's lookups as sources are read, and storing them with the dataset."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import google_crc32c
import numpy as np

from shardmill.advice.ambiguities import advising
from shardmill.build.converting.spans import SpanConverter
from shardmill.build.planning.admission import admit
from shardmill.build.planning.path_columns import with_partitions
from shardmill.build.planning.survey import Samples, Survey
from shardmill.build.sense import Request
from shardmill.catalog.builds import open_builds
from shardmill.catalog.damage import all_whole
from shardmill.catalog.folder import Folder
from shardmill.catalog.sources import changed
from shardmill.documents import File, digest, fresh_name
from shardmill.errors import DataError, PermanentError, ProofError, SourceChangedError, SpecError
from shardmill.format.cuts import Cut, SourceTable
from shardmill.format.lookups import LookupTable
from shardmill.format.manifest import Manifest
from shardmill.format.receipts import Place
from shardmill.format.recipe import Field, Recipe
from shardmill.format.sources import SourceFile
from shardmill.kernels import Bytes
from shardmill.messages import a_type, count, few, quoted
from shardmill.remedies import REBUILD, RETAKE
from shardmill.schema import bools
from shardmill.schema.findings import FindingsCollector
from shardmill.schema.formulas import typed
from shardmill.schema.globs import ColumnNames
from shardmill.schema.lookups import table_spec
from shardmill.schema.notes import on_text_columns, remarks, rounding
from shardmill.schema.recipes import Schema
from shardmill.schema.refusals import Found, judge
from shardmill.schema.specs import published_spec
from shardmill.sources.chain import SpanChain, packed
from shardmill.sources.formats import format_of
from shardmill.sources.merging import FindingsMerger
from shardmill.sources.pinned import lacks_crc, on_unchecked
from shardmill.sources.records import Records
from shardmill.spec.columns import NUMBER_TYPES, Column, is_list
from shardmill.spec.spec import Spec
from shardmill.transforms.lookups.table import opened
from shardmill.transforms.lookups.writer import RepeatedKeyError, TableWriter
from shardmill.transforms.pipeline import Transforms

_BYTES_PER_KEY, _BYTES_PER_CELL = 12, 9
"""The least that a row takes in a stored table."""


def tables_for(
    spec: Spec,
    listed: Mapping[str, Sequence[SourceFile]],
    published: Manifest | None,
    *,
    keeps_columns: bool,
    store: bool,
) -> tuple[dict[str, LookupTable], list[str]]:
    """Give each lookup's table, and some notes. A published one stays unless `listed` has files for it.

    With `keeps_columns`, a changed table must give the published columns. Unless it is to `store` them, only
    this process can use the new tables.
    """
    tables, notes = {}, []
    folder = Folder(spec.destination) if store and spec.destination else None
    for name in spec.lookups:
        before = published.lookups.get(name) if published else None
        files = tuple(listed.get(name, before.sources if before else ()))
        columns = before.columns if before and keeps_columns else ()
        stored = [before] if before and name not in listed else []
        if name in listed and changed(files):  # since a build that waits for approval read them
            stored = [one for one in _of_open_builds(folder) if columns in ((), one.columns)]
        stored = [one for one in stored if one.reading == _reading(spec, name, one.columns)]
        if table := next((one for one in stored if one.sources == files), None):
            tables[name] = table
            continue
        if name not in listed and (gone := changed(files)):
            raise DataError(
                f"lookups.{name} has other settings, so its table must be read again. But {gone[0].uri} is "
                "gone, or a change to it was rolled back.",
                RETAKE,
            )
        with _about_lookup(name):
            reader = TableReader(spec, name, files, columns)
            data = reader.read()
        tables[name] = table = LookupTable(
            file=_file_for(data, folder, before),
            rows=reader.rows,
            columns=reader.taken,
            sources=files,
            reading=_reading(spec, name, reader.taken),
        )
        opened(name, spec.destination or "", table.file, data)
        notes += [_about(name, note) for note in reader.notes]
        if not (before and any(map(lacks_crc, before.sources))):
            notes += [_about(name, note) for note in on_unchecked(reader.unchecked)]
        if before and keeps_columns and before.id != table.id:
            notes.append(
                f"lookups.{name} has a changed table, for new rows and for serving. The published rows keep "
                "their values until a rebuild."
            )
    return tables, notes


def read_again(folder: Folder, manifest: Manifest, name: str) -> memoryview | None:
    """Make the content of a version's stored table again. None if its files no longer give the same bytes."""
    table = manifest.lookups[name]
    try:
        data = TableReader(published_spec(manifest, folder), name, table.sources, table.columns).read()
    except (PermanentError, SourceChangedError):
        return None
    return data.data if _digest_of(data) == table.id else None


@contextmanager
def _about_lookup(name: str) -> Iterator[None]:
    """Say that an error is about a lookup's table."""
    try:
        yield
    except PermanentError as error:
        error.args = (_about(name, str(error)),)
        raise


def _about(name: str, message: str) -> str:
    """Word a message about a lookup's table, whose settings are not the dataset's own."""
    names_settings = any(f" {section}." in message for section in ("csv", "jsonl", "columns", "bad_rows"))
    where = f" The settings for this table go under lookups.{name}." * names_settings
    return f"lookups.{name}: {message}{where}"


def _reading(spec: Spec, name: str, taken: Sequence[Column]) -> str:
    lookup, own = spec.lookups[name], table_spec(spec, name, [column.name for column in taken])
    settings = own.model_dump_json(
        include={"format", "csv", "jsonl", "zip_members", "columns"}, exclude_defaults=True
    )
    return digest(settings, repr((lookup.compared, lookup.take)))[:16]


def _digest_of(data: Bytes) -> str:
    return hashlib.sha256(data.data).hexdigest()[:24]


def _file_for(data: Bytes, folder: Folder | None, before: LookupTable | None) -> File:
    """Store a table, unless the newest version or an open build has it, which keeps it from gc."""
    own, crc32c = _digest_of(data), google_crc32c.value(data)
    if folder is None:
        return File(path=f"lookups/{fresh_name(own)}", bytes=len(data), crc32c=crc32c)
    same = (table.file for table in (before, *_of_open_builds(folder)) if table and table.id == own)
    whole = next((file for file in same if all_whole(folder, [file])), None)
    return whole or folder.add_file("lookups", own, data.data, ".table")


def _of_open_builds(folder: Folder | None) -> list[LookupTable]:
    builds = open_builds(folder) if folder else []
    plans = (build.find_plan() for build, lease in builds if lease.state != "done")
    return [table for plan in plans if plan for table in plan.lookups.values()]


class TableReader:
    """Reads all of one lookup's files, one after another."""

    def __init__(
        self, spec: Spec, name: str, files: Sequence[SourceFile], published: Sequence[Column]
    ) -> None:
        """`published` are the columns that the table must give, if there are rows that have them."""
        self._lookup, self._files, self._limit = spec.lookups[name], files, spec.limits.lookup_size
        self._name, self._published = name, {column.name: column for column in published}
        if not files:
            raise DataError(f"there is no file at {few(self._lookup.source, 3)}.")
        self._check_unchanged()
        self._uris = few([file.uri for file in files], 3)
        self.notes: list[str] = []
        self.unchecked: list[str] = []
        """The URIs of the files whose bytes would have been checked if their bucket had given a CRC."""
        self.rows = 0
        self.taken: tuple[Column, ...] = ()
        self._taken_names = self._names_to_take(with_partitions(table_spec(spec, name), Request(), files))
        self._names = tuple(dict.fromkeys((*self._lookup.compared, *self._taken_names)))
        own = with_partitions(table_spec(spec, name, self._taken_names), Request(), files)
        self._schema = Schema(own.but(select=self._names), None)

    def read(self) -> Bytes:
        """Give the content of the table's stored file."""
        surveys = self._surveys()
        tables = [survey.table for survey in surveys if survey.table.names]
        recipe = self._guessed_recipe(surveys)
        while True:  # a second time only if the samples led to a wrong type
            with self._writer(recipe) as writer:
                found = [self._read_file(table, recipe, partial(self._write, writer)) for table in tables]
                self._check_unchanged()
                seen = FindingsMerger(findings for _, findings in found).findings().kinds
                settled = typed(recipe, seen or (0,) * len(recipe.fields))
                if settled == recipe:
                    self._sum_up(surveys, found, recipe, seen, writer.rows)
                    return self._finished(writer, tables, recipe)
            recipe = settled

    def _names_to_take(self, spec: Spec) -> Sequence[str]:
        """Check the lookup's names against the columns of all its files, and choose those to take."""
        lookup, schema = self._lookup, Schema(spec, None)
        available, stored = dict[str, None](), dict[str, None]()
        for file in self._files:
            with advising(schema, partial(Samples, file)):
                samples = Samples(file, schema)
            available |= dict.fromkeys(samples.table.available)
            stored |= dict.fromkeys(samples.stored)
        if not available:
            raise DataError(f"{self._uris} is empty.")
        names = ColumnNames(list(available), spec)
        others = [name for name in stored if name not in lookup.compared]
        stated = (
            others if lookup.take is None else [n for one in lookup.take for n in names.pick([one]) or [one]]
        )
        taken = list(self._published or dict.fromkeys(stated))
        for name in (name for name in (*lookup.compared, *taken) if name not in names.all):
            raise SpecError(f"{self._uris} has no column {quoted(name)}.{names.hint(name)}")
        if not taken:
            raise SpecError(f"{self._uris} has no column to take, besides the key.")
        if new := [quoted(name) for name in stated if name not in taken]:
            self.notes.append(f"the table has new columns, which a rebuild would take: {few(new, 5)}.")
        return taken

    def _surveys(self) -> list[Survey]:
        surveys, refused = admit(self._files, self._schema)
        for refusal in refused:
            raise DataError(refusal.reason, *refusal.remedies)
        rows = sum(survey.records for survey in surveys if survey.kinds)
        self._check_size(int(rows * (_BYTES_PER_KEY + _BYTES_PER_CELL * len(self._names))))
        return surveys

    def _guessed_recipe(self, surveys: Sequence[Survey]) -> Recipe:
        seen = defaultdict[str, int](int)
        for name, kinds in (pair for survey in surveys for pair in survey.kinds.items()):
            seen[name] |= kinds
        recipe = self._schema.recipe(self._names, [name for one in surveys for name in one.table.available])
        spellings = {name: words for survey in surveys for name, words in survey.spellings.items()}
        spellings |= {name: column.bools for name, column in self._published.items() if column.bools}
        recipe = self._schema.with_bools(recipe, bools.of_empty_columns(recipe.fields, seen) | spellings)
        fields = tuple(self._as_published(field).but(id_type=None) for field in recipe.fields)
        return typed(recipe.but(fields=fields), [seen[name] for name in self._names])

    def _as_published(self, field: Field) -> Field:
        column = self._published.get(field.column.name)
        if column and column.bound and field.binding == "inferred":
            return field.but(column=column, binding="published")
        return field

    def _writer(self, recipe: Recipe) -> TableWriter:
        columns = [field.column for field in recipe.fields]
        for column in (column for column in columns if column.name in self._lookup.compared):
            if is_list(column.type):
                raise SpecError(f"the column {quoted(column.name)} is a list, which cannot be a key.")
        return TableWriter(columns, len(self._lookup.key), has_time=bool(self._lookup.as_of))

    def _write(self, writer: TableWriter, records: Records, _: FindingsCollector) -> None:
        writer.add(records.rows, records.faults == 0)
        self._check_size(writer.size)

    def _read_file(
        self, table: SourceTable, recipe: Recipe, write: Callable[[Records, FindingsCollector], None]
    ) -> Found:
        """Read a file as one range, or by row groups, so that no start is guessed."""
        cut = Cut(table=table, range_size=max(table.end - table.begin, 1), units=1, interleaved=False)
        converter = SpanConverter(cut, recipe, Transforms(table, recipe))
        fetches = filter(None, (converter.fetch(index, {}) for index in range(cut.ranges)))
        spans = list(filter(None, (converter.convert(fetched, write) for fetched in fetches)))
        chain = SpanChain.of(table, [packed(span for span, _ in spans)])
        findings = FindingsMerger(findings for _, findings in spans).findings()
        judge(chain, findings, recipe.fields, self._lookup.bad_rows, whole=True)
        if problem := format_of(table).unproven(chain):
            self._check_unchanged()
            raise ProofError(f"Nothing was published: {problem}. Run again.")
        return chain, findings

    def _sum_up(
        self,
        surveys: Sequence[Survey],
        found: Sequence[Found],
        recipe: Recipe,
        seen: Sequence[int],
        rows: int,
    ) -> None:
        """Refuse a table in which nothing could match, and write the notes on one that can be used."""
        columns, as_of = {field.column.name: field.column for field in recipe.fields}, self._lookup.as_of
        self.rows, self.taken = rows, tuple(columns[name] for name in self._taken_names)
        compared = few(list(map(quoted, self._lookup.compared)), 5)
        if not rows:
            raise DataError(f"{self._uris} has no row with a value in {compared}.")
        diagnoses = {name: one for survey in surveys for name, one in survey.diagnoses.items()}
        on_texts = list(on_text_columns(found, recipe.fields, diagnoses))
        if as_of and (type_ := columns[as_of.time].type) not in ("timestamp", *NUMBER_TYPES):
            raise SpecError(
                f"as_of.time is {a_type(type_)}. It must be a timestamp or a Unix time. If it holds dates, "
                f"set columns.{as_of.time}.format."
            )
        for name, before in self._published.items():
            if before.bound and before.type != columns[name].type:
                raise SpecError(
                    f"the published rows took {quoted(name)} as {a_type(before.type)}, and it would become "
                    f"{a_type(columns[name].type)}. Rebuild the dataset to change it.",
                    REBUILD,
                )
        texts = (survey.table.file for survey in surveys if survey.table.row_groups is None)
        self.unchecked = [file.uri for file in texts if lacks_crc(file)]
        self.notes += [note for survey in surveys for note in survey.notes]
        self.notes += [note for chain, findings in found for note in remarks(chain, findings, recipe.fields)]
        self.notes += [
            *on_texts,
            *rounding([f.but(stored=f.column.name in self._taken_names) for f in recipe.fields], seen, {}),
        ]
        if left_out := sum(chain.records for chain, _ in found) - rows:
            self.notes.append(f"left out, as bad or with no value in {compared}: {count(left_out, 'row')}.")

    def _finished(self, writer: TableWriter, tables: Sequence[SourceTable], recipe: Recipe) -> Bytes:
        try:
            return writer.finish()
        except RepeatedKeyError as repeat:
            first, second = self._lines_of(repeat.rows, tables, recipe)
            advice = (
                "" if self._lookup.as_of else f", or set lookups.{self._name}.as_of if it changes with time"
            )
            raise DataError(
                f"the key {repeat.key} is in the table twice, so a row could get either's values:\n"
                f"  {first}\n  {second}\n"
                f"Correct the table, or add to lookups.{self._name}.key what tells them apart{advice}."
            ) from None

    def _lines_of(self, wanted: Sequence[int], tables: Sequence[SourceTable], recipe: Recipe) -> list[str]:
        """Read the files again, to say where some of the table's rows stand, and what they hold."""
        lines: list[str] = []
        places: list[tuple[Place, str]] = []

        def watch(records: Records, collector: FindingsCollector) -> None:
            before, kept = writer.rows, writer.add(records.rows, records.faults == 0)
            for record in kept[np.isin(np.arange(before, writer.rows), wanted)].tolist():
                places.append((Place(**collector.place(records, record)), records.origin.text(record)))

        with self._writer(recipe) as writer:
            for table in (table for table in tables if len(lines) < len(wanted)):
                chain, _ = self._read_file(table, recipe, watch)
                lines += [f"{chain.where(place)}: {quoted(text.strip(), 120)}" for place, text in places]
                places.clear()
        return lines

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise DataError(
                f"the table would take more than limits.lookup_size, {self._limit.human_readable()}. "
                f"Leave out the rows that nothing needs, name fewer columns in lookups.{self._name}.take, "
                "or raise the limit."
            )

    def _check_unchanged(self) -> None:
        for file in changed(self._files):
            raise SourceChangedError(
                f"{file.uri} changed while it was being read. Run again to take it as it is now."
            )
