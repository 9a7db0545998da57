"""Plan: pin the sources, settle their dialects, guess their types, and cut them into units."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from shardmill import __version__
from shardmill.build.lookup_tables import tables_for
from shardmill.build.planning.admission import MANY_FILES, Surveyor, admit, with_checksums, without_copies
from shardmill.build.planning.path_columns import finds_partitions, with_partitions
from shardmill.build.planning.spreading import SURVEY, Files, taken_surveys
from shardmill.build.planning.survey import Survey, kinds_among
from shardmill.build.sense import Changes, Request, changes, destination
from shardmill.catalog import label_tables, refusals, versions
from shardmill.catalog.build_states import basis_of
from shardmill.catalog.builds import PLAN, Build
from shardmill.catalog.refusals import give_up_if_spoiled
from shardmill.catalog.sources import changed
from shardmill.documents import digest
from shardmill.errors import DataError, SpecError
from shardmill.format.cuts import Cut
from shardmill.format.manifest import Manifest
from shardmill.format.older import check_takes_uploads
from shardmill.format.plans import Plan, Refusal, spec_digest
from shardmill.format.recipe import Recipe
from shardmill.format.sources import Source, SourceFile
from shardmill.messages import few
from shardmill.remedies import REBUILD
from shardmill.rounds.parts import deal, store_parts, worker_count, worker_count_for
from shardmill.schema import bools, text_columns
from shardmill.schema.compatibility import check_like_published, check_same_lookups
from shardmill.schema.formulas import typed, unsuitable
from shardmill.schema.recipes import Schema, published_columns
from shardmill.schema.roles import roles_of
from shardmill.sources.kinds import TYPED
from shardmill.spec.spec import Spec
from shardmill.stats.gates import check_gates
from shardmill.transforms.dependents import Dependents, claimants
from shardmill.transforms.vocabulary.inheritance import inherited, with_vocabularies

_FILES_PER_BUCKET = 50
_SURVEY_COST = 3 * 2**20
"""Surveying a file in a bucket takes about as long as converting this much."""


@dataclass(frozen=True)
class Draft:
    """A plan that is not stored yet."""

    plan: Plan
    surveys: Sequence[Survey]


def plan(
    spec: Spec,
    request: Request | None = None,
    run_round: Callable[[Build, str], None] | None = None,
    *,
    in_one_process: bool = False,
) -> Build | None:
    """Store a build, or return None if there is nothing to do.

    Very many files are first surveyed by the workers of `run_round`. Without that, `plan_survey` comes first.
    """
    folder = destination(spec)
    published = versions.latest_for_writing(folder)
    versions.mend_latest(folder, published)
    for path in refusals.ended(folder):
        folder.delete(path)
    request = request or Request()
    found = changes(spec, request, published)
    if run_round and (survey := _survey_build(spec, request, published, found, in_one_process)):
        run_round(survey, SURVEY.name)
    drafted = draft_of(spec, request, published, found)
    return store(drafted.plan, spec, published, in_one_process=in_one_process) if drafted else None


def plan_survey(spec: Spec, request: Request) -> Build | None:
    """Store the survey round, whose results `plan` will find. None unless there are very many files."""
    published = versions.latest_for_writing(destination(spec))
    return _survey_build(spec, request, published, changes(spec, request, published), in_one_process=False)


def _survey_build(
    spec: Spec, request: Request, published: Manifest | None, found: Changes, in_one_process: bool
) -> Build | None:
    files = _to_survey(found)
    size, buckets = len(files) * _SURVEY_COST, math.ceil(len(files) / _FILES_PER_BUCKET)
    workers = worker_count_for(size, buckets, spec.output, request.runner or spec.runner, request.workers)
    if len(files) < MANY_FILES or workers == 1:
        return None
    schema, _ = _schema_for(spec, request, published, found)
    if finds_partitions(schema.spec, published):
        schema = schema.with_spec(with_partitions(schema.spec, request, files))
    surveyor, spec = Surveyor(schema), schema.spec
    first = [one for one in surveyor.survey_first(files).values() if isinstance(one, Survey)]
    work = Files(
        files=tuple(files),
        expected=surveyor.expected,
        resplit=request.resplit,
        path_columns=spec.path_columns,
        buckets=buckets,
        bytes=size,
    )
    recipe = _first_recipe(Schema(Spec(output=spec.output), None), ())
    planned = Plan(
        release=__version__,
        spec=spec.recorded(),
        resolved=spec.resolved(),
        base=published.version if published else 0,
        basis=basis_of(published, [survey.table.file for survey in first], recipe),
        rebuild=request.rebuild,
        retypes=bool(schema.published and published and schema.published.columns != published.columns),
        recipe=recipe,
        lookups=dict(schema.tables),
        cuts=tuple(survey.cut(spec.output, None) for survey in first),  # it is over once these are published
        workers=workers,
    )
    build = Build(destination(spec), digest(planned.dump(), work.dump()), in_one_process)
    _store_plan(build, SURVEY.name, planned, spec, published)
    SURVEY.deal(build, work)
    return build


def store(planned: Plan, spec: Spec, published: Manifest | None, *, in_one_process: bool) -> Build:
    """Store a plan, and each worker's part of it."""
    folder = destination(spec)
    give_up_if_spoiled(folder, planned, planned.refused, len(planned.cuts))
    build = Build(folder, planned.digest(), in_one_process)
    _store_plan(build, "convert", planned, spec, published)
    store_parts(build, "convert", deal(planned, planned.recipe))
    return build


def _store_plan(build: Build, step: str, planned: Plan, spec: Spec, published: Manifest | None) -> None:
    build.renew(step)  # first, so that gc never takes the plan for an abandoned one
    build.folder.create(build.path(PLAN), planned)
    label_tables.store_for_build(build, spec, published)


def draft(spec: Spec, request: Request, published: Manifest | None) -> Draft | None:
    """Plan a build without storing it. This reads only samples, and writes nothing."""
    return draft_of(spec, request, published, changes(spec, request, published), unpack=False)


def draft_of(
    spec: Spec, request: Request, published: Manifest | None, found: Changes, *, unpack: bool = True
) -> Draft | None:
    """Plan the conversion of some files. None if that would change nothing.

    A plan that is to be stored needs `unpack`, which writes the copies of large packed files. Otherwise
    their sizes are only estimated.
    """
    binding = _binding(request, published, found)
    if not found and (not binding or spec_digest(binding.spec) == spec_digest(spec.recorded())):
        return None
    schema, on_tables = _schema_for(spec, request, published, found, store=unpack)
    spec, retypes = schema.spec, bool(binding and published and binding.columns != published.columns)
    dependents = Dependents(spec, None if request.rebuild else published, found.new, found.gone)
    dropped = tuple(source.key for source in found.gone)
    files, finds = _to_survey(found), finds_partitions(spec, published)
    schema = schema.with_spec(with_partitions(spec, request, files)) if finds else schema
    folder = destination(spec) if unpack else None
    surveyed = taken_surveys(folder, schema) if folder and len(files) >= MANY_FILES else {}
    surveys, refused = admit(files, schema, dependents.to_survey(), folder, surveyed)
    surveys = with_checksums(surveys) if unpack else surveys
    surveys, copies = without_copies(surveys, spec, published, dropped)
    spec = with_partitions(spec, request, (survey.table.file for survey in surveys)) if finds else spec
    recipe, suited, misfits = _fitted(schema, surveys)
    tables = [survey.table for survey in suited]
    wanted, refused = dependents.sort_out(tables, (*found.refused, *refused, *copies, *misfits), recipe, spec)
    surveys = [survey for survey in suited if survey.table.file.uri in wanted]
    if len(surveys) < len(suited):
        recipe = _first_recipe(schema, surveys)
    check_takes_uploads(published, recipe, [survey.table.file for survey in surveys])
    # With no new source, a spec must still suit the shards; and a change for readers makes a new version.
    roles = roles_of(spec, recipe)
    if roles.fitted and binding and binding.rows and not binding.statistics:
        raise SpecError(
            "impute and standardize need statistics, which the published rows lack. Rebuild the dataset.",
            REBUILD,
        )
    if not found and binding and (published_columns(recipe), roles) == (binding.columns, binding.roles):
        return None
    recipe = recipe.but(rebuild_of=published.version) if published and request.rebuild else recipe
    cuts = tuple(survey.cut(spec.output, request.range_size or spec.range_size) for survey in surveys)
    if published and (spec.downsample or spec.lookups) and (request.widens or not request.rebuild):
        cuts = _as_before(cuts, published, spec)
    base, known = published.version if published else 0, {}
    if published and not request.new_vocabulary:
        known = inherited(published, spec, recipe, keeps_rows=binding is not None)
    counting = (cuts and (recipe.vocabulary_rules or recipe.unique)) or (
        recipe.order_by and (cuts or dropped)
    )
    recipe = with_vocabularies(recipe, known, base).but(counting=bool(counting))
    earlier = published.read_sources() if published and recipe.order_by and not request.rebuild else ()
    rebuilt = published.read_sources() if published and request.rebuild else ()
    required = found.new if spec.mode == "replace" or retypes else rebuilt
    files = [cut.table.file for cut in cuts]
    needed, ids = dependents.needed({file.uri for file in files}), {file.id for file in files}
    again = {source.key: source.rejected_rows for source in needed if source.key in ids}
    most_rejects = spec.bad_rows.absolute
    planned = Plan(
        release=__version__,
        spec=spec.recorded(),
        resolved=spec.resolved() | {"finds_partitions": finds},
        base=base,
        basis=basis_of(published, files, recipe),
        rebuild=request.rebuild,
        resplit=request.resplit,
        new_vocabulary=request.new_vocabulary,
        retypes=retypes,
        recipe=recipe,
        lookups=dict(schema.tables),
        cuts=cuts,
        workers=worker_count(cuts, spec.output, request.runner or spec.runner, request.workers),
        max_rejects=None if most_rejects is None else max([most_rejects, *again.values()]),
        published_columns=tuple(binding.read_columns()) if binding else (),
        required=tuple(file.uri for file in (*required, *found.replacing, *needed)),
        merged=published.merged if published else None,
        events={source.key: (source.uri, source.events) for source in earlier if source.events},
        again=again,
        changed_rows={key: rows for key, rows in dependents.affected.rows.items() if key in again},
        dropped=dropped,
        missing=tuple(source.file_only() for source in changed(found.gone)),
        refused=tuple(refused),
        notes=(
            *_on_files_left_out(request, found),
            *on_tables,
            *(note for survey in surveys for note in survey.notes),
        ),
        diagnoses={
            name: diagnosis for survey in reversed(surveys) for name, diagnosis in survey.diagnoses.items()
        },
        claimants=claimants(published, set(dropped), rebuild=request.rebuild)
        if published and recipe.unique
        else (),
    )
    return Draft(planned, surveys)


def _binding(request: Request, published: Manifest | None, found: Changes) -> Manifest | None:
    """Give the version that a build must agree with. There is none before any good row, or in a rebuild."""
    if not (published and (published.rows or published.dropped)) or request.rebuild:
        return None
    uris, staying = {file.uri for file in (*found.new, *found.gone)}, {file.id for file in found.new}
    leaving = {source.key for source in published.source_list.named(uris)} - staying
    return text_columns.unbound_again(published, leaving)


def _schema_for(
    spec: Spec, request: Request, published: Manifest | None, found: Changes, *, store: bool = True
) -> tuple[Schema, list[str]]:
    """Make a build's schema, which reads the lookup tables that are new. Also gives the notes on those."""
    if binding := _binding(request, published, found):
        check_same_lookups(binding, spec)
    tables, notes = tables_for(spec, found.tables, published, keeps_columns=bool(binding), store=store)
    newest = binding or published
    return Schema.after(spec, newest, tables, rebuild=request.rebuild, resplit=request.resplit), notes


def _to_survey(found: Changes) -> list[SourceFile]:
    ruled_out = {refusal.uri for refusal in found.refused}
    return [file for file in found.new if file.uri not in ruled_out]


def _on_files_left_out(request: Request, found: Changes) -> Iterator[str]:
    """Note the files that are left out for their names, or though they were asked for at once."""
    yield from found.misnamed
    yield from (
        f"lookups.{name} has no files, so its stored table stays in use." for name in found.lost_tables
    )
    if found.unfinished and (request.named or request.at_once):
        yield f"Left out, since a job has not finished their export: {few(found.unfinished, 5)}."


def _as_before(cuts: Sequence[Cut], published: Manifest, spec: Spec) -> tuple[Cut, ...]:
    """Give each published source that is converted again its own lookup tables, and thin it as it was."""
    sources = {one.key: one for one in published.source_list.named([cut.table.file.uri for cut in cuts])}

    def again(cut: Cut, source: Source) -> Cut:
        alike = bool(spec.downsample) and not source.thinned_by_place
        tables = {name: joined.table for name, joined in source.lookups.items()}
        return cut.but(table=cut.table.but(thins_equal_rows_alike=alike, lookups=tables))

    return tuple(again(cut, sources[key]) if (key := cut.table.file.id) in sources else cut for cut in cuts)


def _first_recipe(schema: Schema, surveys: Sequence[Survey]) -> Recipe:
    spec = schema.spec
    stored = list(dict.fromkeys(name for survey in surveys for name in survey.stored))
    if not stored and not schema.published:
        return Schema(Spec(output=spec.output, statistics=spec.statistics), None).recipe((), ())
    seen = defaultdict(int, kinds_among(surveys))
    untyped = schema.recipe(stored, [name for survey in surveys for name in survey.table.available])
    spellings = {name: words for survey in reversed(surveys) for name, words in survey.spellings.items()}
    untyped = schema.with_bools(untyped, bools.of_empty_columns(untyped.fields, seen) | spellings)
    recipe = typed(untyped, [seen[field.column.name] for field in untyped.fields])
    _check_expressions(recipe, surveys)
    check_like_published(schema, recipe)
    mixed = {f.column.name for f in recipe.fields if f.binding == "inferred" and seen[f.column.name] & TYPED}
    check_gates(spec.gates, published_columns(recipe), spec.statistics, mixed)
    return recipe


def _fitted(schema: Schema, surveys: Sequence[Survey]) -> tuple[Recipe, Sequence[Survey], list[Refusal]]:
    """Make the first recipe. If the spec suits the published columns, refuse the files that it does not."""
    try:
        return _first_recipe(schema, surveys), surveys, []
    except SpecError:
        if not schema.published:
            raise
    _first_recipe(schema, ())
    suited, refused = [], []
    for survey in surveys:
        try:
            _first_recipe(schema, [survey])
            suited.append(survey)
        except SpecError as error:
            file = survey.table.file
            refused.append(
                Refusal.of(file, schema.spec.recorded(), DataError(f"{file.uri}: {error}", *error.remedies))
            )
    return _first_recipe(schema, suited), suited, refused


def _check_expressions(recipe: Recipe, surveys: Sequence[Survey]) -> None:
    """Refuse an expression that does not suit its columns, unless their types are still only guessed."""
    texts = {name for survey in surveys for name in survey.table.texts}
    for error, inputs in unsuitable(recipe):
        if all(field.binding != "inferred" or field.column.name in texts for field in inputs):
            raise error
