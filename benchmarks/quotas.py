"""One worker against a bucket that enforces its share of a new bucket's rates, and then a tenth of that.

The defaults run 64 workers at once, so one worker's share is a 64th. Its requests are also counted by CPU
second, which a busy machine cannot flatter.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import inputs
from benchmarks.latency import timed
from benchmarks.simulation import Synthetic
from benchmarks.targets import at_most
from shardmill.build.plan import plan
from shardmill.build.planning.estimate import BUCKET_READS, BUCKET_WRITES, REGION_GIGABITS
from shardmill.build.publish import publish
from shardmill.build.reconcile import reconcile
from shardmill.build.sense import Request
from shardmill.build.settle import settle
from shardmill.build.validate import validate
from shardmill.schema.specs import parse_spec
from shardmill.spec.runners import WORKERS_AT_ONCE
from tests.support.bucket import serve

SOURCE, COPIES = "gs://uploads/wide.csv", 6
SHARES = {"Its share of a new bucket": 1 / WORKERS_AT_ONCE, "A tenth of that": 0.1 / WORKERS_AT_ONCE}


def _build(bucket, share: float, rows: int) -> dict:
    bucket.configure(reads_a_second=BUCKET_READS * share, writes_a_second=BUCKET_WRITES * share)
    spec = parse_spec({"source": SOURCE, "destination": f"gs://datasets/{share}", "runner": {"workers": 1}})
    build = plan(spec, Request())
    bucket.forget_requests()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        seconds, cpu = process.submit(timed, build.round_uri("convert")).result()
    requests = [request for request in bucket.requests() if "upload_id" not in request.query]
    served = [request.operation in ("write", "delete") for request in requests if request.status != 429]
    for step in (reconcile, settle, validate):
        step(build)
    assert publish(build).manifest.rows == rows
    return {
        "allowed_reads": BUCKET_READS * share,
        "allowed_writes": BUCKET_WRITES * share,
        "seconds": seconds,
        "throttled": 1 - len(served) / len(requests),
        "mb_per_cpu_second": build.plan.cuts[0].table.file.bytes / 1e6 / cpu,
        "reads_per_cpu_second": served.count(False) / cpu,
        "writes_per_cpu_second": served.count(True) / cpu,
    }


def run(scratch: Path) -> dict:
    header, newline, rows = inputs.make("wide", scratch).read_bytes().partition(b"\n")
    with serve(process=True, largest_kept=2**23, one_write_a_second=True) as bucket:
        Synthetic(header + newline, rows, COPIES).upload(bucket, SOURCE)
        runs = {name: _build(bucket, share, rows.count(b"\n") * COPIES) for name, share in SHARES.items()}
    one = next(iter(runs.values()))
    loads = {
        "reads a second": (one["reads_per_cpu_second"], BUCKET_READS),
        "writes a second": (one["writes_per_cpu_second"], BUCKET_WRITES),
        "Gbit/s": (one["mb_per_cpu_second"] * 8 / 1000, REGION_GIGABITS),
    }
    return {
        "runs": runs,
        "mb_per_cpu_second": one["mb_per_cpu_second"],
        "at_once": WORKERS_AT_ONCE,
        "most_at_once": min(int(quota / each) for each, quota in loads.values()),
        "targets": [
            at_most(
                f"{what} of {WORKERS_AT_ONCE} workers with a core each, as a share of the quota",
                WORKERS_AT_ONCE * each / quota,
                1,
            )
            for what, (each, quota) in loads.items()
        ],
    }
