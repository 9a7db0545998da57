"""What is known of a version's gaps, and of the numbers in its train split."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property

from shardmill.catalog.folder import Folder
from shardmill.catalog.summaries import statistics_file
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Manifest
from shardmill.format.roles import ColumnFigures, Figures
from shardmill.format.statistics import Statistics

_MOST_BYTES = 2**23
"""Larger statistics are not read just to count gaps, which readers also find as they come to them."""


class VersionFigures:
    """Answers from the manifest where that can, and otherwise from the version's statistics."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder, self._manifest = folder, manifest
        self._train: dict[str, ColumnFigures | None] = dict(
            manifest.figures.train if manifest.figures else {}
        )

    def with_gaps(self, splits: Collection[str]) -> tuple[set[str], set[str]]:
        """Name the columns known to be missing in some rows of these splits, and the lists with NaNs."""
        figures = self._manifest.figures or self._counted
        missing, nans = (
            {column for split in splits for column in counts.get(split, ())}
            for counts in (figures.gaps, figures.nans)
        )
        return missing, nans

    def may_have_gaps(self, column: str) -> bool:
        """Tell whether a column has gaps in any split, or the manifest does not say."""
        figures = self._manifest.figures
        return figures is None or any(
            column in own for own in (*figures.gaps.values(), *figures.nans.values())
        )

    def of_train(self, columns: Iterable[str]) -> dict[str, ColumnFigures | None]:
        """Describe columns in the train split. None for one that has no number there."""
        if unknown := [name for name in columns if name not in self._train]:
            self._train |= dict.fromkeys(unknown) | self._from_statistics(unknown).train
        return self._train

    @cached_property
    def _counted(self) -> Figures:
        """The gaps of a version from before manifests had figures, as far as they are quick to count."""
        file = self._manifest.statistics
        with suppress(ShardmillError):
            if file and file.bytes <= _MOST_BYTES:
                return self._from_statistics(())
        return Figures()

    def _from_statistics(self, fitted: Iterable[str]) -> Figures:
        from shardmill.stats.figures import figures_of

        statistics = self.folder.read_document(statistics_file(self.folder, self._manifest), Statistics)
        return figures_of(statistics, self._manifest.columns, fitted)
