"""A few of a version's rows, from the start of a shard."""

from dataclasses import dataclass

from shardmill.catalog.folder import Folder
from shardmill.format.manifest import Manifest

# About as much as can be taken in at a glance.
_ROWS = 8
_COLUMNS = 40
_CHARACTERS = 120

_SHARDS = 2
"""The most shards to open, in case the last has too few rows."""


@dataclass(frozen=True)
class Sample:
    """Rows as texts, with None for a missing value."""

    names: list[str]
    rows: list[list[str | None]]
    more_columns: int


def sample_rows(folder: Folder, manifest: Manifest) -> Sample:
    """Read the first rows of the newest upload's shards, as the texts that the page shows."""
    from shardmill.catalog.scan import first_rows
    from shardmill.rows.plain import shown_rows

    names = [column.name for column in manifest.columns[:_COLUMNS]]
    found: list[list[str | None]] = []
    for shard in reversed(manifest.shards[-_SHARDS:]):
        if wanted := min(shard.rows, _ROWS - len(found)):
            for rows in first_rows(folder, manifest, shard, range(len(names)), wanted):
                found += shown_rows(rows, _CHARACTERS)
    return Sample(names, found, len(manifest.columns) - len(names))
