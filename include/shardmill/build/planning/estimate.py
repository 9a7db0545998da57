"""Estimates what a plan would cost, and which quotas of Google Cloud it would meet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardmill.build.planning.survey import Survey
from shardmill.format.plans import Plan
from shardmill.format.receipts import BYTES_PER_FILE, BYTES_PER_SLICE
from shardmill.spec.runners import CloudRunRunner, KubernetesRunner
from shardmill.spec.spec import Spec
from shardmill.storage import store_for

# CPU nanoseconds with the default settings, fitted to the conversions in docs/benchmarks.md.
_PER_CELL, _PER_BYTE = 20, 1.5
_PER_VALUE_COUNTED, _PER_BYTE_KEPT = 35, 0.8  # the second is for each pass that writes or reads it
_PER_BYTE_TRANSFERRED = 0.8  # to or from a bucket, from the same page
_PER_REQUEST, _PER_WORKER = 10**6, 2 * 10**9
_KEPT_BESIDE_A_ROW = 8
"""The bytes of a kept row's offset, split and flags."""

# From Google's pages on quotas. A bucket's rates grow with its load, and the others can be raised on request.
BUCKET_READS, BUCKET_WRITES = 5000, 1000
REGION_GIGABITS = 200
CLOUD_RUN_TASKS = 200


@dataclass(frozen=True)
class Estimate:
    rows: int
    output_bytes: int
    shards: int
    parsed_bytes: int
    """The rows that a first pass keeps for the later ones."""
    downloaded_bytes: int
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
    units, passes = sum(cut.units for cut in plan.cuts), _passes(plan)
    parsed = (output + rows * _KEPT_BESIDE_A_ROW) * (passes > 1)
    reads = sum(cut.ranges for cut in plan.cuts) + passes * (units + 8 * plan.workers)
    reads += (passes - 1) * round(parsed / BYTES_PER_SLICE)
    # A shard comes with its index, and a file of kept rows is also deleted.
    writes = 2 * round(shards + parsed / BYTES_PER_FILE) + passes * (units + 4 * plan.workers)
    cpu = cells * _PER_CELL + text * _PER_BYTE + passes * parsed * _PER_BYTE_KEPT
    cpu += rows * sum(column.vocabulary for column in recipe.columns) * _PER_VALUE_COUNTED
    cpu += (reads + writes) * _PER_REQUEST + passes * plan.workers * _PER_WORKER
    downloaded = sum(cut.table.bytes for cut in plan.cuts if store_for(cut.table.file.uri).is_remote)
    if downloaded:  # the dataset is then usually in a bucket too
        downloaded += round((passes - 1) * parsed)
        cpu += (downloaded + parsed + output) * _PER_BYTE_TRANSFERRED
    caveats: tuple[str, ...] = ()
    if any(survey.text_size not in (0, survey.table.file.bytes) for survey in surveys):
        caveats = ("these figures assume that packed files unpack throughout as their first bytes do.",)
    return Estimate(
        round(rows),
        round(output),
        round(shards),
        round(parsed),
        downloaded,
        reads,
        writes,
        cpu / 1e9,
        caveats,
    )


def _passes(plan: Plan) -> int:
    """Count the passes over the rows, of which only the first reads the sources."""
    return 1 + plan.recipe.counting + (plan.deduplicates and (plan.fits or plan.finds_history))


@dataclass(frozen=True)
class Load:
    """What all the workers that run at once ask of buckets in a second."""

    at_once: int
    reads: float
    writes: float
    gigabits: float
    has_quotas: bool
    """Whether a bucket is in Cloud Storage. Those of S3's protocol differ from server to server."""


def load_of(plan: Plan, estimate: Estimate, spec: Spec) -> Load:
    runner = spec.runner
    at_once = runner.at_once(plan.workers) if isinstance(runner, KubernetesRunner) else plan.workers
    seconds = max(estimate.cpu_seconds / max(at_once, 1), 1)
    remote = estimate.downloaded_bytes
    writes_remotely = store_for(spec.destination).is_remote if spec.destination else bool(remote)
    locations = [spec.destination or "", *(cut.table.file.uri for cut in plan.cuts)]
    return Load(
        at_once,
        reads=estimate.reads / seconds if remote else 0,
        writes=estimate.writes / seconds if writes_remotely else 0,
        gigabits=remote * 8 / 1e9 / seconds,
        has_quotas=any(uri.startswith("gs://") for uri in locations),
    )


def quota_warnings(load: Load, spec: Spec) -> Iterator[str]:
    """Name each quota that would slow the build, and the setting that keeps it within that."""
    setting = "runner.parallelism" if isinstance(spec.runner, KubernetesRunner) else "runner.workers"
    quotas = [
        (load.reads, BUCKET_READS, "reads a second", "a new bucket takes"),
        (load.writes, BUCKET_WRITES, "writes a second", "a new bucket takes"),
        (load.gigabits, REGION_GIGABITS, "Gbit/s of downloads", "a region allows"),
    ] * load.has_quotas
    if isinstance(spec.runner, CloudRunRunner):
        quotas.append((load.at_once, CLOUD_RUN_TASKS, "tasks at once", "Cloud Run often allows"))
    for wanted, quota, what, whose in quotas:
        if wanted > quota:
            yield (
                f"{load.at_once:,} workers would need about {wanted:,.0f} {what}, but the quota that {whose} "
                f"is about {quota:,}. The build would be throttled, and so slower than this. To stay within "
                f"it, set {setting} to {max(int(load.at_once * quota / wanted), 1):,}."
            )
