"""The folder of local copies that `cache_dir` names, which any number of processes can share.

It takes no locks. A process announces a copy by creating an empty file whose name holds the size. Then it
adds up the copies and announcements of all, and deletes old copies until they fit. Of two processes that
do so at once, at least one sees the other's announcement, so together they never pass the limit.
"""

import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import ByteSize, TypeAdapter, ValidationError

from shardmill.errors import StorageError, UsageError
from shardmill.storage import absolute, store_for

IN_USE_SECONDS = 60
"""A copy that was used this recently is not deleted, since a reader is likely to need it again."""
_ABANDONED_SECONDS = 600
"""An unfinished copy that has not grown for this long was left by a process that was killed."""
# Nothing else in the folder is counted or deleted. The group is the size of an unfinished copy.
_OURS = re.compile(r"[0-9a-f]{24}/\w+/(?:[0-9a-f]{32}-(\d+)\.part|.+-[0-9a-f]{8}\.[\w.]+)")


class _Copy(NamedTuple):
    free_at: float
    """From when it may be deleted."""
    size: int
    path: Path


@dataclass(frozen=True)
class DiskCache:
    """A folder of copies that together take at most `limit` bytes."""

    folder: str
    limit: int | None = None

    def touch(self, copy: str) -> None:
        """Note that a copy is in use. It does nothing to a copy that is gone, or in a read-only folder."""
        with suppress(OSError):
            os.utime(copy)

    def add(self, copy: str, size: int, pieces: Iterable[bytes]) -> bool:
        """Store a copy whole or not at all. Gives False, without taking a piece, if there is no room."""
        unfinished = Path(copy).with_name(f"{uuid.uuid4().hex}-{size}.part")
        try:
            unfinished.parent.mkdir(parents=True, exist_ok=True)
            with unfinished.open("xb") as file:
                if not self._make_room(size):
                    return False
                file.writelines(pieces)
            # Windows refuses while another process reads the copy that it has made meanwhile.
            with suppress(PermissionError):
                unfinished.replace(copy)
            return True
        except OSError as error:
            raise StorageError(f"Cannot write {copy}: {error.strerror}.") from error
        finally:
            with suppress(OSError):
                unfinished.unlink()

    def _make_room(self, size: int) -> bool:
        """Delete the copies that were used longest ago until all fit, unless that cannot be reached."""
        if self.limit is None:
            return True
        if size > self.limit:
            return False
        # A copy that is finished during a listing can be missed under both its names, but not in two.
        copies = sorted({copy.path: copy for _ in range(2) for copy in self._copies()}.values())
        excess = sum(copy.size for copy in copies) - self.limit
        free = [copy for copy in copies if copy.free_at <= time.time()]
        if sum(copy.size for copy in free) < excess:
            return False
        for copy in free:
            if excess > 0:
                with suppress(OSError):  # Windows cannot delete a file that is open
                    copy.path.unlink(missing_ok=True)
                    excess -= copy.size
        return excess <= 0

    def _copies(self) -> Iterator[_Copy]:
        for path in Path(self.folder).glob("*/*/*"):
            if found := _OURS.fullmatch(path.relative_to(self.folder).as_posix()):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    if found[1]:
                        yield _Copy(status.st_mtime + _ABANDONED_SECONDS, int(found[1]), path)
                    else:
                        yield _Copy(status.st_mtime + IN_USE_SECONDS, status.st_size, path)


def disk_cache(folder: str | Path | None, limit: int | str | None) -> DiskCache | None:
    """Check the arguments `cache_dir` and `cache_limit`, and give the cache that they describe."""
    if folder is None:
        if limit is not None:
            raise UsageError("cache_limit needs a cache_dir.")
        return None
    if store_for(str(folder)).is_remote:
        raise UsageError(f"cache_dir must be a local folder, not {folder}.")
    try:
        size = None if limit is None else int(TypeAdapter(ByteSize).validate_python(limit))
    except ValidationError:
        raise UsageError(
            f"cache_limit is a number of bytes, or text such as '50GiB', not {limit!r}."
        ) from None
    return DiskCache(absolute(folder), size)
