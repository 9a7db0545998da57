"""Cuts text into runs of whole lines. JSON has no line break inside a value, so any line feed ends one."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import as_bytes
from shardmill.sources.packing.streams import LongRecordError, extended
from shardmill.spec.spec import KiB

_RUN_BYTES, _RUN_CELLS = 1024 * KiB, 2**17
"""A run stays in a core's cache. Short lines of a wide table have all its cells, so those count too."""


class Lines:
    """Some whole lines. Those that are not blank are records."""

    def __init__(self, data: bytes, most: int | None = None) -> None:
        """Take no more than the first `most` lines."""
        ends = np.flatnonzero(as_bytes(data)[:-1] == ord("\n")) + 1
        self.bounds = np.concatenate([[0], ends, [len(data)]])[: most and most + 1]
        """Where each line starts, and then where the last ends."""
        self.data, self.count = data[: self.bounds[-1]], len(self.bounds) - 1

    def line(self, number: int) -> bytes:
        """Give a line with its line feed."""
        return self.data[self.bounds[number] : self.bounds[number + 1]]

    def record(self, record: int) -> bytes:
        return self.line(self.numbers[record])

    @cached_property
    def numbers(self) -> NDArray[np.int64]:
        """Each record's line."""
        is_record = as_bytes(self.data)[self.bounds[:-1]] > ord(" ")
        doubtful = np.flatnonzero(~is_record).tolist()
        is_record[doubtful] = [not self.line(number).isspace() for number in doubtful]
        return np.flatnonzero(is_record)

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """Each record's first byte."""
        return self.bounds[self.numbers]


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
    lines = Lines(data, most)
    for number in np.flatnonzero(np.diff(lines.bounds) > limit).tolist():
        if len(lines.line(number).rstrip(b"\r\n")) > limit:
            if not number:
                raise LongRecordError(data[:KiB])
            return Lines(data, number)
    return lines
