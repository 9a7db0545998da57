"""What a dataset with `fold_history` costs as it takes an upload every five minutes, for up to a year.

The history is simulated. One upload is really converted, and lends its record, its shards and its build's
papers to the others. Their manifests are folded by the real code. Maintenance is daily, with gc's grace of a
day, and leaves shards that are listed but hold nothing. What is measured is real, in a process of its own.
"""

import multiprocessing
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np

import shardmill
from benchmarks.targets import at_most
from shardmill.build.sense import sense
from shardmill.catalog import folding, versions
from shardmill.catalog.folder import Folder
from shardmill.documents import digest, fresh_name
from shardmill.errors import UsageError
from shardmill.format.manifest import Expiry, Shard
from shardmill.format.sources import Source, source_id
from shardmill.schema.specs import parse_spec
from shardmill.spec.spec import Output
from shardmill.web.dataset_view import Choice, dataset_view
from shardmill.web.render import render
from shardmill.web.status import status
from tests.support.bucket import serve
from tests.support.commands import command

A_DAY, ROWS, REPEATS = 288, 1000, 3
SIZES = (100, 10_000, 365 * A_DAY)
UPLOADS, DATASET = "gs://uploads/trips", "gs://datasets/trips"
SPEC = {
    "source": f"{UPLOADS}/*.csv",
    "destination": DATASET,
    "splits": {"train": 0.9, "eval": 0.1},
    "output": {"layout": "blocks"},
    "fold_history": True,
}
ACTS = {
    "one more upload": lambda uri: command("convert", uri, "--to", DATASET),
    "load": lambda _: shardmill.load(DATASET),
    "show": lambda _: command("show", DATASET),
    "the page": lambda _: render(
        "dataset.html",
        name="trips",
        root=None,
        entry=None,
        front_end="cli",
        may_undo=False,
        status=status(Folder(DATASET)),
        sample=UsageError("The page fetches this later."),
        points=UsageError("The page fetches this later."),
        shown_version=None,
        **dataset_view(Folder(DATASET), Choice()),
    ),
    "an idle poll": lambda _: sense(parse_spec(SPEC)),
}


def _cpu_ms(env: dict[str, str], act: str, upload: str | None) -> float:
    os.environ.update(env)
    began = time.process_time()
    ACTS[act](upload)
    return 1000 * (time.process_time() - began)


def _csv(seed: int) -> bytes:
    rows = np.random.default_rng(seed).integers(0, 5000, (ROWS, 4)).tolist()
    return (
        "trip,km,fare,city\n" + "".join(f"{a},{b / 100},{c / 10},city {d % 40}\n" for a, b, c, d in rows)
    ).encode()


class History:
    """A dataset in the bucket, which can be moved on by simulated uploads and by real ones."""

    def __init__(self, bucket, process) -> None:
        self.bucket, self.process, self.numbers = bucket, process, count()
        self.folder = Folder(DATASET)
        shardmill.convert(self._upload(), spec=SPEC)
        self.model = self.manifest = versions.resolve(self.folder)
        kinds = ("builds/", "receipts/", "leases/", "statistics/")
        self.papers = {
            path: bucket.get(self.folder / path) for kind in kinds for path in self.folder.list(kind)
        }

    def _upload(self) -> str:
        number = next(self.numbers)
        self.bucket.put(uri := f"{UPLOADS}/{number:06d}.csv", _csv(number))
        return uri

    def _source(self, version: int) -> Source:
        (model,), number = self.model.sources, next(self.numbers)
        uri, crc32c = f"{UPLOADS}/{number:06d}.csv", int(digest(number)[:8], 16)
        generation = self.bucket.synthesize(uri, b"", b"0", model.bytes, crc32c)
        return model.but(
            uri=uri, generation=generation, key=source_id(uri, generation), crc32c=crc32c, added_in=version
        )

    def _shards(self, source: Source) -> list[Shard]:
        return [
            one.but(
                path=f"shards/{fresh_name(source.key)}-{one.split}-{one.crc32c:08x}.tfrecord",
                sources={source.key: one.rows},
            )
            for one in self.model.shards
        ]

    def _commit(self, **changes) -> None:
        new = self.manifest.but(**{"version": self.manifest.version + 1} | changes)
        self.manifest = folding.as_stored(self.folder, new, self.manifest, lambda: "0" * 16)
        for path in (versions.version_path(new.version), versions.LATEST):
            self.bucket.put(self.folder / path, self.manifest.sealed())

    def skip(self, uploads: int) -> None:
        """Add uploads whose versions have expired."""
        first = self.manifest.version + 1
        sources = [self._source(version) for version in range(first, first + uploads)]
        shards = (*self.manifest.shards, *(shard for source in sources for shard in self._shards(source)))
        for version in range(1, first + uploads):
            self.bucket.put(self.folder / versions.version_path(version), versions.TOMBSTONE)
        self._commit(
            version=first + uploads,
            sources=(*self.manifest.read_sources(), *sources),
            shards=self._merged(shards),
            expiry=Expiry(below=first + uploads),
        )

    def add(self, uploads: int) -> None:
        for _ in range(uploads):
            source = self._source(self.manifest.version + 1)
            for path, data in self.papers.items():
                path = path.replace(self.model.build, digest(source.key))
                self.bucket.put(self.folder / path.replace(self.model.sources[0].key, source.key), data)
            sources = self.manifest.source_list.extended([source])
            self._commit(
                operation="convert", sources=sources, shards=(*self.manifest.shards, *self._shards(source))
            )

    def compact(self) -> None:
        self._commit(operation="compact", shards=self._merged(self.manifest.shards))

    def _merged(self, shards) -> tuple[Shard, ...]:
        """Merge the shards under half the full size, which is what daily compaction comes to."""
        half, merged = (
            Output().shard_size // 2,
            [shard for shard in shards if shard.bytes >= Output().shard_size // 2],
        )
        for model in self.model.shards:
            small = [shard for shard in shards if shard.split == model.split and shard.bytes < half]
            while small:
                taken = int(np.searchsorted(np.cumsum([shard.bytes for shard in small]), half)) + 1
                group, small = small[:taken], small[taken:]
                sources = {key: rows for shard in group for key, rows in shard.sources.items()}
                size, origins = sum(shard.bytes for shard in group), self.model.statistics
                merged.append(
                    model.but(bytes=size, rows=sum(sources.values()), sources=sources, origins=origins)
                )
        return tuple(merged)

    def cost(self, act: str, repeats: int) -> dict:
        """The least CPU time of some runs, and the requests and bytes of the last."""
        times = []
        for _ in range(repeats):
            upload = self._upload() if act == "one more upload" else None
            self.bucket.forget_requests()
            times.append(self.process.submit(_cpu_ms, self.bucket.env(), act, upload).result())
        requests = [request for request in self.bucket.requests() if request.uri != f"{UPLOADS}/"]
        self.manifest = versions.resolve(self.folder)
        return {
            "cpu_ms": min(times),
            "requests": len(requests),
            "kb": sum(r.bytes + r.sent for r in requests) / 1e3,
        }

    def measure(self) -> dict:
        costs = {act: self.cost(act, 1 if act == "an idle poll" else REPEATS) for act in ACTS}
        stored = Counter()
        for uri in self.bucket.uris(f"{DATASET}/"):
            stored[uri.split("/")[4]] += len(self.bucket.objects[uri].data)
        shards = sum(len(shard.dump()) for shard in self.manifest.shards)
        return {
            "costs": costs,
            "manifest_kb": (stored["latest.json"] - shards) / 1e3,
            "shards_kb": shards / 1e3,
            "side_files_mb": stored["sources"] / 1e6,
            "bookkeeping_mb": (stored.total() - stored["shards"]) / 1e6,
        }


def _young(uploads: int, process) -> dict:
    """Measure a dataset of under a day, with maintenance just done and with none yet."""
    figures = {}
    for when in ("after", "before"):
        with serve() as bucket:
            history = History(bucket, process)
            history.add(uploads - 1 - REPEATS)  # so that the measured uploads do not fold it yet
            if when == "after":
                history.compact()
            figures[when] = history.measure()
    return figures


def _old(uploads: int, process) -> dict:
    """Measure just after the day's maintenance, and a day later, just before the next."""
    with serve() as bucket:
        history = History(bucket, process)
        history.skip(uploads - 1 - A_DAY)
        history.add(A_DAY)
        history.compact()
        after = history.measure()
        history.add(A_DAY)
        before = history.measure()
        history.add(folding.MOST_UNFOLDED - len(history.manifest.source_list.recent))
        return {"after": after, "before": before, "folding": history.cost("one more upload", 1)}


def run(_scratch: Path, sizes: tuple[int, ...] = SIZES) -> dict:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        points = {str(size): (_old if size > sizes[0] else _young)(size, process) for size in sizes}
    few, many, *_ = points.values()

    def growth(act: str) -> float:
        pairs = ((few[when]["costs"][act], many[when]["costs"][act]) for when in ("after", "before"))
        return max(late[unit] / early[unit] for early, late in pairs for unit in early)

    acts = [act for act in ACTS if act != "an idle poll"]
    targets = [
        at_most(f"{act}: {sizes[1]:,} against {sizes[0]}, in the worst unit", growth(act), 3) for act in acts
    ]
    largest = max(many[when]["manifest_kb"] for when in ("after", "before"))
    targets.append(at_most(f"kB of the manifest at {sizes[1]:,}, without its shards", largest, 200))
    return {"points": points, "targets": targets}
