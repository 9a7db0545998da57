"""`reported.json`: the problems that people have been told of, so that each is reported once.

A cause is forgotten when it ends, and so is reported again if it comes back. If the file is lost or damaged,
the problems that stand are reported once more.
"""

import time
from collections.abc import Callable, Collection
from contextlib import suppress

from shardmill.catalog.folder import Folder
from shardmill.documents import Document
from shardmill.errors import FormatError

REPORTED = "reported.json"
ALL = "all"
"""Stands for a cause's recipients once every one of them has been told."""


class ReportedCauses(Document):
    since: float
    """When Airflow first wrote here, in seconds since 1970. The first upload is expected from then on."""
    causes: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  pydantic copies it
    """Who has been told of each."""

    def is_complete(self, cause: str) -> bool:
        return ALL in self.causes.get(cause, ())


def reported(folder: Folder) -> ReportedCauses | None:
    with suppress(FormatError):
        return folder.find(REPORTED, ReportedCauses)
    return None


def keep_only(folder: Folder, causes: Collection[str]) -> ReportedCauses:
    """Forget the causes that have ended, and give the rest."""

    def change(before: ReportedCauses) -> ReportedCauses:
        return before.but(causes={cause: told for cause, told in before.causes.items() if cause in causes})

    current = reported(folder)
    return current if current and change(current) == current else _update(folder, change)


def record(folder: Folder, cause: str, recipient: str) -> None:
    def change(before: ReportedCauses) -> ReportedCauses:
        return before.but(causes=before.causes | {cause: (*before.causes.get(cause, ()), recipient)})

    _update(folder, change)


def _update(folder: Folder, change: Callable[[ReportedCauses], ReportedCauses]) -> ReportedCauses:
    result = ReportedCauses(since=time.time())

    def changed(data: bytes | None) -> bytes:
        nonlocal result
        before = ReportedCauses(since=time.time())
        with suppress(FormatError):
            before = ReportedCauses.parse(data, folder / REPORTED) if data else before
        result = change(before)
        return result.sealed()

    folder.store.update(folder / REPORTED, changed)
    return result
