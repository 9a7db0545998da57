"""A pinned Parquet source, read in batches of bounded size."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.format.sources import SourceFile
from shardmill.sources import pinned
from shardmill.sources.parquet.refusals import ENCRYPTED
from shardmill.spec.spec import KiB, MiB

Path = tuple[str, ...]
"""A column's name, and then those of the fields of its structs."""
Batch = tuple[int, list[pa.Array]]
"""A number of rows, and their columns."""

_ALL_BUFFERS, _LEAST_BUFFER = 64 * MiB, 16 * KiB
"""Each column is read through a buffer of its own, so that a row group is never in memory whole."""
_BATCH_BYTES, _BATCH_CELLS, _LEAST_ROWS = 8 * MiB, 2**18, 2048
"""A batch stays near a core's cache, unless it is so wide that the Python for each column would count."""
_MOST_CELLS = 2**22
_FIRST_ROWS, _GROWTH = 16, 8
_RANGE = ("start", "stop", "step")


class _Ranges(io.RawIOBase):
    """Reads just the bytes that Arrow asks for, from the pinned generation."""

    def __init__(self, file: SourceFile) -> None:
        self._file, self._position = file, 0
        self.footer_size = 0
        """As the file's last bytes state it, once those have been read."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.bytes)[whence]
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        stop = self._file.bytes if size < 0 else self._position + size
        data = pinned.read(self._file, self._position, stop)
        self._position += len(data)
        if self._position == self._file.bytes and len(data) >= 8:
            self.footer_size = int.from_bytes(data[-8:-4], "little")
        return data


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

        self._file, self._rows, ranges = file, _FIRST_ROWS, _Ranges(file)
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

    def batches(self, group: int, paths: Sequence[Path], scale: int = 1) -> Iterator[Batch]:
        """Read some columns of a row group, in batches of `scale` times the usual number of cells.

        The footer's sizes may be those of dictionary codes, so each batch's size follows from the last one's.
        """
        import pyarrow.parquet as pq

        stored = [index for path in paths for index in self._stored.get(path, ())]
        start = self.starts[group]
        with explaining_damage():
            reader = pq.ParquetFile(
                _Ranges(self._file),
                metadata=self._metadata,
                buffer_size=min(max(_ALL_BUFFERS // max(len(stored), 1), _LEAST_BUFFER), pinned.PIECE),
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # in nanoseconds, the year 9999 would wrap around
                page_checksum_verification=True,
            ).reader
            chunks, most = self._metadata.row_group(group), 0
            rows = min(self._rows, _most_rows(chunks.num_rows, chunks.total_byte_size, len(stored), scale))
            # By index, since a name with a dot could also be a field of a struct.
            for batch in reader.iter_batches(rows, [group], column_indices=stored, use_threads=False):
                if not most:  # asking for a column's metadata aborts the process, unless Arrow could read it
                    size = sum(chunks.column(index).total_uncompressed_size for index in stored)
                    most = _most_rows(chunks.num_rows, size, len(stored), scale)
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
