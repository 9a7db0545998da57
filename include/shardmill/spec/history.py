"""`history`: columns that sum up the earlier rows of a key."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from shardmill.documents import Setting
from shardmill.spec.values import Delay, Duration, Texts

LONGEST_LIST = 2048


class HistorySpec(Setting):
    """One column that is made from the rows of the same key which come earlier in `order_by`."""

    by: Texts = Field(min_length=1)
    """The columns of the key."""
    agg: Literal["count", "sum", "mean", "min", "max", "last", "list"]
    of: str | None = None
    """The column whose values are taken. Without it, `count` counts rows."""
    over: Duration | None = None
    """How far back the window reaches from its end, such as `7d`. By default, to the first row."""
    last: Annotated[int, Field(ge=1, lt=2**62)] | None = None
    """Keeps only this many of the newest rows in the window."""
    delay: Delay | None = None
    """How long before the row's time the window ends. History of a label must state it, if only as 0."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.of is None and self.agg != "count":
            raise ValueError(f"agg: {self.agg} needs of, the column whose values it takes")
        if self.agg == "list" and not (self.last or self.over):
            raise ValueError("agg: list needs last, such as 50, or over")
        if self.agg == "list" and (self.last or 0) > LONGEST_LIST:
            raise ValueError(f"a list holds at most the last {LONGEST_LIST:,} values")
        return self

    @property
    def copies_values(self) -> bool:
        """Whether it gives some of its column's values as they are, and so shares that column's ids."""
        return self.agg in ("last", "list")
