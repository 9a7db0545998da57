"""A schedule as a `tf.data.Dataset` of TensorFlow's own ops. `epochs` explains groups and pools."""

from collections.abc import Iterable
from functools import partial
from itertools import accumulate
from typing import Any

import tensorflow as tf

from shardmill.formats.base import digest
from shardmill.training.epochs import OPEN_SHARDS, Group, Schedule
from shardmill.training.files import Files
from shardmill.training.selection import Selection
from shardmill.training.tf_bundles import Cells, Tensor, batch_of, bundles_of
from shardmill.training.tf_shards import Shards, numbered, take

Data = tf.data.Dataset
# Orders of shards are worked out ahead and stored in the graph, so epochs take turns with this many.
# The order of the rows is new in every epoch.
_ORDERS = 16
_BATCHES_AHEAD = 8


# No tensor steers Python here, and converting takes a second.
@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def tf_dataset(files: Files, selection: Selection, schedule: Schedule) -> Any:
    options, bundles = schedule.options, bundles_of(selection)
    pipeline = _Pipeline(schedule, Shards(files, selection, schedule.share, bundles))

    def finish(*cells: Any) -> Any:
        return batch_of(selection, bundles, cells)

    def batched(epoch: Tensor, done: Tensor) -> Any:
        pools, size = pipeline.pools(epoch, done), (options.batch_size, options.drop_remainder)
        if any(bundle.kind == "list" for bundle in bundles):  # a list is padded to fit its own batch
            batches = pools.rebatch(*size).map(finish)
        else:  # calling a function for each batch would cost as much as reading blocks does
            batches = pools.map(finish).rebatch(*size)
        return batches.take(schedule.share.steps - done) if options.equal_steps else batches

    batches = pipeline.epochs().flat_map(batched)
    batches = batches.apply(tf.data.experimental.assert_cardinality(schedule.steps))
    settings = tf.data.Options()
    # tf.distribute must not divide by file, which would cut across pieces; nor divide a share again.
    policy = tf.data.experimental.AutoShardPolicy
    settings.experimental_distribute.auto_shard_policy = policy.DATA if options.shard[1] == 1 else policy.OFF
    batches = batches.with_options(settings).prefetch(_BATCHES_AHEAD)
    if options.device:
        return batches.apply(tf.data.experimental.prefetch_to_device(options.device, _BATCHES_AHEAD))
    return batches


class _Pipeline:
    def __init__(self, schedule: Schedule, shards: Shards) -> None:
        self._schedule, self._options, self._shards = schedule, schedule.options, shards
        options, pieces = schedule.options, schedule.share.pieces
        self._seed = int(digest(options.seed, *options.shard)[:15], 16)
        self._orders = min(_ORDERS, options.epochs or _ORDERS) if options.shuffle and not options.cache else 1
        orders = [list(schedule.groups(pieces, order)) for order in range(self._orders)]
        consumed = schedule.first_step * options.batch_size
        orders.append(list(schedule.groups(pieces, schedule.first_epoch % self._orders, consumed)))
        self._order_starts = _ints(accumulate(map(len, orders), initial=0))
        self._store([group for order in orders for group in order])
        if options.cache:
            self._cached = self._pools(0, None).rebatch(schedule.share.rows or 1).cache()

    def _store(self, groups: list[Group]) -> None:
        place = {piece.shard.path: place for place, piece in enumerate(self._schedule.share.pieces)}
        pieces = (
            (place[piece.shard.path], piece.start, piece.stop, chunk)
            for group in groups
            for piece, chunk in zip(group.pieces, group.chunks, strict=True)
        )
        self._pieces = tf.reshape(_ints(pieces), [-1, 4])
        self._group_starts = _ints(accumulate((len(group.pieces) for group in groups), initial=0))
        self._groups = tf.reshape(_ints((g.pools, g.first_pool, g.consumed) for g in groups), [-1, 3])

    def epochs(self) -> Any:
        """Each epoch's number, and how many of its steps are already done."""
        first, done = self._schedule.first_epoch, self._schedule.first_step
        if self._options.epochs:
            numbers = Data.range(first, self._options.epochs)
        else:
            numbers = Data.random(self._seed, rerandomize_each_iteration=True).take(1)
        return numbers.map(lambda epoch: (epoch, tf.cast(epoch == first, tf.int64) * done))

    def pools(self, epoch: Tensor, done: Tensor) -> Any:
        """An epoch's rows after `done` steps, shuffled."""
        if self._options.cache:
            consumed = done * self._options.batch_size
            return self._cached.flat_map(lambda *cells: self._from_memory(epoch, consumed, cells))
        return self._pools(tf.where(done > 0, tf.cast(self._orders, tf.int64), epoch % self._orders), epoch)

    def _pools(self, order: Tensor, epoch: Tensor | None) -> Any:
        groups = Data.range(*_bounds(self._order_starts, order))
        return groups.flat_map(partial(self._group, epoch))

    def _group(self, epoch: Tensor | None, group: Tensor) -> Any:
        pieces = tf.unstack(tf.gather(self._pieces, tf.range(*_bounds(self._group_starts, group))), 4, axis=1)
        _, starts, stops, sizes = pieces
        count, first, consumed = tf.unstack(tf.gather(self._groups, group))
        chunks = Data.from_tensor_slices(tuple(pieces)).interleave(
            self._shards.read, OPEN_SHARDS, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True
        )
        left = stops - starts - tf.range(count)[:, None] * sizes
        pools = chunks.rebatch(tf.reduce_sum(tf.minimum(tf.maximum(left, 0), sizes), axis=1))

        def shuffled(pool: Tensor, cells: Cells) -> Cells:
            return take(cells, self._order(epoch, pool, cells)[consumed * tf.cast(pool == first, tf.int64) :])

        return pools if epoch is None else numbered(pools, first).map(shuffled)

    def _from_memory(self, epoch: Tensor, consumed: Tensor, cells: Cells) -> Any:
        order, size = self._order(epoch, 0, cells), self._schedule.pool_rows
        starts = Data.range(consumed, self._schedule.share.rows, size)
        return starts.map(lambda start: take(cells, order[start : start + size]))

    def _order(self, epoch: Tensor, pool: Tensor, cells: Cells) -> Tensor:
        rows = tf.shape(cells[0][0])[0]
        if not self._options.shuffle:
            return tf.range(rows)
        # Not `stateless_shuffle`, which starts the XLA compiler.
        seed = tf.stack([self._seed + pool, epoch])
        keys = tf.raw_ops.StatelessRandomUniform(shape=[rows], seed=seed, dtype=tf.float64)
        return tf.math.top_k(keys, rows).indices


def _bounds(starts: Tensor, place: Tensor) -> Tensor:
    return tf.unstack(tf.gather(starts, place + _ints([0, 1])))


def _ints(values: Iterable[Any]) -> Tensor:
    return tf.constant(list(values), tf.int64)
