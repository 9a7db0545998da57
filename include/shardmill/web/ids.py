"""The values that ids stand for. A vocabulary can take gigabytes, so only the wanted parts are read."""

from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa

from shardmill.catalog.folder import Folder
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Manifest
from shardmill.messages import clipped
from shardmill.spec.columns import MISSING_ID, UNKNOWN_ID, Column
from shardmill.storage import store_for

_BLOCK = 2**16
_VALUE_LENGTH = 60


def id_label(folder: Folder, manifest: Manifest, column: Column, id_: int) -> str:
    """Write one id of a column with its value. A damaged vocabulary leaves the id by itself."""
    if id_ == MISSING_ID:
        return "missing"
    if column.hash:
        return f"hash {id_}"
    if id_ == UNKNOWN_ID:
        return f"unknown · id {id_}"
    if file := manifest.vocabularies[column.vocabulary_name].values:
        with suppress(ShardmillError, pa.ArrowException, OSError, ValueError):
            return f"{clipped(_value(folder / file.path, file.bytes, id_), _VALUE_LENGTH)} · id {id_}"
    return f"id {id_}"


def _value(uri: str, size: int, id_: int) -> str:
    offsets, text = _buffer_starts(uri, size)
    start, stop = np.frombuffer(_read(uri, offsets + 8 * id_, 16), "<i8").tolist()
    return _read(uri, text + start, min(stop - start, 8 * _VALUE_LENGTH)).decode(errors="replace")


@lru_cache(maxsize=1024)
def _buffer_starts(uri: str, size: int) -> tuple[int, int]:
    """Find an Arrow file's offsets and text, by opening a blank copy that has only its metadata."""
    blank, ends = np.zeros(size, np.uint8), min(size, _BLOCK)  # untouched pages take no memory
    for start in (0, size - ends):
        blank[start : start + ends] = np.frombuffer(_read(uri, start, ends), np.uint8)
    _, offsets, text = pa.ipc.open_file(pa.py_buffer(blank)).get_batch(0).column(0).buffers()
    return offsets.address - blank.ctypes.data, text.address - blank.ctypes.data


def _read(uri: str, start: int, size: int) -> bytes:
    blocks = range(start // _BLOCK, (start + size - 1) // _BLOCK + 1)
    return b"".join(_block(uri, number) for number in blocks)[start % _BLOCK :][:size]


@lru_cache(maxsize=512)
def _block(uri: str, number: int) -> bytes:
    """Read a part of a stored file. Its name is never used again, so this holds for good."""
    return store_for(uri).read(uri, number * _BLOCK, (number + 1) * _BLOCK)
