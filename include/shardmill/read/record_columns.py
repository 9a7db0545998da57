"""Taking the values of some columns from dicts or a data frame. A nested key is a column such as `a.b`."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardmill.errors import DataError, UsageError
from shardmill.messages import few, quoted, suggestion
from shardmill.spec.spec import Spec

_ABSENT_ADVICE = "To read what is absent as missing, pass allow_absent=True."
_PANDAS_MISSING = ("NAType", "NaTType")
"""Known by their names, so that pandas need not be imported."""
_ABSENT = object()


class Columns(NamedTuple):
    records: int
    values: list[Sequence[Any]]
    """By column and record."""


class ColumnFinder:
    """Finds some columns by the names that the sources or the dataset have for them."""

    def __init__(self, names: Sequence[str], spec: Spec, known: Collection[str]) -> None:
        """`known` are the names of all the dataset's columns."""
        self._keys = {name: [name] * (name not in spec.rename) for name in names}
        for key, name in spec.rename.items():
            self._keys.get(name, []).insert(0, key)
        self._known = {part for name in (*known, *names, *spec.rename) for part in (name, *_parents(name))}
        self._tables_may_lack = spec.allow.absent_columns

    def columns(self, records: Any, *, allow_absent: bool) -> Columns:
        if hasattr(records, "shape") and hasattr(records, "columns"):
            return self._of_frame(records, allow_absent)
        if isinstance(records, Mapping | str | bytes) or not isinstance(records, Iterable):
            raise UsageError(f"records is a list of dicts or a data frame, not {records!r:.60}.")
        rows = [self._of_dict(number, record, allow_absent) for number, record in enumerate(records)]
        return Columns(len(rows), list(zip(*rows, strict=True)) if rows else [()] * len(self._keys))

    def _of_dict(self, number: int, record: Any, allow_absent: bool) -> list[Any]:
        if not isinstance(record, Mapping):
            raise UsageError(f"Each record is a dict, but record {number} is {record!r:.60}.")
        values = [_first(record, keys) for keys in self._keys.values()]
        absent = [name for name, value in zip(self._keys, values, strict=True) if value is _ABSENT]
        if not absent:
            return values
        self._check_spelling(f"record {number}", "key", record, absent)
        if not allow_absent:
            raise _no_key(number, absent)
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

    def _of_frame(self, frame: Any, allow_absent: bool) -> Columns:
        """Go column by column, since a row of pandas would turn integers into floats."""
        if hasattr(frame, "reset_index"):  # pandas stores a named index as a column
            levels = [name for name in frame.index.names if name in self._known and name not in frame.columns]
            frame = frame.reset_index(levels) if levels else frame
        own = Counter(frame.column_names if hasattr(frame, "to_pylist") else frame.columns)
        found = {name: _frame_column(frame, own, keys) for name, keys in self._keys.items()}
        absent = [name for name, values in found.items() if values is None]
        self.check_table("data frame", own, absent, allow_absent)
        for name, values in found.items():
            for number in (at for at, value in enumerate(values or ()) if value is _ABSENT):
                if not allow_absent:
                    raise _no_key(number, [name])
                assert values
                values[number] = None
        return Columns(len(frame), [values or [None] * len(frame) for values in found.values()])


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
    if isinstance(parent, Mapping):
        return _find(parent, key)
    return None if is_missing(parent) else _ABSENT


def _frame_column(frame: Any, own: Counter[Any], keys: Sequence[str]) -> list[Any] | None:
    for key in keys:
        for name in (key, *_parents(key)):
            if own[name] > 1:
                raise DataError(f"The data frame has several columns named {quoted(name)}.")
            if own[name]:
                values = _listed(frame[name])
                return values if name == key else [_inside(one, key[len(name) + 1 :]) for one in values]
    return None


def _listed(column: Any) -> list[Any]:
    """List a column of pandas, Polars or Arrow. Python's floats would hide that it has float32s."""
    is_arrow = hasattr(column, "to_pylist")
    values: list[Any] = column.to_pylist() if is_arrow else column.to_list()
    if str(column.type if is_arrow else column.dtype).lower() in ("float", "float32", "float[pyarrow]"):
        return [value if is_missing(value) else np.float32(value) for value in values]
    return values
