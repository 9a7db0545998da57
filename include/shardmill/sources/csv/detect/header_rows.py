"""Finding more rows of names, or a row of units, between the header and the rows."""

import re
from typing import NamedTuple

import numpy as np

from shardmill.format.sources import Dialect
from shardmill.rows.rows import text_at
from shardmill.sources import kinds
from shardmill.sources.csv.detect.head import Head
from shardmill.sources.csv.detect.number_style import cell_kinds
from shardmill.sources.csv.scanner import FAULT

_MOST_EXTRA_ROWS, _LEAST_ROWS_BELOW, _RECORDS = 3, 2, 120
_MOST_COLUMNS = 100
_WORD = re.compile(rb"[A-Za-z%$\x80-\xff]")


class ExtraRows(NamedTuple):
    number: int
    certain: bool
    """Whether they are pandas's levels of names. Others could be rows in which words stand for gaps."""


def extra_rows(below_header: Head, dialect: Dialect, header: list[str]) -> ExtraRows | None:
    """Find the records that have only words over the columns which hold numbers or dates from there on."""
    scan = below_header.scan(dialect, len(header), most=_RECORDS)
    if len(scan.records) <= _LEAST_ROWS_BELOW or scan.records[0, FAULT] or len(header) < 2:
        return None
    sound = scan.records[:, FAULT] == 0
    found, cells = cell_kinds(scan, dialect)[sound, :_MOST_COLUMNS], scan.cells[sound, :_MOST_COLUMNS]
    for count in range(min(_MOST_EXTRA_ROWS, len(found) - _LEAST_ROWS_BELOW), 0, -1):
        top, rest = found[:count], found[count:]
        typed = (rest & kinds.TYPED).any(axis=0) & ~(rest & kinds.TEXT).any(axis=0)
        is_text = top & kinds.TEXT != 0
        if (top & kinds.TYPED).any() or not is_text[:, typed].any(axis=1).all():
            continue
        texts = [text_at(scan.text, cell) for cell in cells[:count][is_text & typed].tolist()]
        words = [text for text in texts if _WORD.search(text)]
        only_over_typed = not is_text[:, ~typed].any()
        if len(words) < (1 if only_over_typed else 2):
            continue
        # pandas puts the index's name in a row of its own, which looks just like a row with no values.
        next_is_empty = not (rest[0, typed] & kinds.VALUE).any()
        # It repeats a name over each of its parts, and so the first row cannot be all of the names.
        levels = len(set(header)) < len(header) or (count > 1 and not is_text[-1, 1:].any())
        return ExtraRows(count, levels and only_over_typed and len(set(words)) > 1 and not next_is_empty)
    return None


def joined_names(rows: list[list[str]]) -> list[str]:
    return ["_".join(filter(None, column)) for column in np.array(rows, object).T.tolist()]
