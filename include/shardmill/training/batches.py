"""Batches of NumPy arrays."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from typing import Any

import numpy as np

from shardmill.errors import UsageError
from shardmill.table.rows import Rows
from shardmill.training.arrays import Arrays
from shardmill.training.epochs import Schedule
from shardmill.training.files import Files
from shardmill.training.pools import Pools, joined
from shardmill.training.selection import Selection
from shardmill.training.shares import Piece, cut


class Reader:
    """One worker's batches. Several loaders can divide them: step `t` falls to loader `t % loaders`."""

    def __init__(self, files: Files, selection: Selection, schedule: Schedule) -> None:
        if schedule.options.device:
            raise UsageError("device is an argument of tf_dataset only.")
        self.schedule, self._options = schedule, schedule.options
        self._pools, self._arrays = Pools(files, selection, schedule.share), Arrays(selection)
        self._cached: dict[tuple[int, int], Rows] = {}

    def iterate(self, iteration: int, loader: int = 0, loaders: int = 1) -> Iterator[Any]:
        """The batches of one iteration, which is the epoch of that number unless `epochs` was given."""
        steps, start = self.schedule.share.steps, self._options.start_step
        epochs = range(self.schedule.first_epoch, self._options.epochs or 1)
        for epoch in epochs if steps else ():
            part = (loader + start - epoch * steps) % loaders
            done = len(range(part, start - epoch * steps, loaders))
            left = len(range(part, steps, loaders)) - done
            number = epoch if self._options.epochs else iteration
            pools = self._shuffled(number, part, loaders, done * self._options.batch_size)
            yield from islice(self._batches(_read_ahead(pools)), left)

    def _part(self, part: int, parts: int) -> Sequence[Piece]:
        """The rows of every `parts`-th step. Only the part with the epoch's last step has a short batch."""
        share = self.schedule.share
        sizes = [len(range(first, share.steps, parts)) * self._options.batch_size for first in range(parts)]
        sizes[(share.steps - 1) % parts] += share.rows - sum(sizes)
        return list(cut(share.pieces, sum(sizes[:part]), sum(sizes[: part + 1])))

    def _shuffled(self, epoch: int, part: int, parts: int, consumed: int) -> Iterator[Rows]:
        def ordered(rows: Rows, pool: int) -> Any:
            random = np.random.default_rng([self._options.seed, epoch, *self._options.shard, part, pool])
            return random.permutation(len(rows)) if self._options.shuffle else np.arange(len(rows))

        pieces, size = self._part(part, parts), self.schedule.pool_rows
        if self._options.cache:
            if (part, parts) not in self._cached:
                pools = (
                    pool for group in self.schedule.groups(pieces, 0) for pool in self._pools.read(group)
                )
                self._cached[part, parts] = joined(list(pools))
            rows = self._cached[part, parts]
            order = ordered(rows, 0)
            yield from (rows.take(order[at : at + size]) for at in range(consumed, len(rows), size))
            return
        for group in self.schedule.groups(pieces, epoch, consumed):
            for pool, rows in enumerate(self._pools.read(group)):
                yield rows.take(ordered(rows, group.first_pool + pool)[0 if pool else group.consumed :])

    def _batches(self, pools: Iterable[Rows]) -> Iterator[Any]:
        size = self._options.batch_size
        left: list[Rows] = []
        for rows in pools:
            if left:
                room = size - sum(map(len, left))
                left.append(rows.take(slice(room)))
                if len(rows) < room:
                    continue
                yield from self._arrays.batches(joined(left), size)
                rows = rows.take(slice(room, None))
            if whole := len(rows) - len(rows) % size:
                yield from self._arrays.batches(rows.take(slice(whole)), size)
            left = [rows.take(slice(whole, None))] if whole < len(rows) else []
        if left:
            yield from self._arrays.batches(joined(left), size)


class Batches:
    """Each loop over this is an epoch in a new order, or with `epochs` the same stream of them."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._iterations = reader, count()
        self._begun: Iterator[Any] | None = None

    def __len__(self) -> int:
        return self._reader.schedule.steps

    def __iter__(self) -> Iterator[Any]:
        begun, self._begun = self._begun, None
        return begun or self._reader.iterate(next(self._iterations))

    def __next__(self) -> Any:
        """One batch. A loop that follows carries on from it."""
        self._begun = iter(self)
        return next(self._begun)


def _read_ahead(pools: Iterator[Rows]) -> Iterator[Rows]:
    """Read the next pool while the trainer has this one. The kernels release the GIL."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, pools, None)
        while (rows := coming.result()) is not None:
            coming = thread.submit(next, pools, None)
            yield rows
