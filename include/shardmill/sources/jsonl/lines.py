"""Cuts text into runs of whole lines. JSON has no line break inside a value, so any line feed ends one."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, islice, takewhile

import numpy as np
from numpy.typing import NDArray

from shardmill.sources.packing.streams import LongRecordError, extended
from shardmill.spec.spec import KiB

_RUN_BYTES, _RUN_CELLS = 1024 * KiB, 2**17
"""A run stays in a core's cache. Short lines of a wide table have all its cells, so those count too."""


@dataclass(frozen=True)
class Lines:
    """Some whole lines. Those that are not blank are records."""

    data: bytes
    all: list[bytes]
    """Each with its line feed."""

    @cached_property
    def records(self) -> list[bytes]:
        return list(filterfalse(bytes.isspace, self.all))

    @cached_property
    def numbers(self) -> NDArray[np.int64]:
        """Each record's line."""
        if len(self.records) == len(self.all):
            return np.arange(len(self.all))
        return np.flatnonzero([not line.isspace() for line in self.all])

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """Each record's first byte."""
        sizes = np.fromiter(map(len, self.all), np.int64, len(self.all))
        return (np.cumsum(sizes) - sizes)[self.numbers]


def runs(
    text: Iterator[bytes], width: int, limit: int, before: int | None = None, scale: int = 1
) -> Iterator[Lines]:
    """Give the lines that start before an index into the text.

    `width` is the cells of a record, and `scale` multiplies the usual size of a run.
    """
    window, ended, most_lines = b"", False, max(scale * _RUN_CELLS // width, 1)
    size = scale * _RUN_BYTES
    while not ended:
        window, ended = extended(window, text, min(len(window), limit + 2 - len(window)))
        start, whole = 0, len(window) if ended else window.rfind(b"\n") + 1
        while start < whole:
            if before is not None and start >= before:
                return
            wanted = size if before is None else min(size, before - start)
            stop = window.find(b"\n", start + wanted - 1) + 1 or whole
            lines = _short_lines(window[start:stop], most_lines, limit)
            yield lines
            start, size = start + len(lines.data), min(2 * len(lines.data), scale * _RUN_BYTES)
        window, before = window[start:], None if before is None else before - start
        if before is not None and before <= 0:
            return
        if len(window) > limit + 1:
            raise LongRecordError(window[:KiB])


def _short_lines(data: bytes, most: int, limit: int) -> Lines:
    """Take the first lines, as far as they are within the limit. Raises if the first is not."""
    lines = list(islice(io.BytesIO(data), most))
    if len(data) > limit:
        lines = list(takewhile(lambda line: len(line.rstrip(b"\r\n")) <= limit, lines))
    if not lines:
        raise LongRecordError(data[:KiB])
    return Lines(data[: sum(map(len, lines))], lines)
