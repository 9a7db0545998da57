"""The order of shuffled rows. It follows from the manifest, the batch size, the seed and the step alone.

A checkpoint holds only a step, so a change to what this computes needs a new `ORDER` in `loops`.

A *lane* fills the same few places of every batch, from its own *stratum*: a range of the split's rows, which
is the same in every epoch. A worker takes a run of the batch, and so reads only its own lanes, and keeps its
rows. Neighbouring lanes have strata that lie far apart, so any run of lanes covers the whole split.

    the split   |aaaaaaaa|bbbbbbbb|cccccccc|dddddddd|eeeeeeee|ffffffff|gggggggg|hhhhhhhh|
    lanes       |0       |5       |2       |7       |4       |1       |6       |3       |
    a batch     |aa|ff|cc|hh|ee|bb|gg|dd|

Shards are cut into *chunks*. In each epoch a lane takes its shards, their chunks and each chunk's rows in a
new order, so a reader holds about one chunk for each lane. Where a batch has fewer places than there are
lanes, these take turns.

A lane holds packed blocks as they are stored, and so has room for a longer chunk. It takes that chunk's
blocks in a new order, and shuffles each a *window* at a time, so that the next few rows lie in few bytes.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import blake2s
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from shardmill.format.manifest import Manifest, Shard
from shardmill.read.decoded import Array
from shardmill.read.shares import Piece
from shardmill.rows.types import element_of
from shardmill.shards.index import mark_rows
from shardmill.shards.layouts import LAYOUTS
from shardmill.shards.seeking import is_seekable

_MOST_LANES, _FEWEST_LANES = 256, 8
"""With 256, each of 100 equal classes that lie one after another has two or three lanes at any time."""
_LANE_ROWS = 8
"""The fewest rows in a lane, or a small split would have too few orders."""
_LEAST_CHUNK_BYTES, _MOST_CHUNK_BYTES = 2**16, 2**18
"""Larger chunks hide more of the cost of a request and of the Python around it, and take more memory."""
_MOST_PACKED_BYTES, _MOST_PACKED_ROWS = 2**19, 2**16
"""The same for a chunk of packed blocks, as it is stored."""
_WINDOW_BYTES, _WINDOW_ROWS = 2**18, 2**12
"""The most in a window, once it is decoded."""
_CHUNKS_PER_LANE = 4
"""Between those sizes, a reader holds one part in this many of the split."""
_MOST_BYTES = 2**27
"""The most that one chunk for each lane takes in all. Large blocks or rows mean fewer lanes."""
_MOST_BYTES_PACKED = 2**28
"""The same for packed blocks. Every lane has room for a large one, or sorted rows would mix less well."""
_TEXT_CELL_BYTES = 16
"""The memory that a cell of short text takes."""
_CYCLES_KEPT = 16
"""Nearly all chunks have one of a few lengths. The others are at the ends of shards and strata."""
_GOLDEN_STEP = 0x9E3779B97F4A7C15
"""2^64 over the golden ratio. Any run of its multiples is spread evenly, and in step with no period."""


class Chunk(NamedTuple):
    """Consecutive rows of a shard, counting only those of wanted sources."""

    shard: Shard
    start: int
    stop: int
    number: int
    """The number of its first row in the split."""
    at: int
    """The position at which its lane comes to it."""
    window: int
    """The rows in a window. With 0 it has none, and is shuffled whole."""

    @property
    def end(self) -> int:
        """The position at which its lane has given all its rows."""
        return self.at + self.stop - self.start


class Chunks:
    """How some whole shards are cut, and how many lanes read them."""

    def __init__(self, manifest: Manifest, pieces: Sequence[Piece], shuffle_buffer: int | None) -> None:
        self._shards = shards = [piece.shard for piece in pieces]
        self._seekable = [is_seekable(manifest, shard) for shard in shards]
        self._first_rows = [0, *accumulate(piece.rows for piece in pieces)]
        rows = self._first_rows[-1]
        # A cell takes memory in a reader even if it is missing, and so takes none in its shard.
        cells = sum(element_of(column.type).raw_size or _TEXT_CELL_BYTES for column in manifest.columns)
        row_bytes = [max((shard.plain_bytes or shard.bytes) // shard.rows, cells) for shard in shards]
        self.stay_packed = all(piece.shard.block_rows and piece.rows == piece.shard.rows for piece in pieces)
        """Whether lanes hold packed blocks. They do not if those have rows of unwanted sources too."""
        self._windows = [_window_rows(size) if self.stay_packed else 0 for size in row_bytes]
        if self.stay_packed:
            row_bytes = [shard.bytes // shard.rows + 1 for shard in shards]
        total = sum(piece.rows * size for piece, size in zip(pieces, row_bytes, strict=True))
        self.row_bytes = total // rows

        record_rows = manifest.block_rows if LAYOUTS[manifest.layout].in_blocks else 1
        records = [shard.block_rows or record_rows for shard in shards]
        least = max(min(max(records), rows // len(shards)) * self.row_bytes, _LEAST_CHUNK_BYTES)
        usual_room = _MOST_BYTES_PACKED if self.stay_packed else _MOST_BYTES
        room = shuffle_buffer * self.row_bytes if shuffle_buffer else usual_room
        is_large = total > max(room, _MOST_LANES * _LEAST_CHUNK_BYTES)
        most = [_MOST_LANES, rows // _LANE_ROWS, room // least if is_large else _MOST_LANES]
        if manifest.shuffles and sum(self._seekable) < len(shards) / 2 and is_large:
            most.append(max(len(shards) // 2, 32))  # starting within such a shard means unpacking it
        self.lanes = max(min(most), _FEWEST_LANES)

        largest = (
            min(_MOST_PACKED_BYTES, _MOST_PACKED_ROWS * self.row_bytes)
            if self.stay_packed
            else _MOST_CHUNK_BYTES
        )
        held = room if shuffle_buffer else min(total // _CHUNKS_PER_LANE, _MOST_LANES * largest)
        wanted = max(held // self.lanes, _LEAST_CHUNK_BYTES)
        self.sizes = [
            min(_whole_reads(wanted // size, mark_rows(manifest, shard), record), shard.rows)
            for shard, size, record in zip(shards, row_bytes, records, strict=True)
        ]
        """The rows in each shard's chunks, of which the last may have fewer."""

    def shuffled(self, stratum: range, shuffler: "Shuffler", position: int) -> Iterator[Chunk]:
        """Give a lane's chunks in one epoch's order, from the one that holds a position on."""
        first_rows, at = self._first_rows, stratum.start
        owners = range(bisect_right(first_rows, at) - 1, bisect_left(first_rows, stratum.stop))
        for owner in (owners.start + shuffler.order("shards", at, len(owners))).tolist() if stratum else ():
            base, size = first_rows[owner], self.sizes[owner]
            start, stop = max(stratum.start - base, 0), min(stratum.stop, first_rows[owner + 1]) - base
            if at + stop - start <= position:
                at += stop - start
                continue
            spans = list(pairwise([start, *range(start - start % size + size, stop, size), stop]))
            if self._seekable[owner]:
                spans = [spans[place] for place in shuffler.order("chunks", at, len(spans)).tolist()]
            for first, end in spans:
                chunk = Chunk(self._shards[owner], first, end, base + first, at, self._windows[owner])
                if (at := chunk.end) > position:
                    yield chunk


def _window_rows(row_bytes: int) -> int:
    """Choose a power of two, so that windows divide a block."""
    return min(1 << max(_WINDOW_BYTES // row_bytes, 1).bit_length() - 1, _WINDOW_ROWS)


def _whole_reads(rows: int, mark: int, record: int) -> int:
    """Round a chunk's rows to whole stretches of an index, or if it is shorter than one, to whole records."""
    unit = mark if rows >= mark else record
    return max((rows + unit // 2) // unit, 1) * unit


class Shuffler:
    """One epoch's random orders."""

    def __init__(self, seed: int, epoch: int) -> None:
        self._key = _hashed(seed, epoch)

    def rows_of(self, chunk: Chunk) -> Array:
        """Give the order in which a lane gives a chunk's rows."""
        if not chunk.window:
            return self.order("rows", chunk.number, chunk.stop - chunk.start)
        return np.concatenate([order + (first - chunk.start) for first, order in self.parts_of(chunk)])

    def parts_of(self, chunk: Chunk) -> Iterator[tuple[int, Array]]:
        """Give a chunk's blocks in their order: each one's first row in the shard, and its rows' order."""
        start, size = chunk.start, chunk.shard.block_rows or chunk.shard.rows
        edges = [start, *range(start - start % size + size, chunk.stop, size), chunk.stop]
        for part in self.order("blocks", chunk.number, len(edges) - 1).tolist():
            first, stop = edges[part : part + 2]
            yield first, self.order("rows", chunk.number + first - start, stop - first, chunk.window)

    def order(self, kind: str, position: int, count: int, window: int = 0) -> Array:
        """Shuffle the numbers below `count`, for the things of one kind that start at a position.

        Shuffling anew for each chunk would take a tenth of a reader's time. So an epoch has one random
        cycle of each length, and every use of it starts at a random place.
        """
        start = _hashed(self._key, kind, position) % count if count > 1 else 0
        return _cycle(self._key, count, window)[start : start + count]


def _hashed(*parts: object) -> int:
    return int.from_bytes(blake2s(repr(parts).encode(), digest_size=8).digest())


@lru_cache(_CYCLES_KEPT)
def _cycle(key: int, count: int, window: int) -> Array:
    """Give the numbers below `count` in a random order, and then again.

    Each stratum has chunks of odd lengths at its ends. Thinning a longer order costs less than a new one.
    """
    longer = _permutation(key, 2 ** (count - 1).bit_length(), window)
    order = longer[longer < count]
    return np.concatenate([order, order])


@lru_cache(_CYCLES_KEPT)
def _permutation(key: int, count: int, window: int) -> Array:
    """Shuffle with `RandomState`, which does so alike in every release of NumPy. `Generator` may not."""
    order = np.random.RandomState(np.random.PCG64([key, count])).permutation(count)
    return order[(order // window).argsort(kind="stable")] if window else order


class Runs(NamedTuple):
    """Some batches, as runs of rows from lanes. The arrays broadcast to a line for each batch."""

    lanes: Array
    offsets: Array
    """How far on each run is from where its lane was before the first of these steps."""
    rows: int
    """How many rows each run has."""

    @property
    def total(self) -> int:
        """The rows of all the runs."""
        return np.broadcast(self.lanes, self.offsets).size * self.rows

    def places(self, starts: Array) -> Array:
        """List the batches' rows one by one, given where each lane's rows of these steps start."""
        return np.asarray(((starts[self.lanes] + self.offsets)[..., None] + np.arange(self.rows)).ravel())


class Lanes:
    """The lanes that fill one worker's run of each batch, and how far each has come at any step.

    A lane's *position* goes from the start of its stratum to the end, as it gives its rows.
    """

    def __init__(self, lanes: int, rows: int, batch: int, shard: tuple[int, int]) -> None:
        self._turns, columns = max(lanes // batch, 1), _columns(lanes, batch)
        self._whole_steps, left = divmod(rows, batch)
        # A column is the places of a batch that one lane fills, or that several fill in turn.
        exact = [column * batch // columns for column in range(columns + 1)]
        last_edges = np.array([edge * left // batch for edge in exact])  # of the epoch's short batch
        index, workers = shard
        start, stop = index * batch // workers, (index + 1) * batch // workers
        first = bisect_right(exact, start) - 1
        self._own = slice(first * self._turns, bisect_left(exact, stop) * self._turns)

        def located(edges: Array, places: Array) -> tuple[Array, Array]:
            """Find each place's first lane among the worker's, and how far into its column it is."""
            column = edges.searchsorted(places, "right") - 1
            return (column - first) * self._turns, places - edges[column]

        last_lanes, self._last_within = located(
            last_edges, np.arange(start * left // batch, stop * left // batch)
        )
        self._last_lanes = last_lanes + self._whole_steps % self._turns
        # A batch that is larger than the split may be too large to list.
        edges, places = (np.array(exact), np.arange(start, stop)) if self._whole_steps else (last_edges, [0])
        self._lane_of, self._within = located(edges, np.asarray(places))
        self._widths = np.repeat(np.diff(edges), self._turns)
        self._turn_of = np.tile(np.arange(self._turns), columns)
        has_last = self._turn_of == self._whole_steps % self._turns
        self._last_widths = np.repeat(np.diff(last_edges), self._turns) * has_last
        lengths = self._given(self._whole_steps + 1)
        self._starts = _spread_starts(lengths, columns, self._turn_of)
        ends = (self._starts + lengths)[self._own].tolist()
        self.strata = list(map(range, self._starts[self._own].tolist(), ends))
        """The rows of each of the worker's lanes."""
        self.rows_per_step = max(int(self._widths[self._own].sum()) // self._turns, 1)
        """More than the worker's own rows if it shares a lane with its neighbour."""
        self.unit = int(np.gcd.reduce([*edges, len(places)]))
        """A whole batch is made of runs of this many rows, each of which lies together in its lane."""

    def positions(self, step: int) -> Array:
        """Say where each of the worker's lanes is before a step of the epoch."""
        return np.asarray((self._starts + self._given(step))[self._own])

    def most_given(self, steps: int) -> int:
        """Give the most rows that any lane gives in this many steps."""
        return int(self._widths.max()) * -(-min(steps, self._whole_steps + 1) // self._turns)

    def runs(self, steps: range) -> Runs:
        """Say where the worker's batches of some steps come from. Ask for an epoch's short step alone."""
        if steps.start == self._whole_steps:
            return Runs(self._last_lanes, self._last_within[None], 1)
        since = np.arange(len(steps))[:, None]
        lanes, within = self._lane_of[:: self.unit], self._within[:: self.unit]
        if self._turns == 1:
            return Runs(lanes, since * self._widths[self._own][lanes] + within, self.unit)
        return Runs(lanes + (steps.start + since) % self._turns, since // self._turns, 1)

    def _given(self, step: int) -> Array:
        """Count the rows that every lane has given before a step."""
        turns = (min(step, self._whole_steps) - self._turn_of + self._turns - 1) // self._turns
        return np.asarray(turns * self._widths + self._last_widths * (step > self._whole_steps))


def _columns(lanes: int, batch: int) -> int:
    """Choose up to `lanes` columns, so that the likeliest numbers of workers need not share any."""
    if batch <= lanes:
        return batch
    common = 1
    for workers in range(2, lanes + 1):
        if batch % workers == 0 and math.lcm(common, workers) <= lanes:
            common = math.lcm(common, workers)
    return lanes - lanes % common


def _spread_starts(lengths: Array, columns: int, turns: Array) -> Array:
    """Place the lanes' strata in the split, so that at each turn any run of columns is spread evenly."""
    ranks = (np.arange(columns, dtype=np.uint64) * np.uint64(_GOLDEN_STEP)).argsort().argsort()
    order = np.lexsort((turns, (np.repeat(ranks, len(turns) // columns) + turns) % columns))
    starts = np.empty_like(lengths)
    starts[order] = np.cumsum(lengths[order]) - lengths[order]
    return starts
