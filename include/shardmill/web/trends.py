"""Rows and drift over a dataset's last versions, for the small charts."""

from contextlib import suppress
from dataclasses import dataclass

from shardmill.catalog.folder import Folder
from shardmill.catalog.versions import resolve
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Manifest
from shardmill.web.history import History
from shardmill.web.uploads import ColumnChange, compared, newest_upload

_VERSIONS = 20
_MOST_COMPARISONS = 10_000
"""The most columns to compare, over all versions. A wide table gets fewer versions."""


@dataclass(frozen=True)
class Point:
    version: int
    rows: int
    worst: ColumnChange | None
    """The column that the version's upload made drift most. None if there was no upload, or no comparison."""


def trend(folder: Folder) -> list[Point]:
    """Describe the last versions that have not expired, the oldest first."""
    newest = resolve(folder)
    history = History(folder, newest)
    most = min(_VERSIONS, history.affordable, _MOST_COMPARISONS // (len(newest.columns) + 1) + 1)
    numbers = range(max(newest.version - most, 0) + 1, newest.version + 1)
    return [
        Point(manifest.version, manifest.rows, _worst(folder, history, manifest))
        for manifest in history.find_each(numbers)
        if manifest
    ]


def _worst(folder: Folder, history: History, manifest: Manifest) -> ColumnChange | None:
    with suppress(ShardmillError):  # the chart has a gap, and that version's page says why
        upload = newest_upload(history, manifest)
        if upload and upload.version == manifest.version and (comparison := compared(folder, upload)):
            return comparison.most_drifted
    return None
