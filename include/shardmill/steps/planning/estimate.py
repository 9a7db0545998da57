"""What a plan would cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardmill.documents.plans import Plan
from shardmill.steps.planning.survey import Survey
from shardmill.storage import store_for

# CPU nanoseconds with the default settings, fitted to the conversion table in docs/benchmarks.md.
_PER_CELL, _PER_BYTE = 27, 1.7
_PER_BYTE_TRANSFERRED = 0.8  # to or from a bucket, from the same page
_PER_REQUEST, _PER_WORKER = 10**6, 2 * 10**9


@dataclass(frozen=True)
class Estimate:
    rows: int
    output_bytes: int
    shards: int
    reads: int
    writes: int
    cpu_seconds: float
    caveats: tuple[str, ...]


def estimate(plan: Plan, surveys: Sequence[Survey]) -> Estimate:
    recipe = plan.recipe
    rows = text = output = cells = shards = 0.0
    for cut, survey in zip(plan.cuts, surveys, strict=True):
        size, records = survey.text_size, survey.records
        rows, text, cells = rows + records, text + size, cells + records * len(cut.table.names)
        output += records * survey.record.output
        shards += cut.units
        if cut.table.stream:  # one unit, which is cut into shards as it goes
            shards += records * survey.record.output // recipe.output.shard_size
    shards *= len(recipe.splitting.splits) * (2 if recipe.sample else 1)
    units = sum(cut.units for cut in plan.cuts)
    reads = sum(cut.ranges for cut in plan.cuts) + units + 8 * plan.workers
    writes = round(shards) + units + 4 * plan.workers
    cpu = cells * _PER_CELL + text * _PER_BYTE + (reads + writes) * _PER_REQUEST + plan.workers * _PER_WORKER
    if any(store_for(cut.table.file.uri).is_remote for cut in plan.cuts):  # the shards usually are too
        cpu += (text + output) * _PER_BYTE_TRANSFERRED
    readings = 1 + plan.deduplicates + plan.fits
    reads, cpu = readings * reads, readings * cpu
    caveats: tuple[str, ...] = ()
    if any(survey.text_size not in (0, survey.table.file.bytes) for survey in surveys):
        caveats = ("these figures assume that packed files unpack throughout as their first bytes do.",)
    return Estimate(round(rows), round(output), round(shards), reads, writes, cpu / 1e9, caveats)
