"""Writes notes on what may be misread in a CSV file's samples, though the records are sound."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from shardmill.candidates import Candidate
from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field
from shardmill.format.sources import Dialect
from shardmill.messages import quoted, settings
from shardmill.rows.rows import gather, text_at
from shardmill.rows.slices import length_of
from shardmill.sources import kinds
from shardmill.sources.csv.bad_records import if_no_worse
from shardmill.sources.csv.scanner import FAULT, Scan
from shardmill.sources.records import Records
from shardmill.spec.columns import NUMBER_TYPES
from shardmill.spec.parsing import CsvSpec

_ROWS, _COLUMNS = 30, 200
"""Cells are examined one by one in Python, so only this many are."""
_PLAINLY_A_FRACTION = re.compile(r"-.*,.*|.*,0\d.*|.*\..*,.*")
_LIST_SEPARATORS = ("|", ";", "\t", "\n", "\u3001", "\uff0c", "\uff1b")
"""What other programs put between items. The last three are the commas and semicolon of East Asian text."""
_LIST_SEPARATOR = re.compile("|".join(map(re.escape, _LIST_SEPARATORS)).encode())
_QUOTED_ITEM = re.compile(r"""[\s\[{(]*["']""")


def single_quotes(scans: Sequence[Scan], table: SourceTable, spec: CsvSpec) -> Iterator[str]:
    """Note a column whose cells are all in single quotes, if the records are sound with those as quotes."""
    for scan in scans if spec.quote is None else ():
        if scan.data.find(b"'", scan.start, scan.stop) < 0:
            continue
        columns = scan.cells[scan.records[:, FAULT] == 0][:_ROWS, :_COLUMNS].T.tolist()
        for column in (
            [text_at(scan.text, cell, 2**16) for cell in cells if length_of(cell)] for cells in columns
        ):
            wrapped = sum(len(cell) > 1 and cell[:1] == cell[-1:] == b"'" for cell in column)
            if 2 * wrapped > len(column):
                if advice := if_no_worse(Candidate("To drop them", {"csv.quote": "'"}), scan, table.dialect):
                    yield f"single quotes around cells are kept. {advice}"
                return


def comment_as_header(scans: Sequence[Scan], table: SourceTable, spec: CsvSpec) -> Iterator[str]:
    """Note a header that may be a comment. NumPy writes real names in just the same way."""
    if re.match(r"#+\s*\w", table.header) and spec.header is None and spec.names is None:
        for scan in scans:
            if advice := if_no_worse(
                Candidate("If it is a comment", {"csv.comment": "#"}), scan, table.dialect
            ):
                yield f"the line {quoted(table.header, 100)} is taken for the column names. {advice}"


def lists_as_fractions(
    records: Records, fields: Sequence[Field], dialect: Dialect, spec: CsvSpec
) -> Iterator[str]:
    """Note a decimal comma that rests only on cells such as 3,7, which could as well be two labels."""
    if spec.decimal is not None or dialect.decimal != "," or dialect.delimiter in (";", ","):
        return
    marked = [
        (field.column.name, cell)
        for index, field in enumerate(fields[:_COLUMNS])
        if field.binding == "inferred" and not field.rule.decimal
        for cell in _first_cells(records, index, kinds.FLOAT)
    ]
    if marked and not any(_PLAINLY_A_FRACTION.fullmatch(cell) for _, cell in marked):
        name, cell = marked[0]
        yield (
            f"{quoted(cell)} in column {quoted(name)} is read as a number with a decimal comma. "
            f"If it is a list or a code, set {settings({f'columns.{name}.type': 'string'})}."
        )


def ambiguous_separators(
    records: Records, fields: Sequence[Field], dialect: Dialect, spec: CsvSpec
) -> Iterator[str]:
    """Note a mark that is always before three digits, as in 52.520: it could group them or be a point."""
    roles = {}
    if dialect.thousands and spec.thousands is None:
        roles[dialect.thousands] = "separate thousands"
    if spec.decimal is None and (dialect.delimiter == ";" or dialect.decimal == ","):
        roles[dialect.decimal] = "be the decimal mark"
    numeric = [i for i, f in enumerate(fields) if f.column.type in NUMBER_TYPES and not f.rule.decimal]
    for mark, role in roles.items():
        marked = [
            (fields[index].column.name, cell)
            for index in numeric[:_COLUMNS]
            for cell in _first_cells(records, index, kinds.NUMBER)
            if mark in cell
        ]
        if marked and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell.strip()) for _, cell in marked):
            name, cell = marked[0]
            yield (
                f"in {quoted(cell)} of column {quoted(name)}, {quoted(mark)} is taken to {role}. "
                f"If that is wrong, set {settings(_other_role(name, mark, dialect))}."
            )


def _other_role(name: str, mark: str, dialect: Dialect) -> dict[str, str]:
    """Give the settings under which a mark before three digits has its other meaning."""
    if mark == dialect.thousands:
        return {f"columns.{name}.decimal": mark}
    return {"csv.decimal": "," if mark == "." else ".", "csv.thousands": mark}


def unsplit_lists(sampled: Sequence[Records], fields: Sequence[Field]) -> Iterator[str]:
    """Find the `list<string>` columns in which a cell became one item, though it looks like several."""
    for index, field in enumerate(fields):
        if field.column.type != "list<string>" or field.rule.separator or field.formulas:
            continue
        name, found = field.column.name, (one for records in sampled for one in _unsplit(records, index))
        for cell, separator in islice(found, 1):
            advice = (
                "export the cells with commas or as JSON lists"  # `separator` would keep the brackets
                if cell.lstrip().startswith(("[", "{", "("))
                else f"set {settings({f'columns.{name}.separator': separator})}"
            )
            yield (
                f"column {quoted(name)}: {quoted(cell)} is stored as a list of one item, because only commas "
                f"separate items and {quoted(separator)} does not. To have several, {advice}."
            )


def _unsplit(records: Records, field: int) -> Iterator[tuple[str, str]]:
    """Give the cells whose only item holds a separator, with that separator. Quotes show that it is meant.

    It searches the cells and not the items, which are ids by now if the column has `hash` or `vocabulary`.
    """
    rows, lists = records.rows, records.rows.values[:, field]
    chosen = np.flatnonzero(rows.present[:, field] & (records.faults == 0) & (length_of(lists) == 1))
    text, offsets = gather(rows.text, records.cells[chosen, records.positions[field]])
    for found in islice(_LIST_SEPARATOR.finditer(text.data), _ROWS):
        cell = records.cell(chosen[np.searchsorted(offsets, found.start(), "right") - 1], field)
        separator = bytes(found[0]).decode()
        if separator in cell.strip("[]{}() \t\r\n") and not _QUOTED_ITEM.match(cell):
            yield cell, separator


def _first_cells(records: Records, field: int, kind: int) -> list[str]:
    chosen = np.flatnonzero((records.kinds[:, field] & kind != 0) & (records.faults == 0))
    return [records.cell(record, field) for record in chosen[:_ROWS].tolist()]
