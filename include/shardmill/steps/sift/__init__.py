"""Sift: from a build's keys to the rows that repeat one. Only a build with `unique` has these steps.

    sift  →  match (workers)  →  mark  →  recount (workers)

Until here workers have only stored keys. `match` finds the duplicates, and `mark` hands them to their units.
If there are vocabularies, `recount` counts those units' values again without them.
"""

from collections import defaultdict
from collections.abc import Sequence

from shardmill.catalog.builds import MARKED, SCREENED, Build
from shardmill.documents.choosing import Claimant, Claims, DuplicatesByUnit
from shardmill.documents.plans import Match, Plan
from shardmill.documents.receipts import Matched, Settlement, SourceDuplicates
from shardmill.documents.spec import MiB
from shardmill.documents.vocabularies import CountIndex
from shardmill.rounds.exchange import proven_reports, share_out
from shardmill.rounds.parts import store_parts
from shardmill.rounds.reports import gather, published_files
from shardmill.schema.choosing import reading_of
from shardmill.steps.screen import screen
from shardmill.steps.settle import parts_of
from shardmill.steps.validate import check_counted
from shardmill.transforms.dedup.key_files import BYTES_PER_KEY
from shardmill.transforms.vocabulary.count_files import MOST_BUCKETS

_BYTES_PER_BUCKET, _MOST_BYTES_PER_BUCKET = 16 * MiB, 96 * MiB
"""The bytes of keys that a bucket should have, and the most bytes of new keys that it may have.

With more than `MOST_BUCKETS`, several buckets read each slice, so buckets grow to the larger size first.
"""


def sift(build: Build) -> None:
    """Prove the keys, and plan the round that finds the duplicates."""
    if not build.plan.matches:
        return
    with build.step("sift"):
        settlement, reported = screen(build)
        check_counted(build, settlement, reported)
        claimants = _claimants(build.plan, settlement.sources)
        units = (unit for key in settlement.sources for unit in reported[key].units)
        if not (new := sum(file.bytes for unit in units for file in unit.output.key_files)):
            return
        old = published_files(build, [one.index for one in claimants if one.index])
        size = new + sum(file.bytes for files in old for file in files)
        buckets = max(
            min(1 << (size // _BYTES_PER_BUCKET).bit_length(), MOST_BUCKETS),
            1 << (new // _MOST_BYTES_PER_BUCKET).bit_length(),
        )
        share_out(
            build, "match", Match(reports=settlement.reports, claimants=claimants, pieces=buckets), size
        )


def mark(build: Build) -> None:
    """Record each source's keys and duplicates, and plan counting values again if that is needed."""
    unique = build.plan.recipe.unique
    if not (unique and build.plan.matches):
        return
    with build.step("mark"):
        settlement = build.folder.get(build.path(SCREENED), Settlement)
        reported, found = gather(build, settlement.reports), defaultdict(list)
        files = {
            key: [f for u in reported[key].units for f in u.output.key_files] for key in settlement.sources
        }
        for matched in _matched(build, sum(file.bytes for own in files.values() for file in own)):
            for key, own in matched.sources.items():
                found[key].append(own)
        claims, duplicates = {}, {key: _by_unit(own) for key, own in found.items()}
        tables = {cut.table.file.id: cut.table for cut in build.plan.cuts}
        for key, own_files in files.items():
            rejects = reported[key].chain(tables[key]).rejects
            winners = {winner for own in found[key] for winner in own.lost_to if unique.drops}
            claims[key] = Claims(
                key=unique.key,
                index=build.folder.add_file("keys", key, CountIndex(files=tuple(own_files)).dump(), ".json"),
                reading=reading_of(tables[key], settlement.recipe, has_rejects=bool(rejects)),
                duplicates=sum(one.count for some in duplicates.get(key, {}).values() for one in some),
                first_duplicate=min((own.first for own in found[key]), default=None),
                lost_to=tuple(sorted(winners - {key})),
            )
        settlement = settlement.but(claims=claims, duplicates=duplicates if unique.drops else {})
        if settlement.duplicates and build.plan.fits:
            parts = parts_of(build, settlement)
            store_parts(build, "recount", parts)
            settlement = settlement.but(reports=tuple(part.digest() for part in parts))
        build.folder.put(build.path(MARKED), settlement)


def _matched(build: Build, key_bytes: int) -> list[Matched]:
    """Read the reports of `match`, and prove that it looked up every new key."""

    def adds_up(reports: Sequence[Matched]) -> bool:
        return sum(report.keys for report in reports) * BYTES_PER_KEY == key_bytes

    return proven_reports(build, "match", Match, Matched, adds_up) if key_bytes else []


def _claimants(plan: Plan, accepted: Sequence[str]) -> tuple[Claimant, ...]:
    """List the next version's sources by rank. One that is converted again keeps the rank that it had."""
    keys, arrivals = set(accepted), {one.source: one.arrived_in for one in plan.claimants}
    files = [cut.table.file for cut in plan.cuts if cut.table.file.id in keys]
    new = [Claimant(source=f.id, uri=f.uri, arrived_in=arrivals.get(f.id, plan.base + 1)) for f in files]
    uris, last = {file.uri for file in files}, max((one.rank for one in new), default=(0, ""))
    staying = [one for one in plan.claimants if one.index and one.uri not in uris and one.rank < last]
    return tuple(sorted([*staying, *new], key=lambda one: one.rank))


def _by_unit(found: Sequence[SourceDuplicates]) -> DuplicatesByUnit:
    joined: DuplicatesByUnit = {}
    for own in found:
        for unit, some in own.by_unit.items():
            joined[unit] = joined.get(unit, ()) + some
    return joined
