"""Writing a version as ordinary files."""

from collections.abc import Callable

from shardmill.api.arguments import Location
from shardmill.api.results import ExportResult
from shardmill.catalog.folder import folder_at
from shardmill.catalog.versions import resolve
from shardmill.read.options import Names


def export(
    dataset: Location,
    to: Location,
    format: str = "parquet",
    *,
    version: int | str | None = None,
    split: Names | None = None,
    columns: Names | None = None,
    sources: Names | None = None,
    spreadsheet_safe: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> ExportResult:
    """Write one version in a folder per split, and check the files' rows against the manifest.

    A local export appears whole or not at all. On a bucket it is whole once `_export.json` is there.

    Args:
        dataset: The dataset's folder, local, `gs://` or `s3://`.
        to: A folder that is empty or does not exist, local, `gs://` or `s3://`.
        format: `parquet`, `tfrecord` or `csv`.
        version: A number or a tag. By default, the newest.
        split: A split's name, or a list. By default, all splits.
        columns: Names or globs of columns and vectors. By default, all.
        sources: Write only the sources whose URI, or whose last path parts, match one of these globs.
        spreadsheet_safe: For `csv`: put `'` before any cell that a spreadsheet would run as a formula, or
            whose digits it would change. Otherwise cells are written as they are.
        progress: Called now and then with the rows that are written so far, and the rows in all.

    Raises:
        UsageError: An argument is wrong, or the folder is not empty. Nothing has been written by then.
        FormatError: A shard is damaged. What was written has been removed.
    """
    from shardmill.read.exporting.writer import Export

    folder, target = folder_at(dataset), folder_at(to, "to")
    manifest = resolve(folder, version)
    planned = Export(
        folder,
        manifest,
        format,
        split=split,
        columns=columns,
        sources=sources,
        spreadsheet_safe=spreadsheet_safe,
    )
    parts = planned.write(target, progress or (lambda _done, _total: None))
    return ExportResult(
        uri=target.uri,
        version=manifest.version,
        splits={name: sum(part.rows for part in own) for name, own in parts.items()},
        files={name: [target / part.path for part in own] for name, own in parts.items()},
    )
