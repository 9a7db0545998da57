"""The stages that go from a build's counts to its vocabularies.

    plan_fit  →  fit (workers)  →  assign_ids (workers)

Until here workers have only counted. `fit` adds the counts up, and `assign_ids` gives out ids.
"""

from collections.abc import Sequence

from shardmill.catalog import versions
from shardmill.catalog.builds import Build
from shardmill.documents import File
from shardmill.errors import SpecError
from shardmill.format.recipe import Recipe
from shardmill.rounds.exchange import Exchange, buckets_for
from shardmill.rounds.proof import check_counted
from shardmill.rounds.published import owned_files
from shardmill.rounds.reports import gather
from shardmill.spec.columns import MOST_IDS
from shardmill.spec.spec import MiB
from shardmill.transforms.vocabulary.reducers import (
    Assigned,
    Assigner,
    Candidates,
    Merger,
    Names,
    ValueBuckets,
    open_vocabularies,
)

_BYTES_PER_BUCKET = 8 * MiB
"""The bytes of counts that one bucket should have, so that its table stays near the processor's caches."""


def _assigner(build: Build, part: Names) -> Assigner:
    return Assigner(build, part, FIT.proven_reports(build))


FIT = Exchange("fit", ValueBuckets, Merger, Candidates)
ASSIGN_IDS = Exchange("assign_ids", Names, _assigner, Assigned)


def plan_fit(build: Build) -> None:
    """Plan the rounds that make vocabularies of the counts."""
    settlement = build.counted_settlement()
    reported = gather(build, settlement.reports)
    if settlement.duplicates or settlement.results:  # so some units may have been counted again
        check_counted(build, settlement, reported)
    if not (names := open_vocabularies(settlement.recipe)):
        return
    published = _staying_counts(build, settlement.sources)
    units = (unit for key in settlement.sources for unit in reported[key].units)
    size = sum(file.bytes for unit in units for file in unit.output.counts)
    size += sum(
        one.file.bytes for one in owned_files(build.folder, dict(enumerate(published)), build.plan.merged)
    )
    work = ValueBuckets(
        recipe=settlement.recipe,
        reports=settlement.reports,
        sources=settlement.sources,
        published=published,
        buckets=buckets_for(size, _BYTES_PER_BUCKET),
        bytes=size,
    )
    FIT.deal(build, work)
    ASSIGN_IDS.deal(build, Names(recipe=settlement.recipe, buckets=len(names), bytes=size))


def with_new_ids(build: Build, recipe: Recipe) -> Recipe:
    """Give a recipe the vocabularies as `assign_ids` has grown them."""
    if build.plan.fits and open_vocabularies(recipe):
        for assigned in ASSIGN_IDS.proven_reports(build):
            recipe = recipe.but(vocabularies=recipe.vocabularies | assigned.vocabularies)
    _check_ids_fit(recipe)
    return recipe


def _staying_counts(build: Build, accepted: Sequence[str]) -> tuple[File, ...]:
    """Find the counts of the published sources that the new version keeps."""
    plan, keys = build.plan, set(accepted)
    if plan.rebuild or not plan.base:
        return ()
    # If gc has expired the base, the newest version has the same sources, or the build will be found stale.
    base = versions.find_readable(build.folder, plan.base) or versions.resolve(build.folder)
    replaced = {cut.table.file.uri for cut in plan.cuts if cut.table.file.id in keys}
    staying = (one for one in base.read_sources() if one.uri not in replaced and one.key not in plan.dropped)
    return tuple(source.counts for source in staying if source.counts)


def _check_ids_fit(recipe: Recipe) -> None:
    for column in recipe.columns:
        most = MOST_IDS.get(column.type, 2**63)
        if column.vocabulary and recipe.vocabularies[column.vocabulary_name].size > most:
            raise SpecError(
                f"columns.{column.name}.vocabulary would have more ids than {column.type} can tell apart. "
                "Set its max_size, or put it in a vector of ids alone."
            )
