"""One worker's batches, for every framework. `lanes` explains their order.

Steps are read a *stretch* at a time, so that the Python for each lane is spread over many rows. Planning a
stretch is arithmetic, and so runs ahead to say which chunks to fetch.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise, tee
from typing import Any, NamedTuple

import numpy as np

from shardmill.read.decoded import Decoded
from shardmill.read.lane_buffers import LaneBuffers, PackedLanes, Passed
from shardmill.read.lanes import Chunk, Chunks, Lanes, Shuffler
from shardmill.read.packed_rows import Kept, PackedColumns
from shardmill.read.random_access import NumberedRows
from shardmill.read.schedule import Schedule
from shardmill.read.shard_reader import ShardReader
from shardmill.storage import overlapped

_STRETCH_ROWS, _STRETCH_BYTES = 2**16, 2**22
"""The most in a stretch of more than one step. The bytes keep it in the processor's cache."""
_SLICED_FACTOR = 2
"""Text and lists cost some Python for each lane in each stretch, so they get this many times the bytes."""
_BLOCKS_FACTOR = 4
"""The same for packed blocks in their stored order, since one at each end of a stretch is read twice."""
_PACKED_STRETCH_ROWS, _PACKED_STRETCH_BYTES = 2**18, 2**26
"""For all workers' lanes of packed blocks, each of which costs a pass over its dictionaries in a stretch."""
_PACKED_WHOLE_BYTES = 2**28
"""A split of up to this many packed bytes is fetched at once, since lanes would fetch many blocks twice."""
_READ_WHOLE_BYTES = 2**26
"""A worker whose rows take no more memory than this reads them all at once, in a few large requests."""
_NUMBER_BYTES = 8
"""What each of those rows takes in the epoch's order."""
_SPARSE_FACTOR = 4
"""Rows that take this many times their stored size in memory are cached as they are stored."""
_FIRST_PART = 4
"""A stretch is begun once one part in this many of the last has been given."""


class Stretch(NamedTuple):
    """Some batches of one size, end to end."""

    rows: Decoded
    size: int


class Reader:
    """Reads one worker's batches."""

    def __init__(self, reader: ShardReader, schedule: Schedule) -> None:
        self.schedule, self._options = schedule, schedule.options
        self._rows, self._reader, self.arrays = NumberedRows(reader), reader, reader.arrays
        self._cached: Decoded | None = None
        self._fixes_short_step = False
        self.steps_at_once = 1
        """The most in a stretch."""
        if not schedule.epoch_steps:
            return
        shards = [piece.shard for piece in schedule.share.pieces]
        stored = sum(one.plain_bytes or one.bytes for one in shards) // sum(one.rows for one in shards) + 1
        row_bytes = self.arrays.row_bytes(stored)
        self._chunks = Chunks(reader.shards.manifest, schedule.share.pieces, self._options.shuffle_buffer)
        lanes = self._chunks.lanes if self._options.shuffles else schedule.workers
        self._lanes = Lanes(lanes, self._rows.count, schedule.batch, (schedule.worker, schedule.workers))
        self._strata = self._lanes.strata
        self._packed = self._reader.packed if self._chunks.stay_packed else None
        own_rows, cache = sum(map(len, self._strata)), self._options.cache
        self._whole = own_rows * (row_bytes + _NUMBER_BYTES) <= _READ_WHOLE_BYTES
        is_small = self._rows.count * self._chunks.row_bytes <= _PACKED_WHOLE_BYTES
        self._keeps_packed = is_small and not self._options.shuffle_buffer
        self.steps_at_once = max(self._stretch_rows(row_bytes) // self._lanes.rows_per_step, 1)
        if cache and self._options.shuffles and not self._packed and row_bytes < _SPARSE_FACTOR * stored:
            self._whole = True
        elif cache and not (self._whole and self._options.shuffles):
            self._reader.keep_bytes()

    def _stretch_rows(self, row_bytes: int) -> int:
        if self._packed and self._options.shuffles and not self._whole:
            most = min(_PACKED_STRETCH_ROWS, self._options.shuffle_buffer or _PACKED_STRETCH_ROWS)
            room = _PACKED_STRETCH_BYTES // (2 if self.arrays.sliced else 1)  # text is copied once more
            return min(most, room // row_bytes) // self.schedule.workers
        factor = _BLOCKS_FACTOR if self._reader.packed else _SLICED_FACTOR if self.arrays.sliced else 1
        return min(_STRETCH_ROWS, _STRETCH_BYTES * factor // row_bytes)

    def fix_short_step(self) -> None:
        """Give the short last step the same rows in every epoch, for a framework that divides each batch.

        It cuts that batch within a lane, so a worker that is an epoch ahead would repeat a neighbour's row.
        """
        if self.schedule.epoch_steps and self._options.shuffles:
            starts, stops = (self._lanes.positions(step).tolist() for step in (0, self.schedule.whole_steps))
            self._strata, self._fixes_short_step = list(map(range, starts, stops)), True

    def iterate(self, loop: int, first: int, threads: int = 1) -> Iterator[Any]:
        """Give the batches of a loop, from step `first`. Without `epochs`, a loop's number is its epoch.

        Nothing is read until a batch is asked for.
        """
        stretches = self.stretches(loop, first, threads)
        # The next stretch is made while the caller has this one. Reads and kernels release the GIL.
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(next, stretches, None)
            while stretch := coming.result():
                starts = range(0, len(stretch.rows), stretch.size)
                for start in starts:
                    # By now the caller has dropped the batches of the stretch before, so its memory is free.
                    if start == starts[len(starts) // _FIRST_PART]:
                        coming = thread.submit(next, stretches, None)
                    yield self.arrays.batch(stretch.rows.take(slice(start, start + stretch.size)))

    def stretches(self, loop: int, first: int, threads: int = 1) -> Iterator[Stretch]:
        """Give the rows of those batches, a stretch at a time."""
        steps, epochs = self.schedule.epoch_steps, self._options.epochs
        if not steps:
            return
        self._reader.shards.in_this_process()
        kept = self._reader.kept_blocks
        if kept is None and self._keeps_packed:
            kept = {}  # only for as long as this loop lasts
        for epoch in range(first // steps, epochs or 1):
            self._reader.shards.forget_uncopied()
            yield from self._epoch(epoch if epochs else loop, max(first - epoch * steps, 0), threads, kept)

    def _epoch(self, epoch: int, first: int, threads: int, kept: Kept | None) -> Iterator[Stretch]:
        whole, holds_back = self.schedule.whole_steps, self.schedule.holds_back
        start = min(first, whole - holds_back)
        last = [whole - 1, whole] if holds_back else range(whole, self.schedule.epoch_steps + 1)
        cuts = [range(*ends) for ends in pairwise(chain(range(start, last[0], self.steps_at_once), last))]
        for steps, stretch in zip(cuts, self._read(epoch, cuts, threads, kept), strict=True):
            if holds_back and steps.stop == whole:
                if first < whole:
                    yield Stretch(stretch.rows.take(slice(-1)), stretch.size - 1)
                yield Stretch(stretch.rows.take(slice(-1, None)), 1)
            else:
                yield stretch

    def _read(self, epoch: int, cuts: list[range], threads: int, kept: Kept | None) -> Iterator[Stretch]:
        if not self._options.shuffles:
            yield from (self._in_stored_order(steps, threads) for steps in cuts)
            return
        fixed = cuts[-1] if self._fixes_short_step and cuts[-1].start == self.schedule.whole_steps else None
        if shuffled := cuts[:-1] if fixed else cuts:
            shuffler = Shuffler(self._options.seed, epoch)
            if self._whole:
                yield from self._from_memory(shuffler, shuffled, threads)
            elif self._packed:
                yield from self._from_packed(self._packed, shuffler, shuffled, threads, kept)
            else:
                yield from self._from_chunks(shuffler, shuffled, threads)
        if fixed:
            rows = self._rows.take(self._lanes.runs(fixed).places(self._lanes.positions(fixed.start)))
            yield Stretch(rows, len(rows))

    def _in_stored_order(self, steps: range, threads: int) -> Stretch:
        batch, worker, workers = self.schedule.batch, self.schedule.worker, self.schedule.workers
        size = min(batch, self._rows.count - steps.start * batch)
        if workers == 1:
            rows = range(steps.start * batch, steps.start * batch + len(steps) * size)
            return Stretch(self._rows.read([rows], threads), size)
        own = np.arange(worker * size // workers, (worker + 1) * size // workers)
        firsts = np.array([step * batch for step in steps])
        return Stretch(self._rows.take((firsts[:, None] + own).ravel()), len(own))

    def _from_memory(self, shuffler: Shuffler, cuts: list[range], threads: int) -> Iterator[Stretch]:
        """Read all the worker's rows, in the stored order, and pick each stretch out of them."""
        lanes = self._lanes
        rows = self._cached or self._rows.read(self._strata, threads)
        self._cached = rows if self._options.cache else None
        starts, lengths = lanes.positions(0), np.array(list(map(len, self._strata)))
        by_start, shifts = starts.argsort(), np.empty_like(starts)
        shifts[by_start] = np.cumsum(lengths[by_start]) - lengths[by_start] - starts[by_start]
        order = np.empty(len(rows), np.int64)
        for stratum, shift in zip(self._strata, shifts.tolist(), strict=True):
            for chunk in self._chunks.shuffled(stratum, shuffler, stratum.start):
                order[chunk.at + shift : chunk.end + shift] = shuffler.rows_of(chunk) + (chunk.number + shift)
        for steps in cuts:
            picked = rows.take(order[lanes.runs(steps).places(lanes.positions(steps.start) + shifts)])
            yield Stretch(picked, len(picked) // len(steps))

    def _from_chunks(self, shuffler: Shuffler, cuts: list[range], threads: int) -> Iterator[Stretch]:
        """Read each lane's chunks as it comes to them."""
        lanes = self._lanes
        plans, ahead = tee(self._plans(shuffler, cuts))
        fetched = self._reader.spans((chunk[:3] for plan in ahead for _, chunk in plan), threads)
        capacity = min(
            max(self._chunks.sizes) + lanes.most_given(self.steps_at_once), max(map(len, self._strata))
        )
        buffers = LaneBuffers(lanes.positions(0), capacity, lanes.unit)
        for steps, plan in zip(cuts, plans, strict=True):
            for lane, chunk in plan:
                buffers.put(lane, chunk.at, next(fetched), shuffler.rows_of(chunk))
            rows = buffers.take(lanes.positions(steps.start), lanes.positions(steps.stop), lanes.runs(steps))
            yield Stretch(rows, len(rows) // len(steps))

    def _from_packed(
        self, packed: PackedColumns, shuffler: Shuffler, cuts: list[range], threads: int, kept: Kept | None
    ) -> Iterator[Stretch]:
        """Hold each lane's chunks as they are stored, and decode each stretch out of them."""
        lanes, at_once = self._lanes, self._reader.requests_at_once if kept is None else 1
        if kept is not None and not kept:
            packed.keep(list(self._rows.spans(self._strata)), kept)
        plans, ahead = tee(self._plans(shuffler, cuts))
        spans = (chunk[:3] for plan in ahead for _, chunk in plan)
        fetched = overlapped(partial(packed.fetch, kept=kept), spans, at_once)
        buffers = PackedLanes(len(self._strata), self._reader)

        def passed(steps: range, plan: list[tuple[int, Chunk]]) -> Passed:
            for lane, chunk in plan:
                buffers.put(lane, chunk.at, next(fetched), shuffler.parts_of(chunk))
            return buffers.take(lanes.positions(steps.start), lanes.positions(steps.stop), lanes.runs(steps))

        for steps, rows in zip(
            cuts, overlapped(buffers.decoded, map(passed, cuts, plans), threads), strict=True
        ):
            yield Stretch(rows, len(rows) // len(steps))

    def _plans(self, shuffler: Shuffler, cuts: list[range]) -> Iterator[list[tuple[int, Chunk]]]:
        """Say for each stretch which chunks the lanes come to."""
        reached = self._lanes.positions(cuts[0].start)
        coming = [
            self._chunks.shuffled(stratum, shuffler, position)
            for stratum, position in zip(self._strata, reached.tolist(), strict=True)
        ]
        for steps in cuts:
            goals, plan = self._lanes.positions(steps.stop), []
            for lane in np.flatnonzero(reached < goals).tolist():
                while reached[lane] < goals[lane]:
                    plan.append((lane, chunk := next(coming[lane])))
                    reached[lane] = chunk.end
            yield plan
