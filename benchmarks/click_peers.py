"""What a user would write in place of shardmill, on the files of click_logs.py, with one thread.

    python click_peers.py duckdb|polars hash|vocabulary LOGS_DIR OUT.parquet
    python click_peers.py read OUT.parquet

The first prints CPU seconds, and the second rows per CPU second. Imports are left out. Rows are stored in
the files' order, and shuffled when they are read.
"""

import os
import sys
import time
from typing import BinaryIO

os.environ["POLARS_MAX_THREADS"] = "1"

import duckdb
import numpy as np
import pandas  # noqa: F401 - or pyarrow imports it while it is timed
import polars as pl
import pyarrow.parquet as pq

COUNTS, IDS = [f"I{i}" for i in range(1, 14)], [f"C{i}" for i in range(1, 27)]
BUCKETS, LEAST, BATCH = 1_000_000, 2, 8192


def with_duckdb(job: str, logs: str, out: str) -> None:
    db = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    types = {"label": "TINYINT", **dict.fromkeys(COUNTS, "INTEGER"), **dict.fromkeys(IDS, "VARCHAR")}
    rows = f"read_csv('{logs}/*.tsv', header=false, delim='\t', auto_detect=false, columns={types})"
    dense = [f"ln(1 + greatest({name}, 0))::FLOAT {name}" for name in COUNTS]
    ids = [f"(hash({name}) % {BUCKETS})::INT {name}" for name in IDS]
    if job == "vocabulary":
        db.sql(f"CREATE TABLE t AS FROM {rows}")
        for name in IDS:
            counted = (
                f"SELECT {name} v, count(*) n FROM t WHERE {name} IS NOT NULL GROUP BY 1 HAVING n >= {LEAST}"
            )
            ranked = f"SELECT v, 1 + row_number() OVER (ORDER BY n DESC, v) id FROM ({counted})"
            db.sql(f"CREATE TABLE v{name} AS {ranked}")
        ids = [f"coalesce(v{name}.id, 0)::INT {name}" for name in IDS]
        rows = "t " + " ".join(f"LEFT JOIN v{name} ON t.{name} = v{name}.v" for name in IDS)
    db.sql(f"COPY (SELECT label, {', '.join(dense + ids)} FROM {rows}) TO '{out}'")


def with_polars(job: str, logs: str, out: str) -> None:
    schema = {"label": pl.Int8, **dict.fromkeys(COUNTS, pl.Int32), **dict.fromkeys(IDS, pl.String)}
    scan = pl.scan_csv(f"{logs}/*.tsv", has_header=False, separator="\t", schema=schema)
    dense = pl.col(COUNTS).fill_null(0).clip(0).log1p().cast(pl.Float32)
    if job == "hash":
        table = scan.select("label", dense, (pl.col(IDS).hash() % BUCKETS).cast(pl.Int32)).collect()
    else:
        table, ids = scan.collect(), []
        for name in IDS:
            counted = table[name].drop_nulls().value_counts(name="n").filter(pl.col("n") >= LEAST)
            listed = counted.sort(["n", name], descending=[True, False]).with_row_index("id", 2)
            joined = table.select(name).join(listed, on=name, how="left", maintain_order="left")
            ids.append(joined["id"].fill_null(0).alias(name))
        table = table.select("label", dense, *ids)
    table.write_parquet(out, compression="snappy")


def read(path: str | BinaryIO) -> int:
    file, random, rows = pq.ParquetFile(path), np.random.default_rng(0), 0
    for group in random.permutation(file.num_row_groups):
        table = file.read_row_group(group, use_threads=False)
        arrays = [
            np.column_stack([table[name].to_numpy() for name in names]) for names in (COUNTS, IDS, ["label"])
        ]
        order = random.permutation(len(table))
        for start in range(0, len(order), BATCH):
            batch = [array[order[start : start + BATCH]] for array in arrays]
            rows += len(batch[0])
    return rows


if __name__ == "__main__":
    began = time.process_time()
    if sys.argv[1] == "read":
        print(read(sys.argv[2]) / (time.process_time() - began))
    else:
        {"duckdb": with_duckdb, "polars": with_polars}[sys.argv[1]](*sys.argv[2:])
        print(time.process_time() - began)
