"""Taking the figures that readers fill gaps and scale with from a version's statistics."""

from collections.abc import Iterable, Sequence

from shardmill.format.roles import TRAIN, ColumnFigures, Figures
from shardmill.format.statistics import SplitStatistics, Statistics, Tally
from shardmill.spec.columns import Column
from shardmill.stats.distributions import Distribution

_MIDDLE_RANKS = (0.5 - 1e-12, 0.5 + 1e-12)
"""They find the two middle values of an even number of them, and the one of an odd number."""


def figures_of(statistics: Statistics, columns: Sequence[Column], fitted: Iterable[str]) -> Figures:
    """Count the gaps of all columns, and describe the train split's numbers in the `fitted` ones."""
    tallies = statistics.splits.get(TRAIN, SplitStatistics()).columns
    described = {name: _described(tallies[name]) for name in fitted if name in tallies}
    return Figures(
        gaps={name: _gaps(split, columns) for name, split in statistics.splits.items()},
        nans={name: nans for name, split in statistics.splits.items() if (nans := _nans(split))},
        train={name: figures for name, figures in described.items() if figures},
    )


def _gaps(split: SplitStatistics, columns: Sequence[Column]) -> dict[str, int]:
    counts = dict.fromkeys((column.name for column in columns), split.rows)
    counts |= {name: split.rows - tally.count for name, tally in split.columns.items()}
    return {name: count for name, count in counts.items() if count}


def _nans(split: SplitStatistics) -> dict[str, int]:
    return {name: tally.nans for name, tally in split.columns.items() if tally.nans}


def _described(tally: Tally) -> ColumnFigures | None:
    if not (moments := tally.moments):
        return None
    low, high = Distribution(tally).quantiles(_MIDDLE_RANKS)
    return ColumnFigures(
        mean=moments.origin + moments.offset,
        std=moments.std,
        median=low / 2 + high / 2,
        largest=max(abs(tally.min or 0), abs(tally.max or 0)),
    )
