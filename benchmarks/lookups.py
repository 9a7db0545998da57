"""Events joined with their shops, beside DuckDB and Polars; a table of 20 million rows; and serving a row."""

import statistics
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import shardmill
from benchmarks import event_logs
from benchmarks.clicks import PEERS, ROUNDS, converted, printed
from benchmarks.targets import at_least, at_most

DAYS, ROWS_PER_DAY, LARGE = 30, 100_000, 20_000_000


def spec_for(table: Path) -> dict:
    return {"lookups": {"shop": {"source": str(table), "key": ["shop"]}}}


def serving_milliseconds(dataset: Path) -> float:
    data, times = shardmill.load(dataset), []
    for record in event_logs.events(99, 300).to_pylist():
        began = time.perf_counter()
        data.parse_records([record], impute="zero")
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times[10:])


def large_table(logs: Path, warm_up: Path, scratch: Path, rows: int) -> dict:
    """The warm-up reads the table too, but into a dataset of its own."""
    path, schema = logs / "large.csv", pa.schema(dict.fromkeys(["shop", "kind", "staff"], pa.int64()))
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for start in range(0, rows, 10**6):
            shop = np.arange(start, min(start + 10**6, rows))
            writer.write_table(pa.table([shop, shop * 31 % 40, shop * 17 % 200], schema=schema))
    cost = converted(spec_for(path), warm_up, logs / "events", scratch)
    table = shardmill.load(scratch / "clicks/measured").manifest.lookups["shop"]
    assert table.rows == rows
    return cost | {"mapped_mib": table.file.bytes // 2**20}


def run(scratch: Path, days: int = DAYS, large: int = LARGE) -> dict:
    logs, warm_up = scratch / "lookups-logs", scratch / "lookups-warm-up"
    event_logs.write(logs, days, ROWS_PER_DAY)
    event_logs.write(warm_up, 1, 5000)

    def own(spec: dict) -> float:
        return converted(spec, warm_up / "events", logs / "events", scratch)["cpu_seconds"]

    def peer(name: str) -> float:
        return float(printed("event_peers.py", name, "lookup", logs, logs / "peer.parquet"))

    rounds = [
        {title: peer(name) for name, title in PEERS.items()}
        | {"shardmill, without the lookup": own({}), "shardmill": own(spec_for(logs / "shops.csv"))}
        for _ in range(ROUNDS)
    ]
    seconds = {name: min(one[name] for one in rounds) for name in rounds[0]}
    serving = serving_milliseconds(scratch / "clicks/measured")
    table = large_table(logs, warm_up / "events", scratch, large)
    faster = min(seconds[name] for name in PEERS.values())
    return {
        "rows": days * ROWS_PER_DAY,
        "seconds": seconds,
        "large": table,
        "targets": [
            at_least("Speed against the faster peer", faster / seconds["shardmill"], 1.25),
            at_most("Milliseconds for `parse_records` of one row, median", serving, 2),
            at_most("A table of 20 million rows: GiB besides mapped files", table["own_mib"] / 1024, 1),
        ],
    }
