"""How fast the readers give click rows: beside Parquet and other loaders, as text, and from a bucket.

It also measures how small packed blocks are.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import shardmill
from benchmarks import click_logs, click_peers, event_logs
from benchmarks.clicks import DAYS, HERE, ROWS_PER_DAY, printed
from benchmarks.targets import at_least, at_most
from shardmill.storage import store_for
from tests.support.bucket import serve
from tests.support.certificates import write_certificate

TORCH = "torch==2.13.0"
LOADERS = {
    "vortex": ("Vortex", "vortex-data==0.97.0"),
    "lancedb": ("LanceDB", "lancedb==0.42.1"),
    "litdata": ("LitData", "litdata==0.2.78"),
    "mosaic": ("Mosaic Streaming", "mosaicml-streaming==0.13.0"),
}
WAYS = {"numpy": ("batches", 4), "torch": ("torch_loader", 4), "tensorflow": ("tf_dataset", 3)}
"""Each reader's name, and how many times as fast as the Parquet reader it should be."""
PEER, TEXT_PEER = "Parquet, by pyarrow", "`decode_csv` on the raw file"
ROUNDS, LATENCY, CLASSES = 3, 0.05, 100


def loaders_python(scratch: Path) -> Path:
    """The other loaders need older releases of several libraries, and so an environment of their own."""
    uv, python = Path(sys.executable).with_name("uv"), scratch / "loaders/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", scratch / "loaders"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", TORCH], check=True)  # as the Makefile does
    packages = [package for _, package in LOADERS.values()]
    subprocess.run([uv, "pip", "install", "--quiet", "--python", python, TORCH, *packages], check=True)
    return python


def task(*arguments: object) -> dict:
    cost = json.loads(printed("feeding_task.py", *arguments))
    return cost | {"rate": cost["rows"] / cost["cpu_seconds"]}


def loader(python: Path, name: str, parquet: Path) -> dict:
    command = [python, "-P", HERE / "feeding_peers.py", name, parquet, parquet.with_name(name)]
    cost = json.loads(subprocess.check_output(command).splitlines()[-1])
    return {"rate": cost["rows"] / cost["cpu_seconds"]}


def best_of(contenders: dict[str, Callable[[], dict]], rounds: int = ROUNDS) -> dict[str, dict]:
    """Contenders take turns, so that a slow spell of the machine does not fall on one alone."""
    found = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: max((one[name] for one in found), key=lambda cost: cost["rate"]) for name in contenders}


def title(way: str) -> str:
    return f"`{WAYS[way][0]}`"


def readers(dataset: Path, *ways: str) -> dict[str, Callable[[], dict]]:
    return {title(way): partial(task, way, dataset) for way in ways}


def numbers(folder: Path, python: Path) -> dict[str, dict]:
    parquet, raw = folder / "clicks.parquet", folder / "clicks.int32"
    printed("click_peers.py", "duckdb", "hash", folder / "logs", parquet)
    np.column_stack([column.to_numpy().astype(np.int32) for column in pq.read_table(parquet)]).tofile(raw)
    contenders = readers(folder / "hashed", *WAYS) | {
        "The floor: raw int32 rows, shuffled by NumPy": partial(task, "floor", raw),
        PEER: lambda: {"rate": float(printed("click_peers.py", "read", parquet))},
    }
    others = {name: partial(loader, python, key, parquet) for key, (name, _) in LOADERS.items()}
    contenders["Vortex"] = others.pop("Vortex")
    return best_of(contenders) | best_of(others, 1)  # these are too far behind for noise to matter


def text(folder: Path) -> dict[str, dict]:
    click_logs.write(folder / "day", 1, ROWS_PER_DAY)
    spec = {key: click_logs.SPECS["hash"][key] for key in ("csv", "output")}
    shardmill.convert(folder / "day", to=folder / "text", spec=spec, workers=1)
    peer = {TEXT_PEER: partial(task, "decode_csv", folder / "day")}
    return best_of(readers(folder / "text", "numpy", "tensorflow") | peer)


def fetched_whole(uri: str) -> dict:
    """The Parquet reader, after one request by our own client."""
    began = time.process_time()
    rows = click_peers.read(pa.BufferReader(store_for(uri).read(uri)))
    return {"rate": rows / (time.process_time() - began)}


def from_bucket(folder: Path) -> dict[str, float]:
    """Rows per CPU second beside the peer's, and rows a second by the clock without latency and with it."""
    with serve(process=True, certificate=write_certificate(folder / "bucket.pem")) as bucket:
        for path in filter(Path.is_file, [folder / "clicks.parquet", *(folder / "hashed").rglob("*")]):
            bucket.put(f"gs://datasets/{path.relative_to(folder)}", path.read_bytes())
        own = partial(task, "numpy", "gs://datasets/hashed")

        def peer() -> dict:
            with multiprocessing.get_context("spawn").Pool(1) as process:
                return process.apply(fetched_whole, ["gs://datasets/clicks.parquet"])

        found = best_of({"own": own, "peer": peer})

        def by_clock(latency: float) -> dict:
            bucket.configure(latency=latency)
            cost = own(4)
            return {"rate": cost["rows"] / cost["seconds"]}

        found |= best_of({"near": partial(by_clock, 0), "far": partial(by_clock, LATENCY)})
    return {name: one["rate"] for name, one in found.items()}


def bytes_a_row(folder: Path) -> dict[str, dict]:
    """With default settings, beside DuckDB's Parquet."""
    event_logs.write(folder / "events", 5)
    ids = np.random.default_rng(0).integers(100_000, size=(50_000, 50)).tolist()
    (folder / "ids.jsonl").write_text("".join(f'{{"ids": {row}}}\n' for row in ids))
    for name, source in (("events", "events/events/*.csv"), ("ids", "ids.jsonl")):
        shardmill.convert(folder / source, to=folder / f"packed-{name}", workers=1)
        duckdb.sql(f"COPY (FROM '{folder / source}') TO '{folder / name}.parquet'")

    def sizes(dataset: str, parquet: str) -> dict:
        manifest = shardmill.load(folder / dataset).manifest
        own = sum(file.bytes for shard in manifest.shards for file in shard.files())
        return {"own": own / manifest.rows, "peer": (folder / parquet).stat().st_size / manifest.rows}

    return {
        "Click rows": sizes("hashed", "clicks.parquet"),
        "Events": sizes("packed-events", "events.parquet"),
        "Lists of 50 ids below 100,000": sizes("packed-ids", "ids.parquet"),
    }


def first_batch_seconds(folder: Path) -> float:
    """By the clock, from starting Python with an empty kernel cache."""
    env = os.environ | dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "TMPDIR"), mkdtemp(dir=folder))
    command = [sys.executable, "-P", HERE / "feeding_task.py", "numpy", folder / "hashed"]
    began = time.time()
    return json.loads(subprocess.check_output(command, env=env))["first_batch_at"] - began


def mixing(folder: Path) -> dict:
    """One class in each file, and a dataset of many times the reader's memory."""
    (files := folder / "classes").mkdir(parents=True)
    noise = np.random.default_rng(0).integers(2**62, size=(20, 4096))  # which packs to no less
    columns = {f"x{number}": np.tile(values, 15) for number, values in enumerate(noise)}
    for label in range(CLASSES):
        table = pa.table({"label": np.full(len(columns["x0"]), label), **columns})
        pq.write_table(table, files / f"{label}.parquet")
    spec = {"statistics": False}
    spec["vectors"] = {"x": {"columns": ["x*"], "type": "int64"}}
    shardmill.convert(files, to=folder / "by-class", spec=spec, workers=1)
    return json.loads(printed("mixing_task.py", folder / "by-class", CLASSES))


def targets(figures: dict) -> list[dict]:
    found, rates, texts = [], figures["numbers"], figures["text"]
    bucket, sizes = figures["bucket"], figures["sizes"]
    for way, (_, least) in WAYS.items():
        name = title(way)
        found.append(at_least(f"{name}, against Parquet", rates[name]["rate"] / rates[PEER]["rate"], least))
        if name in texts:
            ratio = texts[name]["rate"] / texts[TEXT_PEER]["rate"]
            found.append(at_least(f"{name}, text against `decode_csv`", ratio, 2))
    return [
        *found,
        at_least("From a bucket, against Parquet fetched whole", bucket["own"] / bucket["peer"], 2.5),
        at_least("50 ms of latency against none", bucket["far"] / bucket["near"], 0.8),
        at_most("Bytes a click row", sizes["Click rows"]["own"], 64),
        at_most("Size of the events against Parquet", sizes["Events"]["own"] / sizes["Events"]["peer"], 1),
        at_most("Bytes a list of 50 ids", sizes["Lists of 50 ids below 100,000"]["own"], 120),
        at_most("Seconds to the first batch, with nothing compiled", figures["first_batch"], 3),
        at_most("Label distance of the worst batch", figures["mixing"]["worst"], 0.2),
    ]


def run(scratch: Path) -> dict:
    folder = scratch / "feeding"
    click_logs.write(folder / "logs", DAYS, ROWS_PER_DAY)
    shardmill.convert(folder / "logs", to=folder / "hashed", spec=click_logs.SPECS["hash"], workers=1)
    figures = {
        "peer": PEER,
        "rounds": ROUNDS,
        "numbers": numbers(folder, loaders_python(scratch)),
        "text": text(folder),
        "bucket": from_bucket(folder),
        "sizes": bytes_a_row(folder),
        "mixing": mixing(folder),
        "first_batch": min(first_batch_seconds(folder) for _ in range(ROUNDS)),
    }
    return figures | {"targets": targets(figures)}
