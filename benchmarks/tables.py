"""Tables, queries, rows by number, exports and serving a frame, beside pyarrow and DuckDB on Parquet."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq

import shardmill
from benchmarks import click_logs, event_logs
from benchmarks.targets import at_least

ROWS, TAKEN, ROUNDS = 500_000, 1000, 3
LEAST_RATIO = {"`to_arrow`": 1, "`to_arrow`, one column": 0.7, "`take`": 1, "`parse_records` on a frame": 1}

Work = Callable[[], object]


def side_by_side(own: Work, peer: Work) -> dict[str, float]:
    """Give the least CPU seconds of each. They take turns, so that a slow spell falls on both."""
    seconds: dict[str, list[float]] = {"own": [], "peer": []}
    for _ in range(ROUNDS):
        for name, work in (("own", own), ("peer", peer)):
            began = time.process_time()
            work()
            seconds[name].append(time.process_time() - began)
    return {name: min(own) for name, own in seconds.items()}


def measured(source: Path, spec: dict, raw: pa.Table, column: str, scratch: Path) -> dict[str, dict]:
    """`raw` has the source's own values. The Parquet file has the dataset's, with pyarrow's defaults."""

    def fresh(name: str) -> Path:
        shutil.rmtree(scratch / name, ignore_errors=True)
        return scratch / name

    def convert(name: str) -> shardmill.Dataset:
        return shardmill.convert(source, fresh(name), spec, workers=1)

    data, file, frame = convert("tables-data"), scratch / "tables-input/peer.parquet", raw.to_pandas()
    pq.write_table(data.to_arrow(), file)
    numbers = np.random.default_rng(0).integers(data.rows, size=TAKEN)
    engine = duckdb.connect(config={"threads": 1})
    engine.register("data", data)

    def read(**options: object) -> pa.Table:
        return pq.ParquetFile(file).read(use_threads=False, **options)

    works = {
        "`to_arrow`": (data.to_arrow, read),
        "`to_arrow`, one column": (lambda: data.to_arrow(columns=column), lambda: read(columns=[column])),
        "`to_pandas`": (data.to_pandas, lambda: read().to_pandas()),
        "`take`": (
            lambda: shardmill.load(data.uri).take(numbers, impute="zero"),
            lambda: pyarrow.dataset.dataset(file).take(numbers, use_threads=False),
        ),
        "SQL average of one column": (
            lambda: engine.sql(f"SELECT avg({column}) FROM data").fetchall(),
            lambda: engine.sql(f"SELECT avg({column}) FROM read_parquet(?)", params=[str(file)]).fetchall(),
        ),
        "`export` to Parquet": (
            lambda: shardmill.export(data.uri, fresh("tables-export")),
            lambda: pq.write_table(read(), file.with_name("copy.parquet")),
        ),
        "`parse_records` on a frame": (
            lambda: data.parse_records(frame, impute="zero"),
            lambda: convert("tables-again"),
        ),
    }
    return {name: side_by_side(*pair) for name, pair in works.items()}


def run(scratch: Path, rows: int = ROWS) -> dict:
    pa.set_cpu_count(1)
    folder = scratch / "tables-input"
    click_logs.write(folder, 1, rows)
    event_logs.write(folder, 1, 4 * rows)
    clicks, events = folder / "day_0.tsv", folder / "events/day_000.csv"
    raw_clicks = pyarrow.csv.read_csv(
        clicks,
        pyarrow.csv.ReadOptions(column_names=click_logs.NAMES),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(strings_can_be_null=True),
    )
    tables = {
        "Click rows": measured(clicks, click_logs.SPECS["hash"], raw_clicks, "I1", scratch),
        "Clicks as text": measured(clicks, {"csv": {"names": click_logs.NAMES}}, raw_clicks, "I1", scratch),
        "Events": measured(events, {}, pyarrow.csv.read_csv(events), "amount", scratch),
    }
    targets = [
        at_least(
            f"{work}: the worst of the three",
            min(table[work]["peer"] / table[work]["own"] for table in tables.values()),
            least,
        )
        for work, least in LEAST_RATIO.items()
    ]
    return {"rows": rows, "seconds": tables, "targets": targets}
