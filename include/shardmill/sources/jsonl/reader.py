"""Turning lines into typed rows. A value's text is read as a CSV cell is, but a string is never a number."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from shardmill.format.cuts import Cut, SourceTable
from shardmill.format.recipe import Recipe
from shardmill.kernels import Bytes, IntGrid, OutFlagGrid, inline, kernel, load8, on_demand
from shardmill.messages import settings
from shardmill.rows.slices import length_of, slice_at, start_of
from shardmill.sources import kinds
from shardmill.sources.base import FatalRecordError
from shardmill.sources.byte_ranges import ByteRangeReader, Pieces
from shardmill.sources.cell_reader import CellReader
from shardmill.sources.encodings import is_text
from shardmill.sources.jsonl.cells import ARRAY, EMPTY_OBJECT, STRING, Cells, Cutter
from shardmill.sources.jsonl.lines import Lines, runs
from shardmill.sources.jsonl.objects import LONE_SURROGATE, NOT_JSON, UNDECODABLE, UNKNOWN_KEY, Faults, Mender
from shardmill.sources.jsonl.tokens import COMMA, QUOTE
from shardmill.sources.packing.streams import LongRecordError
from shardmill.sources.records import Explanation, Records, scans_at_once
from shardmill.sources.text.numbers import LOWER_CASE, ZERO, is_digit, read_number

_SPACE, _BACKSLASH, _CLOSING_BRACKET, _DOT, _E, _N = b" \\].en"
_FLOAT32_DIGITS = 7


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
        return self.lines.count

    def offsets(self) -> NDArray[np.int64]:
        return self.lines.offsets

    def place(self, record: int) -> tuple[int, int]:
        return int(self.lines.offsets[record]), int(self.lines.numbers[record])

    def text(self, record: int) -> str:
        return self.lines.record(record).rstrip(b"\r\n").decode(errors="backslashreplace")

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
        self._cutter = Cutter(positions, strict=not table.ignores_other_keys)
        self._mender = Mender(table.paths, strict=not table.ignores_other_keys)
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
        noted = Faults()
        text, cells, forms, _ = self._cut(lines, noted)
        forms, seen = forms[:-1], forms[-1].tolist()
        faults = np.zeros(len(cells), np.int64)
        for record, (fault, _) in noted.by_record.items():
            faults[record] = fault
        origin = LinesOrigin(lines, noted.by_record, (*self._stated_keys, *noted.unknown_keys))
        records = self._cells.read(origin, 0, text, cells, faults)
        for index, position, inferred in self._undecided:
            if seen[position] & STRING and inferred:
                _keep_strings(records.kinds, index, forms, position)
            if seen[position] & EMPTY_OBJECT and inferred:  # like null, it says nothing of the column's type
                empty = forms[:, position] == EMPTY_OBJECT
                records.kinds[empty, index] = kinds.MARKER
                records.rows.present[empty, index] &= not self._cells.absent[index] & kinds.MARKER
            if seen[position] & ARRAY:
                _judge_lists(records.kinds, index, forms, position, text, cells)
        for index, position in self._separated:
            records.kinds[forms[:, position] == ARRAY, index] |= kinds.LIST
        return records

    def _cut(self, lines: Lines, faults: Faults) -> Cells:
        """Cut all the records. Those that are refused are mended, and cut again."""
        first = self._cutter.cut(lines.data, lines.offsets)
        refused = {record: lines.record(record) for record in first.refused.tolist()}
        for record in () if is_text(lines.data) else range(len(first.cells)):
            if not is_text(lines.record(record)):
                faults.add(record, UNDECODABLE, "bytes that are not utf-8")
                refused[record] = b"{}"
        if not refused:
            return first
        mended, records = Lines(b"".join(self._mender.mended(refused, faults))), np.array(list(refused))
        second = self._cutter.cut(mended.data, mended.offsets, depth=len(mended.data))
        for record in records[
            second.refused
        ].tolist():  # such as 1Infinity, which is a number once Infinity is replaced
            faults.add(record, NOT_JSON, "not JSON", ": invalid number")
        second.cells[second.refused], second.forms[second.refused] = 0, 0
        first.cells[records] = second.cells + slice_at(len(first.text), 0)
        first.forms[records] = second.forms[:-1]
        first.forms[-1] |= second.forms[-1]
        return first._replace(text=np.concatenate([first.text, second.text]))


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


@inline
def _number_kinds(text: Bytes, start: int) -> tuple[int, int]:
    """Give the kinds that a number gives its list, and its end. Any other value makes the list text."""
    at, digits, found = start, 0, 0
    while load8(text, at) > _SPACE and load8(text, at) not in (COMMA, _CLOSING_BRACKET):
        byte, at = load8(text, at), at + 1
        if byte | LOWER_CASE == _E:
            digits = 0
        elif is_digit(byte) and (digits or byte > ZERO):  # a significant one
            digits += 1
            found |= kinds.PRECISE * (digits > _FLOAT32_DIGITS and byte > ZERO)
    kind, integer, _, _ = read_number(text, start, at, _DOT, -1)
    if not kind or (kind & kinds.INTEGER and (kind & kinds.NOT_INT64 or integer < 1 - 2**63)):
        return kinds.TEXT, at
    found |= kinds.DOUBLE * (kind & (kinds.PAST_2_24 | kinds.BELOW_FLOAT32) != 0)
    return found | (kinds.OF_FLOATS if kind & kinds.FLOAT else kinds.OF_INTEGERS | kind & kinds.PAST_2_53), at


@inline
def _list_kinds(text: Bytes, cell: int) -> int:
    """Give the kinds of an array that is well formed. One that no type of list can hold is text."""
    at, found = start_of(cell) + 1, kinds.LIST
    while at < start_of(cell) + length_of(cell) - 1 and not found & kinds.TEXT:
        first = load8(text, at)
        if first <= _SPACE or first == COMMA:
            at += 1
        elif first == _N:
            at, found = at + len("null"), found | kinds.OF_FLOATS
        elif first == QUOTE:
            at += 1
            while load8(text, at) != QUOTE:
                at += 1 + (load8(text, at) == _BACKSLASH)
            at, found = at + 1, found | kinds.OF_TEXTS
        else:
            kind, at = _number_kinds(text, at)
            found |= kind
    if found & kinds.TEXT or (found & kinds.OF_TEXTS and found & (kinds.OF_INTEGERS | kinds.OF_FLOATS)):
        return kinds.TEXT
    return found & ~kinds.OF_INTEGERS if found & kinds.OF_FLOATS else found


@on_demand
@kernel
def _judge_lists(
    found: OutFlagGrid, column: int, forms: OutFlagGrid, position: int, text: Bytes, cells: IntGrid
) -> None:
    for row in range(len(found)):
        if forms[row, position] == ARRAY:
            found[row, column] = _list_kinds(text, cells[row, position])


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
