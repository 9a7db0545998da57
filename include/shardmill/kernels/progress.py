"""Telling the user that kernels are being compiled: a bar on a terminal, and one line in the log elsewhere.

The bar is drawn by hand. One from rich would start a thread, and workers are forked soon after.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

_MESSAGE = "Compiling for this machine, which happens once"
_BAR_WIDTH = 20
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def reporting(total: int) -> Iterator[Callable[[int], None]]:
    """Give a function to call with the number of kernels that are done. The bar is erased at the end."""
    if not (sys.stderr and sys.stderr.isatty()):
        _log_once()
        yield lambda _done: None
        return

    @cache  # so each count is drawn once
    def draw(done: int) -> None:
        bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, "-")
        print(f"\r{_MESSAGE} [{bar}] {done}/{total}", end="", file=sys.stderr, flush=True)

    try:
        yield draw
    finally:
        print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


@cache
def _log_once() -> None:
    logging.getLogger(__name__).info("%s and takes some seconds.", _MESSAGE)
