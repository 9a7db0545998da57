"""Comparing keys by value. A row's key is converted to the types of the table's key, and then to words."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from shardmill.kernels import Bools, IntGrid, Ints
from shardmill.messages import clipped, quoted
from shardmill.rows.arrow import Heaps, to_arrow
from shardmill.rows.row_hashes import row_hashes
from shardmill.rows.rows import Rows, text_at
from shardmill.rows.types import element_of
from shardmill.sources import kinds
from shardmill.sources.text.cells import AS_FLOAT, AS_INTEGER, CellRule, parser_for
from shardmill.spec.columns import Column, ColumnType, is_list

_WIDEST = {"int32": "int64", "float32": "float64"}
_PAST_INT64 = 2.0**63
_SHOWN = 60


def converted(key: Rows, types: Sequence[str]) -> Rows:
    """Give some columns as other types. A value that its new type cannot hold exactly becomes missing."""
    changing = [at for at, type_ in enumerate(types) if key.types[at] != type_ or element_of(type_).is_float]
    if not changing:
        return key
    values, present, heaps = key.values.copy(), key.present.copy(), Heaps(key.text)
    for at in changing:
        values[:, at], exact = _as_type(key.select([at]), _WIDEST.get(types[at], types[at]), heaps)
        present[:, at] &= exact
    return Rows(tuple(types), values, present, heaps.text)


def decimal_code(column: Rows) -> str | None:
    """Show a text of a column, such as `428.0` or `1.10`, that is a decimal but not its shortest spelling."""
    if column.types != ("string",):
        return None
    found = parser_for((CellRule(0, AS_FLOAT),)).parse(column.text, column.values)[1][:, 0]
    decimals = column.take(found & (kinds.FLOAT | kinds.CODE) == kinds.FLOAT)
    respelled = converted(converted(decimals, ["float64"]), ["string"])
    differing = np.flatnonzero(row_hashes(decimals)[:, 0] != row_hashes(respelled)[:, 0])
    return shown(decimals, differing[0]) if len(differing) else None


def is_its_own_word(types: Sequence[str]) -> bool:
    """Tell whether a key of these types is one integer, bool or time, and so needs no hashing."""
    return len(types) == 1 and not (element_of(types[0]).is_text or element_of(types[0]).is_float)


def words_of(key: Rows, parts: int) -> IntGrid:
    """Give what stands for each key, which is the first few columns: its one cell, or two words of hash."""
    if not parts:
        return np.zeros((len(key), 2), np.int64)
    own = key if parts == len(key.types) else key.select(list(range(parts)))
    return own.values if is_its_own_word(own.types) else row_hashes(own)


def shown(key: Rows, row: int) -> str:
    """Write one row's key for a message."""

    def part(type_: str, cell: int) -> str:
        element = element_of(type_)
        if is_list(type_):
            return "a list"
        if element.is_text:
            return quoted(text_at(key.text, cell, 4 * _SHOWN).decode(errors="ignore"), _SHOWN)
        return clipped(element.printed(np.int64(cell).view(np.float64) if element.is_float else cell), _SHOWN)

    cells = zip(key.types, key.values[row].tolist(), key.present[row], strict=True)
    return " ".join(part(type_, cell) if present else "missing" for type_, cell, present in cells)


def _as_type(column: Rows, type_: str, heaps: Heaps) -> tuple[Ints, Bools | bool]:
    """Convert the one column of some rows. Also says which of its cells have a value of that type."""
    own, wanted = element_of(column.types[0]), element_of(type_)
    cells = column.values[:, 0] * column.present[:, 0]
    if is_list(column.types[0]) or (own.is_time != wanted.is_time and not own.is_text):
        return cells, False
    if own.is_text:
        parser = parser_for((CellRule(0, AS_FLOAT if wanted.is_float else AS_INTEGER),))
        values, found = parser.parse(column.text, cells[:, None])
        misfits = kinds.lossy(Column(name="", type=cast(ColumnType, type_))) | kinds.MISSING | kinds.MARKER
        cells, exact = values[:, 0], found[:, 0] & misfits == 0
        return (_shortest(cells) if wanted.is_float else cells), exact
    if own.is_float:
        cells = _shortest(cells)
        floats = cells.view(np.float64)
        if wanted.is_float:
            return cells, ~np.isnan(floats)
        whole = (np.rint(floats) == floats) & (floats >= -_PAST_INT64) & (floats < _PAST_INT64)
        integers = np.where(whole, floats, 0).astype(np.int64)
        if not wanted.is_text:
            return integers, whole
        return np.where(whole, _spelled(integers, "int64", heaps), _spelled(cells, "float64", heaps)), True
    if wanted.is_float:
        floats = cells.astype(np.float64)
        back = np.where(floats < _PAST_INT64, floats, 0).astype(np.int64)
        return floats.view(np.int64), back == cells
    return (_spelled(cells, own.name, heaps) if wanted.is_text else cells), True


def _spelled(cells: Ints, type_: str, heaps: Heaps) -> Ints:
    column = Rows((type_,), np.ascontiguousarray(cells[:, None]), np.ones((len(cells), 1), np.bool_))
    return heaps.add(to_arrow(column, 0).cast(pa.large_string()), "string")


def _shortest(cells: Ints) -> Ints:
    """Give each fraction that is a float32 the value of its shortest spelling, as a text file has it."""
    floats = cells.view(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        chosen = np.flatnonzero((floats.astype(np.float32) == floats) & (np.rint(floats) != floats))
    if not len(chosen):
        return cells
    singles = Rows(("float32",), cells[chosen, None], np.ones((len(chosen), 1), np.bool_))
    cells = cells.copy()
    cells[chosen] = Heaps().add(to_arrow(singles, 0).cast(pa.string()).cast(pa.float64()), "float64")
    return cells
