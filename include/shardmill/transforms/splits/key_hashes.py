"""Hashing a split's key by its value, so that `7`, `7.0`, `+7` and `007` are one key.

Each cell is hashed as its canonical text (see docs/internals/format.md). That text is never built: its
bytes go straight into the hash.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.format.recipe import Field
from shardmill.kernels import (
    BoolGrid,
    Bytes,
    FlagGrid,
    IntGrid,
    Ints,
    OutInts,
    as_bytes,
    inline,
    kernel,
    load8,
    on_demand,
)
from shardmill.rows.arrow import Heaps
from shardmill.rows.rows import Rows, trimmed
from shardmill.rows.slices import length_of, slices_of, start_of
from shardmill.sources import kinds
from shardmill.sources.text.cells import AS_FLOAT, AS_INTEGER, CellRule, parser_for
from shardmill.sources.text.dates import DOT
from shardmill.sources.text.numbers import MINUS, ZERO, is_digit
from shardmill.spec.columns import Column, element_type, is_list
from shardmill.transforms.splits.assignment import END_OF_CELL, FNV_BASIS, absorb, absorb_text

# How a column's cells are hashed: by their kind, or as the integer, text or list that is stored.
_BY_KIND, _INTEGER, _TEXT, _NUMBER_LIST, _TEXT_LIST = range(5)
# The fields of the kernel's table of columns.
_FORM, _DECIMAL = range(2)
_END_OF_ITEM = 0xFE  # never part of UTF-8
_AS_INTEGER = kinds.BOOL | kinds.DATES & ~kinds.EITHER_ORDER
_RESPELLED = 1 << 30
"""Marks, among the kinds, a float whose cell now points at its shortest spelling."""
_ALWAYS_SHORTEST = 15
"""No two decimals of this many digits are the same float64, so a cell this short needs no respelling."""
_TYPESET_MINUS_START = "\N{MINUS SIGN}".encode()[0]


class KeyHasher:
    """Hashes the key of each record of one source."""

    def __init__(self, fields: Sequence[Field], styles: Sequence[tuple[str, str]]) -> None:
        """Prepare for the key's fields. `styles` has each one's decimal mark and thousands separator."""
        textual = [field.rule.labels_all or field.column.type == "string" for field in fields]
        # Equal text must be one key in every file, so stored text is not read in its file's number style.
        rules = [
            CellRule(0) if is_text and field.stored else CellRule(0, decimal=mark, thousands=thousands)
            for field, (mark, thousands), is_text in zip(fields, styles, textual, strict=True)
        ]
        forms = [_BY_KIND if text else _form(f.column.type) for f, text in zip(fields, textual, strict=True)]
        self._columns = np.array([(form, ord(rule.decimal)) for form, rule in zip(forms, rules, strict=True)])
        self._texts = [i for i, is_text in enumerate(textual) if is_text]
        self._text_parser = parser_for(
            tuple(rules[i]._replace(position=i, target=AS_INTEGER) for i in self._texts)
        )
        self._styles = [rule._replace(target=AS_FLOAT) for rule in rules]
        self._float_parsers = {style: parser_for((style,)) for style in set(self._styles)}

    def hashes(self, key: Rows, cells: IntGrid, found: NDArray[np.int32]) -> NDArray[np.uint64]:
        """Hash each key. `cells` and `found` are its text and kinds. All three are overwritten."""
        if self._texts:  # a text column's cells were not examined for numbers or dates
            key.values[:, self._texts], found[:, self._texts] = self._text_parser.parse(key.text, cells)
        respelled, hashes = self._respell_long_floats(key.text, cells, found), np.empty(len(key), np.int64)
        _hash_keys(
            key.values, key.present, key.text, key.items, cells, found, self._columns, respelled, hashes
        )
        return hashes.view(np.uint64)

    def _respell_long_floats(self, text: Bytes, cells: IntGrid, found: NDArray[np.int32]) -> Bytes:
        """Point cells such as 0.10000000000000001 at their shortest spelling, which Arrow works out."""
        heaps = Heaps()
        floats = found & (kinds.FLOAT | kinds.PAST_2_53) == kinds.FLOAT
        long = floats & (length_of(cells) > _ALWAYS_SHORTEST) if floats.any() else floats
        for style, parser in self._float_parsers.items() if long.any() else ():
            chosen = long & np.array([own == style for own in self._styles])
            if count := np.count_nonzero(chosen):
                bits = parser.parse(text, cells[chosen][:, None])[0]
                values = pa.Array.from_buffers(pa.float64(), count, [None, pa.py_buffer(bits)])
                cells[chosen] = heaps.add(values.cast(pa.large_string()), "string")
                found[chosen] |= _RESPELLED
        return heaps.text


def listed_hashes(texts: Sequence[str]) -> NDArray[np.uint64]:
    """Hash some texts from a spec, each as a key of one text cell."""
    encoded = [text.encode() for text in texts]
    cells = slices_of(encoded)[:, None]
    key = Rows(("string",), cells.copy(), np.ones(cells.shape, np.bool_), as_bytes(b"".join(encoded)))
    hasher = KeyHasher([Field(column=Column(name="", type="string"))], [(".", "")])
    return hasher.hashes(key, cells, np.zeros(cells.shape, np.int32))


def _form(type_: str) -> int:
    if is_list(type_):
        return _TEXT_LIST if element_type(type_) == "string" else _NUMBER_LIST
    return _INTEGER if type_ in ("bool", "timestamp") else _BY_KIND


@inline
def _absorb_integer(state: np.uint64, value: int) -> np.uint64:
    """Take in an integer's decimal digits."""
    size, power, ten = np.uint64(value), np.uint64(1), np.uint64(10)
    if value < 0:
        state, size = absorb(state, MINUS), np.uint64(0) - size
    while size // power >= ten:
        power *= ten
    while power:
        state = absorb(state, ZERO + np.int64(size // power % ten))  # type: ignore[arg-type]
        power //= ten
    return state


@inline
def _exponent(text: Bytes, at: int, end: int) -> int:
    """Read the power of ten that follows an `e`."""
    power = 0
    for i in range(at, end):
        if is_digit(load8(text, i)):
            power = min(power * 10 + load8(text, i) - ZERO, 9999)
    return -power if load8(text, at) == MINUS else power


@inline
def _absorb_number(state: np.uint64, text: Bytes, start: int, end: int, decimal: int) -> np.uint64:
    """Take in a number as its shortest plain decimal. Digits are counted from the cell's first.

    -001,200.500e1      first 2, last 6, point 7
    -12005              what is hashed
    """
    digits, first, last, point, power, stop = 0, -1, -1, -1, 0, end
    for at in range(start, end):
        byte = load8(text, at)
        if is_digit(byte):
            if byte != ZERO:
                first, last = (digits if first < 0 else first), digits
            digits += 1
        elif byte == decimal:
            point = digits
        elif byte | 0x20 == ord("e"):
            power, stop = _exponent(text, at + 1, end), at
            break
    if digits and first < 0:
        return absorb(state, ZERO)
    if load8(text, start) == MINUS or load8(text, start) == _TYPESET_MINUS_START:
        state = absorb(state, MINUS)
    if not digits:
        return absorb(absorb(absorb(state, ord("i")), ord("n")), ord("f"))
    point = (digits if point < 0 else point) + power
    if point <= first:
        state = absorb(absorb(state, ZERO), DOT)
        for _ in range(first - point):
            state = absorb(state, ZERO)
    digit = 0
    for at in range(start, stop):
        if is_digit(load8(text, at)):
            if first <= digit <= last:
                state = absorb(absorb(state, DOT) if first < digit == point else state, load8(text, at))
            digit += 1
    for _ in range(point - last - 1):
        state = absorb(state, ZERO)
    return state


@inline
def _absorb_list(state: np.uint64, text: Bytes, items: Ints, cell: int, textual: bool) -> np.uint64:
    first = start_of(cell)
    for item in items[first : first + length_of(cell)]:
        if textual:
            state = absorb_text(state, text, start_of(item), start_of(item) + length_of(item))
        else:
            state = _absorb_integer(state, item)
        state = absorb(state, _END_OF_ITEM)
    return state


@on_demand
@kernel
def _hash_keys(
    values: IntGrid,
    present: BoolGrid,
    text: Bytes,
    items: Ints,
    cells: IntGrid,
    found: FlagGrid,
    columns: IntGrid,
    respelled: Bytes,
    hashes: OutInts,
) -> None:
    for row in range(len(cells)):
        state = FNV_BASIS
        for column in range(len(columns)):
            form, kind = columns[column, _FORM], found[row, column]
            if not present[row, column] or (form == _BY_KIND and kind & (kinds.MISSING | kinds.MARKER)):
                pass
            elif form >= _NUMBER_LIST:
                state = _absorb_list(state, text, items, values[row, column], form == _TEXT_LIST)
            elif form == _INTEGER or kind & _AS_INTEGER:
                state = _absorb_integer(state, values[row, column])
            else:
                own = respelled if kind & _RESPELLED else text
                start, end = trimmed(own, cells[row, column])
                if kind & kinds.NUMBER:
                    decimal = DOT if kind & _RESPELLED else columns[column, _DECIMAL]
                    state = _absorb_number(state, own, start, end, decimal)
                else:
                    state = absorb_text(state, own, start, end)
            state = absorb(state, END_OF_CELL)
        hashes[row] = np.int64(state)
