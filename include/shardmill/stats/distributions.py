"""The shape of a column's values: quantiles, histograms, and the distance between two columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from datasketches import kll_doubles_sketch
from numpy.typing import NDArray

from shardmill.format.statistics import Tally
from shardmill.rows.types import element_of
from shardmill.stats.value_counts import counted

Floats = NDArray[np.float64]
_DRIFT_BINS = 10
_LEAST_INT64 = -(2**63)
_PERCENTILES = [(percent + 0.5) / 100 for percent in range(100)]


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
class Drift:
    measure: Literal["L-infinity", "Jensen-Shannon"]
    distance: float
    """From 0 (the same) to 1 (nothing in common)."""
    margin: float = 0
    """How far off it may be because a list of values was cut short."""


def drift(old: Tally, new: Tally, *, categories: bool = False) -> Drift:
    """Measure how far two tallies of one type, which both have values, lie apart. Ids are `categories`."""
    if element_of(new.type).has_range and not categories:
        return Drift("Jensen-Shannon", _jensen_shannon(old, new))
    gaps = (
        abs(old.counts.get(value, 0) / old.values - new.counts.get(value, 0) / new.values)
        for value in old.counts.keys() | new.counts.keys()
    )
    margin = max(old.count_error / old.values, new.count_error / new.values)
    return Drift("L-infinity", max(gaps, default=0), margin)


def _jensen_shannon(old: Tally, new: Tally) -> float:
    """Measure the divergence in bits, over the deciles of an even mix, which no outlier can stretch."""
    shapes = [Distribution(tally) if tally.moments else None for tally in (old, new)]
    edges = _deciles(sorted(point for shape in shapes if shape for point in shape.quantiles(_PERCENTILES)))
    p, q = (_binned(tally, shape, edges) for tally, shape in zip((old, new), shapes, strict=True))
    return min(1.0, max(0.0, _entropy((p + q) / 2) - (_entropy(p) + _entropy(q)) / 2))


def _deciles(ordered: list[float]) -> list[float]:
    """Find the edges between deciles.

    A value that fills a decile gets a bin of its own, or what lies just below would be lost.
    """
    step = max(1, len(ordered) // _DRIFT_BINS)
    ends = ordered[step - 1 :: step]
    heavy = [end for end, following in pairwise(ends) if end == following != _LEAST_INT64]
    below = [end - 1 if isinstance(end, int) else math.nextafter(end, -math.inf) for end in heavy]
    return sorted({*ends[:-1], *below})


def _binned(tally: Tally, shape: Distribution | None, edges: list[float]) -> Floats:
    """Give the share of each bin. The last bin is for the numbers that are not finite."""
    finite = tally.moments.count / tally.values if tally.moments else 0
    return np.append(shape.shares(edges) * finite if shape else np.zeros(len(edges) + 1), 1 - finite)


def _entropy(shares: Floats) -> float:
    return float(-(shares[shares > 0] * np.log2(shares[shares > 0])).sum())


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
