"""Files in folders. A URI is an absolute path."""

import errno
import io
import os
import re
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from shardmill.errors import StorageError, UsageError
from shardmill.storage.base import Data, Entry, not_there

UNFINISHED_WRITE = re.compile(r"/\.shardmill-[0-9a-f]{32}\.tmp$")
"""What a killed process can leave behind."""
_UNSUPPORTED = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK)
_PAGE = 4096  # a direct write must be whole pages
_LEAST_DIRECT_WRITE = 2**20  # a smaller file costs the page cache too little to be worth a second write


class LocalStore:
    """The `Store` for this machine's file system. A file's generation is its size and time of change."""

    is_remote = False
    has_folders = True
    read_size = 2**20
    parallel_requests = 1

    def resolve(self, uri: str) -> str:
        return os.path.realpath(uri)

    def stat(self, uri: str) -> Entry | None:
        with _explained("read", uri), _unless_absent():
            status = Path(uri).stat()
            if stat.S_ISREG(status.st_mode):
                return Entry(uri, status.st_size, _generation(status), status.st_mtime)
        return None

    def list(self, prefix: str, *, deep: bool = True) -> Iterator[Entry]:
        return self._walk(prefix, (), deep)

    def _walk(self, prefix: str, entered: tuple[Path, ...], deep: bool = True) -> Iterator[Entry]:
        """List the files under a prefix, folder by folder.

        `entered` has the real folders on the way here. A link to one, or to above one, is a circle.
        """
        folder, _, start = prefix.rpartition("/")
        real = Path(self.resolve(folder + "/"))
        if any(earlier.is_relative_to(real) for earlier in entered):
            return
        children = []
        with _explained("list", prefix), _unless_absent():
            with os.scandir(folder + "/") as scan:
                found = [child for child in scan if child.name.startswith(start)]
            children = sorted(child.path + "/" * _is_folder(child) for child in found)
        for child in children:
            if child.endswith("/"):
                yield from self._walk(child, (*entered, real)) if deep else [Entry.of_folder(child)]
            elif entry := self.stat(child):
                yield entry

    def read(self, uri: str, start: int = 0, stop: int | None = None, generation: str | None = None) -> bytes:
        with _explained("read", uri):
            try:
                with io.BufferedReader(io.FileIO(uri)) as file:  # a `Path` costs more than a small read
                    file.seek(start)
                    data = file.read(None if stop is None else max(stop - start, 0))
                    # Checked after the read, so that a write during the read is noticed too.
                    if generation is not None and generation != _generation(os.fstat(file.fileno())):
                        raise not_there(uri, generation)
                    return data
            except (FileNotFoundError, NotADirectoryError):
                raise not_there(uri, generation) from None

    def read_ranges(self, uri: str, ranges: Iterable[tuple[int, int]]) -> Sequence[bytes]:
        """Read several ranges of one file, which is opened once: that costs more than a small read."""
        with _explained("read", uri), io.FileIO(uri) as file:
            parts = []
            for start, stop in ranges:
                file.seek(start)  # Windows has no `os.pread`
                parts.append(file.read(stop - start))
            return parts

    def create(self, uri: str, data: Data) -> bool:
        return _linked(uri, data) or self.read(uri) == bytes(data)

    def put(self, uri: str, data: Data) -> None:
        with _written(uri, data) as temporary:
            temporary.replace(uri)

    def update(self, uri: str, change: Callable[[bytes | None], bytes | None]) -> None:
        while True:
            with _explained("write", uri), _locked(uri) as exists:
                data = change(self.read(uri) if exists else None)
                if data is not None and exists:
                    self.put(uri, data)
                if data is None or exists or _linked(uri, data):
                    return

    def delete(self, uri: str) -> None:
        with _explained("delete", uri):
            Path(uri).unlink(missing_ok=True)


def _linked(uri: str, data: Data) -> bool:
    """Write a file only if there is none, and tell whether that was so."""
    with _written(uri, data) as temporary, suppress(FileExistsError), _needing("hard links", uri):
        os.link(temporary, uri)
        return True
    return False


def _generation(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}"


def _is_folder(child: os.DirEntry[str]) -> bool:
    with _unless_absent():
        return child.is_dir()
    return False


def _write_directly(path: Path, data: Data) -> int:
    """Write what can bypass the page cache, and say how much that was.

    A shard is synced at once and not read again, so caching it only costs: up to a third of a worker's
    CPU time. It takes Linux, a file system that allows it, and data that starts on a page.
    """
    whole_pages = len(data) - len(data) % _PAGE
    if whole_pages < _LEAST_DIRECT_WRITE or not hasattr(os, "O_DIRECT"):
        return 0
    with suppress(OSError), io.FileIO(os.open(path, os.O_WRONLY | os.O_DIRECT), "w") as file:
        return file.write(memoryview(data)[:whole_pages])
    return 0  # a real failure, such as a full disk, comes back from the ordinary write


@contextmanager
def _unless_absent() -> Iterator[None]:
    """Leave the block if its path leads nowhere, as a link to itself does too."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise


@contextmanager
def _explained(verb: str, uri: str) -> Iterator[None]:
    """Turn an `OSError` into a `StorageError` that names the file."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot {verb} {uri}: {error.strerror}.") from error


@contextmanager
def _needing(feature: str, uri: str) -> Iterator[None]:
    """Refuse a file system that lacks a feature without which two writers could undo each other's work."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        raise UsageError(
            f"Cannot write {uri}: its file system has no {feature}, which a dataset needs. Keep the dataset "
            "on another disk. If this is a mounted bucket, as with gcsfuse, give its own URI instead."
        ) from None


def _share_like(path: Path, folder: int, rights: int) -> None:
    """Give the group some rights, whatever the umask, if the folder is set up for several writers."""
    shared = stat.S_ISGID | stat.S_IWGRP
    if os.fstat(folder).st_mode & shared == shared:
        with suppress(PermissionError):  # another user has made it
            path.chmod(path.stat().st_mode | rights)


@contextmanager
def _locked(uri: str) -> Iterator[bool]:
    """Lock the file that has this name, and tell whether there is one.

    NFS shares between machines only the lock of a file that is open for writing, and not that of a folder.
    """
    import fcntl  # only here, since Windows lacks it and readers import this module

    while file := _opened_to_lock(uri):
        with file:
            try:
                with _needing("locks", uri):
                    fcntl.flock(file, fcntl.LOCK_EX)
                with _opened_folder(Path(uri).parent):  # which makes NFS look its names up again
                    is_current = os.path.samestat(os.fstat(file.fileno()), Path(uri).stat())
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ESTALE):
                    raise
                is_current = False
            if is_current:  # or whoever had the lock has replaced it
                yield True
                return
    yield False


def _opened_to_lock(uri: str) -> io.FileIO | None:
    with _unless_absent():
        return io.FileIO(uri, "r+" if os.access(uri, os.W_OK) else "r")
    return None


@contextmanager
def _opened_folder(path: Path) -> Iterator[int]:
    """Open a descriptor of the folder, which is made durably if need be."""
    if not path.is_dir():
        with _opened_folder(path.parent) as parent:
            path.mkdir(exist_ok=True)
            _share_like(path, parent, stat.S_IRWXG | stat.S_ISGID)
            os.fsync(parent)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _written(uri: str, data: Data) -> Iterator[Path]:
    """Write a synced temporary file beside `uri`, for the caller to give its name; then sync that name."""
    temporary = Path(uri).with_name(f".shardmill-{uuid.uuid4().hex}.tmp")
    with _explained("write", uri), _opened_folder(temporary.parent) as folder:
        try:
            with temporary.open("xb") as file:
                _share_like(temporary, folder, stat.S_IRGRP | stat.S_IWGRP)
                file.seek(_write_directly(temporary, data))
                file.write(memoryview(data)[file.tell() :])
                file.flush()
                os.fsync(file.fileno())
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)
        os.fsync(folder)
