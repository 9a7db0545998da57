"""Windows and lists of earlier events, beside DuckDB and Polars; a day's cost; and one very common key."""

import statistics
import time
from pathlib import Path

import numpy as np
import pyarrow.csv

import shardmill
from benchmarks import event_logs
from benchmarks.clicks import PEERS, converted, printed
from benchmarks.targets import at_least, at_most

DAYS, ROWS_PER_DAY, ROUNDS, EARLY, LATE = 30, 100_000, 2, 15, 90
WINDOWS = {
    "visits": {"by": "user", "agg": "count", "over": "1d"},
    "spend": {"by": "user", "agg": "mean", "of": "amount", "over": "7d"},
    "risk": {"by": "shop", "agg": "mean", "of": "fraud", "over": "7d", "delay": "7d"},
}
LISTS = {"seen": {"by": "user", "agg": "list", "of": "item", "last": 50}}
SPECS = {"windows": {"order_by": "at", "history": WINDOWS}, "lists": {"order_by": "at", "history": LISTS}}
IDS = {"columns": {"item": {"vocabulary": True}}}


def seconds_a_day(files: list[Path], spec: dict, to: Path) -> dict[int, float]:
    """Give the median of the three uploads that end with day 15, and with day 90. The others come in bulk."""
    seconds, done = {}, 0
    for day in (EARLY, LATE):
        shardmill.convert(files[done : day - 3], to=to, spec=spec, workers=1)
        times, done = [], day
        for file in files[day - 3 : day]:
            began = time.process_time()
            shardmill.convert(file, to=to, spec=spec, workers=1)
            times.append(time.process_time() - began)
        seconds[day] = statistics.median(times)
    return seconds


def with_common_key(folder: Path, days: int, rows: int, users: int | None = None) -> Path:
    """Write events of which one user has half. With few `users`, nearly every list is full."""
    folder.mkdir()
    for day in range(days):
        table = event_logs.events(day, rows)
        user = table["user"].to_numpy() % (users or 2**62) * (np.arange(rows) % 2)
        pyarrow.csv.write_csv(table.set_column(2, "user", [user]), folder / f"{day:03}.csv")
    return folder


def run(scratch: Path, rows: int = ROWS_PER_DAY) -> dict:
    logs, warm_up, long = (scratch / f"history-{name}" for name in ("logs", "warm-up", "long"))
    event_logs.write(logs, DAYS, rows)
    event_logs.write(warm_up, 1, 5000)
    event_logs.write(long, LATE, rows)

    def own(spec: dict, files: Path = logs / "events") -> dict:
        return converted(spec, warm_up / "events", files, scratch)

    def side_by_side(job: str) -> dict[str, float]:
        rounds = [
            {
                title: float(printed("event_peers.py", name, job, logs, logs / "peer.parquet"))
                for name, title in PEERS.items()
            }
            | {"shardmill": own(SPECS[job])["cpu_seconds"]}
            for _ in range(ROUNDS)
        ]
        return {name: min(one[name] for one in rounds) for name in rounds[0]}

    seconds, days = {job: side_by_side(job) for job in SPECS}, sorted((long / "events").iterdir())
    speed = {
        job: min(one[name] for name in PEERS.values()) / one["shardmill"] for job, one in seconds.items()
    }
    daily = {job: seconds_a_day(days, spec, scratch / f"history-{job}") for job, spec in SPECS.items()}
    full = with_common_key(scratch / "history-full", 3, 2 * rows, users=100)
    added = own(SPECS["lists"] | IDS, full)["bytes_per_row"] - own(IDS, full)["bytes_per_row"]
    common = own(
        {"order_by": "at", "history": WINDOWS | LISTS},
        with_common_key(scratch / "history-common", 10, 10 * rows),
    )
    return {
        "rows": DAYS * rows,
        "seconds": seconds,
        "with_vocabulary": own(SPECS["lists"] | IDS)["cpu_seconds"],
        "daily": {job: list(one.values()) for job, one in daily.items()},
        "targets": [
            at_least("Windows: speed against the faster peer", speed["windows"], 1.25),
            at_least("Lists: speed against the faster peer", speed["lists"], 1),
            *(
                at_most(f"{job.title()}: day 90 against day 15", one[LATE] / one[EARLY], 2)
                for job, one in daily.items()
            ),
            at_most("Bytes a row that a full list of 50 ids adds", added, 120),
            at_most(
                f"GiB for {common['rows']:,} rows, of which one key has half", common["peak_mib"] / 1024, 1
            ),
        ],
    }
