"""The order that `global_batch_size` selects. It follows from the manifest, the seed and the step alone.

A checkpoint holds only a step, so nothing here may ever change what it computes.

Shards are cut into *chunks*, and the chunks of all shards, in the manifest's order, into as many *strata*
as there are lanes. Each epoch cuts the strata at other places, and lays them end to end as a *tape*. The
strata, the shards in each, the chunks in those and the rows of every chunk are all in a new order.

    shards   |aaaaaaaaaaaaaaaa|bbbbbbbbbbbbbbbb|cccccccccccccccc|dddddddddddddddd|
    tape     |bbbbbbbb|dddddddd|aaaaaaaa|cccccccc|aaaaaaaa|dddddddd|bbbbbbbb|cccccccc|
    lanes    |0 --->  |1 --->  |2 --->  |3 --->  |4 --->  |5 --->  |6 --->  |7 --->  |
    a batch  |bb|dd|aa|cc|aa|dd|bb|cc|

A *lane* is a stretch of the tape, and fills the same few places of every batch. So a batch draws evenly
from the whole dataset, a reader holds about one chunk for each lane, and a worker, which takes a run of the
batch, reads only its own lanes. Where a batch has fewer places than there are lanes, these take turns.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import blake2s
from typing import NamedTuple

import numpy as np

from shardmill.documents.base import digest
from shardmill.documents.manifest import Manifest, Shard
from shardmill.shards.compression import compressor_named
from shardmill.shards.index import mark_rows
from shardmill.training.decoded import Array
from shardmill.training.shares import Piece

_MOST_LANES, _FEWEST_LANES = 256, 8
"""With 256, each of 100 equal classes that lie one after another has two or three lanes at any time."""
_CHUNK_BYTES = 2**19
"""Enough to hide the cost of a request and of the Python around it. A small dataset has smaller chunks."""
_MOST_BYTES = 2**28
"""The most that one chunk for each lane takes in all. Large blocks or rows mean fewer lanes."""
_CELL_BYTES = 4
"""A cell takes at least this much memory in a reader, even if it is missing and takes none in its shard."""
_CYCLES_KEPT = 16
"""Nearly all chunks have one of a few lengths. The others are the last of their shards."""


class Chunk(NamedTuple):
    """Consecutive rows of a shard, counting only those of wanted sources."""

    shard: Shard
    start: int
    stop: int
    at: int
    """Where on the tape they start."""

    @property
    def end(self) -> int:
        """Where on the tape they end."""
        return self.at + self.stop - self.start


class Chunks:
    """How some whole shards are cut. Chunks are numbered through all of them, and need no table."""

    def __init__(self, manifest: Manifest, pieces: Sequence[Piece]) -> None:
        self.shards = [piece.shard for piece in pieces]
        self.seekable = not compressor_named(manifest.compression).changes_bytes
        rows = np.array([piece.rows for piece in pieces], np.int64)
        stored = np.array([-(-(shard.plain_bytes or shard.bytes) // shard.rows) for shard in self.shards])
        row_bytes = np.maximum(stored, _CELL_BYTES * len(manifest.columns))
        total, self.rows = int(rows @ row_bytes), int(rows.sum())
        self.row_bytes = total // self.rows
        least = np.array([mark_rows(manifest, shard) for shard in self.shards])
        wanted = min(_CHUNK_BYTES, total // _MOST_LANES)
        self.sizes = np.minimum(np.maximum(wanted // (least * row_bytes), 1) * least, rows)
        """The rows in each shard's chunks, of which the last may have fewer."""
        self.first_rows = np.cumsum([0, *rows])
        self.first_chunks = np.cumsum([0, *-(-rows // self.sizes)])
        usual = sum(map(int.__mul__, (self.sizes * row_bytes).tolist(), rows.tolist())) // self.rows
        self.lanes = _MOST_LANES
        while self.lanes > _FEWEST_LANES and min(total, self.lanes * usual) > _MOST_BYTES:
            self.lanes //= 2

    def nearest(self, rows: Array) -> Array:
        """Find the chunk whose start is nearest to each of these rows."""
        shards = self.first_rows.searchsorted(rows, "right") - 1
        within = (rows - self.first_rows[shards] + self.sizes[shards] // 2) // self.sizes[shards]
        return np.asarray((self.first_chunks[shards] + within) % self.first_chunks[-1])


class Tape:
    """One epoch's order of all rows. Its table has an entry for each *run*: a shard's part of a stratum."""

    def __init__(self, chunks: Chunks, seed: int, epoch: int) -> None:
        self._chunks, self._key = chunks, int(digest(seed, epoch), 16)
        random = np.random.PCG64(self._key)
        shift = int(random.random_raw()) % chunks.rows
        even = (shift + np.arange(chunks.lanes) * chunks.rows // chunks.lanes) % chunks.rows
        strata = np.unique(chunks.nearest(even))  # their first chunks; the last goes round to the first
        bounds = np.union1d(strata, chunks.first_chunks)
        stratum = strata.searchsorted(bounds[:-1], "right") - 1
        order = np.lexsort((random.random_raw(len(stratum)), random.random_raw(len(strata))[stratum]))
        self._shards = chunks.first_chunks.searchsorted(bounds[:-1][order], "right") - 1
        sizes, base = chunks.sizes[self._shards], chunks.first_chunks[self._shards]
        self._starts = (bounds[:-1][order] - base) * sizes
        self._stops = np.minimum((bounds[1:][order] - base) * sizes, np.diff(chunks.first_rows)[self._shards])
        self._ends = np.cumsum(self._stops - self._starts)

    def chunks_from(self, position: int) -> Iterator[Chunk]:
        """Give the chunk that holds a position of the tape, and all that follow it."""
        for run in range(self._ends.searchsorted(position, "right"), len(self._ends)):
            owner, start, stop = int(self._shards[run]), int(self._starts[run]), int(self._stops[run])
            size, at = int(self._chunks.sizes[owner]), int(self._ends[run]) - (stop - start)
            count = -(-(stop - start) // size)
            order = self._shuffled(at, count).tolist() if count > 1 else [0]
            if not self._chunks.seekable:  # it can only be read forwards, so only the start is drawn
                order = [*range(order[0], count), *range(order[0])]
            for number in order:
                first = start + number * size
                chunk = Chunk(self._chunks.shards[owner], first, min(first + size, stop), at)
                at = chunk.end
                if at > position:
                    yield chunk

    def rows_of(self, chunk: Chunk) -> Array:
        """Give the order in which a chunk's rows lie on the tape."""
        return self._shuffled(chunk.at, chunk.stop - chunk.start)

    def _shuffled(self, position: int, count: int) -> Array:
        """Shuffle the numbers below `count`, for something that starts at this position of the tape.

        Shuffling anew for each chunk would take a tenth of a reader's time. So an epoch has one random
        cycle of each length, and every use of it starts at a random place.
        """
        start = int.from_bytes(blake2s(b"%d %d" % (self._key, position)).digest()[:8]) % count
        return _cycle(self._key, count)[start : start + count]


@lru_cache(_CYCLES_KEPT)
def _cycle(key: int, count: int) -> Array:
    """Give the numbers below `count` in a random order, and then again.

    It sorts a generator's raw output, since that is the only stream that NumPy keeps in every release.
    """
    return np.tile(np.random.PCG64([key, count]).random_raw(count).argsort(kind="stable"), 2)


class Runs(NamedTuple):
    """Some batches, as runs of rows from lanes. The arrays broadcast to a line for each batch."""

    lanes: Array
    offsets: Array
    """How far on each run is from where its lane was before the first of these steps."""
    rows: int
    """How many rows each run has."""


class Lanes:
    """The lanes that fill one worker's run of each batch, and how far each has come at any step."""

    def __init__(self, lanes: int, rows: int, batch: int, shard: tuple[int, int]) -> None:
        self._turns, columns = max(lanes // batch, 1), min(lanes, batch)
        self._whole_steps, left = divmod(rows, batch)
        # A column is the places of a batch that one lane fills, or that several fill in turn.
        edges = np.arange(columns + 1) * batch // columns
        last_edges = edges * left // batch  # of the epoch's short batch
        index, workers = shard
        places = np.arange(index * batch // workers, (index + 1) * batch // workers)
        column = edges.searchsorted(places, "right") - 1
        first = int(column[0])
        self._own = slice(first * self._turns, (int(column[-1]) + 1) * self._turns)
        self._lane_of, self._within = (column - first) * self._turns, places - edges[column]
        in_last = (places + 1) * left // batch > places * left // batch
        self._last_lanes = self._lane_of[in_last] + self._whole_steps % self._turns
        self._last_within = (places * left // batch - last_edges[column])[in_last]
        self._widths = np.repeat(np.diff(edges), self._turns)
        self._turn_of = np.tile(np.arange(self._turns), columns)
        has_last = self._turn_of == self._whole_steps % self._turns
        self._last_widths = np.repeat(np.diff(last_edges), self._turns) * has_last
        lengths = self._given(self._whole_steps + 1)
        self._starts = np.cumsum(lengths) - lengths
        self.rows_per_step = int(self._widths[self._own].sum()) // self._turns
        """More than the worker's own rows if it shares a lane with its neighbour."""
        self.unit = int(np.gcd.reduce([*edges, len(places)]))
        """A whole batch is made of runs of this many rows, each of which lies together in its lane."""

    def positions(self, step: int) -> Array:
        """Say where on the tape each of the worker's lanes is before a step of the epoch."""
        return np.asarray((self._starts + self._given(step))[self._own])

    def most_given(self, steps: int) -> int:
        """Give the most rows that any lane gives in this many steps."""
        return int(self._widths.max()) * -(-min(steps, self._whole_steps + 1) // self._turns)

    def runs(self, start: int, steps: Array) -> Runs:
        """Say where the worker's batches of some steps come from. Ask for an epoch's short step alone."""
        if start == self._whole_steps:
            return Runs(self._last_lanes, np.tile(self._last_within, (len(steps), 1)), 1)
        since = steps[:, None] - start
        lanes, within = self._lane_of[:: self.unit], self._within[:: self.unit]
        if self._turns == 1:
            return Runs(lanes, since * self._widths[self._own][lanes] + within, self.unit)
        return Runs(lanes + steps[:, None] % self._turns, since // self._turns, 1)

    def _given(self, step: int) -> Array:
        """Count the rows that every lane has given before a step."""
        turns = (min(step, self._whole_steps) - self._turn_of + self._turns - 1) // self._turns
        return np.asarray(turns * self._widths + self._last_widths * (step > self._whole_steps))
