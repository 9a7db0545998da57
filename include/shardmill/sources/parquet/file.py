"""A pinned Parquet source, read in batches of bounded size."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.format.sources import SourceFile
from shardmill.sources.parquet.chunks import LEAST_SLICE, Chunks
from shardmill.sources.parquet.refusals import ENCRYPTED
from shardmill.spec.spec import MiB
from shardmill.storage.base import Data

Path = tuple[str, ...]
"""A column's name, and then those of the fields of its structs."""
Batch = tuple[int, list[pa.Array]]
"""A number of rows, and their columns."""

_BATCH_BYTES, _BATCH_CELLS, _LEAST_ROWS = 8 * MiB, 2**18, 2048
"""A batch stays near a core's cache, unless it is so wide that the Python for each column would count."""
_MOST_CELLS = 2**22
_FIRST_ROWS, _GROWTH = 16, 8
_RANGE = ("start", "stop", "step")


class _File(io.RawIOBase):
    """A file for Arrow, whose bytes a function reads."""

    def __init__(self, size: int, read: Callable[[int, int], Data]) -> None:
        self._size, self._read, self._position = size, read, 0
        self.footer_size = 0
        """As the file's last bytes state it, once those have been read."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1, /) -> Any:
        data = self._read(self._position, self._size if size < 0 else self._position + size)
        self._position += len(data)
        if self._position == self._size and len(data) >= 8:
            self.footer_size = int.from_bytes(data[-8:-4], "little")
        return data


class _WouldRead(Exception):
    """Arrow has come as far as reading a row group's bytes."""


def _stop_there(_start: int, _stop: int) -> Data:
    raise _WouldRead


@contextmanager
def explaining_damage() -> Iterator[None]:
    """Turn Arrow's complaint into a `DataError`, which the caller starts with the file's name."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise DataError(f"its Parquet data is damaged, cut short or encrypted ({reason}).") from None


class ParquetSource:
    def __init__(self, file: SourceFile) -> None:
        """Read the footer."""
        import pyarrow.parquet as pq

        self._file, self._rows, ranges = file, _FIRST_ROWS, _File(file.bytes, Chunks(file).read)
        with explaining_damage():
            footer = pq.ParquetFile(ranges, coerce_int96_timestamp_unit="us")
            self._metadata, schema = footer.metadata, footer.schema_arrow
            counts = [self._metadata.row_group(group).num_rows for group in range(footer.num_row_groups)]
            columns = [column for field in schema for column in _flattened((), field)]
        self.starts: list[int] = list(accumulate(counts, initial=0))
        """The number of each row group's first row, and then that of all rows."""
        if self.starts[-1] != self._metadata.num_rows or min(counts, default=0) < 0:
            raise DataError(
                f"its footer counts {self._metadata.num_rows:,} rows, but its row groups {self.starts[-1]:,}."
            )
        self.paths = [path for path, _ in columns]
        """The stored columns, with structs flattened."""
        self.types = dict(columns)
        firsts = list(accumulate((_stored_columns(type_) for _, type_ in columns), initial=0))
        self._stored = {path: range(*firsts[i : i + 2]) for i, path in enumerate(self.paths)}
        if ranges.footer_size > self._metadata.serialized_size:  # a signature follows it
            self.types |= {
                path: ENCRYPTED for path in self.paths if _is_encrypted(footer, self._stored[path])
            }
        self.index = {
            name: labels for name, labels in _range_index(schema).items() if (name,) not in self.types
        }
        """A named index that pandas has kept as a range in its metadata, and not as a column."""
        self.types |= {(name,): pa.int64() for name in self.index}

    def chunks(self, groups: Iterable[int], paths: Sequence[Path]) -> Chunks:
        """Find the bytes of some columns of some row groups, and fetch none of them yet."""
        stored, ranges = self._indexes(paths), []
        with explaining_damage():
            trial = self._reader(_stop_there)
            for group in (one for one in groups if self.starts[one] < self.starts[one + 1]):
                # Asking for a column's metadata aborts the process, unless Arrow has been able to read it.
                with suppress(_WouldRead):
                    next(trial.iter_batches(1, [group], stored, use_threads=False), None)
                described = self._metadata.row_group(group)
                ranges.append([self._extent(described.column(index)) for index in stored])
        return Chunks(self._file, ranges)

    def _extent(self, chunk: Any) -> range:
        start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
        return range(max(start, 0), min(start + chunk.total_compressed_size, self._file.bytes))

    def _indexes(self, paths: Sequence[Path]) -> list[int]:
        """Number the file's columns. A name would not do, since one with a dot could be a struct's field."""
        return [index for path in paths for index in self._stored.get(path, ())]

    def _reader(self, read: Callable[[int, int], Data]) -> Any:
        import pyarrow.parquet as pq

        return pq.ParquetFile(
            _File(self._file.bytes, read),
            metadata=self._metadata,
            buffer_size=LEAST_SLICE,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",  # in nanoseconds, the year 9999 would wrap around
            page_checksum_verification=True,
        ).reader

    def batches(self, group: int, paths: Sequence[Path], chunks: Chunks, scale: int = 1) -> Iterator[Batch]:
        """Read a row group's columns from their `chunks`, in batches of `scale` times the usual cells.

        The footer's sizes may be those of dictionary codes, so each batch's size follows from the last one's.
        """
        stored, start = self._indexes(paths), self.starts[group]
        with explaining_damage():
            reader, described = self._reader(chunks.read), self._metadata.row_group(group)
            size = sum(described.column(index).total_uncompressed_size for index in stored)
            most = _most_rows(described.num_rows, size, len(stored), scale)
            rows = min(self._rows, most)
            for batch in reader.iter_batches(rows, [group], stored, use_threads=False):
                fitting = _BATCH_BYTES * batch.num_rows // max(batch.get_total_buffer_size(), 1)
                self._rows = rows = max(min(fitting, _GROWTH * rows, most), 1)
                reader.set_batch_size(rows)
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                for name, labels in self.index.items():
                    some = labels[start : start + batch.num_rows]
                    columns[name] = pa.array(np.arange(len(some)) * some.step + some.start)
                start += batch.num_rows
                yield batch.num_rows, [_leaf(columns[path[0]], path[1:]) for path in paths]


def _most_rows(rows: int, size: int, columns: int, scale: int) -> int:
    """Limit a batch of a row group that has so many rows, bytes and columns."""
    least = min(_LEAST_ROWS, _MOST_CELLS // max(columns, 1))
    by_cells = max(scale * _BATCH_CELLS // max(columns, 8), least)
    return max(min(by_cells, _BATCH_BYTES * rows // max(size, 1)), 1)


def _is_encrypted(footer: Any, stored: Sequence[int]) -> bool:
    """Try to read a column, which is the only safe way to ask."""
    try:
        next(footer.reader.iter_batches(1, range(footer.num_row_groups), list(stored), False), None)
    except (pa.ArrowException, OSError) as error:
        return "crypt" in str(error)
    return False


def _range_index(schema: pa.Schema) -> dict[str, range]:
    """Give nothing if there is no such index, or the metadata is damaged."""
    with suppress(KeyError, TypeError, ValueError, OverflowError, RecursionError, msgspec.DecodeError):
        (index,) = msgspec.json.decode(schema.metadata[b"pandas"])["index_columns"]
        if index["name"] not in (None, ""):
            return {str(index["name"]): range(*np.array([index[key] for key in _RANGE], np.int64).tolist())}
    return {}


def _flattened(above: Path, field: pa.Field) -> Iterator[tuple[Path, pa.DataType]]:
    path = (*above, field.name)
    if extension := (field.metadata or {}).get(b"ARROW:extension:name"):  # one that Arrow does not know
        yield path, pa.opaque(field.type, extension.decode(errors="replace"), "unknown")
    elif pa.types.is_struct(field.type):
        yield from (column for inner in field.type for column in _flattened(path, inner))
    else:
        yield path, field.type


def _stored_columns(type_: pa.DataType) -> int:
    """Count the columns of the file that hold a value of this type."""
    type_ = getattr(type_, "storage_type", type_)
    return sum(_stored_columns(type_.field(i).type) for i in range(type_.num_fields)) or 1


def _leaf(array: pa.Array, names: Sequence[str]) -> pa.Array:
    """Take a field out of nested structs. It is null where any of those is."""
    for name in names:
        array = array.flatten()[array.type.get_field_index(name)]
    return array
