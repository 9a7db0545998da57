"""Parses a file's path for its `NAME=VALUE` folders and its part number."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

_PARTITION = re.compile(r"[^=]+=[^=]*")
_PART = re.compile(
    r"""
      ^part[-.](?:[mr]-)?\d+            # Spark, Hadoop, Arrow and Dask
    | (?<!\d)0{6}\d{6}(?!\d)            # BigQuery
    | \d{4}_part_\d+                    # Redshift
    | ^data_\d{1,3}(?:_\d+_\d+)?(?=\.)  # DuckDB and Snowflake
    | ^000\d{3}_\d(?!\d)                # Hive
    | ^.*-\d{5}(?=-of-\d{5})            # Beam
    """,
    re.VERBOSE,
)


def is_partition(folder: str) -> bool:
    return bool(_PARTITION.fullmatch(folder.rpartition("/")[2]))


def partition_values(uri: str) -> dict[str, str]:
    """Give the value of each `NAME=VALUE` folder in a file's path. Hive's word for null becomes empty."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in uri.split("/")[:-1] if folder.find("=") > 0)
    return {name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in pairs}


def partition_names(uri: str, root: str) -> list[str]:
    """Name the partitions of a file that was listed under `root`.

    Above that folder, only those right above the file count, and not one such as /mnt/env=prod/uploads.
    """
    return list(partition_values(uri[min(len(root), len(export_of(uri))) :]))


def export_folders(uri: str) -> Iterator[str]:
    """Give a file's folder and, if its export is partitioned into `NAME=VALUE` folders, those above it."""
    folder = uri.rpartition("/")[0]
    yield folder
    if is_partition(folder):
        yield from export_folders(folder)


def export_of(uri: str) -> str:
    """Give the folder that holds all the partitions of a file's export."""
    *_, top = export_folders(uri)
    return top


def part_number(uri: str) -> str | None:
    """Give what numbers a file within its export, such as `part-00003`. None for any other name."""
    found = _PART.search(uri.rpartition("/")[2])
    return found[0] if found else None
