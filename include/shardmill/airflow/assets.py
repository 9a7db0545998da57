"""A dataset's Assets: its uploads, and the one that announces each new version to other DAGs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self
from urllib.parse import quote

from airflow.sdk import Asset, AssetWatcher

from shardmill.airflow.specs import ConfiguredSpec, spec_named
from shardmill.spec.spec import ON_UPLOAD, Spec

_LONGEST_LOCATION = 1200
"""An Asset's URI has at most 1,500 characters."""


@dataclass(frozen=True)
class Announcement:
    """A new version, as the `extra` of an Asset event announces it.

    Attributes:
        dataset: The URI of the dataset's folder.
        manifest: The URI of this version's manifest.
        version: The version's number, for `shardmill.load`.
        rows: The number of rows in all splits.
    """

    dataset: str
    manifest: str
    version: int
    rows: int

    @classmethod
    def newest(cls, events: Mapping[Any, Sequence[Any]], asset: Asset) -> Self | None:
        """Find the newest version that started a run. Returns None in a run that was started by hand.

        Args:
            events: The task's `triggering_asset_events`.
            asset: The dataset's Asset, from `dataset_asset`.
        """
        extras = [event.extra for event in events.get(asset, ()) if "manifest" in event.extra]
        found = [
            cls(extra["dataset"], extra["manifest"], extra["version"], extra["rows"]) for extra in extras
        ]
        return max(found, key=lambda announcement: announcement.version, default=None)

    def extra(self) -> dict[str, Any]:
        """Give the fields as the dict that an Asset event holds."""
        return asdict(self)


def dataset_asset(name: str) -> Asset:
    """Make the Asset that announces a dataset's versions. Its name and its URI are the spec's destination.

    Args:
        name: The name of a file in the folder of specs, without `.yaml`.

    Raises:
        UsageError: There is no such spec.
        SpecError: The spec is broken.
    """
    return Asset(str(spec_named(name).destination))


def upload_assets(entry: ConfiguredSpec, spec: Spec) -> list[Asset]:
    """Make an Asset for each of a dataset's sources. With `on_upload`, the first has the watcher of them all.

    Airflow fails the tasks of an Asset whose URI another has under another name, and would start every DAG
    that shares it. So the URI ends with a query that names the dataset, which lineage tools leave out.
    """
    watchers = []
    if spec.schedule == ON_UPLOAD:
        from shardmill.airflow.watcher import UploadWatcher

        watchers = [AssetWatcher(entry.dag_id, UploadWatcher(entry.dag_id, json.dumps(spec.recorded())))]
    locations = dict.fromkeys(location_uri(source)[:_LONGEST_LOCATION] for source in spec.source)
    return [
        Asset(
            f"{entry.dag_id} uploads" + (f" {index + 1}" if index else ""),
            f"{location}?dataset={entry.name}",
            group="uploads",
            watchers=[] if index else watchers,
        )
        for index, location in enumerate(locations)
    ]


def location_uri(location: str) -> str:
    """Spell a path or a bucket's location as lineage tools expect it."""
    return ("file://" if location.startswith("/") else "") + quote(location, "/:*=", errors="replace")
