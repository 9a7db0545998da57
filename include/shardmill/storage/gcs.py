"""Opening Cloud Storage. Google's client is slow to import, so it is loaded on first use."""

from typing import Any

from shardmill.storage.base import Store
from shardmill.storage.identity import lazy_client


def open_store() -> Store:
    from shardmill.storage.gcs_objects import GcsStore

    return GcsStore(lazy_client("gs", _client, ["STORAGE_EMULATOR_HOST"]))


def _client(supplied: Any) -> Any:
    from google.cloud.storage import Client

    from shardmill.storage.gcs_internals import tuned

    return tuned(supplied or Client(project=None))  # anonymous where an emulator is named
