"""Making an export appear whole or not at all, as far as its store allows.

On a disk it is written in a hidden folder beside its place, and then renamed. A bucket has no rename, so
there the files go straight to their place under a claim, and the summary comes last.
"""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from shardmill.catalog.folder import Folder
from shardmill.errors import StorageError, UsageError

SUMMARY = "_export.json"
"""Describes a finished export. Readers of a whole folder pass over a name that starts with an underscore."""
CLAIM = "_unfinished.json"
"""On a bucket: says which export is being written, so that only the same one can take over after a crash."""
_PART = re.compile(r"[\w-]+/part-\d+\.\w+")


def part_path(split: str, number: int, suffix: str) -> str:
    """Name one of a split's files."""
    return f"{split}/part-{number:05d}{suffix}"


def writing(target: Folder, claim: bytes) -> AbstractContextManager[Folder]:
    """Give the folder to write in. Leaving the block publishes it, and an error removes what was written."""
    return _renamed(Path(target.uri)) if target.store.has_folders else _claimed(target, claim)


@contextmanager
def _renamed(target: Path) -> Iterator[Folder]:
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise _occupied(str(target))
        if target.exists() and (target.is_mount() or target.samefile(".")):
            raise UsageError(f"{target} is in use, so it cannot be replaced. Export to a folder inside it.")
        staging = target.with_name(f".{target.name}.shardmill-export")
        staging.mkdir(parents=True, exist_ok=True)
        with _opened(staging) as lock, _opened(target.parent) as parent:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StorageError(f"Another export is writing {target}.") from None
            work = staging / "files"
            try:
                shutil.rmtree(work, ignore_errors=True)  # what a killed export left
                yield Folder(work)
                work.rename(target)
                os.fsync(parent)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise StorageError(f"Cannot export to {target}: {error.strerror or error}.") from error


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _claimed(target: Folder, claim: bytes) -> Iterator[Folder]:
    found = target.list("")
    if found and (CLAIM not in found or SUMMARY in found):
        raise _occupied(target.uri)
    if not target.store.create(target / CLAIM, claim):
        raise UsageError(
            f"{target.uri} holds another export, which is not finished. Delete it, or choose a new folder."
        )
    _delete_parts(target)  # what a killed run of this export left
    try:
        yield target
    except BaseException:
        with suppress(StorageError):  # the claim then stays, and the next run cleans up
            if target.store.stat(target / SUMMARY) is None:
                _delete_parts(target)
            target.delete(CLAIM)
        raise
    target.delete(CLAIM)


def _delete_parts(target: Folder) -> None:
    for path in filter(_PART.fullmatch, target.list("")):
        target.delete(path)


def _occupied(uri: str) -> UsageError:
    return UsageError(
        f"{uri} is not empty. An export needs a folder of its own, so that a glob finds only it."
    )
