"""Finding versions, and the commit that makes a new one."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from shardmill import __version__
from shardmill.catalog.folder import Folder
from shardmill.errors import UsageError
from shardmill.formats.manifest import Manifest

LATEST = "latest.json"


def version_path(number: int) -> str:
    return f"versions/{number:06d}.json"


def version_numbers(folder: Folder) -> list[int]:
    names = (re.fullmatch(r"versions/(\d{6,})\.json", path) for path in folder.list("versions/"))
    return sorted(int(name[1]) for name in names if name)


def latest(folder: Folder) -> Manifest | None:
    """The newest version. The listing is the truth: a crash can leave `latest.json` behind."""
    numbers = version_numbers(folder)
    return folder.get(version_path(numbers[-1]), Manifest) if numbers else None


def resolve(folder: Folder, version: int | str | None = None) -> Manifest:
    """The version with this number, or the newest."""
    manifest = latest(folder) if version is None else folder.find(version_path(int(version)), Manifest)
    if manifest is None:
        raise UsageError(
            f"{folder.uri} has no {'published version' if version is None else f'version {version}'}."
        )
    return manifest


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
