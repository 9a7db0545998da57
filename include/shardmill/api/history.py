"""Listing, tagging and undoing a dataset's versions."""

from collections.abc import Iterable

from shardmill.api.arguments import Location, source_names
from shardmill.api.results import VersionInfo, version_info
from shardmill.catalog import history
from shardmill.catalog.folder import folder_at
from shardmill.catalog.tags import tags
from shardmill.catalog.versions import resolve
from shardmill.errors import UsageError


def versions(dataset: Location) -> list[VersionInfo]:
    """List a dataset's versions, newest first. Expired versions and damaged manifests are left out.

    Args:
        dataset: The dataset's folder, local, `gs://` or `s3://`.

    Raises:
        UsageError: There is no version.
    """
    folder = folder_at(dataset)
    resolve(folder)  # raises if this is not a dataset
    tagged = tags(folder)
    return [version_info(manifest, tagged) for manifest in history.history(folder)]


def tag(dataset: Location, name: str, version: int | str | None = None) -> VersionInfo:
    """Name a version, and return it. The name works wherever a number does, and `gc` keeps the version.

    Args:
        dataset: The dataset's folder, local, `gs://` or `s3://`.
        name: Up to 64 letters, digits and `._-`, but not a number or `latest`. A tag that exists is moved.
        version: A number or a tag. By default, the newest.

    Raises:
        UsageError: The name cannot be a tag, or the version does not exist or has expired.
    """
    folder = folder_at(dataset)
    return version_info(history.tag(folder, name, version), tags(folder))


def untag(dataset: Location, name: str) -> None:
    """Remove a tag. Its version stays until `gc` expires it.

    Args:
        dataset: The dataset's folder, local, `gs://` or `s3://`.
        name: The tag.

    Raises:
        UsageError: There is no such tag.
    """
    history.untag(folder_at(dataset), name)


def rollback(dataset: Location, version: int | str) -> VersionInfo:
    """Publish an earlier version's rows as a new version, and return the new one.

    The files that this takes out stay out, until they are overwritten or converted with `retake`.

    Args:
        dataset: The dataset's folder, local, `gs://` or `s3://`.
        version: The number or tag of the version to go back to.

    Raises:
        UsageError: That version does not exist or has expired.
    """
    if version is None:
        raise UsageError("Name the version or the tag to roll back to.")
    return version_info(history.rollback(folder_at(dataset), version))


def remove(dataset: Location, source: Location | Iterable[Location]) -> VersionInfo:
    """Publish a version without the rows of some sources, and return it.

    The files themselves are left alone. They stay out until they are overwritten or converted with `retake`.
    If the newest version is already this removal, as when an interrupted call is repeated, that is returned.

    Args:
        dataset: The dataset's folder, local, `gs://` or `s3://`.
        source: The path or URI of a published source, a glob of them, or a list of those. Unlike in
            `convert`, a glob's `*` also matches `/`, and so the files of folders below.

    Raises:
        UsageError: One of them matches no source of the newest version. Nothing is removed.
    """
    patterns = source_names(source)
    from shardmill.maintenance.remove import remove as remove_sources

    return version_info(remove_sources(folder_at(dataset), patterns))
