"""Statistics as they are stored: a form that merges without the data."""

from collections.abc import Container

from pydantic import ConfigDict

from shardmill.documents import Document
from shardmill.spec.columns import ColumnType


class Moments(Document):
    """The exact centre and spread of a column's finite numbers."""

    count: int
    origin: int = 0
    offset: float
    """The mean is `origin + offset`. Integers past 2^53 would lose their spread in one float."""
    std: float


class Tally(Document):
    """What is known of one column's values. For a list column, the values are the elements."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    type: ColumnType
    count: int
    """The rows in which it is not missing."""
    values: int
    lengths: tuple[int, int] | None = None
    """The shortest and the longest list."""
    nans: int = 0
    """The values that are NaN, as a gap in a list of floats is. The extremes leave them out."""
    min: int | float | None = None
    max: int | float | None = None
    moments: Moments | None = None
    quantiles: bytes = b""
    """A DataSketches KLL sketch of the finite numbers."""
    registers: bytes = b""
    """HyperLogLog registers, one byte each, deflated."""
    counts: dict[str, int] = {}
    """The commonest values as text, commonest first."""
    count_error: int = 0
    """How far any value's true count may exceed the listed one (0 if unlisted). 0: the list is complete."""


class SplitStatistics(Document):
    rows: int = 0
    columns: dict[str, Tally] = {}
    """A column that is missing in every row is left out, so its type is free to change."""


class Statistics(Document):
    splits: dict[str, SplitStatistics] = {}

    @property
    def rows(self) -> int:
        return sum(split.rows for split in self.splits.values())

    def only(self, splits: Container[str]) -> "Statistics":
        """Leave out all splits but these."""
        return Statistics(splits={name: split for name, split in self.splits.items() if name in splits})
