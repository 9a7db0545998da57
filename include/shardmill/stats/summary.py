"""Statistics as people read them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from shardmill.errors import UsageError
from shardmill.format.statistics import Statistics, Tally
from shardmill.messages import suggestion
from shardmill.rows.types import element_of
from shardmill.spec.columns import Column
from shardmill.stats.distributions import Distribution
from shardmill.stats.merge import tally_of
from shardmill.stats.sketches import DISTINCT_ERROR, KLL_SIZE, RANK_ERROR, estimate_distinct
from shardmill.stats.value_counts import counted
from shardmill.stats.vocabularies import VocabularyFigures

RANKS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)


@dataclass(frozen=True)
class Summary:
    """One column. Numbers are as stored: a timestamp is in microseconds, and a bool is 0 or 1."""

    type: str
    count: int
    """The rows that have a value."""
    missing: int
    values: int = 0
    """What the figures below describe: `count` values, or all the elements of a list column."""
    min: int | float | None = None
    max: int | float | None = None
    mean: float | None = None
    std: float | None = None
    """The population's, as `numpy.std` gives it."""
    not_finite: int = 0
    """Infinities and NaNs. They are left out of the mean, the standard deviation and the quantiles."""
    quantiles: dict[float, int | float] = field(default_factory=dict)
    quantile_error: float = 0
    """In rank: 0.02 means that the median may be any value from the 48th to the 52nd percentile."""
    distinct: int = 0
    distinct_error: float = 0
    """As a share of `distinct`."""
    commonest: dict[int | float | str, int] = field(default_factory=dict, repr=False)
    """Counts by value, the greatest first."""
    commonest_error: int = 0
    """How much too low a count may be, and how often an unlisted value may occur. 0: all are listed."""
    min_length: int | None = None
    max_length: int | None = None
    holds_ids: bool = False
    """Whether the values are ids. The id 0 counts as missing."""
    vocabulary: VocabularyFigures | None = field(default=None, repr=False)
    """Its size, its growth and each upload's unknown values, over all splits."""


class Summaries(Mapping[str, Summary]):
    """A version's statistics by column name: of all splits together, or of one."""

    def __init__(
        self,
        statistics: Statistics,
        columns: Sequence[Column],
        splits: Sequence[str],
        split: str | None = None,
        vocabularies: Mapping[str, VocabularyFigures] | None = None,
    ) -> None:
        if split is not None and split not in splits:
            raise UsageError(f'There is no split "{split}". The splits are {", ".join(splits)}.')
        self._statistics, self._splits, self._vocabularies = statistics, splits, vocabularies or {}
        self._columns = {column.name: column for column in columns}
        self._own = statistics if split is None else statistics.only([split])
        self.rows = self._own.rows

    def split(self, name: str) -> Self:
        """Give the statistics of one split."""
        return type(self)(
            self._statistics, list(self._columns.values()), self._splits, name, self._vocabularies
        )

    def tally(self, name: str) -> Tally:
        """Give a column's statistics in their stored form."""
        if name not in self._columns:
            raise KeyError(f'There is no column "{name}".{suggestion(name, list(self._columns))}')
        return tally_of(self._own, name) or Tally(type=self._columns[name].type, count=0, values=0)

    def __getitem__(self, name: str) -> Summary:
        summary = describe(self.tally(name), self.rows)
        return replace(
            summary, holds_ids=self._columns[name].holds_ids, vocabulary=self._vocabularies.get(name)
        )

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"<statistics of {len(self):,} columns and {self.rows:,} rows>"


def describe(tally: Tally, rows: int) -> Summary:
    """Work out a column's figures from its tally, in a table of this many rows."""
    moments, exact = tally.moments, not tally.count_error
    quantiles = dict(zip(RANKS, Distribution(tally).quantiles(RANKS), strict=True)) if moments else {}
    estimate = len(tally.counts) if exact else max(estimate_distinct(tally.registers), len(tally.counts) + 1)
    shortest, longest = tally.lengths or (None, None)
    return Summary(
        type=tally.type,
        count=tally.count,
        missing=rows - tally.count,
        values=tally.values,
        min=tally.min,
        max=tally.max,
        mean=moments.origin + moments.offset if moments else None,
        std=moments.std if moments else None,
        not_finite=0 if element_of(tally.type).is_text else tally.values - (moments.count if moments else 0),
        quantiles=quantiles,
        quantile_error=RANK_ERROR if moments and not exact and moments.count > KLL_SIZE else 0,
        distinct=min(estimate, tally.values),
        distinct_error=0 if exact else DISTINCT_ERROR,
        commonest=counted(tally),
        commonest_error=tally.count_error,
        min_length=shortest,
        max_length=longest,
    )
