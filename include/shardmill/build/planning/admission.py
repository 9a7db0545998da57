"""Surveys a build's new files, and refuses those whose samples show that they cannot be published."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from threading import RLock

from shardmill.advice.ambiguities import advising
from shardmill.build.copies import checksum_of, copies_among, reason_for
from shardmill.build.planning import unpacking
from shardmill.build.planning.date_orders import with_ambiguous_dates
from shardmill.build.planning.survey import FEW_SHARDS, Samples, Survey, about, kinds_among
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError, SchemaError, SpecError, StorageError
from shardmill.format.manifest import Manifest
from shardmill.format.plans import Refusal
from shardmill.format.sources import Packing, Source, SourceFile, Unpacked
from shardmill.messages import quoted
from shardmill.rows.recycler import keep_freed_memory
from shardmill.schema.compatibility import check_columns
from shardmill.schema.formulas import check_names, typed
from shardmill.schema.globs import ColumnNames
from shardmill.schema.recipes import Schema
from shardmill.schema.roles import roles_of
from shardmill.schema.row_filters import NameTakenError
from shardmill.sources.base import Hints
from shardmill.sources.formats import FORMATS
from shardmill.spec.parsing import BadRows
from shardmill.spec.spec import Spec
from shardmill.storage import overlapped, requests_at_once

Results = dict[SourceFile, Survey | DataError]
"""Each file's survey, or the reason to refuse it."""
MANY_FILES = 500
"""Surveying so many takes seconds, and longer from a bucket, so workers share it."""
_FILES_AT_ONCE, _FILES_FOR_NAMES = 4, 20
_BRIEF_FILES_PER_SHARD = 8
"""A larger file would seldom be one unit, and costs little to sample beside converting it."""
_FIRST_FILES = 3
"""So many files show what to expect of the others."""
_MANY_STREAMS = 8
"""Among more large packed files than these, each gets a worker. Unpacking them all would take longer."""


class _UnreadableError(DataError):
    """This user may not read a file."""


def admit(
    files: Sequence[SourceFile],
    schema: Schema,
    again: Sequence[Source] = (),
    folder: Folder | None = None,
    surveyed: Mapping[SourceFile, Survey] | None = None,
) -> tuple[list[Survey], list[Refusal]]:
    """Survey the files, and refuse those that cannot be read or do not have the dataset's columns.

    `again` are published sources that come along. They are read in their own dialects, and may lack columns
    that were added since. Large packed files are unpacked into `folder`. Without one, they are only cut as if
    they had been. `surveyed` has what workers have found already.
    """
    surveyor = Surveyor(schema)
    results = surveyor.survey_first(files) | dict(surveyed or {})
    results |= surveyor.survey([file for file in files if file not in results])
    results = surveyor.compare({file: results[file] for file in files})
    surveys = _surveys(results)
    if surveyor.spec_errors and not (surveys or schema.published):  # nothing shows that the spec can work
        raise surveyor.spec_errors[0]
    _check_selectors(schema, surveys)
    results |= _with_other_columns(schema, surveys)
    results |= with_ambiguous_dates(schema, _surveys(results))
    results |= surveyor.survey_again(again)
    results |= surveyor.spread_streams(_surveys(results), folder)
    # Samples from all over an unpacked copy can show columns that the start of its stream did not.
    new = _surveys({survey.table.file: results[survey.table.file] for survey in surveys})
    if {name for one in new for name in one.stored} - {name for one in surveys for name in one.stored}:
        results |= surveyor.compare({one.table.file: one for one in new if one.table.paths})
        results |= _with_other_columns(schema, _surveys({file: results[file] for file in files}))
    recorded = schema.spec.recorded()
    refused = [
        Refusal.of(file, recorded, error).but(unreadable=isinstance(error, _UnreadableError))
        for file, error in _errors(results).items()
    ]
    return _surveys(results), refused


def _with_other_columns(schema: Schema, surveys: Sequence[Survey]) -> Results:
    """Refuse the files that do not have the dataset's columns."""
    expected = _expected_columns(schema, surveys)
    refused: Results = {}
    for survey in surveys:
        try:
            if survey.table.names:
                known = [*survey.table.available, *schema.added]
                check_columns(schema.spec, survey.stored, expected, known, survey.named)
        except SchemaError as error:
            refused[survey.table.file] = SchemaError(f"{survey.table.file.uri}: {error}")
    return refused


def _surveys(results: Results) -> list[Survey]:
    return [result for result in results.values() if isinstance(result, Survey)]


def _errors(results: Results) -> dict[SourceFile, DataError]:
    return {file: result for file, result in results.items() if isinstance(result, DataError)}


class Surveyor:
    """Surveys files side by side, but only one at a time whose head is large."""

    def __init__(self, schema: Schema, expected: dict[str, int] | None = None) -> None:
        self._schema, self._long_records = schema, RLock()
        self.spec_errors: list[SpecError] = []
        self.expected = expected or {}
        """The kinds that the first files have, by column."""
        self._hints: dict[SourceFile, Hints] = {}
        self._own_schemas: dict[SourceFile, Schema] = {}
        self._copies: dict[SourceFile, tuple[Packing, tuple[str, ...]]] = {}
        """For each file that is unpacked: the packing that names its copy, and the notes on its members."""

    def survey_first(self, files: Sequence[SourceFile]) -> Results:
        """Survey the first files, which show what to expect. Among very many, check names early."""
        results: Results = {}
        for file in files[:_FIRST_FILES]:
            results |= self.survey([file])
            self.expected = kinds_among(_surveys(results))
        spec = self._schema.spec
        may_differ = spec.rename or spec.drop or spec.allow.new_columns or spec.allow.absent_columns
        if len(files) >= MANY_FILES and not may_differ:
            rest = files[_FIRST_FILES:]
            results |= self.survey(rest[:: -max(len(rest) // _FILES_FOR_NAMES, 1)])
            surveys = [survey for survey in _surveys(results) if not survey.table.paths]
            # If files from all over have the same columns, any file with others is going to be refused.
            if len(surveys) == len(results) and len({survey.table.available for survey in surveys}) == 1:
                _check_selectors(self._schema, surveys)
                _check_roles(self._schema, surveys)
        return results

    def survey(self, files: Sequence[SourceFile]) -> Results:
        """Survey each file alone."""
        if len(files) > 1:
            keep_freed_memory()
        return self._each(files, self._survey)

    def compare(self, results: Results) -> Results:
        """Survey again each file about which the others say more."""
        hints: dict[SourceFile, Hints] = {}
        surveys, refused = _surveys(results), _errors(results)
        for name, format_ in FORMATS.items():
            if format_.hints and (tables := [one.table for one in surveys if one.table.format == name]):
                hints |= format_.hints(tables, refused, self._schema.published)
        self._hints |= hints
        return results | self._each(list(hints), self._survey)

    def survey_again(self, sources: Sequence[Source]) -> Results:
        lenient = self._schema.with_spec(self._schema.spec.but(bad_rows=BadRows(max_fraction=1)))
        self._own_schemas = {one.file_only(): lenient.in_dialect(one.dialect) for one in sources}
        return self._each(list(self._own_schemas), self._survey)

    def spread_streams(self, surveys: Sequence[Survey], folder: Folder | None) -> Results:
        """Let many workers share each large packed file, or else note that one streams it."""
        output = self._schema.spec.output
        large = [one for one in surveys if one.table.stream and one.shards(output) > FEW_SHARDS]
        share = sum(one.text_size for one in large) / _MANY_STREAMS
        chosen = {one.table.file: one for one in large if one.text_size > share}

        def spread(file: SourceFile) -> Survey:
            survey = chosen[file]
            if folder is None:
                copy = Unpacked(uri="", bytes=survey.text_size, crc32c=0, stored_crc32c=0)
                packing = survey.table.packing and survey.table.packing.but(unpacked=copy)
                return replace(survey, table=survey.table.but(packing=packing, end=survey.text_size))
            with about(file):
                self._copies[file] = unpacking.unpack(folder, survey.table), survey.packing_notes
            return self._survey(file)

        results = self._each(list(chosen), spread)
        streamed = [one for one in large if one.table.file not in chosen]
        if streamed and output.shuffle:
            note = (
                f"{len(streamed):,} large packed files are each streamed by one worker, so their rows are "
                "shuffled only within each shard."
            )
            results[streamed[0].table.file] = replace(streamed[0], notes=(*streamed[0].notes, note))
        return results

    def _survey(self, file: SourceFile) -> Survey:
        packing, notes = self._copies.get(file, (None, ()))
        schema, hints = self._own_schemas.get(file, self._schema), self._hints.get(file, Hints())
        with ExitStack() as held:

            def sample(under: Schema, *, brief: bool = False) -> Samples:
                before_growing = partial(held.enter_context, self._long_records)
                return Samples(file, under, hints, packing, before_growing, self.expected, brief=brief)

            survey, is_small = None, file.bytes * _BRIEF_FILES_PER_SHARD < schema.spec.output.shard_size
            with suppress(DataError):  # all the samples give better advice
                if self.expected and is_small and (few := sample(schema, brief=True)).suffice():
                    survey = few.survey()
            with advising(schema, sample):
                survey = survey or sample(schema).survey()
        return replace(survey, notes=(*notes, *survey.notes))

    def _each(self, files: Sequence[SourceFile], survey: Callable[[SourceFile], Survey]) -> Results:
        def one(file: SourceFile) -> Survey | DataError:
            try:
                return survey(file)
            except DataError as error:
                error.__context__ = None
                return error.with_traceback(None)  # its frames hold the file's samples
            except NameTakenError as error:
                self.spec_errors.append(error)
                return SchemaError(f"{file.uri}: {error}")
            except StorageError as error:
                if not (isinstance(cause := error.__cause__, PermissionError) and cause.filename == file.uri):
                    raise
                return _UnreadableError(f"{error} It is taken once this user may read it.")

        at_once = requests_at_once((file.uri for file in files), _FILES_AT_ONCE)
        return dict(zip(files, overlapped(one, files, at_once), strict=True))


def _check_selectors(schema: Schema, surveys: Sequence[Survey]) -> None:
    """Refuse a name in the spec that fits no column. A later upload may lack one that was published."""
    available = [name for survey in surveys for name in survey.table.available]
    if published := schema.published:
        available += [*published.source_columns, *published.read_columns()]
    if available:
        check_spec_names(schema, list(dict.fromkeys(available)))


def _check_roles(schema: Schema, alike: Sequence[Survey]) -> None:
    """Refuse a label, weight or key that suits no column, unless a column has yet to show its type."""
    recipe, seen = schema.recipe(alike[0].stored, alike[0].table.available), kinds_among(alike)
    recipe = typed(recipe, [seen.get(field.column.name, 0) for field in recipe.fields])
    if all(column.bound for column in recipe.columns):
        roles_of(schema.spec, recipe)


def check_spec_names(schema: Schema, columns: Sequence[str]) -> None:
    """Raise if the spec, or an expression in it, names something that is not among these columns."""
    names = ColumnNames([*columns, *schema.new_names], schema.spec)
    names.check_all_used(schema.published_spec if schema.published else None)
    check_names(schema.spec, [*columns, *schema.added])
    check_inputs(schema, columns)


def check_inputs(schema: Schema, columns: Sequence[str]) -> None:
    """Raise if an added column is made from one that is neither among these nor new."""
    names = ColumnNames([*columns, *schema.new_names], schema.spec)
    for addition in (field.added for field in schema.added.values() if field.added):
        for name in (name for name in addition.inputs if names.own_name(name) not in names.all):
            raise SpecError(
                f"{addition.setting} needs the column {quoted(name)}, but there is none.{names.hint(name)}"
            )


def _expected_columns(schema: Schema, surveys: Sequence[Survey]) -> Sequence[str]:
    """Choose the columns that every file must have: the published ones, or those that most bytes have."""
    if schema.published:
        return schema.expected
    tables, weights = [survey for survey in surveys if survey.table.names], Counter[frozenset[str]]()
    for survey in tables:
        weights[frozenset(survey.stored)] += survey.table.file.bytes if survey.kinds else 0
    chosen = max(tables, key=lambda survey: weights[frozenset(survey.stored)], default=None)
    if chosen and not chosen.stored:
        raise SpecError("select and drop leave no column.")
    return chosen.stored if chosen else ()


def without_copies(
    surveys: Sequence[Survey], spec: Spec, published: Manifest | None, gone: Collection[str]
) -> tuple[list[Survey], list[Refusal]]:
    """Refuse the copies among some surveyed files. `gone` has the ids of the sources that leave."""
    new = [survey.table.file for survey in surveys if survey.kinds]
    refused = [
        Refusal.of(file, spec.recorded(), reason_for(file, original, spec.destination or "DATASET")).but(
            rests_on=(original.uri, original.generation)
        )
        for file, original in copies_among(new, spec, published, gone).items()
    ]
    uris = {refusal.uri for refusal in refused}
    return [survey for survey in surveys if survey.table.file.uri not in uris], refused


def with_checksums(surveys: Sequence[Survey]) -> list[Survey]:
    """Take the checksums of the files that workers read only parts of, by which later copies are known."""

    def completed(survey: Survey) -> Survey:
        table = survey.table
        if table.row_groups is None:
            return survey
        return replace(survey, table=table.but(file=table.file.but(crc32c=checksum_of(table.file))))

    unread = (one.table.file.uri for one in surveys if one.table.row_groups and one.table.file.crc32c is None)
    return list(overlapped(completed, surveys, requests_at_once(unread, _FILES_AT_ONCE)))
