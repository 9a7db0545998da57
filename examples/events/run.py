"""Daily events to a fraud model and a next-item model: python -m examples.events.run FOLDER

It uploads twenty days, of which one comes late. The two specs beside this file do all the preparing.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import shardmill
from benchmarks import event_logs
from examples.events import fraud, next_item

HERE, DAYS, LATE_DAY = Path(__file__).parent, 20, 15
USERS, SHOPS, ITEMS, TASTES = 2000, 500, 400, 20


def events(day: int, rows: int) -> pa.Table:
    """Make up a day. A few shops are compromised, and each user mostly buys from one range of items."""
    rng = np.random.default_rng(day)
    user, shop = rng.integers(USERS, size=rows), rng.integers(SHOPS, size=rows)
    liked = user % TASTES * (ITEMS // TASTES) + rng.integers(ITEMS // TASTES, size=rows)
    is_fraud = rng.random(rows) < np.where(shop % 25 == 0, 0.3, 0.005)
    return pa.table({
        **{name: event_logs.events(day, rows)[name] for name in ("event", "at")},
        "user": user,
        "shop": shop,
        "item": np.where(rng.random(rows) < 0.8, liked, rng.integers(ITEMS, size=rows)),
        "amount": np.exp(rng.normal(1 + user % 5 + 0.5 * is_fraud, 0.5)).round(2),
        "fraud": is_fraud.astype(np.int64),
    })  # fmt: skip


def main(folder: Path, rows: int) -> None:
    (folder / "uploads").mkdir(parents=True)
    specs = [shutil.copy(HERE / name, folder) for name in ("fraud.yaml", "next_item.yaml")]
    for days in ([day for day in range(DAYS) if day != LATE_DAY], [LATE_DAY]):
        for day in days:
            pyarrow.csv.write_csv(events(day, rows), folder / f"uploads/day_{day:02}.csv")
        payments, purchases = (shardmill.convert(spec=spec) for spec in specs)
    print(f"Day {LATE_DAY} came late.", *payments.manifest.notes)
    earlier = pa.concat_tables(events(day, rows) for day in range(DAYS - 10, DAYS))
    requests = events(DAYS, rows).slice(0, 3).drop_columns(["fraud", "item"])
    fraud.main(payments, requests, earlier)
    next_item.main(purchases, requests, earlier)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the uploads and the datasets")
    parser.add_argument("--rows", type=int, default=10_000, help="in each day")
    main(**vars(parser.parse_args()))
