"""A unit's rows into shards, and its bad records into reject files."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from shardmill.build.converting.uploader import Uploader
from shardmill.catalog.folder import Folder
from shardmill.documents import File, digest, fresh_name
from shardmill.format.cuts import Cut
from shardmill.format.manifest import Shard
from shardmill.format.recipe import Recipe
from shardmill.format.statistics import Statistics
from shardmill.kernels import Bytes
from shardmill.rows.buffer import MEMORY_PER_CELL, MEMORY_PER_OUTPUT, MEMORY_PER_ROW, RowBuffer
from shardmill.rows.recycler import Recycler
from shardmill.rows.rows import Rows
from shardmill.schema.findings import FindingsCollector
from shardmill.shards.packed.codec import PackedCodec
from shardmill.shards.packed.counting import counted_columns
from shardmill.shards.packed.stream import BlockStream
from shardmill.shards.shard_format import ShardFormat
from shardmill.sources.records import Records
from shardmill.spec.spec import MiB
from shardmill.stats.collect import summarise, summarise_counted
from shardmill.transforms.dedup.key_files import UnitKeys
from shardmill.transforms.history.unit_events import UnitEvents
from shardmill.transforms.splits.assignment import sampled
from shardmill.transforms.vocabulary.dataset_vocabularies import CountingVocabularies

_WRITTEN_IN_PLACE = 64 * MiB
"""Only very long records come this large at one time. They skip the buffer, and are a shard at once."""
_SLACK = 1.2
"""Units are sized from samples, so one may run this far over before it is cut into more shards."""
_REJECTS_PER_FILE = 16 * MiB


class Workbench:
    """What all the units of a part share."""

    def __init__(self, folder: Folder, recipe: Recipe, uploader: Uploader) -> None:
        self.folder, self.recipe, self.uploader = folder, recipe, uploader
        self.columns = recipe.columns
        self.format = ShardFormat.of(recipe)
        self.vocabularies, self.keys = CountingVocabularies(folder, recipe), UnitKeys(folder)
        self.events = UnitEvents(folder, recipe)
        self.memory = max(int(recipe.output.shard_size * MEMORY_PER_OUTPUT * _SLACK), 16 * MiB)
        self.buffer = RowBuffer(tuple(column.type for column in self.columns), self.memory + 8 * MiB)
        codec, self.recycler = self.format.codec, Recycler()
        self.packer = codec if isinstance(codec, PackedCodec) and not recipe.output.shuffle else None
        """With this, rows are packed as they come, and skip the buffer."""


class UnitWriter:
    def __init__(self, bench: Workbench, cut: Cut, unit: int, *, summarises: bool) -> None:
        self._summarises = summarises and bench.recipe.statistics
        self._bench, self._file, output = bench, cut.table.file, bench.recipe.output
        self._limit = int(output.shard_size * (1 if cut.table.stream else _SLACK))
        self._splits = sorted(bench.recipe.splitting.splits)
        self._random = np.random.default_rng([output.seed, unit])
        self._sample_seed = int(digest(output.seed, self._file.uri), 16)
        self._marks: list[NDArray[np.int64]] = []
        """For the rows in the buffer: their sizes, their splits, and whether they are sampled."""
        self._streams: dict[tuple[int, bool], BlockStream] = {}
        """In place of the buffer: by split, and by whether it is of the sample."""
        self._size = self._rows = 0
        self._reject_lines = bytearray()
        bench.buffer.clear()
        self.shards: list[Shard] = []
        self.samples: list[Shard] = []
        self.statistics: list[Statistics] = []
        self.reject_files: list[File] = []
        self.rejects = 0

    def add_rejects(self, records: Records, collector: FindingsCollector) -> None:
        for record in np.flatnonzero(records.rejected).tolist() if records.faults.any() else ():
            self._reject_lines += collector.reject(records, record).dump() + b"\n"
        if len(self._reject_lines) > _REJECTS_PER_FILE:
            self._write_rejects()

    def add(self, records: Records) -> None:
        rows, good = records.stored_rows(self._bench.recipe), records.faults == 0
        share = self._bench.recipe.sample
        in_sample = sampled(records.offsets[good], share, self._sample_seed) if share else 0
        marks = np.empty((3, len(rows)), np.int64)
        marks[0], marks[1], marks[2] = self._bench.format.codec.sizes(rows), records.splits[good], in_sample
        if records.origin.size + rows.items.nbytes > _WRITTEN_IN_PLACE:
            self._empty_buffer()
            self._bench.buffer.release()
            self._write_shards(rows, marks)
        else:
            self._add_to_buffer(rows, marks)

    def finish(self) -> None:
        self._empty_buffer()
        self._write_rejects()

    def _add_to_buffer(self, rows: Rows, marks: NDArray[np.int64]) -> None:
        buffer = self._bench.buffer
        ends, first = np.cumsum(marks[0]), 0
        while first < len(rows):
            before = int(ends[first - 1]) if first else 0
            last = int(np.searchsorted(ends, before + self._limit - self._size, "right"))
            last = max(last, first + (not self._size))  # a row larger than a shard gets one to itself
            if last > first:
                self._hold(rows.take(slice(first, last)), marks[:, first:last])
                self._size, self._rows = self._size + int(ends[last - 1]) - before, self._rows + last - first
            cells_size = max(buffer.size, MEMORY_PER_CELL * len(rows.types) * self._rows)
            is_full = cells_size + MEMORY_PER_ROW * self._rows > self._bench.memory
            if last < len(rows) or is_full or any(stream.is_outgrown for stream in self._streams.values()):
                self._empty_buffer()
            first = max(first, last)

    def _hold(self, rows: Rows, marks: NDArray[np.int64]) -> None:
        bench, (sizes, splits, in_sample) = self._bench, marks
        if not bench.packer:
            bench.buffer.add(rows)
            self._marks.append(marks)
            return
        for index in range(len(self._splits)):
            chosen = np.flatnonzero(splits == index) if len(self._splits) > 1 else np.arange(len(rows))
            sample = chosen[in_sample[chosen] != 0] if bench.recipe.sample else chosen[:0]
            for key, own in (((index, False), chosen), ((index, True), sample)):
                if len(own) and key not in self._streams:
                    self._streams[key] = BlockStream(bench.packer, rows.types)
                if len(own):
                    self._streams[key].add(rows, own, sizes)

    def _empty_buffer(self) -> None:
        self._size = self._rows = 0
        if self._marks:
            marks, self._marks = np.ascontiguousarray(np.hstack(self._marks)), []
            self._write_shards(self._bench.buffer.rows, marks)
            self._bench.buffer.clear()
        if self._streams:
            self._write_streams()

    def _write_shards(self, rows: Rows, marks: NDArray[np.int64]) -> None:
        bench, (sizes, splits, in_sample) = self._bench, marks
        order = self._random.permutation(len(rows)) if bench.recipe.output.shuffle else np.arange(len(rows))
        bench.uploader.make_room(self._limit)  # so that at most two units' shards are in memory
        for index, split in enumerate(self._splits):
            chosen = order[splits[order] == index]
            for own, sample in ((chosen, False), (chosen[in_sample[chosen] != 0], True)):
                if len(own):
                    data = bench.format.codec.encode(rows, own, sizes)
                    self._store(data, len(own), int(sizes[own].sum()), split, sample=sample)
                    del data
            if self._summarises and len(chosen):
                self.statistics.append(summarise(bench.columns, rows, np.flatnonzero(splits == index), split))

    def _write_streams(self) -> None:
        bench, streams, self._streams = self._bench, self._streams, {}
        bench.uploader.make_room(self._limit)
        for (number, sample), stream in sorted(streams.items()):
            data, split = stream.finish(bench.recycler), self._splits[number]
            shard, index = self._store(data, stream.rows, stream.raw_size, split, sample=sample)
            if self._summarises and not sample:
                counted = counted_columns(shard, data, index, bench.columns)
                self.statistics.append(summarise_counted(bench.columns, counted, shard.rows, split))

    def _store(
        self, data: Bytes, rows: int, raw_size: int, split: str, *, sample: bool
    ) -> tuple[Shard, bytes]:
        """Start storing encoded rows. Gives their shard, and its index."""
        folder, source = self._bench.folder, self._file.id
        shard, files, index = self._bench.format.seal(
            data, rows, raw_size, name=fresh_name(source), split=split, sources={source: rows}, sample=sample
        )
        for path, content in files.items():
            self._bench.uploader.start(partial(folder.store.create, folder / path, content), len(content))
        (self.samples if sample else self.shards).append(shard)
        return shard, index

    def _write_rejects(self) -> None:
        if self._reject_lines:
            lines, self._reject_lines = bytes(self._reject_lines), bytearray()
            self.reject_files.append(self._bench.folder.add_file("rejects", self._file.id, lines, ".jsonl"))
            self.rejects += lines.count(b"\n")
