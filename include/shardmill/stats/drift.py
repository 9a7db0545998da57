"""Drift: how far a column of an upload lies from earlier uploads. `max_drift` and the page both ask here."""

import calendar
import math
import string
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property, partial
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shardmill.format.statistics import Statistics, Tally
from shardmill.rows.types import element_of
from shardmill.spec.columns import NUMBER_TYPES, Column
from shardmill.stats.distributions import Distribution, Floats
from shardmill.stats.merge import pooled, tally_of
from shardmill.stats.sketches import KLL_SIZE, SAMPLE_SIZE, estimate_distinct
from shardmill.stats.value_counts import counted

SMALL = 100
"""A file with fewer rows says little by itself about a share or a drift."""
FAR = 0.5
"""Past this drift, uploads have less in common than not."""
ENOUGH_VERSIONS = 3
"""With so many earlier versions, an upload must be like those of two, so that no bad one can vouch for it."""
_BINS = 10
_PARTS_OF_DATES = {"quarter": 4, "month": 12, "week": 53, "day": 31}
"""The last word of a column's name, and its greatest value. Years rise as ids do."""
_DAY = 86_400 * 10**6  # in a timestamp's microseconds
_LEAST_INT64 = -(2**63)
_PERCENTILES = [(percent + 0.5) / 100 for percent in range(100)]


class Drift(NamedTuple):
    distance: float
    """From 0 (alike, as far as chance lets one tell) to 1 (nothing in common)."""
    measure: str = "within chance"


class Tallies:
    """The statistics of some rows over all splits. They are read when they are first needed."""

    def __init__(self, read: Callable[[], Statistics], version: int | None = None) -> None:
        """`version` is that in which the rows arrived. It is None for all the rows of a dataset."""
        self._read, self.version = read, version
        self.of = cache(lambda name: tally_of(self._statistics, name))
        """Gives a column's tally, or None if it is missing in every row."""

    @cached_property
    def _statistics(self) -> Statistics:
        return self._read()

    @property
    def rows(self) -> int:
        return self._statistics.rows

    def missing(self, name: str) -> int:
        return self.rows - (tally.count if (tally := self.of(name)) else 0)

    @cached_property
    def is_weekend(self) -> bool | None:
        """Whether the rows are of a weekend. None unless a timestamp puts most of them within two days."""
        columns = (item for split in self._statistics.splits.values() for item in split.columns.items())
        names = dict.fromkeys(name for name, one in columns if one.type == "timestamp" and one.moments)
        for times in filter(None, map(self.of, names)):
            early, middle, late = Distribution(times).quantiles([0.1, 0.5, 0.9])
            if late - early < 2 * _DAY:
                return (middle // _DAY + calendar.THURSDAY) % 7 >= calendar.SATURDAY  # as 1970 began
        return None


class Match(NamedTuple):
    """An upload's drift, and the earlier rows that it was measured from."""

    drift: Drift
    earlier: Tallies


class Baseline:
    """The earlier uploads that a new one is compared with, the newest first."""

    def __init__(self, earlier: Sequence[Tallies], keys: Collection[str] = ()) -> None:
        """`keys` names the columns that the spec makes keys or partitions."""
        self.earlier, self._keys = earlier, keys
        self._needed = 2 if len({one.version for one in earlier if one.version}) >= ENOUGH_VERSIONS else 1
        """The number of versions that an upload must be like."""

    def drift(self, column: Column, new: Tallies, limit: float, *, named: bool = False) -> Match | None:
        """Measure a column's drift by its worst measure, each from the uploads that it finds closest.

        None if there is nothing to compare, or if the column is expected to move. That goes for text which is
        always new and, unless the column was `named`, for times, keys, rising ids and a first weekend.
        """
        now = new.of(column.name)
        if not (now and now.values) or (not named and (column.name in self._keys or _is_time(column, now))):
            return None

        def by(measure: Callable[[Tally, Tally], Drift | None], earlier: Tallies) -> Drift | None:
            old = earlier.of(column.name)
            found = measure(old, now) if old and old.values and are_comparable(old, now) else None
            return Drift(0) if found and not found.distance else found

        is_text = _is_categorical(column)
        measures = (_new_values, _largest_gap, _stuck) if is_text else (_jensen_shannon, _rare_scale, _stuck)
        matches = (self._closest(partial(by, measure), limit) for measure in measures)
        found = max(filter(None, matches), key=lambda match: match.drift.distance, default=None)
        if found is None or found.drift.distance <= limit:
            return found
        old = found.earlier.of(column.name) or now
        if not named and self._is_first_of_its_days(new) and _may_be_weekly(old, now, column, found.drift):
            return None
        olds = ((one.version, one.of(column.name)) for one in self.earlier if one.version)
        uploads = [(version, tally) for version, tally in olds if tally and tally.values]
        versions = list(dict(uploads).values())  # one upload of each, since a day's files can be alike
        always_moves = any(_always_move(some, column) for some in (versions, [one for _, one in uploads]))
        if is_text:
            return None if always_moves or (len(versions) < 2 and _look_like_new_ids(old, now)) else found
        has_stood_still = len(versions) > 1 and _jensen_shannon(*versions[:2]).distance <= limit
        moves = always_moves or _counts_on(old, now, has_stood_still=has_stood_still)
        return None if moves and not named else found

    def _is_first_of_its_days(self, new: Tallies) -> bool:
        """Tell whether too few earlier uploads are of its kind of day, a weekend or a working day."""
        uploads = [one for one in self.earlier if one.version]
        alike = {one.version for one in uploads if one.is_weekend in (None, new.is_weekend)}
        return bool(uploads) and new.is_weekend is not None and len(alike) < self._needed

    def missing_change(self, name: str, new: Tallies, limit: float) -> Match | None:
        """Measure how far the share of rows that lack a column has moved."""

        def measure(earlier: Tallies) -> Drift | None:
            if not (earlier.rows and new.rows):
                return None
            before, now = earlier.missing(name) / earlier.rows, new.missing(name) / new.rows
            return Drift(_gap(before, now, earlier.rows, new.rows), "missing")

        return self._closest(measure, limit)

    def _closest(self, measure: Callable[[Tallies], Drift | None], limit: float) -> Match | None:
        """Find each version's closest upload. Give the closest of those or, with enough, the next."""
        closest: dict[int | None, Match] = {}
        within: set[int | None] = set()
        for earlier in self.earlier:
            if earlier.version in within or (found := measure(earlier)) is None:
                continue
            if earlier.version not in closest or found < closest[earlier.version].drift:
                closest[earlier.version] = Match(found, earlier)
            if found.distance <= limit:
                within.add(earlier.version)
            if len(within) == self._needed:
                break
        ranked = sorted(closest.values(), key=lambda match: match.drift)
        is_enough = len(within) == self._needed or len(ranked) >= ENOUGH_VERSIONS
        return ranked[self._needed - 1 if is_enough else 0] if ranked else None


def are_comparable(old: Tally, new: Tally) -> bool:
    return old.type == new.type or (old.type in NUMBER_TYPES and new.type in NUMBER_TYPES)


def _is_categorical(column: Column) -> bool:
    return column.holds_ids or not element_of(column.type).has_range


def _is_time(column: Column, tally: Tally) -> bool:
    """Tell whether a column holds times, or whole numbers that its name and range make a part of a date."""
    if (most := _PARTS_OF_DATES.get(column.name.lower().rpartition("_")[2])) and column.type == "int64":
        return not column.holds_ids and 1 <= (tally.min or 0) <= (tally.max or 0) <= most
    return element_of(column.type).is_time


def _always_move(uploads: Sequence[Tally], column: Column) -> bool:
    """Tell whether each of the last few uploads lay far from all the others too.

    Of two uploads of numbers one may be bad, unless each has a single value, as a month's number is.
    """
    last, is_text = uploads[: ENOUGH_VERSIONS + 1], _is_categorical(column)
    is_enough = len(last) > 2 or (len(last) == 2 and (is_text or all(_distinct(one) == 1 for one in last)))
    measure = _new_values if is_text else _jensen_shannon
    return is_enough and all(measure(*pair).distance > FAR for pair in combinations(last, 2))


def _look_like_new_ids(old: Tally, new: Tally) -> bool:
    """Tell new ids from replaced categories by their looks, while no earlier uploads show which it is.

    Ids have digits or are all of one length, are long or many, and are spelled with the same letters.
    """
    before, now = (Counter("".join(tally.counts)) for tally in (old, new))
    is_one_length = len({len(value) for value in (*old.counts, *new.counts)}) == 1

    def has_ids(tally: Tally, own: Counter[str], other: Counter[str]) -> bool:
        digits = sum(own[digit] for digit in string.digits)
        foreign = sum(count for letter, count in own.items() if letter not in other and not letter.isdigit())
        is_long = digits >= 6 * len(tally.counts) or (is_one_length and own.total() >= 12 * len(tally.counts))
        are_many = _distinct(tally) > min(max(tally.values / 20, 8), SMALL)
        is_coded = (is_one_length or digits >= len(tally.counts)) and foreign <= (own.total() - digits) / 10
        return is_coded and (are_many or (is_long and element_of(tally.type).is_text))

    return _new_values(old, new).distance > 0 and has_ids(old, before, now) and has_ids(new, now, before)


def _may_be_weekly(old: Tally, new: Tally, column: Column, found: Drift) -> bool:
    """Tell whether another day of the week could explain a change: a flag flips, or known values shift."""
    if _distinct(new) == 1:
        return _distinct(old) == 1
    if _is_categorical(column):
        unknown = sum(count for value, count in new.counts.items() if value not in old.counts) / new.values
    elif new.moments and old.min is not None and old.max is not None:
        width = old.max - old.min
        unknown = 1 - Distribution(new).shares([old.min - width / 4, old.max + width / 4])[1]
    else:
        return False
    return unknown < 0.1 and found.distance < FAR


def _counts_on(old: Tally, new: Tally, *, has_stood_still: bool) -> bool:
    """Tell whether numbers are ids or times, which were bound to move."""
    if not (old.moments and new.moments) or None in (old.min, old.max, new.min, new.max):
        return False
    low, late, high = Distribution(old).quantiles([0, 0.8, 1])
    first, early, last = Distribution(new).quantiles([0, 0.2, 1])
    if min(low, first) > 1e7 and max(high, last) < 1.2 * min(low, first):  # as in 20240131, or Unix time
        return True
    if element_of(new.type).is_float:
        return False
    if _distinct(old) > 0.9 * old.values and _distinct(new) > max(0.9 * new.values, (last - first) / 3, 20):
        return True  # a counter, wherever it starts
    if early < late or last <= high:
        return False
    many = max(old.values / 20, min(old.values / 5, SMALL))
    if _distinct(old) > many and _distinct(new) > new.values / 20:
        is_as_dense = (last - first) / new.values < 5 * (high - low) / old.values  # unlike a larger unit
        return is_as_dense and not has_stood_still
    return last - high <= max(_distinct(new), high / 1000) and 2 * _distinct(new) <= _distinct(old) + 1


def _distinct(tally: Tally) -> int:
    return estimate_distinct(tally.registers) if tally.count_error else len(tally.counts)


def _beyond_chance(old: ArrayLike, new: ArrayLike, old_count: int, new_count: int) -> bool:
    """Apply the G-test to two sets of shares. Chance passes it about once in 50,000 times."""
    counts = np.array([old, new]) * [[min(old_count, SAMPLE_SIZE)], [min(new_count, SAMPLE_SIZE)]]
    expected, seen = np.outer(counts.sum(1), counts.sum(0)) / counts.sum(), counts > 0
    statistic = 2 * (counts[seen] * np.log(counts[seen] / expected[seen])).sum()
    return bool(statistic > 14 + 2.3 * seen.any(0).sum())


def _gap(old: float, new: float, old_count: int, new_count: int) -> float:
    """Give the difference of two shares, or 0 if it may be chance."""
    return abs(new - old) if _beyond_chance([old, 1 - old], [new, 1 - new], old_count, new_count) else 0


def _stuck(old: Tally, new: Tally) -> Drift:
    """Notice that only one value is left. Rare others count for less, since they also pause by themselves."""
    if new.count_error or len(new.counts) != 1:
        return Drift(0)
    before = (counted(old).get(next(iter(counted(new))), 0) + old.count_error) / old.values
    return Drift(math.cbrt(_gap(min(before, 1), 1, old.values, new.values)), "only one value")


def _largest_gap(old: Tally, new: Tally) -> Drift:
    """Find the largest change in one value's share, as far as lists that were cut short prove it."""

    def shares(value: str) -> tuple[float, float]:
        before, now = old.counts.get(value, 0) / old.values, new.counts.get(value, 0) / new.values
        if before < now:
            return min(before + old.count_error / old.values, now), now
        return before, min(now + new.count_error / new.values, before)

    pairs = map(shares, old.counts.keys() | new.counts.keys())
    before, now = max(pairs, key=lambda pair: abs(pair[0] - pair[1]), default=(0, 0))
    return Drift(_gap(before, now, old.values, new.values), "L-infinity")


def _new_values(old: Tally, new: Tally) -> Drift:
    """Find how much of the share that known values should have is lost, if that is most of it.

    By the estimate of Good and Turing, as many values are expected to be new as were seen only once.
    """
    least = min(old.counts.values(), default=0) if old.count_error else 1
    expected = sum(count for count in old.counts.values() if count > least) / old.values
    unlisted = min(new.values - sum(new.counts.values()), new.count_error * len(old.counts))
    known = (sum(new.counts.get(value, 0) for value in old.counts) + unlisted) / new.values
    is_sure = (expected, known) == (1, 0) or _gap(expected, known, old.values, new.values)
    lost = 1 - known / expected if expected > 0.1 and is_sure else 0
    if old.count_error and new.count_error and _distinct(old) < min(old.values / 2, 10 * _distinct(new)):
        # Too many values repeat to be listed, so the sketch says how many of the new ones are unknown.
        unknown = (_distinct(pooled([old, new])) - _distinct(old)) / _distinct(new)
        lost = max(lost, min(unknown, 1) if unknown > 0.85 else 0)
    return Drift(lost if lost > FAR else 0, "new values")


def _jensen_shannon(old: Tally, new: Tally) -> Drift:
    """Measure the divergence in bits, over the deciles of an even mix, which no outlier can stretch."""
    shapes = [Distribution(tally) if tally.moments else None for tally in (old, new)]
    edges = _deciles(sorted(point for shape in shapes if shape for point in shape.quantiles(_PERCENTILES)))
    p, q = (_binned(tally, shape, edges) for tally, shape in zip((old, new), shapes, strict=True))
    divergence = min(1.0, _entropy((p + q) / 2) - (_entropy(p) + _entropy(q)) / 2)
    is_sure = _far_apart(old, new) or _beyond_chance(p, q, old.values, new.values)
    return Drift(divergence if is_sure else 0, "Jensen-Shannon")


def _far_apart(old: Tally, new: Tally) -> bool:
    """Tell whether the new numbers all lie further from the old than those are spread. Few then suffice."""
    if old.min is None or old.max is None or new.min is None or new.max is None or old.values < 3:
        return False
    return max(new.min - old.max, old.min - new.max) > old.max - old.min


def _deciles(ordered: list[float]) -> list[float]:
    """Find the edges between deciles.

    A value that fills a decile gets a bin of its own, or what lies just below would be lost.
    """
    step = max(1, len(ordered) // _BINS)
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


def _rare_scale(old: Tally, new: Tally) -> Drift | None:
    """Where most numbers have one value, such as 0, compare the size of the others, which deciles hide.

    Their median and their root mean square must both have moved, since one outlier moves the second.
    None if the old numbers have too few others, with which they would vouch for any size.
    """
    usual, count = next(iter(counted(new).items()), (0, 0))
    if 2 * count < new.values or not (now := _others(usual, new)):
        return Drift(0)
    if not (before := _others(usual, old)) or before.number < min(now.number / 4, 8):
        return None
    moves = [math.log(b) - math.log(a) for a, b in zip(before.sizes, now.sizes, strict=False)]
    moved = max(min(moves), -max(moves))
    chance = 5 * math.sqrt(1 / before.number + 1 / now.number) + math.log(2 if len(moves) > 1 else 8)
    return Drift(1 - math.exp(min(chance - moved, 0)), f"scale of the values other than {usual:g}")


class _Others(NamedTuple):
    number: int
    sizes: list[float]
    """The root mean square of their distances from the usual value, and the median if that is known."""


def _others(usual: float, tally: Tally) -> _Others | None:
    if not (moments := tally.moments) or (number := moments.count - counted(tally).get(usual, 0)) < 1:
        return None
    spread = math.hypot(moments.std, moments.origin - usual + moments.offset)
    points = 4 * KLL_SIZE
    quantiles = np.array(Distribution(tally).quantiles([(n + 0.5) / points for n in range(points)]), float)
    distances = np.abs(quantiles[quantiles != usual] - usual)
    too_few = points / 100 if tally.count_error else 0  # for a sketch to place
    median = [float(np.median(distances))] if len(distances) > too_few else []
    sizes = [spread * math.sqrt(moments.count / number), *median]
    return _Others(number, sizes) if 0 < spread < math.inf else None
