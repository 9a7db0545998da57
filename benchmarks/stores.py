"""What reading costs from S3 beside Cloud Storage. Both are servers on loopback, reached over TLS."""

import os
import time
from functools import partial
from pathlib import Path
from unittest import mock

import shardmill
from benchmarks import click_logs, event_logs
from benchmarks.feeding import best_of
from benchmarks.targets import at_most
from shardmill.storage import store_for
from tests.support.bucket import serve
from tests.support.certificates import write_certificate
from tests.support.s3 import minio

CLICKS, DAYS, EVENTS, ROUNDS = 1_000_000, 60, 10_000, 5
GCS, S3 = "Cloud Storage", "S3"


def reading(dataset: str) -> dict:
    """One epoch, from opening the dataset. The servers are other processes, so their time is left out."""
    if dataset.startswith("s3://"):  # each round pays for its own signatures
        store_for(dataset).client()._signed.cache_clear()
    began = time.process_time()
    batches = shardmill.load(dataset).batches(batch_size=8192, impute="zero", label=None, shuffle=True)
    rows = sum(len(next(iter(batch.values()))) for batch in batches)
    return {"rate": rows / (time.process_time() - began)}


def datasets(folder: Path) -> dict[str, Path]:
    click_logs.write(folder / "logs", 1, CLICKS)
    event_logs.write(folder / "days", DAYS, EVENTS)
    shardmill.convert(folder / "logs", to=folder / "clicks", spec=click_logs.SPECS["hash"], workers=1)
    shardmill.convert(folder / "days/events", to=folder / "events", workers=1)
    return {"Click rows": folder / "clicks", f"{DAYS} small daily files": folder / "events"}


def run(scratch: Path) -> dict:
    (home := scratch / "stores/server").mkdir(parents=True)
    certificate = write_certificate(home / "both.pem")
    public, mark, secret = Path(certificate).read_text().partition("-----BEGIN PRIVATE")
    (home / "public.crt").write_text(public)
    (home / "private.key").write_text(mark + secret)
    rates = {}
    with (
        serve(process=True, certificate=certificate) as bucket,
        minio(home) as server,
        mock.patch.dict(os.environ, server.env()),
    ):
        for name, local in datasets(home.parent).items():
            roots = {GCS: f"gs://datasets/{local.name}", S3: server.new_bucket()}
            for path in filter(Path.is_file, local.rglob("*")):
                bucket.put(f"{roots[GCS]}/{path.relative_to(local)}", path.read_bytes())
                server.put(f"{roots[S3]}/{path.relative_to(local)}", path.read_bytes())
            best = best_of({store: partial(reading, root) for store, root in roots.items()}, ROUNDS)
            rates[name] = {store: one["rate"] for store, one in best.items()}
    what = "CPU time from S3 against Cloud Storage"
    targets = [at_most(f"{name}: {what}", rate[GCS] / rate[S3], 1.25) for name, rate in rates.items()]
    return {"rates": rates, "rounds": ROUNDS, "targets": targets}
