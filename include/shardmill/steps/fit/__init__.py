"""Fit: from a build's counts to its vocabularies. A build with only `unique` starts at `prepare`.

    fit  →  merge (workers)  →  assign (workers)  →  prepare  →  encode (workers)

Until here workers have only counted. `merge` adds the counts up, `assign` gives out ids, and `encode`
converts the sources with them.
"""

from collections.abc import Mapping, Sequence

from shardmill.catalog import versions
from shardmill.catalog.builds import ENCODED, MARKED, SCREENED, Build
from shardmill.documents.base import File
from shardmill.documents.plans import Assignment, Merge, Recipe
from shardmill.documents.receipts import Assigned, Settlement
from shardmill.documents.spec import MiB
from shardmill.errors import SpecError
from shardmill.rounds.exchange import proven_reports, share_out
from shardmill.rounds.parts import store_parts
from shardmill.rounds.reports import Reported, gather, published_files
from shardmill.schema.vectors import MOST_IDS
from shardmill.steps.screen import screen
from shardmill.steps.settle import parts_of
from shardmill.steps.validate import check_counted
from shardmill.transforms.vocabulary.count_files import MOST_BUCKETS
from shardmill.transforms.vocabulary.merging import open_columns

_BYTES_PER_BUCKET = 32 * MiB
"""The bytes of counts that one bucket should have, so that its table stays near the processor's caches."""


def fit(build: Build) -> None:
    """Prove the counts, and plan the rounds that make vocabularies of them."""
    if not build.plan.fits:
        return
    with build.step("fit"):
        if build.plan.matches:
            settlement = _counted(build)
            reported: Mapping[str, Reported] = gather(build, settlement.reports)
        else:
            settlement, reported = screen(build)
        check_counted(build, settlement, reported)
        if not (columns := open_columns(settlement.recipe)):
            return
        published = _staying_counts(build, settlement.sources)
        units = (unit for key in settlement.sources for unit in reported[key].units)
        files = [
            *(file for unit in units for file in unit.output.counts),
            *(file for own in published_files(build, published) for file in own),
        ]
        size = sum(file.bytes for file in files)
        buckets = min(1 << (size // _BYTES_PER_BUCKET).bit_length(), MOST_BUCKETS)
        merge = Merge(
            recipe=settlement.recipe,
            reports=settlement.reports,
            sources=settlement.sources,
            published=published,
            pieces=buckets,
        )
        share_out(build, "merge", merge, size)
        share_out(build, "assign", Assignment(recipe=settlement.recipe, pieces=len(columns)), size)


def prepare(build: Build) -> None:
    """Plan the round that converts the sources without their duplicates, and with the grown vocabularies."""
    if not build.plan.recipe.counting:
        return
    with build.step("prepare"):
        settlement = _counted(build)
        vocabularies = dict(settlement.recipe.vocabularies)
        if build.plan.fits and open_columns(settlement.recipe):
            for assigned in proven_reports(build, "assign", Assignment, Assigned):
                vocabularies |= assigned.vocabularies
        recipe = settlement.recipe.but(vocabularies=vocabularies, counting=False)
        _check_ids_fit(recipe)
        parts = parts_of(build, settlement.but(recipe=recipe))
        store_parts(build, "encode", parts)
        reports = tuple(part.digest() for part in parts)
        build.folder.put(build.path(ENCODED), settlement.but(recipe=recipe, reports=reports, duplicates={}))


def _counted(build: Build) -> Settlement:
    """Read the settlement whose reports have the counts of the rows that are kept."""
    return build.folder.get(build.path(MARKED if build.plan.matches else SCREENED), Settlement)


def _staying_counts(build: Build, accepted: Sequence[str]) -> tuple[File, ...]:
    """Find the counts of the published sources that the new version keeps."""
    plan, keys = build.plan, set(accepted)
    if plan.rebuild or not plan.base:
        return ()
    # If gc has expired the base, the newest version has the same sources, or the build will be found stale.
    base = versions.find_readable(build.folder, plan.base) or versions.resolve(build.folder)
    replaced = {cut.table.file.uri for cut in plan.cuts if cut.table.file.id in keys}
    staying = (one for one in base.sources if one.uri not in replaced and one.key not in plan.dropped)
    return tuple(source.counts for source in staying if source.counts)


def _check_ids_fit(recipe: Recipe) -> None:
    for column in recipe.columns:
        if column.vocabulary and recipe.vocabularies[column.name].size > MOST_IDS.get(column.type, 2**63):
            raise SpecError(
                f"columns.{column.name}.vocabulary would have more ids than {column.type} can tell apart. "
                "Set its max_size, or put it in a vector of ids alone."
            )
