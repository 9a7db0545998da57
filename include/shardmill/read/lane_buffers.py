"""The rows that a worker's lanes have read, and have yet to give."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shardmill.errors import FormatError
from shardmill.format.manifest import Shard
from shardmill.read.decoded import Array, Decoded, compacted, joined_rows
from shardmill.read.lanes import Runs
from shardmill.read.packed_rows import Fetched, Piece
from shardmill.read.shard_reader import ShardReader
from shardmill.rows.recycler import Recycler
from shardmill.rows.rows import Rows
from shardmill.shards.packed.unpacking import Block, Unpacked
from shardmill.shards.shard_format import damaged


class LaneBuffers:
    """Holds rows by lane and by position.

    Numbers lie in one ring for each lane, all in one matrix. So a row is copied twice: shuffled into its
    ring, and out into its batch, with no Python for each lane and no new memory to touch. Text and lists
    vary in size, and wait in a queue for each lane.
    """

    def __init__(self, origins: Array, most_rows: int, unit: int) -> None:
        """Make room for lanes that start at `origins`, and hold up to `most_rows` each.

        A ring is whole runs of `unit` rows, so its end never cuts one.
        """
        self._origins, self._capacity = origins, -(-most_rows // unit) * unit
        self._rings: list[Array] = []
        self._memory: list[Recycler] = []
        self._queues: list[deque[tuple[int, Rows]]] = [deque() for _ in origins]

    def put(self, lane: int, position: int, rows: Decoded, order: Array) -> None:
        """Add the rows numbered in `order` to a lane, as those from a position on."""
        if not self._rings:
            size = len(self._origins) * self._capacity
            self._rings = [np.empty((size, grid.shape[1]), grid.dtype) for grid in rows.grids]
            self._memory = [Recycler() for _ in rows.grids]
        base, at = lane * self._capacity, (position - int(self._origins[lane])) % self._capacity
        before, after = order[: self._capacity - at], order[self._capacity - at :]
        for grid, ring in zip(rows.grids, self._rings, strict=True):
            # Any other mode copies through a buffer.
            grid.take(before, 0, ring[base + at : base + at + len(before)], "clip")
            if len(after):
                grid.take(after, 0, ring[base : base + len(after)], "clip")
        if rows.sliced is not None:
            self._queues[lane].append((position, compacted(rows.sliced.take(order))))

    def take(self, starts: Array, stops: Array, runs: Runs) -> Decoded:
        """Move every lane on from its start to its stop, and pick some runs of the rows that they pass."""
        lanes, offsets, size = runs
        places = ((starts - self._origins)[lanes] + offsets) % self._capacity + lanes * self._capacity
        places, grids = places.ravel() // size, []
        for ring, memory in zip(self._rings, self._memory, strict=True):
            whole_runs = ring.reshape(-1, size, ring.shape[1])
            out = memory.lend(len(places) * whole_runs[0].nbytes).view(ring.dtype)
            whole_runs.take(places, 0, out.reshape(-1, *whole_runs.shape[1:]), "clip")
            grids.append(out.reshape(-1, ring.shape[1]))
        if not any(self._queues):
            return Decoded(grids, None)
        firsts = np.cumsum(stops - starts) - (stops - starts)
        passed = self._passed(starts.tolist(), stops.tolist())
        return Decoded(grids, passed.take(runs.places(firsts)))

    def _passed(self, starts: list[int], stops: list[int]) -> Rows:
        """Take the text and lists up to each lane's stop out of its queue, and lay them end to end."""
        parts = []
        for queue, start, stop in zip(self._queues, starts, stops, strict=True):
            while queue and start < stop:
                position, rows = queue[0]
                parts.append(rows.take(slice(start - position, stop - position)))
                if (start := position + len(rows)) <= stop:
                    queue.popleft()
        return joined_rows(parts)


class _Part(NamedTuple):
    """The rows of one block that a lane gives, from a position on."""

    position: int
    shard: Shard
    block: Block
    rows: Array


class Passed(NamedTuple):
    """The rows of a stretch, before they are decoded."""

    room: Unpacked
    pieces: list[tuple[Shard, Piece]]


class PackedLanes:
    """Holds each lane's blocks as they are stored, and decodes a row once, straight into its batch."""

    def __init__(self, lanes: int, reader: ShardReader) -> None:
        self._queues: list[deque[_Part]] = [deque() for _ in range(lanes)]
        self._reader, self._memory = reader, Recycler()
        self._last_places: tuple[list[bytes], Array] | None = None

    def put(self, lane: int, position: int, fetched: Fetched, parts: Iterable[tuple[int, Array]]) -> None:
        """Add the blocks of a chunk to a lane, as the rows from a position on."""
        for first, order in parts:
            block, within = divmod(first - fetched.start, fetched.blocks[0].rows)
            rows = order + within if within else order
            self._queues[lane].append(_Part(position, fetched.shard, fetched.blocks[block], rows))
            position += len(order)

    def take(self, starts: Array, stops: Array, runs: Runs) -> Passed:
        """Move every lane on from its start to its stop, and pick some runs of the rows that they pass."""
        places, at = self._places(stops - starts, runs), 0
        pieces: list[tuple[Shard, Piece]] = []
        for queue, start, stop in zip(self._queues, starts.tolist(), stops.tolist(), strict=True):
            while start < stop:
                position, shard, block, rows = queue[0]
                if position + len(rows) <= stop:
                    queue.popleft()
                rows = rows[start - position : stop - position]
                pieces.append((shard, (block, rows, places[at : at + len(rows)])))
                start, at = start + len(rows), at + len(rows)
        return Passed(Unpacked(self._reader.unpacker, runs.total, self._memory.lend), pieces)

    def _places(self, passed: Array, runs: Runs) -> Array:
        """Say where in a stretch each row goes, given how many each lane passes. Most stretches are alike.

        A lane that is shared with another worker passes that one's rows too. They go to a spare place.
        """
        key = [np.asarray(one).tobytes() for one in (passed, *runs)]
        if not self._last_places or self._last_places[0] != key:
            places = np.full(passed.sum(), runs.total)
            places[runs.places(passed.cumsum() - passed)] = np.arange(runs.total)
            self._last_places = key, places
        return self._last_places[1]

    def decoded(self, passed: Passed) -> Decoded:
        """Decode what `take` gave. Any number of threads can."""
        for shard, piece in passed.pieces:
            try:
                passed.room.add(*piece)
            except FormatError as error:
                raise damaged(shard, error) from None
        return self._reader.finished(passed.room)
