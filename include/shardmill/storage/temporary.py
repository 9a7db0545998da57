"""Where a process keeps files that vanish with it: in the temporary folder, or in memory if there is none.

A container with a read-only root has none, unless one is mounted.
"""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from shardmill.errors import StorageError


@contextmanager
def temporary_file(mode: str = "w+b") -> Iterator[IO[Any]]:
    """Open a new file with no name, which can be mapped into memory."""
    with _explaining_no_room(), _new_file(mode) as file:
        yield file


@contextmanager
def temporary_folder() -> Iterator[str | None]:
    """Make a folder for a library's own files. None means that it must make do with memory."""
    with _explaining_no_room(), ExitStack() as stack:
        folder = None
        with suppress(OSError):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
        yield folder


def _new_file(mode: str) -> IO[Any]:
    with suppress(OSError):
        return tempfile.TemporaryFile(mode)
    with suppress(OSError, AttributeError):  # only Linux has it
        return os.fdopen(os.memfd_create("shardmill"), mode)
    raise StorageError("There is no writable temporary folder. Name one in the environment variable TMPDIR.")


@contextmanager
def _explaining_no_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise StorageError(
            f"The temporary folder {tempfile.tempdir} is full. Make room, or name another in the environment "
            "variable TMPDIR."
        ) from error
