"""Writes that go on in the background while a worker converts."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, Self, TypeVar

R = TypeVar("R")


class Uploader:
    """Shards go up side by side. A receipt follows all that came before it, and only if none failed."""

    def __init__(self, at_once: int = 1) -> None:
        self._in_order = ThreadPoolExecutor(1)
        self._side_by_side = ThreadPoolExecutor(at_once) if at_once > 1 else self._in_order
        self._last: Future[Any] = self._in_order.submit(lambda: None)
        self._held: deque[tuple[Future[Any], int]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._side_by_side.shutdown(cancel_futures=True)
        self._in_order.shutdown(cancel_futures=True)

    def start(self, write: Callable[[], R], size: int) -> Future[R]:
        """Start a write that needs no other, and holds `size` bytes of memory until it ends."""
        running = self._side_by_side.submit(copy_context().run, write)
        self._held.append((running, size))
        self.then(running.result)
        return running

    def then(self, write: Callable[[], R]) -> Future[R]:
        earlier = self._last

        def in_turn() -> R:
            earlier.result()
            return write()

        self._last = self._in_order.submit(copy_context().run, in_turn)
        return self._last

    def make_room(self, most: int) -> None:
        """Wait until writes hold at most this many bytes. Raises the error of one that has failed."""
        while self._held and (self._held[0][0].done() or sum(size for _, size in self._held) > most):
            self._held.popleft()[0].result()

    def wait(self) -> None:
        self._last.result()
