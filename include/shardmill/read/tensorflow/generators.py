"""A Python generator of NumPy arrays as a `tf.data.Dataset`.

`Dataset.from_generator` copies every array. On Python 3.11 it also makes the C library map and unmap each
allocation of over 128 KiB from then on, which slows the whole process. This does neither.
"""

import atexit
import time
import weakref
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.read.decoded import Array
from shardmill.rows.recycler import Recycler

Element = tuple[Any, ...]
Tensor = Any
Data = Any
"""A `tf.data.Dataset`."""

_QUIET_SECONDS = 0.25
"""How long TensorFlow's threads must have stayed out of Python."""
_MOST_SECONDS = 120
"""The longest wait for that. The calls under way may be copying shards into a `cache_dir`."""


class _Calls:
    """Keeps track of the calls from all of TensorFlow's threads, so that the process can exit.

    A thread that calls Python once it is shutting down never returns. An iterator that is still alive then
    waits for that thread, and the process hangs. So at exit the loops end, and the process waits until
    prefetching has stopped calling them.
    """

    def __init__(self) -> None:
        self._running: set[object] = set()
        self._last_ended: float | None = None
        self.exiting = False
        """Whether loops should end. If they raised instead, TensorFlow would log a traceback."""

    def op(self, function: Callable[..., Any], inputs: list[Tensor], dtypes: Any) -> Any:
        """Add an op that calls a function with NumPy arrays, as `tf.numpy_function` does."""
        return tf.numpy_function(lambda *arrays: self._call(function, *arrays), inputs, dtypes)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._running.add(this_call := object())
        try:
            return function(*arguments)
        finally:
            self._last_ended = time.monotonic()
            self._running.remove(this_call)

    def close(self) -> None:
        self.exiting = True
        if self._last_ended is None and not self._running:
            return
        self._last_ended = began = time.monotonic()
        while time.monotonic() < began + _MOST_SECONDS:
            if not self._running and time.monotonic() > self._last_ended + _QUIET_SECONDS:
                return
            time.sleep(_QUIET_SECONDS / 10)


_CALLS = _Calls()
atexit.register(_CALLS.close)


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
        element = None if _CALLS.exiting else next(self._running[number], None)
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
        return tf.data.Dataset.from_tensors(_CALLS.op(loops.begin, [], tf.int64)).repeat()

    def advanced(token: Tensor) -> Tensor:
        return tf.ensure_shape(_CALLS.op(loops.advance, [token], tf.bool), [])

    def element(token: Tensor) -> Any:
        tensors = _CALLS.op(loops.element, [token], [spec.dtype for spec in specs])
        return then(*map(tf.ensure_shape, tf.nest.flatten(tensors), [spec.shape for spec in specs]))

    repeated = tf.data.Dataset.range(1).flat_map(as_written(tokens))
    ready = repeated.take_while(as_written(advanced))
    return (ready.flat_map if flat else ready.map)(as_written(element))


def as_written(function: Callable[..., Any]) -> Any:
    """Spare a function AutoGraph, which takes a second and has nothing to do here."""
    return tf.autograph.experimental.do_not_convert(function)
