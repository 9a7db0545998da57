"""Validate: prove, without reading the data again, that every record is stored, rejected or dropped once."""

from collections.abc import Iterator, Mapping, Sequence

from shardmill.catalog.builds import PROOF, Build
from shardmill.catalog.damage import all_whole
from shardmill.catalog.folder import mismatch
from shardmill.catalog.refusals import give_up_if_spoiled
from shardmill.catalog.source_statistics import joined, worth_keeping
from shardmill.documents import File
from shardmill.errors import DataError, ProofError
from shardmill.format.cuts import Cut
from shardmill.format.plans import Refusal
from shardmill.format.receipts import Findings, PooledStatistics, Proven, RejectIndex, Settlement
from shardmill.format.recipe import Recipe
from shardmill.format.sources import Joined, Source
from shardmill.format.vocabularies import IdCounts, SlicedIndex
from shardmill.remedies import Remedy
from shardmill.rounds.proof import Fault, discard
from shardmill.rounds.reports import Reported, ReportedUnit, gather
from shardmill.schema.formulas import typed
from shardmill.schema.refusals import judge
from shardmill.sources.formats import format_of
from shardmill.sources.merging import FindingsMerger
from shardmill.sources.pinned import lacks_crc


def validate(build: Build) -> None:
    if (settlement := build.settlement()) is None:
        raise ProofError(f"{build.uri} has not been settled. Convert again.")
    reported = gather(build, settlement.reports)
    if build.plan.recipe.counting:  # ahead of the proof, so that work which fails it is done from the source
        build.delete_parsed()
        build.delete_results()
    accepted = set(settlement.sources)
    cuts = [cut for cut in build.plan.cuts if cut.table.file.id in accepted]
    pairs = [(cut, reported[cut.table.file.id]) for cut in cuts]
    build.check_unchanged(accepted)
    if settlement.recipe.order_by:
        _refuse_late_bad_rows(build, settlement.recipe, pairs)
    units = [unit for _, source in pairs for unit in sorted(source.units, key=lambda unit: unit.output.unit)]
    discard(build, [*_damaged(build, units), *(fault for pair in pairs for fault in _unproven(*pair))])
    discard(build, list(_wrongly_dropped(settlement, reported)))
    _check_tables(build)
    _check_evidence(build, settlement.recipe, pairs)
    statistics, pools = _statistics(build, pairs)
    proven = Proven(
        sources=tuple(_source(build, settlement, statistics, *pair) for pair in pairs),
        shards=tuple(shard for unit in units for shard in unit.output.shards),
        samples=tuple(shard for unit in units for shard in unit.output.samples),
        pools=tuple(pools),
    )
    build.folder.put(build.path(PROOF), proven)


def _judged(build: Build, recipe: Recipe, cut: Cut, source: Reported) -> Findings:
    """Give a source's findings, or raise if they refuse it."""
    findings, bad_rows = source.evidence.findings(), build.plan.bad_rows_for(cut.table.file)
    judge(source.chain(cut.table), findings, recipe.fields, bad_rows, whole=True)
    return findings


def _refuse_late_bad_rows(build: Build, recipe: Recipe, pairs: Sequence[tuple[Cut, Reported]]) -> None:
    """Refuse the files in which too many rows failed after `history`, or else the uploads that made them."""
    plan, refused = build.plan, []
    for cut, source in pairs:
        file = cut.table.file
        try:
            _judged(build, recipe, cut, source)
        except DataError as error:
            blamed = [file]
            if file.id in plan.again:
                blamed = [one for one in plan.files if one.id not in plan.again]
            if not blamed:
                raise
            refused += [Refusal.of(one, plan.spec, error) for one in blamed]
    give_up_if_spoiled(build.folder, plan, refused, 0)


def _damaged(build: Build, units: Sequence[ReportedUnit]) -> Iterator[Fault]:
    files = [(unit, file) for unit in units for file in unit.output.files()]
    entries = build.folder.entries(
        [*(file.path for _, file in files), *(unit.output.receipt for unit in units)]
    )
    for unit in units:
        if unit.output.receipt not in entries:
            yield f"the receipt {unit.output.receipt} is missing", [unit]
    for unit, file in files:
        if problem := mismatch(file, entries.get(file.path)):
            yield f"{file.path} {problem}", [unit]
        elif build.folder.store.is_remote and entries[file.path].crc32c is None:  # noqa: SIM102
            if not all_whole(build.folder, [file]):  # the bucket withholds its checksum, so it is read
                yield f"{file.path} has the wrong checksum", [unit]


def _check_tables(build: Build) -> None:
    files = {table.file.path: table.file for table in build.plan.lookups.values()}
    entries = build.folder.entries(files)
    for path, file in files.items():
        if problem := mismatch(file, entries.get(path)):
            raise ProofError(
                f"Nothing was published: {path} {problem}. Repair the dataset, and convert again.",
                Remedy("repair", build.folder.uri),
            )


def _unproven(cut: Cut, source: Reported) -> Iterator[Fault]:
    uri, chain = cut.table.file.uri, source.chain(cut.table)
    if sorted(unit.output.unit for unit in source.units) != list(range(cut.units)):
        yield f"the units of {uri} are not all reported exactly once", source.units
    if problem := format_of(cut.table).unproven(chain):
        yield problem, source.units
    for unit in source.units:
        records, rejects = int(unit.spans["records"].sum()), int(unit.spans["rejects"].sum())
        rows = sum(shard.rows for shard in unit.output.shards)
        if (records, rejects) != (
            rows + unit.output.written_rejects + unit.dropped,
            unit.output.written_rejects,
        ):
            written = f"{rows:,} rows and {unit.output.written_rejects:,} rejects"
            written += f", and dropped {unit.dropped:,}" if unit.dropped else ""
            yield f"unit {unit.output.unit} of {uri} has {records:,} records, but {written}", [unit]


def _wrongly_dropped(settlement: Settlement, reported: Mapping[str, Reported]) -> Iterator[Fault]:
    """Compare the rows that workers dropped as duplicates with those that were found to be."""
    drops = settlement.recipe.unique is not None and settlement.recipe.unique.drops
    for key in settlement.sources if drops else ():
        found, dropped = (
            settlement.claims[key].duplicates,
            reported[key].evidence.findings().dropped.get("unique", 0),
        )
        if found != dropped:
            yield f"a source has {found:,} duplicates, but {dropped:,} were dropped", reported[key].units


def _check_evidence(build: Build, recipe: Recipe, pairs: Sequence[tuple[Cut, Reported]]) -> None:
    """Raise unless the cells in the final shards lead to the types that they were written as."""
    seen = FindingsMerger(_judged(build, recipe, *pair) for pair in pairs).findings().kinds
    if seen and typed(recipe, seen) != recipe:
        raise ProofError(
            "Nothing was published: the shards were not written with the types that their cells need."
        )


def _statistics(
    build: Build, pairs: Sequence[tuple[Cut, Reported]]
) -> tuple[dict[str, File], list[PooledStatistics]]:
    """Find the files that sources keep, by source id, and the pools that serve only to publish."""
    kept, pools = {}, [source.pool for _, source in pairs if source.pool]
    for cut, source in pairs:
        key = cut.table.file.id
        if file := joined(build.folder, key, source.statistics):
            if worth_keeping(file.bytes, sum(s.bytes for unit in source.units for s in unit.output.shards)):
                kept[key] = file
            else:
                pools.append(PooledStatistics(sources=(key,), file=file))
    return kept, pools


def _source(
    build: Build, settlement: Settlement, statistics: Mapping[str, File], cut: Cut, reported: Reported
) -> Source:
    file, chain, rejects = cut.table.file, reported.chain(cut.table), None
    if chain.rejects:
        outputs = sorted((unit.output for unit in reported.units), key=lambda output: output.unit)
        index = RejectIndex(
            files=tuple(f for output in outputs for f in output.rejects), first_lines=chain.first_lines()
        )
        rejects = build.folder.add_file("rejects", file.id, index.dump(), ".json")
    findings = reported.evidence.findings()
    dropped = findings.dropped
    tables = {name: one.file for name, one in build.plan.lookups.items()} | cut.table.lookups
    counted = tuple(one for unit in reported.units for one in unit.output.counts)
    return Source(
        **dict(file.but(crc32c=format_of(cut.table).checksum(chain), other_checksum=None)),
        key=file.id,
        unchecked=lacks_crc(file),
        rows=chain.records - chain.rejects - sum(dropped.values()),
        dropped=dropped,
        first_dropped=findings.first_dropped,
        claims=settlement.claims.get(file.id),
        events=settlement.events.get(file.id),
        lookups={name: Joined(**dict(own), table=tables[name]) for name, own in findings.lookups.items()},
        rejected_rows=chain.rejects,
        records=chain.records,
        ranges=cut.ranges,
        data_bytes=chain.data_bytes,
        format=cut.table.format,
        revision=cut.table.revision,
        dialect=cut.table.dialect,
        added_in=0,
        rejects=rejects,
        statistics=statistics.get(file.id),
        ids=_id_counts(reported),
        counts=build.folder.add_file("counts", file.id, SlicedIndex(files=counted).dump(), ".json")
        if counted
        else None,
    )


def _id_counts(reported: Reported) -> dict[str, IdCounts]:
    totals: dict[str, IdCounts] = {}
    for unit in reported.units:
        for column, (size, values, unknown) in unit.output.ids.items():
            before = totals.get(column, IdCounts(size, 0, 0))
            totals[column] = IdCounts(size, before.values + values, before.unknown + unknown)
    return totals
