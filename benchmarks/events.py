"""Daily files of narrow rows with default settings, beside DuckDB writing Parquet."""

import shutil
import time
from pathlib import Path

import duckdb

import shardmill
from benchmarks import event_logs
from benchmarks.targets import at_least, at_most
from shardmill.build.plan import draft
from shardmill.build.sense import Request
from shardmill.spec.spec import Spec

DAYS, ROWS_PER_DAY, ROUNDS = 60, 40_000, 3


def by_shardmill(files: Path, out: Path) -> int:
    shutil.rmtree(out, ignore_errors=True)
    return sum(shard.bytes for shard in shardmill.convert(files, to=out, workers=1).manifest.shards)


def planning_alone(files: Path, _: Path) -> int:
    draft(Spec(), Request(named=(str(files),)), None)
    return 0


def by_duckdb(files: Path, out: Path) -> int:
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as db:
        db.sql(f"COPY (FROM read_csv('{files}/*.csv')) TO '{out}.parquet'")
    return out.with_suffix(".parquet").stat().st_size


CONTENDERS = {"shardmill": by_shardmill, "planning": planning_alone, "DuckDB": by_duckdb}


def run(scratch: Path) -> dict:
    event_logs.write(scratch / "daily", DAYS, ROWS_PER_DAY)
    files, seconds, sizes = scratch / "daily/events", dict.fromkeys(CONTENDERS, float("inf")), {}
    for _ in range(ROUNDS):  # in turns, and the first round loads the kernels
        for name, convert in CONTENDERS.items():
            began = time.process_time()
            sizes[name] = convert(files, scratch / "daily" / name)
            seconds[name] = min(seconds[name], time.process_time() - began)
    return {
        "megabytes": sum(path.stat().st_size for path in files.iterdir()) / 1e6,
        "milliseconds_a_file": {name: 1000 * own / DAYS for name, own in seconds.items()},
        "bytes_per_row": {name: size / (DAYS * ROWS_PER_DAY) for name, size in sizes.items()},
        "targets": [
            at_least("Speed against DuckDB", seconds["DuckDB"] / seconds["shardmill"], 1.5),
            at_most("Size against DuckDB's Parquet", sizes["shardmill"] / sizes["DuckDB"], 1),
        ],
    }
