"""A few of a version's rows, from the start of a shard."""

from dataclasses import dataclass
from typing import Any

from shardmill.catalog.folder import Folder
from shardmill.format.manifest import Manifest
from shardmill.messages import clipped
from shardmill.spec.columns import Column
from shardmill.web.ids import id_label

# About as much as can be taken in at a glance.
_ROWS = 8
_COLUMNS = 40
_CHARACTERS = 120
_IDS_OF_A_LIST = 4

_SHARDS = 2
"""The most shards to open, in case the last has too few rows."""


@dataclass(frozen=True)
class Sample:
    """Rows as texts, with None for a missing value."""

    columns: tuple[Column, ...]
    rows: list[list[str | None]]
    more_columns: int


def sample_rows(folder: Folder, manifest: Manifest) -> Sample:
    """Read the first rows of the newest upload's shards, as the texts that the page shows."""
    from shardmill.catalog.scan import first_rows
    from shardmill.rows.plain import plain_rows, shown_rows

    columns = manifest.columns[:_COLUMNS]

    def shown(column: Column, value: Any, text: str | None) -> str | None:
        if not column.holds_ids or value is None:
            return text
        if not isinstance(value, list):
            return id_label(folder, manifest, column, int(value)) if value else None
        labels = ", ".join(id_label(folder, manifest, column, int(id_)) for id_ in value[:_IDS_OF_A_LIST])
        return clipped(f"[{labels}{', …' * (len(value) > _IDS_OF_A_LIST)}]", _CHARACTERS)

    found: list[list[str | None]] = []
    for shard in reversed(manifest.shards[-_SHARDS:]):
        if wanted := min(shard.rows, _ROWS - len(found)):
            for rows in first_rows(folder, manifest, shard, range(len(columns)), wanted):
                both = zip(plain_rows(rows.abridged(_CHARACTERS)), shown_rows(rows, _CHARACTERS), strict=True)
                found += folder.overlapped(lambda row: list(map(shown, columns, *row)), both)
    return Sample(columns, found, len(manifest.columns) - len(columns))
