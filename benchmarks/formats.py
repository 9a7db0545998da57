"""The same rows as CSV, Parquet, JSON Lines and gzip: CPU seconds to convert each. System time counts."""

import logging
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
from isal import igzip

import shardmill
from benchmarks import inputs
from benchmarks.targets import at_least, at_most

MEGABYTES, ROUNDS = 200, 3
SMALL_SHARDS = {"output": {"shard_size": "32MiB"}}
"""These make 200 MB a large file, which is unpacked once and then shared."""
PLAIN, GZIP = "CSV, small shards", "gzip, small shards"
PARSING = "pyarrow's JSON parser alone"


def written(name: str, scratch: Path, megabytes: int) -> dict[str, Path]:
    """Write one input in every form, unless it is there."""
    csv = inputs.make(name, scratch, megabytes)
    paths = {"CSV": csv, "Parquet": csv.with_suffix(".parquet"), "JSON Lines": csv.with_suffix(".jsonl")}
    paths["gzip"] = csv.with_suffix(".csv.gz")
    if not paths["gzip"].exists():
        hashes = {f"c{i}": pa.string() for i in range(26)}
        table = pyarrow.csv.read_csv(
            csv,
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(column_types=hashes, strings_can_be_null=True),
        )
        # CSV's floats are inferred as float32, so these give the same shards.
        singles = [
            field.with_type(pa.float32()) if field.type == pa.float64() else field for field in table.schema
        ]
        pyarrow.parquet.write_table(table.cast(pa.schema(singles)), paths["Parquet"], row_group_size=2**16)
        pl.from_arrow(table).write_ndjson(paths["JSON Lines"])
        paths["gzip"].write_bytes(igzip.compress(csv.read_bytes()))
    return paths


def convert(source: Path, dataset: Path, spec: dict | None = None) -> None:
    shardmill.convert(source, to=dataset, spec=inputs.in_rows(spec or {}), workers=1)


def parse(source: Path) -> None:
    for _ in pyarrow.json.open_json(source, pyarrow.json.ReadOptions(use_threads=False)):
        pass


def cpu_seconds(work: Callable[[], None], dataset: Path) -> float:
    start = time.process_time()
    work()
    seconds = time.process_time() - start
    shutil.rmtree(dataset, ignore_errors=True)
    return seconds


def one_round(paths: dict[str, Path], dataset: Path) -> dict[str, float]:
    jobs = {form: partial(convert, path, dataset) for form, path in paths.items() if form != "gzip"}
    jobs[PARSING] = partial(parse, paths["JSON Lines"])
    jobs[PLAIN] = partial(convert, paths["CSV"], dataset, SMALL_SHARDS)
    jobs[GZIP] = partial(convert, paths["gzip"], dataset, SMALL_SHARDS)
    return {form: cpu_seconds(work, dataset) for form, work in jobs.items()}


def run(scratch: Path) -> dict:
    logging.disable(logging.WARNING)  # the notes
    dataset, seconds, targets = scratch / "formats", {}, []
    for name in inputs.TABLES:
        one_round(written(name, scratch, 1), dataset)  # imports and kernels
        paths = written(name, scratch, MEGABYTES)
        rounds = [one_round(paths, dataset) for _ in range(ROUNDS)]
        seconds[name] = best = {form: min(one[form] for one in rounds) for form in rounds[0]}
        targets += [
            at_most(f"Parquet's time against CSV's, on {name}", best["Parquet"] / best["CSV"], 1),
            at_least(
                f"JSON Lines' rate against parsing alone, on {name}", best[PARSING] / best["JSON Lines"], 0.5
            ),
            at_most(f"gzip's time against the plain file's, on {name}", best[GZIP] / best[PLAIN], 2),
        ]
    return {"seconds": seconds, "targets": sorted(targets, key=lambda target: target["what"])}
