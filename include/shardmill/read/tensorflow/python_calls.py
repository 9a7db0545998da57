"""Calling Python from a `tf.data` pipeline, in a way that lets the process exit.

A thread that calls Python once it is shutting down never returns. An iterator that is still alive then
waits for that thread, and the process hangs. So at exit the called functions end their loops, and the process
waits until prefetching has stopped calling them.
"""

import atexit
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

Tensor = Any
Data = Any
"""A `tf.data.Dataset`."""

_QUIET_SECONDS = 0.25
"""How long TensorFlow's threads must have stayed out of Python."""
_MOST_SECONDS = 120
"""The longest wait for that. The calls under way may be copying shards into a `cache_dir`."""


class _Calls:
    """Keeps track of the calls from all of TensorFlow's threads."""

    def __init__(self) -> None:
        self._running: set[object] = set()
        self._last_ended: float | None = None
        self.exiting = False

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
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


def is_exiting() -> bool:
    """Say whether a called function should end its loop. TensorFlow would log an exception's traceback."""
    return _CALLS.exiting


def call_python(function: Callable[..., Any], inputs: list[Tensor], dtypes: Any) -> Any:
    """Add an op that calls a function with NumPy arrays, as `tf.numpy_function` does."""
    return tf.numpy_function(lambda *arrays: _CALLS.call(function, *arrays), inputs, dtypes)
