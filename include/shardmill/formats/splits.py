"""How rows are divided into splits."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints

from shardmill.formats.base import Document, Setting

SAMPLE = "sample"
SplitName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$")]
Moment = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


class Period(Setting):
    """The rows from `since` up to, but not including, `before`. Either end may be open."""

    since: Moment | None = None
    before: Moment | None = None


Shares = dict[SplitName, Annotated[float, Field(gt=0, le=1)]]
Values = dict[SplitName, tuple[str, ...]]
Periods = dict[SplitName, Period]
Splits = Shares | Values | Periods


class Splitting(Document):
    """The rule that a dataset's first version fixes for all later ones."""

    splits: Splits = {"train": 1.0}
    key: tuple[str, ...] = ()
    """The columns that decide a row's split, ordered by name. Empty when there is only one split."""
    hash: Literal["fnv1a64-fmix64"] = "fnv1a64-fmix64"
