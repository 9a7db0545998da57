"""What workers would leave in the bucket after converting a synthetic source, without converting it.

One unit is really converted, and lends its findings, statistics and shard sizes to all the others. Every
range has its true start and count of records. Its checksum is random, except that the last range's makes
them all combine to the object's. Shards and receipts are listed but empty, since no later step reads them.
"""

from dataclasses import dataclass
from functools import cache

import google_crc32c
import numpy as np

from shardmill.build.convert import convert
from shardmill.catalog.builds import Build
from shardmill.documents import File, digest, fresh_name
from shardmill.format.cuts import Cut
from shardmill.format.parts import Part
from shardmill.format.receipts import Report, Span, TaskReport, UnitOutput
from shardmill.format.statistics import Statistics
from shardmill.rounds.parts import deal
from shardmill.shards.tfrecord.crc import combine
from shardmill.stats.merge import merge


@dataclass(frozen=True)
class Synthetic:
    """A header, then the same rows over and over."""

    header: bytes
    rows: bytes
    repeats: int

    def upload(self, bucket, uri: str) -> None:
        crcs = np.array([google_crc32c.value(self.header)] + [google_crc32c.value(self.rows)] * self.repeats)
        sizes = np.array([len(self.header)] + [len(self.rows)] * self.repeats)
        bucket.synthesize(uri, self.header, self.rows, self.repeats, combine(crcs, sizes))

    def spans(self, cut: Cut) -> np.ndarray:
        """One row per range, with a `Span`'s fields."""
        table = cut.table
        lines = np.append(0, np.flatnonzero(np.frombuffer(self.rows, np.uint8) == ord("\n")) + 1)
        bounds = np.minimum(np.arange(cut.ranges + 1) * cut.range_size, table.end - table.begin)
        repeat, inside = np.divmod(bounds, len(self.rows))
        line = np.searchsorted(lines, inside)
        starts = table.begin + repeat * len(self.rows) + lines[line]
        records = np.diff(repeat * (len(lines) - 1) + line)
        crcs = np.random.default_rng(0).integers(0, 2**32, cut.ranges)
        whole = combine(np.append(table.head_crc32c, crcs), np.diff(starts, prepend=0))
        crcs[-1] ^= whole ^ table.file.crc32c
        zeros = np.zeros_like(records)
        return np.column_stack([starts[:-1], starts[1:], crcs, records, records, zeros, zeros])


def simulate_workers(bucket, build: Build, source: Synthetic) -> None:
    (cut,), folder, parts = build.plan.cuts, build.folder, deal(build.plan, build.plan.recipe)
    model, spans, key = _real_task(build, parts[0]), source.spans(cut), cut.table.file.id
    of_unit = folder.read_document(model.statistics, Statistics)

    @cache
    def statistics(units: int) -> bytes:
        return merge([of_unit] * units).dump()

    for part in parts:
        outputs = [
            _output(model.outputs[0], key, unit, spans[cut.ranges_of(unit)]) for unit in part.tasks[0].units
        ]
        for output in outputs:
            bucket.put(folder / output.receipt, b"")
            for file in output.files():
                bucket.synthesize(folder / file.path, b"", b"\0", file.bytes, file.crc32c)
        data = statistics(len(outputs))
        crc32c = google_crc32c.value(data)
        file = File(path=f"statistics/{fresh_name(key)}-{crc32c:08x}.json", bytes=len(data), crc32c=crc32c)
        bucket.put(folder / file.path, data)
        report = Report(tasks=(TaskReport(source=key, outputs=tuple(outputs), statistics=file),))
        bucket.put(folder / build.report_path(part.digest()), report.dump())


def _real_task(build: Build, part: Part) -> TaskReport:
    first = part.but(tasks=(part.tasks[0].but(units=(0,)),))
    convert(build, first, lambda _units, _bytes: None)
    return build.folder.get(build.report_path(first.digest()), Report).tasks[0]


def _output(model: UnitOutput, source: str, unit: int, rows: np.ndarray) -> UnitOutput:
    spans = tuple(span for span in map(Span._make, rows.tolist()) if span.records)
    counts = [shard.rows for shard in model.shards]
    counts[counts.index(max(counts))] += sum(span.records for span in spans) - sum(counts)
    shards = tuple(
        shard.but(
            path=f"shards/{fresh_name(source)}-{shard.split}-{shard.crc32c:08x}.tfrecord",
            rows=count,
            sources={source: count},
            index=shard.index and shard.index.but(path=f"indexes/{fresh_name(source)}-{0:08x}.idx"),
        )
        for shard, count in zip(model.shards, counts, strict=True)
    )
    return model.but(unit=unit, receipt=f"receipts/{source}-{digest(unit)}.json", spans=spans, shards=shards)
