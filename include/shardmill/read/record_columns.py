"""Taking the values of some columns from dicts or a data frame. A nested key is a column such as `a.b`."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError, UsageError
from shardmill.messages import few, quoted, suggestion
from shardmill.sources.parquet.types import unwrapped
from shardmill.spec.spec import Spec

_ABSENT_ADVICE = "To read what is absent as missing, pass allow_absent=True."
_PANDAS_MISSING = ("NAType", "NaTType")
"""Known by their names, so that pandas need not be imported."""
_ABSENT = object()

Values: TypeAlias = Sequence[Any] | pa.Array
"""One column of a request."""


class Columns(NamedTuple):
    records: int
    values: list[Values]


class ColumnFinder:
    """Finds some columns by the names that the sources or the dataset have for them."""

    def __init__(
        self, names: Sequence[str], spec: Spec, known: Collection[str], optional: Collection[str] = ()
    ) -> None:
        """`known` are the names of all the dataset's columns. `optional` ones are missing where absent."""
        self._optional = optional
        self._keys = {name: [name] * (name not in spec.rename) for name in names}
        for key, name in spec.rename.items():
            self._keys.get(name, []).insert(0, key)
        self._known = {part for name in (*known, *names, *spec.rename) for part in (name, *_parents(name))}
        self._tables_may_lack = spec.allow.absent_columns

    def columns(self, records: Any, *, allow_absent: bool) -> Columns:
        if hasattr(records, "shape") and hasattr(records, "columns"):
            return self._of_frame(records, len(records), allow_absent)
        counts = set(map(_length, records.values())) if isinstance(records, Mapping) else set()
        if len(counts) == 1 and (count := counts.pop()) is not None:
            return self._of_frame(records, count, allow_absent)
        if isinstance(records, Mapping | str | bytes) or not isinstance(records, Iterable):
            wanted = "a list of dicts, a data frame, or a dict of equally long arrays"
            raise UsageError(f"records is {wanted}, not {records!r:.60}.")
        rows = [self._of_dict(number, record, allow_absent) for number, record in enumerate(records)]
        return Columns(len(rows), list(zip(*rows, strict=True)) if rows else [()] * len(self._keys))

    def _of_dict(self, number: int, record: Any, allow_absent: bool) -> list[Any]:
        if not isinstance(record, Mapping):
            raise UsageError(f"Each record is a dict, but record {number} is {record!r:.60}.")
        values = [_first(record, keys) for keys in self._keys.values()]
        absent = [name for name, value in zip(self._keys, values, strict=True) if value is _ABSENT]
        if not absent:
            return values
        if needed := [name for name in absent if name not in self._optional]:
            self._check_spelling(f"record {number}", "key", record, needed)
            if not allow_absent:
                raise _no_key(number, needed)
        return [None if value is _ABSENT else value for value in values]

    def check_table(self, what: str, own: Collection[Any], absent: Sequence[str], allow_absent: bool) -> None:
        """Raise if a data frame or a text lacks columns, unless that is allowed and looks intended."""
        if not absent:
            return
        if not (allow_absent or self._tables_may_lack):
            raise DataError(f"The {what} has no column {few([*map(quoted, absent)], 5)}. {_ABSENT_ADVICE}")
        self._check_spelling(f"the {what}", "name", own, absent)

    def _check_spelling(self, what: str, noun: str, keys: Collection[Any], absent: Sequence[str]) -> None:
        """Raise if an unknown key looks like one that is absent, or if there are only unknown keys."""
        unknown = [str(key) for key in keys if key not in self._known]
        for key in unknown:
            if hint := suggestion(key, absent, quoted):
                raise DataError(f"The {noun} {quoted(key)} in {what} is no column.{hint}")
        if unknown and len(unknown) == len(keys):
            raise DataError(f"None of the {noun}s of {what}, such as {quoted(unknown[0])}, is a column.")

    def _of_frame(self, frame: Any, count: int, allow_absent: bool) -> Columns:
        if hasattr(frame, "reset_index"):  # pandas stores a named index as a column
            levels = [name for name in frame.index.names if name in self._known and name not in frame.columns]
            frame = frame.reset_index(levels) if levels else frame
        names = frame.column_names if hasattr(frame, "to_pylist") else getattr(frame, "columns", frame)
        own = Counter(list(names))
        found = {name: _frame_column(frame, own, keys) for name, keys in self._keys.items()}
        absent = [name for name, values in found.items() if values is None and name not in self._optional]
        self.check_table("data frame", own, absent, allow_absent)
        for name, values in found.items():
            if isinstance(values, list) and name not in own:
                for number in (at for at, value in enumerate(values) if value is _ABSENT):
                    if not (allow_absent or name in self._optional):
                        raise _no_key(number, [name])
                    values[number] = None
        return Columns(count, [[None] * count if values is None else values for values in found.values()])


def is_missing(value: Any) -> bool:
    """Tell whether a value is None, or any library's NA, NaN or NaT."""
    if value is None or type(value).__name__ in _PANDAS_MISSING:
        return True
    return not getattr(value, "ndim", 0) and bool(value != value)  # NaN is not itself


def _no_key(number: int, names: Sequence[str]) -> DataError:
    return DataError(
        f"Record {number} has no key {few([*map(quoted, names)], 5)}. None stands for a missing value. "
        + _ABSENT_ADVICE
    )


def _parents(key: str) -> list[str]:
    return [key[:at] for at, letter in enumerate(key) if letter == "."]


def _first(record: Mapping[Any, Any], keys: Sequence[str]) -> Any:
    for key in keys:
        if (value := _find(record, key)) is not _ABSENT:
            return value
    return _ABSENT


def _find(record: Mapping[Any, Any], key: str) -> Any:
    if key in record:
        return record[key]
    inner = (_inside(record[parent], key[len(parent) + 1 :]) for parent in _parents(key) if parent in record)
    return next((value for value in inner if value is not _ABSENT), _ABSENT)


def _inside(parent: Any, key: str) -> Any:
    """Find a key in a nested record. All the keys of a missing one are missing."""
    if isinstance(parent, pa.StructArray):
        parent = dict(zip(parent.type.names, parent.flatten(), strict=True))
    if isinstance(parent, Mapping):
        return _find(parent, key)
    return None if is_missing(parent) else _ABSENT


def _length(column: Any) -> int | None:
    """Count the values of an array. None for anything else."""
    shape = getattr(column, "shape", ())
    return len(column) if shape or isinstance(column, list | tuple | pa.Array | pa.ChunkedArray) else None


def _frame_column(frame: Any, own: Counter[Any], keys: Sequence[str]) -> Values | None:
    for key in keys:
        for name in (key, *_parents(key)):
            if own[name] > 1:
                raise DataError(f"The data frame has several columns named {quoted(name)}.")
            if own[name]:
                values, inner = _values(frame[name]), key[len(name) + 1 :]
                if name == key:
                    return values
                if isinstance(values, pa.Array) and (field := _inside(values, inner)) is not _ABSENT:
                    return field
                return [_inside(one, inner) for one in python_values(values)]
    return None


def _values(column: Any) -> Values:
    """Take a column of any library as an Arrow array, unless it holds Python objects."""
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.Array):
        return column
    dtype = getattr(column, "dtype", None)
    if dtype is None or type(dtype).__name__ in ("ObjectDType", "Object"):  # NumPy's and Polars'
        return list(column)
    with suppress(pa.ArrowException):
        if hasattr(column, "to_arrow"):
            return _values(column.to_arrow())
        array = pa.array(
            np.asanyarray(column) if isinstance(dtype, np.dtype) else getattr(column, "array", column)
        )
        if not isinstance(
            array.type, pa.ExtensionType
        ):  # such as pandas' periods, which are held as integers
            return _values(array)
    return list(column)


def python_values(values: Values) -> Sequence[Any]:
    """List a column's values. Python's floats would hide that it has float32s."""
    if not isinstance(values, pa.Array):
        return values
    listed: list[Any] = values.to_pylist()
    if pa.types.is_float32(unwrapped(values.type)):
        return [value if value is None else np.float32(value) for value in listed]
    return listed
