"""Guesses where a range's first line starts, without reading the source from its beginning.

After a line break the scanner is in one of two states: at the start of a record, or inside a quoted
cell. Both are tried, and the one that makes more sense of what follows is taken. A wrong guess
costs a repair, never a row.
"""

import re

import numpy as np

from shardmill.sources.csv.scanner import END, FAULT, QUOTES, TOO_FEW_CELLS, Scan, Scanner, Syntax
from shardmill.spec.spec import KiB

_LINE_BREAK = re.compile(rb"\r\n?|\n")
_LINE_FEED = re.compile(rb"\n")
_RECORDS = 12


def guess_start(data: bytes, size: int, syntax: Syntax, *, multiline: bool, final: bool) -> int | None:
    """Guess where a range's first line starts, as an index into `data`.

    `data` begins one byte before the range, which has `size` bytes, and runs past its end.

    None if no line seems to start in the range, or in as much of it as `data` holds.
    """
    breaks = (_LINE_BREAK if syntax.cr_ends_line else _LINE_FEED).finditer(data, 0, size + 1)
    found = next((one for one in breaks if not (syntax.sequences and _is_escaped(data, one.start()))), None)
    if not found or found.end() > size:
        return None
    start = found.end()
    if syntax.quote >= 0 and data.find(syntax.quote, start) >= 0:
        for room in (16 * KiB, 256 * KiB, len(data)):
            window, whole = data[start : start + room], start + room >= len(data)
            outside = Scanner(window, syntax, final=final and whole).next(most=_RECORDS)
            faults, strays = _signs_of_a_wrong_start(outside, syntax)
            if len(outside.records) == _RECORDS and not faults and not (multiline and strays):
                break
            scanner = Scanner(bytes([syntax.quote]) + window, syntax, final=final and whole)
            rest = scanner.next(most=1)
            if len(rest.records):
                inside_faults, inside_strays = _signs_of_a_wrong_start(scanner.next(most=_RECORDS), syntax)
                inside_faults += rest.records[0, FAULT] not in (0, TOO_FEW_CELLS)
                if (inside_faults, inside_strays * multiline) < (faults, strays * multiline):
                    start += rest.stop - 1
                break
    return start if start <= size else None


def _is_escaped(data: bytes, at: int) -> bool:
    """Tell whether an odd number of backslashes stands before a byte, as far as `data` shows."""
    start = at
    while start and data[start - 1] == ord("\\"):
        start -= 1
    return (at - start) % 2 == 1


def _signs_of_a_wrong_start(scan: Scan, syntax: Syntax) -> tuple[int, int]:
    """Count the bad records, and the quotes that were read as text."""
    if not len(scan.records):
        return int(scan.stop < len(scan.data)), 0
    quotes = scan.data.count(syntax.quote, scan.start, scan.records[-1, END])
    return int(np.count_nonzero(scan.records[:, FAULT])), quotes - int(scan.records[:, QUOTES].sum())
