"""Finding versions, and the commit that makes a new one."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from shardmill import __version__
from shardmill.catalog.folder import Folder
from shardmill.errors import NotFoundError, UsageError
from shardmill.formats.manifest import Manifest, Tags

LATEST, TAGS = "latest.json", "tags.json"
TOMBSTONE = b'{"expired": true}'
"""Takes the place of an expired manifest, so that its number is never used again."""


def version_path(number: int) -> str:
    return f"versions/{number:06d}.json"


def version_numbers(folder: Folder) -> list[int]:
    names = (re.fullmatch(r"versions/(\d{6,})\.json", path) for path in folder.list("versions/"))
    return sorted(int(name[1]) for name in names if name)


def latest(folder: Folder) -> Manifest | None:
    """The newest version. The listing is the truth: a crash can leave `latest.json` behind."""
    numbers = version_numbers(folder)
    return folder.get(version_path(numbers[-1]), Manifest) if numbers else None


def find(folder: Folder, number: int) -> Manifest | None:
    """None if there is no such version, or it has expired."""
    try:
        data = folder.store.read(folder / version_path(number))
    except NotFoundError:
        return None
    return None if data == TOMBSTONE else Manifest.parse(data, folder / version_path(number))


def resolve(folder: Folder, version: int | str | None = None) -> Manifest:
    """The version with this number or tag, or the newest."""
    if version is None or version == "latest":
        if manifest := latest(folder):
            return manifest
        raise UsageError(f"{folder.uri} is not a dataset, or has no version yet.")
    number = int(version) if str(version).isdecimal() else tags(folder).get(str(version))
    if number is None:
        raise UsageError(f"{folder.uri} has no tag {version}.")
    if manifest := find(folder, number):
        return manifest
    expired = folder.store.stat(folder / version_path(number))
    raise UsageError(f"Version {number} of {folder.uri} {'has expired' if expired else 'does not exist'}.")


def tags(folder: Folder) -> dict[str, int]:
    return (folder.find(TAGS, Tags) or Tags()).tags


def made_by(folder: Folder, build: str, base: int, newest: Manifest) -> Manifest | None:
    """The version that a build committed, if it did."""
    between = (find(folder, number) for number in range(base + 1, newest.version))
    return next(
        (manifest for manifest in chain([newest], between) if manifest and manifest.build == build), None
    )


def stamp(previous: Manifest | None, operation: str) -> dict[str, Any]:
    """The fields of a manifest that describe its own commit, and so are never carried over."""
    return {
        "version": previous.version + 1 if previous else 1,
        "created_at": datetime.now(UTC),
        "operation": operation,
        "shardmill_version": __version__,
        "airflow_run": None,
        "build": None,
        "notes": (),
        "gates": (),
        "approved": False,
    }


def commit(folder: Folder, change: Callable[[Manifest | None], Manifest | None]) -> Manifest | None:
    """Publish what `change` makes of the newest version, unless that is None.

    Creating the numbered file is the commit. After a lost race, `change` is called with the winner.
    """
    while True:
        previous = latest(folder)
        manifest = change(previous)
        if manifest is None or folder.create(version_path(manifest.version), manifest):
            mend_latest(folder, manifest or previous)
            return manifest


def mend_latest(folder: Folder, manifest: Manifest | None) -> None:
    """Bring `latest.json` up to this version. It never moves back."""
    if manifest is None:
        return

    def forward(current: bytes | None) -> bytes | None:
        if _version_in(current) >= manifest.version:
            return None
        return folder.store.read(folder / version_path(manifest.version))

    folder.store.update(folder / LATEST, forward)


def _version_in(data: bytes | None) -> int:
    try:
        return int(json.loads(data or b"")["version"])
    except (ValueError, KeyError, TypeError):
        return 0
