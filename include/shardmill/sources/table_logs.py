"""Recognises the folder of a table that has a log. Only the log says which of its files and rows count."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from shardmill.errors import StorageError
from shardmill.storage import overlapped, requests_at_once, store_for


class _Log(NamedTuple):
    table: str
    spark_format: str
    folder: str
    names: str = ""
    """A pattern that one of the files in that folder fits."""


_LOGS = (
    _Log("a Delta Lake table", "delta", "_delta_log"),
    _Log("an Iceberg table", "iceberg", "metadata", r"/(v\d+|\d{5,}-[0-9a-f-]+)(\.gz)?\.metadata\.json"),
    _Log("a Hudi table", "hudi", ".hoodie"),
    _Log("the output of a Spark stream", "parquet", "_spark_metadata"),
)


def in_logged_tables(uris: Sequence[str]) -> dict[str, str]:
    """Give the reason to refuse each file that lies in such a table, however deep."""
    above = {uri: list(_folders_above(store_for(uri).resolve(uri))) for uri in uris}
    folders = list({folder for some in above.values() for folder in some})
    found = overlapped(_reason, folders, requests_at_once(uris))
    reasons = {folder: reason for folder, reason in zip(folders, found, strict=True) if reason}
    return {uri: reasons[folder] for uri in uris for folder in above[uri] if folder in reasons}


def _folders_above(uri: str) -> Iterator[str]:
    while (uri := uri.rpartition("/")[0]) and not uri.endswith("/"):
        yield uri


def _reason(folder: str) -> str | None:
    for log in _LOGS:
        with suppress(StorageError):  # a folder above the uploads need not be readable
            listing = store_for(folder).list(f"{folder}/{log.folder}/", deep=False)
            if any(re.search(log.names, entry.uri) for entry in listing):
                return (
                    f"{folder} is {log.table}. Its files also hold deleted rows and old values, which only "
                    f"{log.folder}/ tells apart. Export a snapshot to a folder outside it, and convert that: "
                    f'spark.read.format("{log.spark_format}").load(TABLE).write.parquet(FOLDER)'
                )
    return None
