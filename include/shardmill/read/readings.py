"""Reading a request in one way of writing, and finding the rows on which all such readings agree."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import IntGrid, as_bytes
from shardmill.messages import a_type, quoted
from shardmill.read.record_arrays import ColumnWriter
from shardmill.read.record_columns import Columns, Values, is_missing, python_values
from shardmill.read.record_text import Manner, as_time
from shardmill.rows.arrow import from_arrow, to_arrow
from shardmill.rows.row_hashes import row_hashes
from shardmill.rows.rows import Rows
from shardmill.rows.slices import slices_of
from shardmill.schema.refusals import point_zero
from shardmill.sources import kinds
from shardmill.sources.cell_reader import CellReader
from shardmill.sources.csv.reader import RecordReader
from shardmill.sources.parquet.reader import BatchReader
from shardmill.sources.parquet.types import Form, form_of
from shardmill.sources.records import FIRST_DROP, Origin, Records
from shardmill.spec.columns import microseconds
from shardmill.transforms.pipeline import Transforms
from shardmill.transforms.vocabulary.transform import Vocabularies

MANY_RECORDS = 32
"""From so many on, a request is read by columns. For fewer, the calls to Arrow cost more than they save."""
_MOST_READERS = 16
"""For how many different sets of types a parser keeps a reader."""


class Parser:
    """Reads cells that have some names and one dialect."""

    def __init__(self, table: SourceTable, recipe: Recipe, vocabularies: Vocabularies) -> None:
        self.table, self.recipe, self.transforms = (
            table,
            recipe,
            Transforms(table, recipe, vocabularies),
        )
        self.needed = tuple(field.column.name for field in recipe.fields if field.from_source)
        self.misfit_kinds = np.array([_misfit_kinds(field) for field in recipe.fields], np.int32)

    @property
    def settings(self) -> dict[str, Any]:
        """The `csv` settings that choose this way of reading."""
        return self.table.dialect.model_dump(mode="json") | {"names": list(self.table.names)}

    @property
    def hint(self) -> str:
        """Say how cells are written, if that is unusual."""
        delimiter, decimal = self.table.dialect.delimiter, self.table.dialect.decimal
        if (delimiter, decimal) == (",", "."):
            return ""
        return f" The dataset's delimiter is {quoted(delimiter)} and its decimal mark {quoted(decimal)}."


class Reading:
    """A request's records, as one parser has read them."""

    def __init__(self, parser: Parser, records: Records, where: Callable[[int], str]) -> None:
        self.parser, self._records, self.where = parser, records, where
        self._misfits = records.kinds & parser.misfit_kinds
        self.problems = (records.faults != 0).astype(np.int64)
        """By record: how many cells are known to be bad."""
        self.dropped = records.faults >= FIRST_DROP
        if self._misfits.any():
            self._misfits[records.cell_faults != 0] = 0
            self.problems += np.count_nonzero(self._misfits, axis=1)

    @cached_property
    def rows(self) -> Rows:
        """The records that have no problem."""
        return replace(self._records, faults=self.problems).stored_rows(self.parser.recipe)

    def hashes(self) -> IntGrid:
        """Describe each record's values, for comparing. Those of a record with a problem are 0."""
        own = np.hstack([row_hashes(self.rows), np.packbits(self.rows.present, axis=1)])
        hashes = np.zeros((len(self.problems), own.shape[1]), np.int64)
        hashes[self.problems == 0] = own
        return hashes

    def error(self, record: int) -> DataError:
        parser, records = self.parser, self._records
        for index in np.flatnonzero(self._misfits[record])[:1].tolist():
            column = parser.recipe.fields[index].column
            problem = f"is not {a_type(column.type)}.{parser.hint}"
            if self._misfits[record, index] & kinds.POINT_ZERO:
                problem = point_zero(column.name)
            value = quoted(records.cell(record, index))
            return DataError(f"{self.where(record)}: column {quoted(column.name)}: {value} {problem}")
        reason = parser.transforms.explain(records, record).reason
        return DataError(f"{self.where(record)}: {reason}.{parser.hint}")


class TextParser(Parser):
    def __init__(self, table: SourceTable, recipe: Recipe, vocabularies: Vocabularies) -> None:
        super().__init__(table, recipe, vocabularies)
        self._reader = RecordReader(table, recipe)

    def read(self, data: bytes, start: int) -> Reading:
        """Read the lines from `start` on. A text is written in one way, so any bad line is an error."""
        records = self._reader.read_text(data, start)
        self.transforms.apply_to_request(records)
        reading = Reading(self, records, lambda at: f"Line {records.origin.place(at)[1] + 1 + bool(start)}")
        for record in np.flatnonzero(reading.problems)[:1].tolist():
            raise reading.error(record)
        return reading


class RecordParser(Parser):
    def __init__(self, table: SourceTable, recipe: Recipe, manner: Manner) -> None:
        super().__init__(table, recipe, manner.held.vocabularies)
        self._cells = CellReader(table, recipe)
        self._batch_reader = lru_cache(_MOST_READERS)(self._make_batch_reader)
        fields = {index: field for index, field in enumerate(recipe.fields) if field.from_source}
        named, places = recipe.named, list(enumerate(fields))
        self._writers = [ColumnWriter(table, field, manner, named) for field in fields.values()]
        self._separated = [(at, index) for at, index in places if fields[index].rule.separator]
        self._formatted = [(at, index) for at, index in places if self._writers[at].keeps_times]

    @property
    def settings(self) -> dict[str, Any]:
        dialect = self.table.dialect
        if self.table.format != "csv":
            return {"decimal": ".", "thousands": ""}
        return {"decimal": dialect.decimal, "thousands": dialect.thousands}

    @property
    def hint(self) -> str:
        decimal = self.settings["decimal"]
        return "" if decimal == "." else f" The dataset's decimal mark is {quoted(decimal)}."

    def has_numbers_as_text(self, columns: Columns) -> bool:
        """Tell whether the way in which numbers are written can matter to these values."""
        pairs = zip(self._writers, columns.values, strict=True)
        return any(_has_text(values) for writer, values in pairs if not writer.is_text)

    def read(self, columns: Columns) -> Reading:
        records = self.records(columns)
        self.transforms.apply_to_request(records)
        return Reading(self, records, lambda at: f"Record {at}")

    def records(self, columns: Columns) -> Records:
        """Read a request's values as a source's would be. The records still have to be transformed."""
        count, values = columns
        if count < MANY_RECORDS:
            values = list(map(python_values, values))
            records = self._of_values(count, values)
        else:
            values = [writer.prepared(own) for writer, own in zip(self._writers, values, strict=True)]
            records = self._of_arrays(count, values)
        for position, index in self._separated:
            if not isinstance(values[position], pa.Array):
                arrays = list(map(self._writers[position].takes_array, values[position]))
                records.kinds[np.flatnonzero(arrays), index] |= kinds.LIST
        for position, index in self._formatted:
            if not isinstance(values[position], pa.Array):
                _put_times(values[position], records, index)
        return records

    def _of_values(self, count: int, columns: Sequence[Values]) -> Records:
        texts: list[bytes] = []
        for writer, values in zip(self._writers, columns, strict=True):
            texts += writer.cells(values)
        cells = slices_of(texts).reshape(len(columns), count).T.copy()
        text, faults = as_bytes(b"".join(texts)), np.zeros(count, np.int64)
        # These records stand in no file, and only what a request goes without would ask where.
        return self._cells.read(cast(Origin, None), 0, text, cells, faults)

    def _of_arrays(self, count: int, columns: Sequence[Values]) -> Records:
        arrays = [
            values if isinstance(values, pa.Array) else pa.array(writer.cells(values), pa.large_string())
            for writer, values in zip(self._writers, columns, strict=True)
        ]
        return self._batch_reader(tuple(array.type for array in arrays)).read(count, arrays)

    def _make_batch_reader(self, types: tuple[pa.DataType, ...]) -> BatchReader:
        paths = tuple((name,) for name in self.table.names)
        return BatchReader(self.table.but(paths=paths), dict(zip(paths, types, strict=True)), self.recipe)


def _has_text(values: Values) -> bool:
    if isinstance(values, pa.Array):
        return form_of(values.type) in (Form.TEXT, Form.BYTES)
    return any(isinstance(one, str | bytes) for one in values)


def _put_times(values: Sequence[Any], records: Records, index: int) -> None:
    """Take a column of times as they are, like Parquet's, since its format may spell only a part of each."""
    if all(isinstance(value, date | np.datetime64) or is_missing(value) for value in values):
        records.rows.values[:, index] = [
            0 if is_missing(one) else microseconds(as_time(one)) for one in values
        ]
        records.typed = {**records.typed, index: lambda record: str(values[record])}


def agreed(readings: Sequence[Reading], *, first_decides: bool = False, skips_bad: bool = False) -> Rows:
    """Give each record from a reading in which it has no problem. Raises unless all of those agree.

    With `first_decides`, the others count only for the records that the first cannot read. Records that a
    setting drops are left out, and with `skips_bad` so are the bad ones.
    """
    first = readings[0]
    if len(readings) == 1 and not first.problems.any():
        return first.rows
    for other in readings:
        if len(other.problems) != len(first.problems):
            raise _ambiguous("The text", first, other)
    problems = np.array([reading.problems for reading in readings])
    best, records = problems.argmin(axis=0), np.arange(problems.shape[1])
    left_out, dropped = problems[best, records] > 0, np.any([one.dropped for one in readings], axis=0)
    for record in np.flatnonzero(left_out & ~dropped & (not skips_bad))[:1].tolist():
        raise readings[best[record]].error(record)
    hashes = np.array([reading.hashes() for reading in readings])
    differs = (hashes != hashes[best, records]).any(axis=2) & (problems == 0)
    if first_decides:
        differs &= best != 0
    for record, which in np.argwhere(differs.T)[:1].tolist():
        raise _ambiguous(readings[which].where(record), readings[best[record]], readings[which])
    if not best.any():
        return first.rows
    places = (np.cumsum(problems == 0) - 1).reshape(problems.shape)[best, records][~left_out]
    types = first.rows.types
    joined = [pa.concat_arrays([to_arrow(one.rows, at) for one in readings]) for at in range(len(types))]
    return from_arrow(joined, types).take(places)


def _ambiguous(what: str, one: Reading, other: Reading) -> DataError:
    both = one.parser.settings, other.parser.settings
    differing = [key for key in both[0] if both[0][key] != both[1][key]]
    if "names" in differing and len(differing) > 1:
        differing.remove("names")
    calls = " or ".join(f"csv={ {key: own[key] for key in differing or own} }" for own in both)
    return DataError(
        f"{what} can be read in two ways, since the sources were not all written alike. Pass {calls}."
    )


def _misfit_kinds(field: Field) -> int:
    """Give the kinds of cell that would have had an upload refused, where they make no bad row."""
    return kinds.impossible(field.column) if field.binding == "published" else kinds.POINT_ZERO
