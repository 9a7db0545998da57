"""The statistics of just the rows that a reader with the same `split=` and `sources=` gives."""

from functools import cached_property

from shardmill.catalog.folder import Folder
from shardmill.catalog.summaries import statistics_file, vocabulary_figures
from shardmill.format.manifest import Manifest
from shardmill.format.statistics import Statistics
from shardmill.read.options import Names, listed, reusable
from shardmill.read.shares import Share
from shardmill.spec.splits import SAMPLE
from shardmill.stats.merge import merge
from shardmill.stats.summary import Summaries


class ChosenStatistics:
    """Finds statistics of one version. It keeps its last answer, since a model asks once for each layer."""

    def __init__(self, uri: str, manifest: Manifest) -> None:
        self._uri, self._manifest = uri, manifest
        self._last: tuple[object, Summaries] | None = None

    def of(self, split: Names | None, sources: Names | None) -> Summaries:
        """Describe some sources' rows in some splits. None stands for all."""
        manifest, split = self._manifest, reusable(split)
        statistics_file(Folder(self._uri), manifest)  # raises if the version has no statistics
        share, whole_splits = Share.of(manifest, split, sources), list(manifest.splitting.splits)
        names = whole_splits if split is None else listed(split)
        question, last = (set(names), share.sources), self._last
        if last and last[0] == question:
            return last[1]
        if set(names) <= set(whole_splits):
            splits = [name for name in whole_splits if name in names]
            statistics = self._of_splits(splits, share)
        else:
            splits = [name for name in whole_splits if SAMPLE in names or f"{SAMPLE}:{name}" in names]
            statistics = self._of_samples(share)
        answer = Summaries(
            statistics, manifest.columns, splits, None, vocabulary_figures(Folder(self._uri), manifest)
        )
        self._last = question, answer
        return answer

    @cached_property
    def _whole(self) -> Statistics:
        folder = Folder(self._uri)
        return folder.read_document(statistics_file(folder, self._manifest), Statistics)

    # These import what reads shards only when they need it, since that loads the compiler.

    def _of_splits(self, splits: list[str], share: Share) -> Statistics:
        if all(source.key in share.sources for source in self._manifest.read_sources()):
            return self._whole.only(splits)
        from shardmill.catalog.version_statistics import of_some

        return of_some(Folder(self._uri), self._manifest, share.sources, splits)

    def _of_samples(self, share: Share) -> Statistics:
        from shardmill.catalog.source_statistics import of_shards

        folder, manifest, shards = Folder(self._uri), self._manifest, [piece.shard for piece in share.pieces]
        return merge(of_shards(folder, manifest, shards, share.sources))
