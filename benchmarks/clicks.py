"""Click logs to what a model takes, beside DuckDB and Polars; a large vocabulary; and serving one row."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import click_logs
from benchmarks.targets import at_least, at_most

HERE = Path(__file__).parent
PEERS = {"duckdb": "DuckDB", "polars": "Polars"}
DAYS, ROWS_PER_DAY, ROUNDS = 4, 500_000, 3
JOBS, LEAST_RATIO = ("hash", "vocabulary"), 1.5
DISTINCT = 20_000_000
MOST_GROWTH = 12
"""Ten times the rows may take this many times the CPU: linear, with room for a noisy machine."""


def printed(script: str, *arguments: object) -> str:
    command = [sys.executable, "-P", HERE / script, *map(str, arguments)]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, env=one_thread).stdout.splitlines()[-1]


def converted(spec: dict, warm_up: Path, logs: Path, scratch: Path) -> dict:
    """Convert into `scratch / "clicks"`, which holds the dataset until the next call."""
    shutil.rmtree(scratch / "clicks", ignore_errors=True)
    return json.loads(printed("click_task.py", json.dumps(spec), warm_up, logs, scratch / "clicks"))


def by_peer(peer: str, job: str, logs: Path, scratch: Path) -> dict:
    out = logs.with_suffix(".parquet")
    seconds = float(printed("click_peers.py", peer, job, logs, out))
    size = out.stat().st_size
    out.unlink()
    return {"cpu_seconds": seconds, "bytes_per_row": size / (DAYS * ROWS_PER_DAY)}


def side_by_side(job: str, warm_up: Path, logs: Path, scratch: Path) -> dict[str, dict]:
    """Contenders take turns, so that a slow spell of the machine does not fall on one alone."""
    rounds = [
        {name: by_peer(peer, job, logs, scratch) for peer, name in PEERS.items()}
        | {"shardmill": converted(click_logs.SPECS[job], warm_up, logs, scratch)}
        for _ in range(ROUNDS)
    ]
    return {
        name: min((one[name] for one in rounds), key=lambda cost: cost["cpu_seconds"]) for name in rounds[0]
    }


def serving_milliseconds(dataset: Path) -> float:
    import shardmill

    data = shardmill.load(dataset)
    records, times = click_logs.batch(np.random.default_rng(99), 300).to_pylist(), []
    for record in records:
        began = time.perf_counter()
        data.parse_records([record], label="label", impute="zero")
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times[10:])


def large_vocabulary(scratch: Path) -> dict:
    """One column in which every value is new, and gets an id."""
    folder = scratch / "distinct"
    for name, values in (("small", 1000), ("large", DISTINCT)):
        (folder / name).mkdir(parents=True)
        with pyarrow.csv.CSVWriter(folder / name / "users.csv", pa.schema({"user": pa.string()})) as writer:
            for start in range(0, values, 10**6):
                ids = click_logs.scrambled(np.arange(start, min(start + 10**6, values)), 0)
                writer.write_table(pa.table({"user": click_logs.spelled(ids, np.zeros(len(ids), bool))}))
    spec = {"csv": {"header": True}, "columns": {"user": {"vocabulary": {}}}}
    cost = converted(spec, folder / "small", folder / "large", scratch)
    assert cost["values"] == DISTINCT
    return cost


def run(scratch: Path) -> dict:
    warm_up, logs, longer = (scratch / name for name in ("clicks-warm-up", "clicks-logs", "clicks-longer"))
    click_logs.write(warm_up, 1, 5000)
    click_logs.write(logs, DAYS, ROWS_PER_DAY)
    click_logs.write(longer, DAYS, 10 * ROWS_PER_DAY)
    jobs, tenfold, targets = {}, {}, []
    for job in JOBS:
        jobs[job] = found = side_by_side(job, warm_up, logs, scratch)
        own, peer = found["shardmill"], min(found[name]["cpu_seconds"] for name in PEERS.values())
        serving = serving_milliseconds(scratch / "clicks/measured")
        tenfold[job] = more = converted(click_logs.SPECS[job], warm_up, longer, scratch)
        targets += [
            at_least(f"`{job}`: speed against the faster peer", peer / own["cpu_seconds"], LEAST_RATIO),
            at_most(f"`{job}`: bytes a row", own["bytes_per_row"], 64),
            at_most(
                f"`{job}`: CPU time at ten times the rows",
                more["cpu_seconds"] / own["cpu_seconds"],
                MOST_GROWTH,
            ),
            at_most(f"`{job}`: memory at ten times the rows", more["own_mib"] / own["own_mib"], 1.25),
            at_most(f"`{job}`: milliseconds for `parse_records` of one row, median", serving, 10),
        ]
    large = large_vocabulary(scratch)
    targets.append(
        at_most("20 million distinct values: GiB besides mapped files", large["own_mib"] / 1024, 1)
    )
    megabytes = sum(path.stat().st_size for path in logs.iterdir()) / 1e6
    return {"megabytes": megabytes, "jobs": jobs, "tenfold": tenfold, "large": large, "targets": targets}
