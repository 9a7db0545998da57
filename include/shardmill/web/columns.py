"""A column as a line of the page: its figures and a small chart."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, pairwise

from shardmill.format.statistics import Tally
from shardmill.rows.types import element_of
from shardmill.spec.columns import Column, element_type
from shardmill.stats.distributions import Distribution, histogram
from shardmill.stats.summary import Summaries, Summary
from shardmill.stats.wording import brief, brief_spread, is_categorical, show

# As much as fits in the small chart of one line, and in the cell of a figure.
_BINS = 24
_CATEGORIES = 3
_FIGURE_LENGTH = 10

_COMMON = 0.05
"""An integer with this share of the values is likely a code, and is named under the histogram."""


@dataclass(frozen=True)
class Bar:
    label: str
    share: float


@dataclass(frozen=True)
class ColumnLine:
    column: Column
    summary: Summary
    figures: list[str]
    """The least value, the mean, the greatest value and the standard deviation."""
    categories: list[Bar]
    bins: list[Bar]
    axis: tuple[str, str] | None


def column_line(column: Column, statistics: Summaries, id_label: Callable[[Column, int], str]) -> ColumnLine:
    """Work out a column's line."""
    tally, summary = statistics.tally(column.name), statistics[column.name]
    least, greatest = _extreme(summary, summary.min), _extreme(summary, summary.max)
    figures = [least, brief(summary, summary.mean), greatest, brief_spread(summary)]
    figures = [""] * len(figures) if summary.holds_ids else figures
    categorical = is_categorical(summary)
    categories = [
        Bar(
            id_label(column, int(value)) if column.holds_ids else brief(summary, value),
            count / summary.values,
        )
        for value, count in islice(summary.commonest.items(), _CATEGORIES)
        if categorical or (_holds_integers(summary) and count > 1 and count / summary.values >= _COMMON)
    ]
    bins, axis = _bins(tally, summary) if tally.moments and not categorical else ([], None)
    return ColumnLine(column, summary, figures, categories, bins, axis)


def _holds_integers(summary: Summary) -> bool:
    return element_type(summary.type) in ("int32", "int64")


def _extreme(summary: Summary, value: int | float | None) -> str:
    """Write the least or the greatest value exactly if there is room, and else mark it as rounded."""
    rounded = brief(summary, value)
    if value is None or not element_of(summary.type).is_float:
        cut_short = value is not None and element_of(summary.type).is_time and value % 10**6
        return f"≈{rounded}" if cut_short else rounded
    exact = show(summary.type, value)
    if float(exact) == float(rounded.replace(",", "")):
        return rounded
    return f"{float(exact):,}" if len(exact) <= _FIGURE_LENGTH else f"≈{rounded}"


def _bins(tally: Tally, summary: Summary) -> tuple[list[Bar], tuple[str, str]]:
    """Make a histogram's bars, and the labels at its two ends.

    It runs from the least value to the greatest, unless a few far ones would squeeze the rest into a corner.
    """
    low, high = summary.quantiles[0.01], summary.quantiles[0.99]
    least, greatest = summary.min, summary.max
    assert least is not None
    assert greatest is not None
    if not summary.not_finite and (low == high or greatest / 2 - least / 2 <= high - low):
        low, high = least, greatest
    found = histogram(Distribution(tally), _BINS, low, high)
    bars = []
    for (start, end), share in zip(pairwise(found.edges), found.shares, strict=True):
        ends = (start + 1 if isinstance(low, int) else start, end)
        bars.append(Bar(" to ".join(dict.fromkeys(brief(summary, one) for one in ends)), share))
    left, right = "≤ " * (low > least) + brief(summary, low), "≥ " * (high < greatest) + brief(summary, high)
    return bars, (left, right)
