"""Python values as the text that a source's cells would have, so that serving has one way to read."""

import json
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.catalog.folder import Folder
from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Field
from shardmill.format.statistics import Statistics
from shardmill.kernels import Ints, as_bytes
from shardmill.messages import quoted
from shardmill.read.record_columns import is_missing
from shardmill.rows.farmhash import put_hashed_ids
from shardmill.rows.slices import slices_of
from shardmill.sources.parquet.types import form_of, spelled
from shardmill.sources.text.cells import ALWAYS_MISSING
from shardmill.spec.columns import BOOL_WORDS, FIRST_ID, UNKNOWN_ID, is_list
from shardmill.transforms.vocabulary.dataset_vocabularies import DatasetVocabularies
from shardmill.transforms.vocabulary.dictionary import Cells

_LARGEST_DECIMAL = 10**76
"""In Parquet. A float is exact only up to 2**53."""
_LEADING_ZERO = re.compile(r"0[0-9]+")
_MOST_LISTED = 2**16
"""The values of a vocabulary that are searched for leading zeros."""
_NEEDS_QUOTES = re.compile(r'["\r\n]')


class HeldValues:
    """Asks a column's label table, its vocabulary, or the values that its statistics list."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self.vocabularies = DatasetVocabularies(folder, manifest)

    def has(self, field: Field, text: str) -> bool:
        name, labels = field.column.name, field.rule.labels
        if isinstance(labels, Mapping) and (text in labels or field.rule.labels_all):
            return text in labels
        if field.expr or not field.stored:  # what is stored says nothing of the cell
            return False
        data = text.encode()
        heap, cells = as_bytes(data), slices_of([data])
        if field.output.vocabulary:
            return bool(self.vocabularies.stored[name].ids(heap, cells)[0] > UNKNOWN_ID)
        if field.output.hash:
            put_hashed_ids(*Cells.of(heap, cells), np.array([field.output.hash]))
            text = str(cells[0])
        return any(text in counts for counts in self._counts(name))

    def commonest(self, field: Field) -> list[str]:
        """List the commonest cells of a column of text, as far as the version knows them."""
        if field.expr or not field.stored or field.output.hash or field.rule.labels:
            return []
        if field.output.vocabulary:
            return list(self.vocabularies.stored[field.column.name].texts[FIRST_ID:_MOST_LISTED].to_pylist())
        return [text for counts in self._counts(field.column.name) for text in counts]

    def _counts(self, name: str) -> list[dict[str, int]]:
        return [
            split.columns[name].counts for split in self._statistics.splits.values() if name in split.columns
        ]

    @cached_property
    def _statistics(self) -> Statistics:
        file = self._manifest.statistics
        return self._folder.read_document(file, Statistics) if file else Statistics()


@dataclass(frozen=True)
class Manner:
    """What a version's sources say about how a value would have been written."""

    formats: frozenset[str]
    delimiters: frozenset[str]
    trims: frozenset[bool]
    """For each way of writing: whether spaces around a cell are dropped."""
    always_trims: bool
    """Whether the call says that they are, whatever the version holds."""
    partitions: frozenset[str]
    """The columns that come from folders' names."""
    held: HeldValues


class CellWriter:
    """Writes the values of one field."""

    def __init__(self, table: SourceTable, field: Field, manner: Manner, named: Container[str]) -> None:
        """`named` are the columns that expressions use."""
        self._field, self._column, self._decimal = field, field.column, table.number_style(field)[0]
        self._manner, self._is_held = manner, partial(manner.held.has, field)
        self.is_text = field.column.type == "string" or field.rule.labels_all
        self._markers = table.dialect.missing if field.rule.missing is None else field.rule.missing
        self._nulls = ALWAYS_MISSING if "csv" in manner.formats and field.rule.missing is None else ()
        self._has_typed_sources = bool(manner.formats - {"csv"})
        self._is_computed_with = bool(field.expr) or field.column.name in named
        self._takes_whole = field.binding == "text" or field.rule.labels_all
        """Whether 7.0 stands for 7, since pandas makes floats of integers with a gap."""
        self.keeps_times = "%" in (field.column.format or "") and "parquet" in manner.formats
        """Whether times are taken as they are, like Parquet's, though the format may spell only a part."""

    def cells(self, values: Iterable[Any], records: Sequence[int] | Ints = range(2**62)) -> list[bytes]:
        """Write the values of some records. Raises for one that could stand for several cells."""
        cells: list[bytes] = []
        try:
            for value in values:
                cells.append(self._text(value).encode())
        except UnicodeError as error:
            raise DataError(f"Record {records[len(cells)]} has text that is not UTF-8.") from error
        except ValueError as error:
            raise DataError(f"Record {records[len(cells)]}: {error}") from None
        return cells

    def _text(self, value: Any) -> str:
        if isinstance(value, str):
            return self._of_text(value)
        if is_missing(value):
            return ""
        if isinstance(value, bytes):
            return self._of_text(value.decode())
        if isinstance(value, bool | np.bool_):
            return self._of_bool(bool(value))
        if isinstance(value, timedelta | np.timedelta64):
            return self._of_number(_microseconds(value))
        if isinstance(value, Real | Decimal):
            return self._of_number(value)
        if isinstance(value, list | tuple | np.ndarray) and is_list(self._column.type):
            return self._of_list(value)
        if isinstance(value, date | np.datetime64) and self._column.type == "timestamp":
            return self._of_time(as_time(value))
        return self._as_text(value)

    def _of_text(self, text: str) -> str:
        """Read text as CSV does, unless the version holds it as it is, from quotes or from another format."""
        bare = text.strip(" \t")
        if self._manner.always_trims:
            text = bare
        if bare in self._nulls:
            return text if self.is_text and self._is_held(text) else ""
        trims = self._manner.trims
        if bare == text or not self.is_text or True not in trims or self._is_held(text):
            return text
        if _NEEDS_QUOTES.search(text) or all(mark in text for mark in self._manner.delimiters):
            return text
        if False not in trims or self._field.rule.labels_all or self._field.rule.vocabulary:
            return bare
        if self._is_held(bare):
            return bare
        raise ValueError(
            f"column {quoted(self._column.name)} has {quoted(text)}, and only some sources keep such spaces. "
            "Pass csv={'trim': False} to keep them, or csv={'trim': True}."
        )

    def _of_bool(self, value: bool) -> str:
        if self._column.bools:
            return self._column.bools[value]
        if self.is_text or any(pair[value] in self._listed for pair in BOOL_WORDS):
            return self._as_text(value)
        return str(value) if self._column.type == "bool" else str(int(value))

    def _of_number(self, value: Any) -> str:
        if self._listed and (listed := self._listed_numbers.get(Decimal(str(value)))) is not None:
            return listed
        exact_to = _LARGEST_DECIMAL if isinstance(value, Decimal) else 2**53
        if isinstance(value, Integral) or (
            self._takes_whole and abs(value) <= exact_to and value == int(value)
        ):
            return self._of_integer(int(value))
        if self.is_text and not self._field.rule.labels_all:
            return self._as_text(value)
        widens = isinstance(value, np.float32 | np.float16) and self._widens
        return str(float(value) if widens else value).replace(".", self._decimal)

    def _of_integer(self, value: int) -> str:
        """Put back the zeros that libraries drop when they read a code such as 00501, or month=01."""
        text, (widths, is_fixed) = str(value), self._padding
        if not widths or value < 0 or self._is_held(text):
            return text
        padded = sorted({text.zfill(width) for width in widths})
        held = list(filter(self._is_held, padded))
        if len(held) > 1:
            raise ValueError(
                f"column {quoted(self._column.name)} has the number {value}, which could be "
                f"{quoted(held[0])} or {quoted(held[1])}. Pass the cell's text, as a source has it."
            )
        return held[0] if held else padded[0] if is_fixed else text

    @cached_property
    def _padding(self) -> tuple[set[int], bool]:
        """The lengths of the column's codes that start with a zero, and whether all codes have one length."""
        codes = list(filter(str.isdigit, self._manner.held.commonest(self._field))) if self.is_text else []
        widths = {len(code) for code in codes if _LEADING_ZERO.fullmatch(code)}
        if not codes and self.is_text and self._column.name in self._manner.partitions:
            return {2}, False  # as months and days have
        return widths, len(set(map(len, codes))) == 1

    def _of_time(self, time: datetime) -> str:
        if "%" in (format_ := self._column.format or ""):
            return time.strftime(format_)
        return self._listed_times.get(time) or time.isoformat(timespec="microseconds")

    @cached_property
    def _widens(self) -> bool:
        """Whether a float32 stands for its exact value, as in Parquet, and not for its shortest spelling."""
        return "parquet" in self._manner.formats and not self._field.goes_by_text(self._markers)

    @cached_property
    def _listed(self) -> set[str]:
        """The column's missing markers and labels, which are matched as text."""
        labels = self._field.rule.labels
        return {*self._markers, *(labels if isinstance(labels, Mapping) else ())}

    @cached_property
    def _listed_numbers(self) -> dict[Decimal, str]:
        numbers: dict[Decimal, str] = {}
        for text in sorted(self._listed, key=lambda text: (-len(text), text)):  # the plainest spelling wins
            with suppress(ArithmeticError, TypeError):
                numbers[Decimal(text.replace(self._decimal, "."))] = text
        return numbers

    @cached_property
    def _listed_times(self) -> dict[datetime, str]:
        """Those such as 9999-12-31, which stands for none."""
        times: dict[datetime, str] = {}
        for text in sorted(self._listed):
            with suppress(ValueError, OverflowError):
                times[as_time(datetime.fromisoformat(text))] = text
        return times

    def takes_array(self, value: Any) -> bool:
        """Tell whether a value is written as an array of JSON or Parquet is, which needs no separator."""
        return self._has_typed_sources and isinstance(value, list | tuple | np.ndarray)

    def _of_list(self, value: Any) -> str:
        items, separator = list(map(_element, value)), self._field.rule.separator
        if not separator or self.takes_array(value):
            return json.dumps(items, ensure_ascii=False, default=str)
        if any(isinstance(item, str) and separator in item for item in items):
            raise ValueError(
                f"column {quoted(self._column.name)}: an element holds the separator {quoted(separator)}."
            )
        texts = (
            item if isinstance(item, str) else json.dumps(item).replace(".", self._decimal) for item in items
        )
        return separator.join(texts)

    def _as_text(self, value: Any) -> str:
        """Spell a value for a column of text: as the version holds it, or else as its formats would."""
        if self.is_text or isinstance(value, bool):
            by_format = _spellings(value)
            held = {text for texts in by_format.values() for text in texts if self._is_held(text)}
            typed = {text for name in self._manner.formats - {"csv"} for text in by_format.get(name, ())}
            if len(texts := held & typed or held or typed) == 1:
                return texts.pop()
        read_as = "text" if self.is_text else self._column.type
        raise ValueError(
            f"column {quoted(self._column.name)} is read as {read_as}, but has the {type(value).__name__} "
            f"{value!r:.60}. Pass the cell's text, as a source has it."
        )


def as_time(value: date | np.datetime64) -> datetime:
    """Give a date or a time in UTC. One without a zone is taken to be in it."""
    day = value.astype("M8[us]").item() if isinstance(value, np.datetime64) else value
    time = day if isinstance(day, datetime) else datetime(day.year, day.month, day.day, tzinfo=UTC)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _microseconds(duration: timedelta | np.timedelta64) -> int:
    return int(np.timedelta64(duration, "us").astype(np.int64))


def _element(item: Any) -> Any:
    if is_missing(item):
        return None
    if isinstance(item, timedelta | np.timedelta64):
        return _microseconds(item)
    item = item.item() if isinstance(item, np.generic) else item
    if isinstance(item, bool | Decimal):
        return int(item) if float(item).is_integer() and item == int(item) else float(item)
    return item.decode() if isinstance(item, bytes) else item


def _spellings(value: Any) -> dict[str, list[str]]:
    """List, by format, the texts that a source could have for a value."""
    found = {"csv": [str(value)]}
    if isinstance(value, bool):
        found["csv"] = [str(int(value)), *(pair[value] for pair in BOOL_WORDS)]
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array([value])
        if (form := form_of(array.type)) is not None:
            found["parquet"] = spelled(array, form).to_pylist()
    with suppress(TypeError):
        styles = [(marks, escaped) for marks in (None, (",", ":")) for escaped in (True, False)]
        found["jsonl"] = [json.dumps(value, separators=marks, ensure_ascii=only) for marks, only in styles]
        if isinstance(value, float) and value.is_integer():
            found["jsonl"].append(str(int(value)))
    return found
