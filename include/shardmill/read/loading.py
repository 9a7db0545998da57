"""Opening a version of a dataset, at once or when it has been published."""

import time
from pathlib import Path

from shardmill.catalog import versions
from shardmill.catalog.folder import Folder, folder_at
from shardmill.format.manifest import Manifest
from shardmill.read.dataset import Dataset
from shardmill.read.disk_cache import disk_cache
from shardmill.read.files import Files


def load(
    uri: str | Path,
    version: int | str | None = None,
    *,
    cache_dir: str | Path | None = None,
    cache_limit: int | str | None = None,
) -> Dataset:
    """Open one version of a dataset for reading.

    Args:
        uri: The dataset's folder, local, `gs://` or `s3://`.
        version: A number or a tag. By default, the newest.
        cache_dir: A local folder. Each shard is copied there when it is first read, and is checked whenever
            it is opened. Any number of processes can share it.
        cache_limit: The most that all copies in `cache_dir` may take: bytes, or text such as `"50GiB"`.

    Raises:
        UsageError: There is no such dataset, version or tag.
    """
    cache, folder = disk_cache(cache_dir, cache_limit), folder_at(uri, "uri")
    return Dataset(Files(folder.uri, cache), versions.resolve(folder, version))


def wait_for_version(
    uri: str | Path,
    after: int = 0,
    *,
    timeout: float | None = None,
    interval: float = 10,
    cache_dir: str | Path | None = None,
    cache_limit: int | str | None = None,
) -> Dataset:
    """Wait until a version with new rows, columns or lookup tables is published, and open the newest version.

    The versions that gc, compaction and a discard make do not count, since their rows are the same.

    Args:
        uri: The dataset's folder, local, `gs://` or `s3://`. It need not exist yet.
        after: The number of the last version that is not new. By default any version will do.
        timeout: The most seconds to wait. By default there is no limit.
        interval: Seconds between checks.
        cache_dir: A local folder for copies of the shards, as in `load`.
        cache_limit: The most that those copies may take, as in `load`.

    Raises:
        TimeoutError: No such version came in time.
    """
    folder, seen = folder_at(uri, "uri"), after
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while True:
        for number in range(max(seen, 0) + 1, versions.newest_number(folder) + 1):
            manifest, seen = versions.find_readable(folder, number), number
            if manifest is None or not manifest.changes_no_row or _changes_a_table(folder, manifest):
                return load(uri, cache_dir=cache_dir, cache_limit=cache_limit)
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"{folder.uri} got no version after {after} within {timeout:g} seconds.")
        time.sleep(min(interval, left))


def _changes_a_table(folder: Folder, manifest: Manifest) -> bool:
    """Tell whether a server would look rows up in another table than with the version before."""
    if not manifest.lookups:
        return False
    before = versions.find_readable(folder, manifest.version - 1)
    earlier = {name: table.id for name, table in before.lookups.items()} if before else {}
    return earlier != {name: table.id for name, table in manifest.lookups.items()}
