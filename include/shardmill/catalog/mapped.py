"""Mapping a dataset's large files into memory, so that the processes of a machine share them."""

import mmap
from pathlib import Path
from typing import IO

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from shardmill.catalog.folder import Folder
from shardmill.documents import File
from shardmill.errors import FormatError, NotFoundError
from shardmill.remedies import Remedy
from shardmill.storage import overlapped
from shardmill.storage.temporary import temporary_file

_DOWNLOADED_AT_ONCE, _DOWNLOADS = 8 * 2**20, 8


def mapped(folder: Folder, file: File) -> NDArray[np.uint8]:
    """Map a stored file, and check it. A bucket's is copied into a temporary file first."""
    uri, store = folder / file.path, folder.store
    try:
        with temporary_file() if store.is_remote else Path(uri).open("rb") as local:
            starts = range(0, file.bytes if store.is_remote else 0, _DOWNLOADED_AT_ONCE)
            for piece in overlapped(
                lambda at: store.read(uri, at, at + _DOWNLOADED_AT_ONCE), starts, _DOWNLOADS
            ):
                local.write(piece)
            data = map_whole(local)
    except (FileNotFoundError, NotFoundError):
        data = np.empty(0, np.uint8)
    if (len(data), google_crc32c.value(data)) != (file.bytes, file.crc32c):
        raise FormatError(f"{uri} is lost or damaged. Repair the dataset.", Remedy("repair", folder.uri))
    return data


def map_whole(file: IO[bytes]) -> NDArray[np.uint8]:
    """Map an open file for reading. The map outlasts the file's closing."""
    if not file.seek(0, 2):  # which also flushes it
        return np.empty(0, np.uint8)
    return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
