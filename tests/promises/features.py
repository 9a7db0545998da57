"""Datasets with ids, `unique`, a folded history or joins, as a release stores them after a long life."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.promises.commands import lines, run
from tests.promises.histories import as_csv, dataset_uri, read

SPECS = {
    "ids": {
        "rename": {"pay": "payment"},
        "columns": {
            "payment": {"vocabulary": {}},
            "user": {"vocabulary": {"min_count": 3}},
            "shop": {"hash": 50},
        },
        "derive": {"double": "id * 2"},
        "where": "id % 10 <> 9",
        "downsample": {"where": "id % 2 = 0", "keep": 0.5},
        "splits": {"train": 0.8, "eval": 0.2},
        "lineage": True,
        "output": {"layout": "blocks", "block_rows": 16},
    },
    "unique": {
        "unique": ["user", "price"],
        "columns": {"pay": {"vocabulary": {}}},
        "output": {"compression": "gzip", "shuffle": False},
    },
    "folded": {"fold_history": True},
    "joined": {
        "label": "paid",
        "keys": ["id"],
        "lookups": {"shop": {"source": "gs://uploads/tables/shops.csv", "key": ["shop"]}},
        "order_by": ["id"],
        "history": {
            "visits": {"by": ["user"], "agg": "count", "over": "1d"},
            "seen": {"by": ["user"], "agg": "list", "of": "pay", "last": 3},
        },
        "columns": {
            "pay": {"vocabulary": {"name": "words"}},
            "shop_town": {"vocabulary": {"name": "words"}},
            "price": {"standardize": True},
        },
    },
}
TOWNS = {f"s{n}": f"town{n % 3}" for n in range(5)}
"""The table that `joined` looks each shop up in."""
FOLDED_DAYS = range(101, 206)
"""Only the dataset `folded` has these uploads."""
REMOVED, ROLLED_BACK = 2, 5


def upload_uri(name, day):
    """The folder looks like a partition, which that release left out of the columns."""
    suffix = {3: "parquet", 4: "jsonl"}.get(day, "csv")
    return f"gs://uploads/{name}/day={day}/rows.{suffix}"


def rows_of(day, count=None):
    """One day's rows. The key (user, price) repeats within a day and between days."""
    return [
        {
            "id": 100 * day + n,
            "user": f"u{n % 7 + 2 * day}",
            "shop": f"s{n % 5}",
            "pay": ["card", "cash", f"coupon{day}"][n % 3],
            "price": n % 2 + 0.1,
            "paid": n % 4 > 0,
        }
        for n in range(count or (2 if day in FOLDED_DAYS else 40))
    ]


def put(bucket, name, day, rows):
    uri = upload_uri(name, day)
    if uri.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
        bucket.put(uri, file.getvalue())
    elif uri.endswith(".jsonl"):
        bucket.put(uri, "".join(json.dumps(row) + "\n" for row in rows).encode())
    else:
        bucket.put(uri, as_csv([{key: str(value) for key, value in row.items()} for row in rows]))


def make(bucket, name, scratch):
    dataset, spec = dataset_uri(name), scratch / "features.yaml"
    settings = {"source": f"gs://uploads/{name}", **SPECS[name]}
    spec.write_text(json.dumps(settings))

    def upload(*days, count=None):
        for day in days:
            put(bucket, name, day, rows_of(day, count))
        run("convert", "--to", dataset, "--spec", spec, "--workers", 1)

    if "lookups" in settings:
        table = [{"shop": shop, "town": town} for shop, town in TOWNS.items()]
        bucket.put(settings["lookups"]["shop"]["source"], as_csv(table))
    upload(1)  # version 1
    run("tag", dataset, "first")
    upload(2)
    upload(3, *(FOLDED_DAYS if name == "folded" else ()))
    run("compact", dataset)  # version 4
    run("tag", dataset, "prod")
    upload(4)
    upload(4, count=30)  # version 6 replaces that file's rows
    run("remove", dataset, upload_uri(name, REMOVED))
    upload(ROLLED_BACK)
    run("rollback", dataset, 7)  # version 9
    run("gc", dataset, "--keep", 3, "--grace", 0)  # version 10 expires 2, 3, 5 and 6


def read_all(name):
    listed = lines("versions", dataset_uri(name), "--json")
    versions = {one["version"]: read(name, one["version"], sample=False) for one in listed}
    return {"list": listed, "versions": versions}
