"""python -m benchmarks.event_logs FOLDER [DAYS] [ROWS_PER_DAY]: write daily payment events, and their shops.

FOLDER/events/day_NNN.csv has event, at, user, shop, item, amount and fraud, with no two events at one time.
Users, shops and items have long tails. A few shops are compromised for some weeks, so a shop's earlier
frauds predict its later ones. FOLDER/shops.csv has one row a shop, and lacks one shop in a hundred.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

USERS, SHOPS, ITEMS = 200_000, 50_000, 100_000
START, DAY = 1_767_225_600_000_000, 86_400_000_000


def long_tail(rng: np.random.Generator, size: int, rows: int) -> np.ndarray:
    return (size * rng.random(rows) ** 3).astype(np.int64)


def events(day: int, rows: int) -> pa.Table:
    rng, gap = np.random.default_rng(day), DAY // rows
    at = START + day * DAY + np.arange(rows) * gap + rng.integers(gap, size=rows)
    shop = long_tail(rng, SHOPS, rows)
    compromised = (shop * 7919 + day // 21) % 50 == 0
    return pa.table({
        "event": day * rows + np.arange(rows),
        "at": pa.array(at, pa.timestamp("us")),
        "user": long_tail(rng, USERS, rows),
        "shop": shop,
        "item": long_tail(rng, ITEMS, rows),
        "amount": np.exp(rng.normal(3, 1, rows)).round(2),
        "fraud": (rng.random(rows) < np.where(compromised, 0.4, 0.005)).astype(np.int64),
    })  # fmt: skip


def write(folder: Path, days: int = 30, rows: int = 100_000) -> None:
    (folder / "events").mkdir(parents=True, exist_ok=True)
    for day in range(days):
        pyarrow.csv.write_csv(events(day, rows), folder / f"events/day_{day:03}.csv")
    shop = np.flatnonzero(np.arange(SHOPS) % 100 != 99)
    table = pa.table({"shop": shop, "kind": shop * 31 % 40, "staff": 1 + shop * 17 % 200})
    pyarrow.csv.write_csv(table, folder / "shops.csv")


if __name__ == "__main__":
    write(Path(sys.argv[1]), *map(int, sys.argv[2:]))
