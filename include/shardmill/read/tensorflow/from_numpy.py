"""A reader's batches as a `tf.data.Dataset`.

A call into Python costs as much as a small batch does, so each hands over all the batches of a stretch.
Batches with many texts go one at a time, since taking a stack apart copies each.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.read import ranks
from shardmill.read.arrays import Arrays
from shardmill.read.decoded import Decoded
from shardmill.read.options import Options
from shardmill.read.reader import Reader, Stretch
from shardmill.read.tensorflow.generators import Data, Tensor, as_written, generated
from shardmill.read.tensorflow.text_slices import TextSlices
from shardmill.rows.buffer import size_in_buffer

_BATCHES_AHEAD = 8
_MANY_TEXTS = 2**16
_LARGE_TENSOR = 2**17
"""From this many bytes on, a view of a stack costs less than the copy that `unbatch` makes."""
_STACK_BYTES = 2**20
"""Text is copied several times on its way into batches, which costs least within the processor's cache."""


def tf_dataset(reader: Reader) -> Data:
    """Build the dataset that gives a reader's batches."""
    schedule, options = reader.schedule, reader.schedule.options
    handover = _Handover(
        reader.arrays, schedule.batch // schedule.workers if options.drop_remainder else None
    )

    singly = (
        not handover.lists and len(reader.arrays.texts) * schedule.batch >= _MANY_TEXTS * schedule.workers
    )
    if ranks.tensorflow_divides(options):
        reader.fix_short_step()

    def stacks(loop: int) -> Iterator[tuple[Any, ...]]:
        return handover.stacks(reader.stretches(loop, options.start_step), singly)

    signature = handover.signature()
    batch_bytes = reader.arrays.row_bytes(0) * schedule.batch // schedule.workers
    if not reader.arrays.sliced and batch_bytes >= _LARGE_TENSOR * len(signature):
        batches = generated(stacks, signature, lambda *stack: _views(handover.unpacked(*stack)), flat=True)
    elif singly:
        batches = generated(stacks, signature, handover.only_batch)
    else:
        batches = generated(stacks, signature, handover.unpacked).unbatch()
    if handover.lists:
        batches = batches.map(as_written(handover.padded))
    batches = batches.apply(tf.data.experimental.assert_cardinality(schedule.steps))
    settings, policy = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    # tf.distribute has no files to divide, and must not divide a worker's part again.
    settings.experimental_distribute.auto_shard_policy = policy.DATA if schedule.workers == 1 else policy.OFF
    batches = batches.with_options(settings).prefetch(max(_BATCHES_AHEAD, reader.steps_at_once))
    if options.device:
        batches = batches.apply(tf.data.experimental.prefetch_to_device(options.device, _BATCHES_AHEAD))
    if schedule.workers > 1:
        batches.rebatch = partial(_rebatched, batches, options)
    return batches


def _views(stack: Any) -> Data:
    """Give a stack's batches, which share its memory."""

    def batch(number: Tensor) -> Any:
        # This is `tensor[number]`, but the bounds are traced only once.
        begin, one = tf.expand_dims(number, 0), tf.constant([1], tf.int64)
        bounds = {"begin": begin, "end": begin + one, "strides": one, "shrink_axis_mask": 1}
        return tf.nest.map_structure(lambda tensor: tf.raw_ops.StridedSlice(input=tensor, **bounds), stack)

    return tf.data.Dataset.range(tf.shape(tf.nest.flatten(stack)[0], tf.int64)[0]).map(as_written(batch))


def _rebatched(batches: Data, options: Options, *arguments: Any, **named: Any) -> Data:
    """Check a distribution that was set after the dataset was made. Keras rebatches in order to divide."""
    if ranks.is_called_by("keras"):
        ranks.check_keras(options)
    return tf.data.Dataset.rebatch(batches, *arguments, **named)


class _Handover:
    """Passes batches to TensorFlow as a *stack*: a flat tuple of arrays, with a first dimension of batches.

    A list goes as its elements and their offsets, and is padded once it is in its batch. Text goes last, as
    one string and the starts and lengths of its slices, so that no Python object is made for a value.
    """

    def __init__(self, arrays: Arrays, size: int | None) -> None:
        self._arrays, self._size = arrays, size
        self._selection = selection = arrays.selection
        self._columns = {
            name: selection.manifest.columns[feature.columns[0]]
            for name, feature in selection.features.items()
        }
        self.lists = arrays.lists
        self._numbers = [
            name for name in self._columns if name not in arrays.texts and name not in self.lists
        ]
        self._masks = [name for name in selection.inputs if selection.masks and name not in self.lists]
        self._masks_lists = selection.masks and not selection.ragged

    def signature(self) -> tuple[Any, ...]:
        """Describe a stack."""
        specs = [tf.TensorSpec(self._shape(name), self._dtype(name)) for name in self._numbers]
        specs += [tf.TensorSpec(self._shape(name), tf.bool) for name in self._masks]
        for name in self.lists:
            specs += [tf.TensorSpec([None], self._dtype(name)), *[tf.TensorSpec([None], tf.int64)] * 2]
            specs += [tf.TensorSpec([None], tf.bool)] * self._masks_lists
        if texts := len(self._arrays.texts):
            specs += [tf.TensorSpec([], tf.string), *[tf.TensorSpec([texts, None, self._size], tf.int64)] * 2]
        return tuple(specs)

    def stacks(self, stretches: Iterator[Stretch], singly: bool) -> Iterator[tuple[Any, ...]]:
        """Give each stretch as one stack, or if it has much text as several."""
        places = list(self._arrays.texts.values())
        texts = TextSlices(places, [self._arrays.padding(place)[0] for place in places])
        for rows, size in stretches:
            heap = 0 if singly or rows.sliced is None else size_in_buffer(rows.sliced)
            step = size if singly else max(len(rows) // size // (heap // _STACK_BYTES + 1), 1) * size
            for start in range(0, len(rows), step):
                yield self._stack(rows.take(slice(start, start + step)), size, texts)

    def unpacked(self, *stack: Tensor) -> Any:
        """Give a stack's values and masks by name. Without lists, they are arranged as batches already."""
        each = iter(stack)
        values = {name: next(each) for name in self._numbers}
        masks = {name: next(each) for name in self._masks}
        for name in self.lists:
            rows = tf.RaggedTensor.from_row_splits(next(each), next(each), validate=False)
            values[name] = tf.RaggedTensor.from_row_splits(rows, next(each), validate=False)
            if self._masks_lists:
                masks[name] = values[name].with_flat_values(next(each))
        if self._arrays.texts:
            text, starts, lengths = each
            for name, start, length in zip(
                self._arrays.texts, *map(tf.unstack, (starts, lengths)), strict=True
            ):
                values[name] = tf.strings.substr(text, start, length)
        return (values, masks) if self.lists else self._selection.batch(values, masks)

    def only_batch(self, *stack: Tensor) -> Any:
        """Give the batch in a stack of one, which has no lists."""
        return tf.nest.map_structure(lambda tensor: tf.squeeze(tensor, 0), self.unpacked(*stack))

    def padded(self, values: dict[str, Tensor], masks: dict[str, Tensor]) -> Any:
        """Pad one batch's lists to their width or else to the longest, and arrange it as readers do."""
        for name in () if self._selection.ragged else self.lists:
            padding = tf.constant(self._arrays.padding(self.lists[name])[0], values[name].dtype)
            values[name] = self._dense(name, values[name], padding)
            if self._selection.masks:
                masks[name] = self._dense(name, masks[name], False)
        return self._selection.batch(values, masks)

    def _dense(self, name: str, lists: Tensor, padding: Any) -> Tensor:
        treatment = self._selection.treatments[name][0]
        turned: Any = partial(tf.reverse, axis=[1]) if treatment.pads_left else lambda same: same
        dense = turned(turned(lists).to_tensor(padding, shape=[None, treatment.width]))
        return tf.ensure_shape(dense, [self._size, treatment.width])

    def _dtype(self, name: str) -> Any:
        return tf.as_dtype(self._selection.treatments[name][0].dtype)

    def _shape(self, name: str) -> list[int | None]:
        feature = self._selection.features[name]
        return [None, self._size, *[len(feature.columns)] * feature.vector]

    def _stack(self, rows: Decoded, size: int, texts: TextSlices) -> tuple[Any, ...]:
        values, masks = self._arrays.features(rows, for_tensorflow=True)
        dense = [*(values[name] for name in self._numbers), *(masks[name] for name in self._masks)]
        stack = [one.reshape(-1, size, *one.shape[1:]) for one in dense]
        for name in self.lists:
            stack += [*values[name], np.arange(0, len(rows) + 1, size)]
            stack += [masks[name]] if self._masks_lists else []
        if rows.sliced is None or not self._arrays.texts:
            return tuple(stack)
        text, *slices = texts.of(rows.sliced)
        return (*stack, text, *(one.reshape(len(one), -1, size) for one in slices))
