"""The shape of a column's values: quantiles and histograms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from datasketches import kll_doubles_sketch
from numpy.typing import NDArray

from shardmill.format.statistics import Tally
from shardmill.stats.value_counts import counted

Floats = NDArray[np.float64]


class Distribution:
    """A column's finite numbers, of which there must be some. Exact where all its values are listed."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        # The sketch is only ever asked questions: its iterator gives wrong weights when level 0 is empty.
        self._sketch = kll_doubles_sketch.deserialize(tally.quantiles) if tally.count_error else None
        if self._sketch is None:
            points, weights = np.array(list(counted(tally))), np.array(list(tally.counts.values()))
            order = np.argsort(points)
            order = order[np.isfinite(points[order])]
            self._points = points[order]
            self._ranks = np.concatenate([[0], np.cumsum(weights[order])]) / weights[order].sum()

    def quantiles(self, ranks: Sequence[float]) -> list[float]:
        """Find for each rank the least value with at least that share of the values at or below it."""
        if self._sketch is None:
            return list(self._points[np.searchsorted(self._ranks[1:-1], ranks)].tolist())
        found, low, high = self._sketch.get_quantiles(ranks, inclusive=True), self._tally.min, self._tally.max
        if isinstance(low, int) and isinstance(high, int):  # the sketch rounds those past 2^53
            return [min(max(int(quantile), low), high) for quantile in found]
        return list(found)

    def shares(self, edges: Sequence[float]) -> Floats:
        """Give the share up to and including the first of the rising edges, between each two, and above."""
        if self._sketch is None:
            below = self._ranks[np.searchsorted(self._points, edges, "right")]
        else:
            below = np.array([self._sketch.get_rank(float(edge), inclusive=True) for edge in edges])
        return np.diff(np.concatenate([[0], below, [1]]))


@dataclass(frozen=True)
class Histogram:
    edges: list[float]
    """One more than the shares. A bin includes its upper edge."""
    shares: list[float]
    """The first and the last take in whatever lies beyond the edges."""


def histogram(shape: Distribution, bins: int, low: float, high: float) -> Histogram:
    """Make up to `bins` of equal width. Of integers, each but the last holds as many as the first."""
    edges: list[float]
    if isinstance(low, int) and isinstance(high, int):
        edges = [*range(low - 1, high, (high - low) // bins + 1), high]
    else:
        steps = np.linspace(low / 2, high / 2, bins + 1) * 2  # halved, so that the width cannot overflow
        edges = [low, *np.unique(steps[(low < steps) & (steps < high)]).tolist(), high]
    return Histogram(edges, shape.shares(edges[1:-1]).tolist())
