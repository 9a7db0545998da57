"""Turning lines into typed rows. A value's text is read as a CSV cell is, but a string is never a number."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import msgspec
import numpy as np
from numpy.typing import NDArray

from shardmill.format.cuts import Cut, SourceTable
from shardmill.format.recipe import Recipe
from shardmill.kernels import Bytes, IntGrid, OutFlagGrid, kernel, on_demand
from shardmill.messages import settings
from shardmill.rows.rows import text_at
from shardmill.sources import kinds
from shardmill.sources.base import FatalRecordError
from shardmill.sources.byte_ranges import ByteRangeReader, Pieces
from shardmill.sources.cell_reader import CellReader
from shardmill.sources.encodings import is_text
from shardmill.sources.jsonl.cells import ARRAY, EMPTY_OBJECT, STRING, cut_values
from shardmill.sources.jsonl.lines import Lines, runs
from shardmill.sources.jsonl.objects import LONE_SURROGATE, UNDECODABLE, UNKNOWN_KEY, ObjectParser, Parsed
from shardmill.sources.packing.streams import LongRecordError
from shardmill.sources.records import Explanation, Records, scans_at_once
from shardmill.sources.text.numbers import FLOAT32_TINY

_STRINGS = msgspec.json.Decoder(list[str])
_NUMBERS = msgspec.json.Decoder(list[int | float | None])
_EIGHT_DIGITS = re.compile(rb"[1-9](?:\.?\d){6}[0.]*[1-9]")
_LONG_EXPONENT = re.compile(rb"-(?<=[eE]-)\d{3}")
_NOT_ZERO = re.compile(rb"\s*-?[0.]*[1-9]")


@dataclass(frozen=True)
class LinesOrigin:
    lines: Lines
    faults: dict[int, tuple[int, Explanation]]
    keys: tuple[str, ...]
    """What `jsonl.keys` would have to be for these lines."""
    multiline_count = 0

    @property
    def size(self) -> int:
        return len(self.lines.data)

    @property
    def line_count(self) -> int:
        return len(self.lines.all)

    def offsets(self) -> NDArray[np.int64]:
        return self.lines.offsets

    def place(self, record: int) -> tuple[int, int]:
        return int(self.lines.offsets[record]), int(self.lines.numbers[record])

    def text(self, record: int) -> str:
        return self.lines.records[record].rstrip(b"\r\n").decode(errors="backslashreplace")

    def explain(self, record: int, fault: int) -> Explanation:
        return self.faults[record][1]

    def advice(self, record: int, fault: int) -> str:
        if fault == LONE_SURROGATE:
            return "Text that is cut in the middle of an emoji has one. Cut it between characters."
        if fault != UNKNOWN_KEY:
            return "Each line must be one whole JSON object, in UTF-8."
        return f"To read it, set {settings({'jsonl.keys': self.keys})}."

    def warning(self) -> str:
        return ""


class LineReader:
    """Reads the lines of one source by one recipe."""

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        self._width, self._stated_keys = len(table.names), table.stated_keys
        positions = {path: position for position, path in enumerate(table.paths)}
        self._parser = ObjectParser(positions, strict=not table.ignores_other_keys)
        self._cells = CellReader(table, recipe)
        self._undecided = [
            (index, position, field.binding == "inferred")
            for index, (field, position) in enumerate(zip(recipe.fields, self._cells.positions, strict=True))
            if field.binding in ("inferred", "text") and 0 <= position < self._width and not field.rule.labels
        ]
        self._separated = [
            (index, position)
            for index, (field, position) in enumerate(zip(recipe.fields, self._cells.positions, strict=True))
            if field.rule.separator and 0 <= position < self._width
        ]

    def read(self, lines: Lines) -> Records:
        parsed = Parsed()
        self._parser.parse(_decodable(lines, parsed), parsed)
        count = len(lines.records)
        text, cells, forms, seen = self._cut(parsed, count)
        faults = np.zeros(count, np.int64)
        for record, (fault, _) in parsed.faults.items():
            faults[record] = fault
        origin = LinesOrigin(lines, parsed.faults, (*self._stated_keys, *parsed.unknown_keys))
        records = self._cells.read(origin, 0, text, cells, faults)
        for index, position, inferred in self._undecided:
            if seen[position] & STRING and inferred:
                _keep_strings(records.kinds, index, forms, position)
            if seen[position] & EMPTY_OBJECT and inferred:  # like null, it says nothing of the column's type
                empty = forms[:, position] == EMPTY_OBJECT
                records.kinds[empty, index] = kinds.MARKER
                records.rows.present[empty, index] &= not self._cells.absent[index] & kinds.MARKER
            if seen[position] & ARRAY:
                arrays = np.flatnonzero(forms[:, position] == ARRAY)
                found = [_list_kinds(text_at(text, cell)) for cell in cells[arrays, position].tolist()]
                records.kinds[arrays, index] = found
        for index, position in self._separated:
            records.kinds[forms[:, position] == ARRAY, index] |= kinds.LIST
        return records

    def _cut(self, parsed: Parsed, count: int) -> tuple[Bytes, IntGrid, NDArray[np.int32], list[int]]:
        """Give the values as cells, what each was in JSON, and all that each position has had."""
        text, at = np.frombuffer(parsed.text(), np.uint8), 0
        cells = np.empty((count, self._width), np.int64)
        forms = np.empty((count + 1, self._width), np.int32)
        forms[count] = 0
        for parser in parsed.arrays:
            at = cut_values(text, at, parser.positions, cells, forms)
        return text, cells, forms[:count], forms[count].tolist()


class LineRangeReader(ByteRangeReader):
    def __init__(self, cut: Cut, recipe: Recipe) -> None:
        super().__init__(cut)
        self._reader = LineReader(cut.table, recipe)
        self._limit, self._scale = recipe.record_limit, scans_at_once(recipe)

    def _first_start(self, data: bytes, size: int, *, final: bool) -> int | None:
        return data.find(b"\n", 0, size) + 1 or None

    def _read(self, text: Iterator[bytes], start: int, before: int | None) -> Pieces:
        if start and before:
            text, before = chain([next(text)[start:]], text), before - start
        try:
            for lines in runs(text, len(self._table.names), self._limit, before, self._scale):
                yield self._reader.read(lines), lines.data
                del lines  # or two long lines would be in memory at once
        except LongRecordError as error:
            reason = f"a line is longer than {self._limit:,} bytes. To allow that, raise limits.record_size."
            raise FatalRecordError(reason, error.beginning.decode(errors="backslashreplace")) from None


def _decodable(lines: Lines, parsed: Parsed) -> list[bytes]:
    """Give the records, with an empty object in place of each that is not UTF-8."""
    if is_text(lines.data):
        return lines.records
    cause = "bytes that are not utf-8"
    for record, line in enumerate(lines.records):
        if not is_text(line):
            parsed.faults[record] = UNDECODABLE, Explanation(cause, cause)
    return [b"{}" if record in parsed.faults else line for record, line in enumerate(lines.records)]


def _list_kinds(array: bytes) -> int:
    """Give an array's kinds. One that no type of list can hold is text."""
    try:
        if array[1:].lstrip().startswith(b'"'):
            _STRINGS.decode(array)
            return kinds.LIST | kinds.OF_TEXTS
        numbers = _NUMBERS.decode(array)
    except (msgspec.DecodeError, RecursionError):
        return kinds.TEXT
    types, sizes = set(map(type, numbers)), list(map(abs, filter(None, numbers)))
    largest = (
        max((abs(number) for number in numbers if type(number) is int), default=0) if int in types else 0
    )
    if largest >= 2**63 or (len(sizes) < len(numbers) and _underflows(array)):
        return kinds.TEXT
    needs_double = sizes and (max(sizes) >= 2**24 or min(sizes) < FLOAT32_TINY)
    found = kinds.LIST | kinds.DOUBLE * bool(needs_double) | kinds.PAST_2_53 * (largest > 2**53)
    found |= kinds.PRECISE * bool(_EIGHT_DIGITS.search(array))
    return found | (kinds.OF_FLOATS if types - {int} else kinds.OF_INTEGERS if types else 0)


def _underflows(array: bytes) -> bool:
    """Tell whether an array has a number that is too small for any float, such as 1e-999."""
    if not (_LONG_EXPONENT.search(array) or b"0" * 300 in array):
        return False
    return any(_NOT_ZERO.match(one) and not float(one) for one in array.strip()[1:-1].split(b","))


@on_demand
@kernel
def _keep_strings(found: OutFlagGrid, column: int, forms: OutFlagGrid, position: int) -> None:
    """Keep strings from making a column of numbers or bools. Dates count: JSON has no type for them."""
    for row in range(len(found)):
        kind = found[row, column]
        if forms[row, position] & STRING:
            kind = kinds.TEXT if kind & (kinds.BOOL | kinds.SEPARATED) else kind
            found[row, column] = (
                kind | kinds.CODE * (kind & kinds.NUMBER != 0) | kinds.OF_TEXTS * (kind == kinds.MARKER)
            )
