"""Turning the text of cells into typed rows, whichever format found them."""

import re
from collections.abc import Container

import numpy as np
from numpy.typing import NDArray

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import BoolGrid, Bytes, FlagGrid, IntGrid, OutBoolGrid, as_bytes, kernel
from shardmill.rows.rows import Rows
from shardmill.rows.slices import slices_of
from shardmill.sources import kinds
from shardmill.sources.records import Origin, Records
from shardmill.sources.respelling import Respelling
from shardmill.sources.text.cells import (
    AS_FLAG,
    AS_FLOAT,
    AS_INTEGER,
    AS_PLAIN_TEXT,
    AS_TEXT,
    AS_TIME,
    USUAL_MARKERS,
    CellParser,
    CellRule,
    parser_for,
)
from shardmill.spec.columns import DAY_FIRST, spellings_of


class CellReader:
    """Reads the cells of one source by one recipe."""

    def __init__(
        self,
        table: SourceTable,
        recipe: Recipe,
        *,
        nulls: tuple[str, ...] = (),
        left_out: Container[int] = (),
    ) -> None:
        """`nulls` are the format's spellings of no value. The caller fills in the fields in `left_out`."""
        self._table, self._nulls, fields = table, nulls, recipe.fields
        self._respelling = Respelling(table, recipe)
        places = {name: position for position, name in enumerate(table.available)}
        self.positions = [places.get(field.column.name, -1) for field in fields]
        self._texts, self._whole_numbers_alike = set(table.texts), recipe.whole_numbers_alike
        rules = [self._cell_rule(field, at) for field, at in zip(fields, self.positions, strict=True)]
        self._parsed = [index for index in range(len(fields)) if index not in left_out]
        self._parser = parser_for(tuple(rules[index] for index in self._parsed))
        scaled = [rule for rule, field in zip(rules, fields, strict=True) if field.rule.scaled]
        self._float_parser = (
            CellParser([rule._replace(target=AS_FLOAT) for rule in scaled]) if scaled else None
        )
        padded = {name for name, value in table.constants.items() if re.fullmatch("0[0-9]", value)}
        self._padded = [at for at, field in enumerate(fields) if field.column.name in padded]
        """The fields of partitions such as month=01, which must get the type that month=10 gets."""
        self._types = tuple(field.column.type for field in fields)
        self.absent = np.array([kinds.absent(field.column) for field in fields], np.int32)
        """By field: the kinds that read as missing."""

    def read(
        self, origin: Origin, start: int, text: Bytes, cells: IntGrid, faults: NDArray[np.int64]
    ) -> Records:
        """Parse cells, which are by position in the source. The records still have to be transformed."""
        text, cells = self._respelling.apply(*self._with_constants(text, cells))
        values, found = self._parse(text, cells)
        if self._padded and self._table.constants_found:
            found[:, self._padded] &= ~kinds.CODE
        return Records(
            origin=origin,
            start=start,
            rows=Rows(self._types, values, _present(found, self.absent), text),
            kinds=found,
            faults=faults,
            unscaled=self._float_parser.parse(text, cells)[0] if self._float_parser else values[:, :0],
            cells=cells,
            positions=self.positions,
            splits=np.zeros(len(faults), np.int64),
        )

    def _parse(self, text: Bytes, cells: IntGrid) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        if len(self._parsed) == len(self._types):
            return self._parser.parse(text, cells)
        shape = (len(cells), len(self._types))
        values, found = np.empty(shape, np.int64), np.empty(shape, np.int32)
        if self._parsed:
            values[:, self._parsed], found[:, self._parsed] = self._parser.parse(text, cells)
        return values, found

    def _with_constants(self, text: Bytes, cells: IntGrid) -> tuple[Bytes, IntGrid]:
        """Add the path's columns after the cells."""
        if not self._table.constants:
            return text, cells
        constants = [value.encode() for value in self._table.constants.values()]
        added = slices_of(constants, len(text))
        text = np.concatenate([text, as_bytes(b"".join(constants))])
        return text, np.hstack([cells, np.tile(added, (len(cells), 1))])

    def _cell_rule(self, field: Field, position: int) -> CellRule:
        (decimal, thousands), own = self._table.number_style(field), field.rule.missing
        missing = self._nulls + self._table.dialect.missing if own is None else own
        if missing and self._whole_numbers_alike:
            missing = tuple(dict.fromkeys(one for marker in missing for one in spellings_of(marker, decimal)))
        return CellRule(
            position=position,
            target=_target(field, self._texts),
            decimal=decimal,
            thousands=thousands,
            day_first=field.column.format == DAY_FIRST,
            missing=missing,
            markers=USUAL_MARKERS if own is None else (),
        )


def _present(found: FlagGrid, absent: NDArray[np.int32]) -> BoolGrid:
    """Tell for each cell whether it has none of the kinds that its field reads as missing."""
    present = np.empty(found.shape, np.bool_)
    _mark_present(found, absent[None], present)
    return present


@kernel
def _mark_present(found: FlagGrid, absent: FlagGrid, present: OutBoolGrid) -> None:
    for row in range(len(found)):
        for field in range(found.shape[1]):
            present[row, field] = found[row, field] & absent[0, field] == 0


def _target(field: Field, texts: Container[str]) -> int:
    """Choose what the parser makes of a field's cells. Known text is not searched for numbers."""
    type_, known_text = field.column.type, field.binding in ("declared", "text") or field.column.name in texts
    if field.from_text or (type_ == "string" and known_text):
        return AS_PLAIN_TEXT
    if type_ == "bool" and field.binding == "declared":
        return AS_FLAG
    return {"string": AS_TEXT, "float32": AS_FLOAT, "float64": AS_FLOAT, "timestamp": AS_TIME}.get(
        type_, AS_INTEGER
    )
