"""A column's values as statistics take them: in any order, and with a weight in place of repeats."""

from typing import NamedTuple

from shardmill.kernels import Bytes, Ints, OutInts


class Counted(NamedTuple):
    """The values, or the elements of lists, that a column has in some rows."""

    cells: OutInts
    """As in `Rows`. A value may be listed more than once."""
    weights: Ints
    """How many times each stands for its value, which is at least once."""
    text: Bytes
    rows: int
    """The rows in which the column is not missing."""
    lengths: tuple[int, int] | None = None
    """Of the shortest and the longest list."""
