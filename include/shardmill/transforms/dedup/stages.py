"""The stages that go from a build's keys to the rows that repeat one.

    plan_deduplicate  →  deduplicate (workers)  →  record_duplicates  →  recount (workers)

Until here workers have only stored keys. If there are vocabularies or `history`, `recount` makes the counts
and the events of the units that have duplicates again, without them.
"""

from collections import defaultdict
from collections.abc import Sequence

from shardmill.catalog.builds import CHECKED, DEDUPLICATED, Build
from shardmill.format.claims import Claimant, Claims, DuplicatesByUnit
from shardmill.format.plans import Plan
from shardmill.format.receipts import Settlement
from shardmill.format.vocabularies import SlicedIndex
from shardmill.rounds.exchange import Exchange, buckets_for
from shardmill.rounds.parts import parts_of, store_parts
from shardmill.rounds.reports import gather, unit_outputs
from shardmill.spec.spec import MiB
from shardmill.transforms.dedup.key_files import BYTES_PER_KEY
from shardmill.transforms.dedup.reducer import DuplicateFinder, FoundDuplicates, KeyBuckets, published_keys
from shardmill.transforms.dependents import reading_of

DEDUPLICATE = Exchange("deduplicate", KeyBuckets, DuplicateFinder, FoundDuplicates)

_BYTES_PER_BUCKET, _MOST_BYTES_PER_BUCKET = 16 * MiB, 96 * MiB
"""The bytes of keys that a bucket should have, and the most bytes of new keys that it may have."""


def plan_deduplicate(build: Build) -> None:
    """Plan the round that finds the duplicates."""
    settlement = build.folder.get(build.path(CHECKED), Settlement)
    outputs = unit_outputs(build, settlement.reports, settlement.sources)
    if not (new := sum(file.bytes for _, output in outputs for file in output.key_files)):
        return
    claimants = _claimants(build.plan, settlement.sources)
    size = new + sum(one.file.bytes for one in published_keys(build, claimants))
    buckets = max(buckets_for(size, _BYTES_PER_BUCKET), buckets_for(new, _MOST_BYTES_PER_BUCKET, most=None))
    work = KeyBuckets(reports=settlement.reports, claimants=claimants, buckets=buckets, bytes=size)
    DEDUPLICATE.deal(build, work)


def record_duplicates(build: Build) -> None:
    """Record each source's keys and duplicates, and plan counting values again if that is needed."""
    unique = build.plan.recipe.unique
    assert unique
    settlement = build.folder.get(build.path(CHECKED), Settlement)
    reported = gather(build, settlement.reports)
    files = {key: [f for u in reported[key].units for f in u.output.key_files] for key in settlement.sources}
    keys = sum(file.bytes for own in files.values() for file in own) // BYTES_PER_KEY
    reports = DEDUPLICATE.proven_reports(build, lambda own: sum(r.keys for r in own) == keys) if keys else []
    claims, duplicates = {}, defaultdict[str, DuplicatesByUnit](dict)
    for (key, unit), some in (one for report in reports for one in report.pieces):
        duplicates[key][unit] = duplicates[key].get(unit, ()) + some
    tables = {cut.table.file.id: cut.table for cut in build.plan.cuts}
    for key, own_files in files.items():
        pieces = [piece for some in duplicates.get(key, {}).values() for piece in some]
        rejects = reported[key].chain(tables[key]).rejects
        winners = {winner for own in reports for winner in own.lost_to.get(key, ()) if unique.drops}
        claims[key] = Claims(
            key=unique.key,
            index=build.folder.add_file("keys", key, SlicedIndex(files=tuple(own_files)).dump(), ".json"),
            reading=reading_of(tables[key], settlement.recipe, has_rejects=bool(rejects)),
            duplicates=sum(piece.end - piece.begin for piece in pieces) // 8,
            first_duplicate=min((own.firsts[key] for own in reports if key in own.firsts), default=None),
            lost_to=tuple(sorted(winners - {key})),
        )
    settlement = settlement.but(claims=claims, duplicates=dict(duplicates) if unique.drops else {})
    if settlement.duplicates and (build.plan.fits or build.plan.finds_history):
        parts = parts_of(build, settlement)
        store_parts(build, "recount", parts)
        settlement = settlement.but(reports=tuple(part.digest() for part in parts))
    build.folder.put(build.path(DEDUPLICATED), settlement)


def _claimants(plan: Plan, accepted: Sequence[str]) -> tuple[Claimant, ...]:
    """List the next version's sources by rank. One that is converted again keeps the rank that it had."""
    keys, arrivals = set(accepted), {one.source: one.arrived_in for one in plan.claimants}
    files = [cut.table.file for cut in plan.cuts if cut.table.file.id in keys]
    new = [Claimant(source=f.id, uri=f.uri, arrived_in=arrivals.get(f.id, plan.base + 1)) for f in files]
    uris, last = {file.uri for file in files}, max((one.rank for one in new), default=(0, ""))
    staying = [one for one in plan.claimants if one.index and one.uri not in uris and one.rank < last]
    return tuple(sorted([*staying, *new], key=lambda one: one.rank))
