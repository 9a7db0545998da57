"""Columns of text as one string and slices of it, which TensorFlow cuts with no Python object for a value."""

from collections.abc import Sequence

import numpy as np

from shardmill.kernels import (
    BoolGrid,
    Bytes,
    IntGrid,
    Ints,
    OutBytes,
    OutIntGrid,
    append,
    kernel,
    on_demand,
    prefetch,
)
from shardmill.read.decoded import Array
from shardmill.rows.buffer import roomy
from shardmill.rows.recycler import Recycler
from shardmill.rows.rows import Rows
from shardmill.rows.slices import length_of, slices_of, start_of

_TILE = 64
"""Rows that stay in the cache while their columns are visited one by one."""


class TextSlices:
    """Serves some columns, each of which has a default for its gaps."""

    def __init__(self, columns: Sequence[int], defaults: Sequence[bytes]) -> None:
        self._columns, self._defaults = np.array(columns, np.int64), slices_of(defaults)
        self._text = np.frombuffer(bytearray().join(defaults), np.uint8)
        self._used, self._memory = len(self._text), Recycler()

    def of(self, rows: Rows) -> tuple[bytes, Array, Array]:
        """Give the string, and the starts and lengths as `[columns, rows]`."""
        shape = len(self._columns), len(rows)
        starts, lengths = (
            self._memory.lend(8 * shape[0] * shape[1]).view(np.int64).reshape(shape) for _ in range(2)
        )
        cells = rows.values, rows.present, rows.text, self._columns, self._defaults
        while (size := _copy(*cells, self._text, self._used, starts, lengths)) > len(self._text):
            self._text = roomy(self._text, self._used, size + size // 8)
        return self._text[:size].tobytes(), starts, lengths


@on_demand
@kernel
def _copy(
    values: IntGrid,
    present: BoolGrid,
    text: Bytes,
    columns: Ints,
    defaults: Ints,
    out: OutBytes,
    end: int,
    starts: OutIntGrid,
    lengths: OutIntGrid,
) -> int:
    """Returns how much of `out` is then in use. What does not fit is only counted."""
    ahead, last = np.uint64(_TILE), np.uint64(len(values) - 1)
    for first in range(0, len(values), _TILE):
        for line in range(len(columns)):
            column, default = np.uint64(columns[line]), defaults[line]
            own_starts, own_lengths = starts[line], lengths[line]
            for row in range(np.uint64(first), np.uint64(min(first + _TILE, len(values)))):
                prefetch(text, start_of(values[min(row + ahead, last), column]), 1)
                # With no branch, since nothing foretells a gap.
                kept = -int(present[row, column])
                cell = values[row, column] & kept
                if end + length_of(cell) <= len(out):
                    append(out, end, text, start_of(cell), length_of(cell))
                own_starts[row] = end & kept | start_of(default) & ~kept
                own_lengths[row] = length_of(cell | default & ~kept)
                end += length_of(cell)
    return end
