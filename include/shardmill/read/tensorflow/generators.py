"""A Python generator of NumPy arrays as a `tf.data.Dataset`.

`Dataset.from_generator` copies every array. On Python 3.11 it also makes the C library map and unmap each
allocation of over 128 KiB from then on, which slows the whole process. This does neither.
"""

import weakref
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.read.decoded import Array
from shardmill.read.tensorflow.python_calls import Data, Tensor, call_python, is_exiting
from shardmill.rows.recycler import Recycler

Element = tuple[Any, ...]


class _Loops:
    """The generator of each loop over a dataset. The graph names its loop by a *token*, an array."""

    def __init__(self, generate: Callable[[int], Iterator[Element]]) -> None:
        self._generate, self._numbers = generate, count()
        self._running: dict[int, Iterator[Element]] = {}
        self._ready: dict[int, Element] = {}

    def begin(self) -> Array:
        """Start a loop. TensorFlow holds on to an aligned array, and so tells when the loop is dropped."""
        number, memory = next(self._numbers), Recycler().lend(8)
        self._running[number] = self._generate(number)
        weakref.finalize(memory, self._drop, number).atexit = False
        token = memory.view(np.int64)
        token[0] = number
        return token

    def advance(self, token: Array) -> bool:
        """Make a loop's next element, and say whether there is one."""
        number = int(token[0])
        element = None if is_exiting() else next(self._running[number], None)
        if element is not None:
            self._ready[number] = element
        return element is not None

    def element(self, token: Array) -> Element:
        return self._ready.pop(int(token[0]))

    def _drop(self, number: int) -> None:
        del self._running[number]
        self._ready.pop(number, None)


def generated(
    generate: Callable[[int], Iterator[Element]],
    specs: tuple[Any, ...],
    then: Callable[..., Any],
    *,
    flat: bool = False,
) -> Data:
    """Make a dataset of `then` applied to each element. `generate` gets the number of earlier loops.

    With `flat`, `then` gives datasets, which are joined.
    """
    loops = _Loops(generate)

    def tokens(_: Tensor) -> Data:
        return tf.data.Dataset.from_tensors(call_python(loops.begin, [], tf.int64)).repeat()

    def advanced(token: Tensor) -> Tensor:
        return tf.ensure_shape(call_python(loops.advance, [token], tf.bool), [])

    def element(token: Tensor) -> Any:
        tensors = call_python(loops.element, [token], [spec.dtype for spec in specs])
        return then(*map(tf.ensure_shape, tf.nest.flatten(tensors), [spec.shape for spec in specs]))

    repeated = tf.data.Dataset.range(1).flat_map(as_written(tokens))
    ready = repeated.take_while(as_written(advanced))
    return (ready.flat_map if flat else ready.map)(as_written(element))


def as_written(function: Callable[..., Any]) -> Any:
    """Spare a function AutoGraph, which takes a second and has nothing to do here."""
    return tf.autograph.experimental.do_not_convert(function)
