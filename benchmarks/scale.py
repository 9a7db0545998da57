"""What one 5 TB file costs outside the workers.

The loopback bucket generates a 150-column object on demand, and the workers are simulated (simulation.py).
The real steps run with default settings in one process of their own, whose CPU time and peak memory count.
"""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import inputs
from benchmarks.simulation import Synthetic, simulate_workers
from benchmarks.targets import at_most
from shardmill.build.plan import plan
from shardmill.build.publish import publish
from shardmill.build.reconcile import reconcile
from shardmill.build.sense import Request
from shardmill.build.settle import settle
from shardmill.build.validate import validate
from shardmill.catalog import versions
from shardmill.catalog.builds import Build
from shardmill.catalog.folder import Folder
from shardmill.schema.specs import parse_spec
from tests.support.bucket import serve

SOURCE, DATASET = "gs://uploads/wide.csv", "gs://datasets/wide"
SPEC = {
    "source": SOURCE,
    "destination": DATASET,
    "runner": {"kind": "kubernetes", "image": "worker"},
}
LIMITS = {
    "cpu_minutes": ("CPU minutes outside the workers", 5),
    "peak_gib": ("their peak GiB", 2),
    "manifest_load_seconds": ("seconds to load the manifest", 2),
}


def _plan() -> str:
    return plan(parse_spec(SPEC), Request()).uri


def _step(step, build_uri: str) -> None:
    step(Build.at(build_uri))


def _usage() -> tuple[float, float]:
    """CPU seconds and peak GiB so far. `getrusage` would include the parent's peak."""
    peak = re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]
    return time.process_time(), int(peak) / 2**20


def _load() -> dict:
    began = time.process_time()
    manifest = versions.resolve(Folder(DATASET), None)
    seconds = round(time.process_time() - began, 2)
    return {"manifest_load_seconds": seconds, "rows": manifest.rows, "shards": len(manifest.shards)}


def run(scratch: Path, terabytes: float = 5) -> dict:
    header, newline, rows = inputs.make("wide", scratch).read_bytes().partition(b"\n")
    source = Synthetic(header + newline, rows, round(terabytes * 1e12 / len(rows)))
    with serve() as bucket, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        source.upload(bucket, SOURCE)
        build = Build.at(process.submit(_plan).result())
        sampled = sum(request.bytes for request in bucket.requests("read", SOURCE))
        usage = {"plan": process.submit(_usage).result()}
        simulate_workers(bucket, build, source)
        bucket.forget_requests()
        for step in (reconcile, settle, validate, publish):
            process.submit(_step, step, build.uri).result()
            usage[step.__name__] = process.submit(_usage).result()
        parts = map(bucket.get, bucket.uris(f"{build.uri}/convert/parts/"))
        figures = {
            "terabytes": terabytes,
            "ranges": build.plan.cuts[0].ranges,
            "units": build.plan.cuts[0].units,
            "output_terabytes": round(
                sum(shard.bytes for shard in versions.resolve(Folder(DATASET)).shards) / 1e12, 2
            ),
            "workers": build.plan.workers,
            "cpu_minutes": round(usage["publish"][0] / 60, 2),
            "peak_gib": round(usage["publish"][1], 2),
            "after_each_step": {
                name: {"cpu_seconds": round(cpu, 1), "peak_gib": round(peak, 2)}
                for name, (cpu, peak) in usage.items()
            },
            "source_mb_read_by_plan": round(sampled / 1e6, 1),
            "requests_after_workers": len(bucket.requests()),
            "largest_part_kb": max(map(len, parts)) / 1e3,
            "manifest_mb": round(len(bucket.get(f"{DATASET}/latest.json")) / 1e6, 1),
            **process.submit(_load).result(),
        }
    assert figures["rows"] == rows.count(b"\n") * source.repeats
    targets = [at_most(what, figures[name], most) for name, (what, most) in LIMITS.items()]
    return {**figures, "targets": targets}
