"""Reading a version's statistics for people. It loads no kernel."""

from functools import cache, partial

from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.documents import File
from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest
from shardmill.format.statistics import Statistics
from shardmill.stats.summary import Summaries
from shardmill.stats.vocabularies import VocabularyFigures


def read_summaries(folder: Folder, manifest: Manifest, split: str | None = None) -> Summaries:
    """Read a version's statistics: of all splits together, or of one."""
    statistics = folder.read_document(statistics_file(folder, manifest), Statistics)
    splits, vocabularies = list(manifest.splitting.splits), vocabulary_figures(folder, manifest)
    return Summaries(statistics, manifest.columns, splits, split, vocabularies)


def vocabulary_figures(folder: Folder, manifest: Manifest) -> dict[str, VocabularyFigures]:
    return VocabularyFigures.of_version(manifest, cache(partial(versions.find_readable, folder)))


def statistics_file(folder: Folder, manifest: Manifest) -> File:
    """Give the file of a version's statistics, or explain why it has none."""
    if manifest.statistics is None:
        raise UsageError(
            f"Version {manifest.version} of {folder.uri} has no statistics, because some of it was converted "
            "with statistics: false. Turn them on and rebuild it."
        )
    return manifest.statistics
