"""Kernels' machine code on disk, and the locks by which processes share the work of making it.

Numba's own cache looks only at the kernel's own file, trusts what it reads, and fails if it has
nowhere to write. Here a stale or damaged file is compiled again, and any folder may be read-only.
"""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from shardmill.kernels import numba_internals
from shardmill.kernels.digests import code_digest, digest


class CacheEntry:
    """Keeps a kernel's machine code in one file, which starts with a seal over the code and its sources."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._sources = code_digest(function)
        source = Path(function.__code__.co_filename)
        self._package = source.parent
        # Machines and settings that need other code get other files, so they can share a folder.
        self._name, *self._portable_names = (
            f"{source.stem}.{function.__name__}-{digest(target)[:12]}.kernel"
            for target in numba_internals.targets()
        )

    def read(self) -> bytes | None:
        """Give the code for this processor, or else portable code. None if no copy is whole and current."""
        names = (self._name, *self._portable_names)
        for path in (folder / name for folder in _cache_folders(self._package) for name in names):
            with suppress(OSError):
                seal, _, code = path.read_bytes().partition(b"\n")
                if seal == self._seal(code):
                    return code
        return None

    def write(self, code: bytes) -> None:
        """Store the code in the first folder that takes it, if any does."""
        for path in self._paths():
            with suppress(OSError):
                _replace_file(path, self._seal(code) + b"\n" + code)
                return

    def is_writable(self) -> bool:
        """Tell whether there is a folder through which one process can pass this code to another."""
        return self._lock_file() is not None

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """Try to become the one process that compiles this kernel. Gives False if another one is.

        A claim ends with its process. It only saves work, so it is granted where there are no locks.
        """
        with ExitStack() as stack:
            granted = True
            try:
                import fcntl

                if path := self._lock_file():
                    lock = stack.enter_context(path.open("ab"))
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (OSError, ImportError) as error:  # Windows has no fcntl
                granted = not isinstance(error, BlockingIOError)
            yield granted

    def _lock_file(self) -> Path | None:
        for path in self._paths():
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                if os.access(path.parent, os.W_OK):
                    return path.with_suffix(".lock")
        return None

    def _seal(self, code: bytes) -> bytes:
        return digest(self._sources, hashlib.sha256(code).digest()).encode()

    def _paths(self) -> Iterator[Path]:
        return (folder / self._name for folder in _cache_folders(self._package))


def _cache_folders(package: Path) -> Iterator[Path]:
    """Give the places for a package's machine code, the best first."""
    own = f"{package.name}-{digest(str(package))[:12]}"
    chosen = numba_internals.chosen_cache_folder()
    yield Path(chosen, own) if chosen else package / "__pycache__"
    with suppress(RuntimeError):  # there is no home
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shardmill", own)
    if not hasattr(os, "getuid"):  # on Windows, who owns a folder cannot be checked like this
        return
    with suppress(OSError):
        private = Path(tempfile.gettempdir(), f"shardmill-kernels-{os.getuid()}")
        private.mkdir(0o700, exist_ok=True)
        status = private.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:  # or others could plant code there
            yield private / own


def _replace_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_bytes(data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
