"""Plan: pin the sources, settle their dialects, guess their types, and cut them into units."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from shardmill import __version__
from shardmill.catalog import refusals, versions
from shardmill.catalog.builds import Build
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError, SchemaError, SpecError
from shardmill.formats.build import Plan, Recipe, Refusal, fingerprint
from shardmill.formats.manifest import Manifest
from shardmill.formats.sources import SourceFile
from shardmill.formats.spec import Spec
from shardmill.stats.gates import check_gates
from shardmill.steps.dealing import deal, store_parts, worker_count
from shardmill.steps.schema import REBUILD, Schema, published_columns
from shardmill.steps.sense import Changes, Request, changes, destination
from shardmill.steps.shaping import Names
from shardmill.steps.survey import Samples, Survey, typed
from shardmill.storage import overlapped, store_for


@dataclass(frozen=True)
class Draft:
    """A plan that is not stored yet."""

    plan: Plan
    surveys: Sequence[Survey]


def plan(spec: Spec, request: Request | None = None) -> Build | None:
    """Store a build, or return None if there is nothing to do."""
    folder = destination(spec)
    published = versions.latest(folder)
    versions.mend_latest(folder, published)
    drafted = draft(spec, request or Request(), published)
    if drafted is None:
        return None
    give_up_if_spoiled(folder, drafted.plan, drafted.plan.refused, len(drafted.plan.cuts))
    build = Build(folder, drafted.plan.digest())
    build.renew("convert")  # first, so that gc never takes the plan for an abandoned one
    folder.create(build.path("plan.json"), drafted.plan)
    store_parts(build, "convert", deal(drafted.plan, drafted.plan.recipe))
    return build


def give_up_if_spoiled(folder: Folder, planned: Plan, refused: Sequence[Refusal], accepted: int) -> None:
    """Record the refused files, and raise unless the build can go on without them."""
    refusals.record(folder, refused)
    if refused and (not accepted or not set(planned.required).isdisjoint(refusal.uri for refusal in refused)):
        raise refusal_error(refused)


def refusal_error(refused: Sequence[Refusal]) -> DataError:
    more = [f"… and {len(refused) - 10:,} more files were refused."] if len(refused) > 10 else []
    return DataError("\n".join([*(refusal.reason for refusal in refused[:10]), *more]))


def draft(spec: Spec, request: Request, published: Manifest | None) -> Draft | None:
    """Reads only samples, and writes nothing."""
    found = changes(spec, request, published)
    schema = Schema(spec, published if published and published.rows and not request.rebuild else None)
    if not found and not _reader_settings_changed(schema):
        return None
    surveys, reasons = _survey_all(found, schema)
    stored = list(dict.fromkeys(name for survey in surveys for name in survey.stored))
    available = list(dict.fromkeys(name for survey in surveys for name in survey.table.available))
    recipe = _first_recipe(schema, surveys, stored, available)
    recipe = recipe.but(rebuild_of=published.version) if published and request.rebuild else recipe
    cuts = tuple(survey.cut(spec.output, request.range_size or spec.range_size) for survey in surveys)
    recorded = spec.recorded()
    required = (
        found.new if spec.mode == "replace" else published.sources if published and request.rebuild else ()
    )
    planned = Plan(
        release=__version__,
        spec=recorded,
        base=published.version if published else 0,
        rebuild=request.rebuild,
        recipe=recipe,
        cuts=cuts,
        workers=worker_count(cuts, request.runner or spec.runner, request.workers),
        max_rejects=spec.bad_rows.absolute,
        published_columns=tuple(column.name for column in schema.published.columns)
        if schema.published
        else (),
        required=tuple(file.uri for file in required),
        dropped=tuple(source.key for source in found.gone),
        refused=tuple(Refusal.of(file, recorded, reason) for file, reason in reasons),
        notes=tuple(note for survey in surveys for note in survey.notes),
    )
    return Draft(planned, surveys)


def _reader_settings_changed(schema: Schema) -> bool:
    """With no new source, a spec must still suit the shards; and a new `default` makes a new version."""
    published = schema.published
    if not published or fingerprint(published.spec) == fingerprint(schema.spec.recorded()):
        return False
    recipe = schema.recipe((), ())
    schema.check_serves(recipe)
    for setting in ("select", "drop", "rename", "path_columns"):
        if getattr(schema.spec, setting) != getattr(schema.published_spec, setting):
            raise SpecError(f"{setting} changed, which the published shards cannot serve. {REBUILD}")
    return published_columns(recipe) != published.columns


def _survey_all(found: Changes, schema: Schema) -> tuple[list[Survey], list[tuple[SourceFile, str]]]:
    def survey(file: SourceFile) -> Survey | str:
        try:
            return Samples(file, schema).survey()
        except DataError as error:
            return str(error)

    at_once = min(4, store_for(found.new[0].uri).parallel_requests) if found.new else 1
    results = list(zip(found.new, overlapped(survey, found.new, at_once), strict=True))
    reasons = [(file, result) for file, result in results if isinstance(result, str)]
    surveys = [result for _, result in results if isinstance(result, Survey)]
    expected = _expected_columns(schema, surveys)
    accepted = []
    for one in surveys:
        try:
            if one.table.names:
                schema.check_columns(one.stored, expected, one.table.available)
            accepted.append(one)
        except SchemaError as error:
            reasons.append((one.table.file, f"{one.table.file.uri}: {error}"))
    return accepted, reasons


def _expected_columns(schema: Schema, surveys: Sequence[Survey]) -> Sequence[str]:
    """The published ones; at first, those that most sources have."""
    if schema.published:
        return [column.name for column in schema.published.columns]
    tables = [survey for survey in surveys if survey.table.names]
    votes = Counter(frozenset(survey.stored) for survey in tables)
    chosen = max(tables, key=lambda survey: votes[frozenset(survey.stored)], default=None)
    if chosen:
        Names(
            list(dict.fromkeys(n for one in tables for n in one.table.available)), schema.spec
        ).check_all_used()
        if not chosen.stored:
            raise SpecError("select and drop leave no column.")
    return chosen.stored if chosen else ()


def _first_recipe(
    schema: Schema, surveys: Sequence[Survey], stored: list[str], available: list[str]
) -> Recipe:
    spec, published = schema.spec, schema.published
    if not stored and not published:
        return Schema(Spec(output=spec.output, statistics=spec.statistics), None).recipe((), ())
    if published and available and fingerprint(published.spec) != fingerprint(spec.recorded()):
        Names(list(dict.fromkeys((*available, *(c.name for c in published.columns)))), spec).check_all_used()
    seen: dict[str, int] = defaultdict(int)
    for survey in surveys:
        for name, kind in survey.kinds.items():
            seen[name] |= kind
    untyped = schema.recipe(stored, available)
    recipe = typed(untyped, [seen[field.column.name] for field in untyped.fields])
    schema.check_serves(recipe)
    check_gates(spec.gates, published_columns(recipe), spec.statistics)
    return recipe
