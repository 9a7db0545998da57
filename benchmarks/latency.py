"""A worker's rate against a bucket that answers after 50 ms.

One worker converts 1 GB of wide.csv, its default share, from and to local files and then from and to the
loopback bucket, which is a process of its own. Rates are by the clock, after imports, and the best of three.
Run it on an idle machine with two cores or more.
"""

import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import inputs
from benchmarks.targets import at_least
from shardmill.build.plan import plan
from shardmill.build.sense import Request
from shardmill.build.workers.worker import work
from shardmill.kernels import prepare, usual_kernels
from shardmill.schema.specs import parse_spec
from shardmill.storage import store_for
from tests.support.bucket import serve

LATENCY, COPIES, REPEATS, TARGET = 0.05, 5, 3, 0.8


def timed(round_uri: str) -> tuple[float, float]:
    store_for(round_uri).stat(round_uri)  # imports the client
    prepare(usual_kernels())
    clock, cpu = time.perf_counter(), time.process_time()
    work(round_uri, 0)
    return time.perf_counter() - clock, time.process_time() - cpu


def _worker_seconds(source: str, destination: str) -> tuple[float, float]:
    spec = parse_spec({"destination": destination, "runner": {"workers": 1}, "output": {"layout": "rows"}})
    build = plan(spec, Request(named=(source,)))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(timed, build.round_uri("convert")).result()


def run(scratch: Path) -> dict:
    header, newline, rows = inputs.make("wide", scratch).read_bytes().partition(b"\n")
    local, seconds = scratch / "latency", {"local": [], "bucket": []}
    local.mkdir()
    with (local / "wide.csv").open("wb") as file:
        file.writelines([header, newline, *[rows] * COPIES])
    megabytes = (local / "wide.csv").stat().st_size / 1e6
    with serve(process=True, latency=LATENCY, largest_kept=2**23) as bucket:
        bucket.synthesize("gs://uploads/wide.csv", header + newline, rows, COPIES)
        for repeat in range(REPEATS):
            seconds["local"].append(_worker_seconds(str(local / "wide.csv"), str(local / "dataset")))
            shutil.rmtree(local / "dataset")
            seconds["bucket"].append(_worker_seconds("gs://uploads/wide.csv", f"gs://datasets/{repeat}"))
    shutil.rmtree(local)
    figures = {
        place: {
            "mb_per_second": round(megabytes / min(clock for clock, _ in times), 1),
            "mb_per_cpu_second": round(megabytes / min(cpu for _, cpu in times), 1),
        }
        for place, times in seconds.items()
    }
    share = figures["bucket"]["mb_per_second"] / figures["local"]["mb_per_second"]
    return {**figures, "targets": [at_least("bucket against local", share, TARGET)]}
