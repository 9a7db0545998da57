"""How rows are divided into splits."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints

from shardmill.documents import Document, Setting, unless
from shardmill.spec.columns import microseconds

SAMPLE = "sample"
SplitName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$")]
Moment = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


class Period(Setting):
    """The rows from `since` up to, but not including, `before`. Either end may be open."""

    since: Moment | None = None
    before: Moment | None = None

    def bounds(self) -> tuple[int, int]:
        """Give the period's start and end, in microseconds since 1970."""
        since = -(2**63) if self.since is None else microseconds(self.since)
        return since, 2**63 - 1 if self.before is None else microseconds(self.before)

    def overlaps(self, other: "Period") -> bool:
        (since, before), (other_since, other_before) = self.bounds(), other.bounds()
        return since < other_before and other_since < before


Shares = dict[SplitName, Annotated[float, Field(gt=0, le=1)]]
Values = dict[SplitName, tuple[str, ...]]
Periods = dict[SplitName, Period]
Splits = Shares | Values | Periods


HashName = Literal["fnv1a64-fmix64", "fnv1a64-fmix64-canonical"]
TEXT_HASH: HashName = "fnv1a64-fmix64"
"""Hashes a key as it is spelled, so 7 and 7.0 differ. Datasets that began with it keep it."""
VALUE_HASH: HashName = "fnv1a64-fmix64-canonical"
"""Hashes a key's canonical text, which is the same for every spelling of a value."""


class Splitting(Document):
    """The rule that a dataset's first version fixes for all later ones."""

    splits: Splits = {"train": 1.0}
    key: tuple[str, ...] = ()
    """The columns that decide a row's split, ordered by name. Empty when there is only one split."""
    hash: HashName = TEXT_HASH
    computed: bool = unless(False)
    """Whether `split_by` names the result of an expression. Otherwise the key is the source's cells."""

    @property
    def by_share(self) -> bool:
        """Whether the hash of the key decides a row's split."""
        return bool(self.key) and all(isinstance(rule, float) for rule in self.splits.values())
