"""The rows that come back when `unique` has a published source converted again."""

from collections.abc import Collection

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.catalog.scan import scan
from shardmill.catalog.source_statistics import of_shards
from shardmill.format.manifest import Manifest
from shardmill.format.statistics import Statistics
from shardmill.kernels import Ints
from shardmill.rows.row_hashes import row_hashes
from shardmill.rows.rows import Rows
from shardmill.stats.merge import merge


def of_returning_rows(
    folder: Folder, previous: Manifest, manifest: Manifest, keys: Collection[str]
) -> Statistics:
    """Take the statistics of the rows that these sources have in `manifest`, and had not in `previous`."""
    before = map(_hashes, scan(folder, manifest, previous.shards, sources=keys))
    # The last is past every hash, so that each search finds a place.
    published = np.sort(np.concatenate([*before, [np.iinfo(np.int64).max]]))

    def returning(rows: Rows) -> Rows:
        hashes = _hashes(rows)
        return rows.take(published[np.searchsorted(published, hashes)] != hashes)

    return merge(of_shards(folder, manifest, manifest.shards, keys, returning))


def _hashes(rows: Rows) -> Ints:
    """Hash each row's values, and which of them are missing."""
    return np.asarray(row_hashes(rows)[:, 0] + rows.present @ np.arange(1, len(rows.types) + 1))
