"""Classifies a file's first records as titles, rows of names or units, or data."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.candidates import AmbiguityError, Candidate
from shardmill.format.sources import Dialect
from shardmill.rows.rows import text_at
from shardmill.rows.slices import length_of, start_of
from shardmill.sources import kinds
from shardmill.sources.csv.detect.head import Head
from shardmill.sources.csv.detect.header_evidence import ColumnSample, HeaderEvidence
from shardmill.sources.csv.detect.number_style import cell_kinds
from shardmill.sources.csv.scanner import BREAKS, FAULT, LINE, START, TOO_MANY_CELLS, WIDTH

# Cells are weighed in Python, so only so many are looked at. More would seldom change the verdict.
_MOST_ROWS, _LEAST_ROWS, _MOST_COLUMNS, _MOST_CELLS = 120, 10, 100, 200_000
_MOST_TITLES = 50
"""This leaves most of those rows to show what the table looks like."""
_CELLS_IN_A_TITLE = 2
"""A spreadsheet pads a title to the table's width, but fills at most a caption and its value."""
_ROWS_IN_A_TABLE = 3
"""Fewer lines alike are a caption and its value, twice over."""
_ROWS_PER_REPEAT = 10
"""A record that recurs more often than once in so many rows is a common row, and no repeated header."""
_MOST_EXTRA_ROWS, _LEAST_ROWS_BELOW = 3, 2
_WORD = re.compile(rb"[A-Za-z%$\x80-\xff]")
_LONGEST_CELL = 2**20
"""More of a cell says no more about whether it is a name, and would be one more copy of a long record."""


class FirstRecords:
    """The first records of a source, of any width up to the usual one."""

    def __init__(self, head: Head, dialect: Dialect, width: int) -> None:
        self._dialect, self._width = dialect, width
        padded = dialect.but(pad_short_rows=True, skip_empty_rows=False)
        self._scan = head.scan(padded, width, most=max(_LEAST_ROWS, min(_MOST_ROWS, _MOST_CELLS // width)))
        self._records = self._scan.records
        self._filled = np.count_nonzero(length_of(self._scan.cells), axis=1)

    def titles(self) -> int | None:
        """Count the lines of titles. None if the first line is unlike the rest, and no header follows it."""
        narrow = self._records[:, WIDTH] < self._width
        begun = length_of(self._scan.cells[:, 0]) > 0
        sparse = (self._filled <= min(_CELLS_IN_A_TITLE, self._width // 2)) & (begun | self._lone())
        count = int(np.argmin(np.append((narrow | sparse)[:_MOST_TITLES], False)))
        for first in range(1, min(count + 1, len(self._records))):
            fuller = self._filled[first] > self._filled[:first].max()
            if fuller and not narrow[first] and self._heads_a_table(first):
                return int(self._records[first, LINE])
        first = int(np.argmax(self._records[:_MOST_TITLES, WIDTH] == self._width))
        if (self._records[:first, WIDTH] > self._width).any() and self._is_names(first):
            return int(self._records[first, LINE])
        return None if self._records[0, WIDTH] == 1 and self._width > 1 else 0

    def _lone(self) -> NDArray[np.bool_]:
        """Find the records with no cell, or with one that is not the last, which pandas would name."""
        ends_blank = length_of(self._scan.cells[:, -1]) == 0
        return np.asarray((self._filled == 0) | ((self._filled == 1) & ends_blank))

    def _is_names(self, record: int) -> bool:
        evidence = self._evidence(record)
        return bool(evidence.words) and not (evidence.values or evidence.gaps)

    def titles_are_a_table(self, lines: int) -> bool:
        """Tell whether the lines above the header are rows alike, then a gap, and then another caption."""
        above = np.flatnonzero((self._records[:, LINE] < lines) & (self._filled > 0)).tolist()
        rows = [record for record in above if self._filled[record] > 1]
        return (
            len(rows) >= _ROWS_IN_A_TABLE
            and len(set(self._filled[rows])) == 1
            and not any(
                self._cells(row)[0].endswith(b":") or self._cells(row)[0].startswith(b"#") for row in rows
            )
            and above[-1] > rows[-1]
            and self._follows_a_gap(above[-1])
        )

    def other_header(self, own: Sequence[bytes]) -> tuple[int, int] | None:
        """Find the start and line of names other than `own` at the top, perhaps below a caption."""
        filled = np.flatnonzero(self._filled).tolist()
        has_caption = bool(filled and self._filled[filled[0]] == 1)
        if len(filled) < has_caption + 2:
            return None
        names = filled[has_caption]
        is_new = self._cells(names) != own[:_MOST_COLUMNS] and self._records[names, FAULT] == 0
        if not is_new or self._follows_a_gap(names + 1) or not self._is_names(names):
            return None
        if not (cell_kinds(self._scan, self._dialect)[filled[0] + 1 : filled[0] + 3] & kinds.TYPED).any():
            return None  # as `later_headers` finds beforehand, unless a scan ends there
        start, line = self._records[names, [START, LINE]].tolist()
        return None if self._evidence(names).recurring_texts else (start, line)

    def _follows_a_gap(self, record: int) -> bool:
        above = self._records[record - 1]
        return bool(
            self._records[record, LINE] > above[LINE] + above[BREAKS] + 1 or not self._filled[record - 1]
        )

    def later_header(self, expected_names: Sequence[str]) -> int | None:
        """Find the line of a later record that has more cells than those above, and is names too."""
        if self._known(expected_names):
            return None
        fullest = np.maximum.accumulate(self._filled[:_MOST_TITLES])
        for record in (np.flatnonzero(np.diff(fullest)) + 1).tolist():
            evidence = self._evidence(record)
            if evidence.names and not (evidence.values or evidence.gaps) and self._only_titles_above(record):
                return int(self._records[record, LINE])
        return None

    def _only_titles_above(self, record: int) -> bool:
        return not any(self._evidence(above).values > 1 for above in range(1, record))

    def _known(self, expected_names: Sequence[str]) -> bool:
        cells = {cell.decode(errors="replace") for cell in self._cells(0) if cell}
        return bool(cells) and cells <= set(expected_names)

    def has_header(
        self, expected_names: Sequence[str], *, rows_expected: bool, names_expected: bool, suspect: bool
    ) -> bool:
        """Tell whether the first record holds names, and raise if it could be either.

        What the spec or other files lead one to expect only settles a line that shows nothing else. A
        `suspect` line is a header only if it plainly has names.
        """
        if self._known(expected_names):
            return True
        if expected_names and not any(self._cells(0)):
            return False
        evidence, cells = self._evidence(0), self._cells(0)
        verdict = None if suspect and not evidence.words else evidence.header
        # pandas numbers the columns that have no names, after a blank for the index.
        if _is_numbering(cells) and self._records[0, WIDTH] == self._width:
            verdict = None
        elif not cells[0] and _is_numbering(cells[1:]) and length_of(self._scan.cells[1:, 0]).all():
            verdict = True
        texts = [cell.decode(errors="replace") for cell in cells]
        if rows_expected and not evidence.words and verdict is not False:
            verdict = (
                None if names_expected or (verdict and (evidence.odd_texts or evidence.names)) else False
            )
        elif verdict is None and rows_expected and not names_expected and evidence.recurring_texts:
            verdict = False
        elif verdict is None and names_expected and not set(texts).isdisjoint(expected_names):
            verdict = True
        if verdict is None:
            raise AmbiguityError(
                "its first line could be",
                Candidate("the column names", {"csv.header": True}),
                Candidate("a row", {"csv.header": False}),
                topic="its first line",
                first_line=texts,
            )
        return verdict

    def _heads_a_table(self, record: int) -> bool:
        """Tell whether a table starts here, so plainly that the lines above cannot be rows."""
        evidence, gap = self._evidence(record), self._follows_a_gap(record)
        lone = self._filled[:record].max() <= 1
        if evidence.header is False:
            return bool(gap and lone and self._evidence(0).words)
        if not evidence.header or evidence.values:
            return False
        if evidence.names:
            return True
        remarks = all(self._cells(title)[0].startswith(b"#") for title in range(record))
        narrow = (self._records[:record, WIDTH] < self._width).all()
        full = self._filled[record] == self._width > _CELLS_IN_A_TITLE and not narrow
        return bool(remarks or (gap and (narrow or lone)) or (lone and (evidence.odd_texts or full)))

    def _cells(self, record: int) -> list[bytes]:
        return self._texts(self._scan.cells[record, :_MOST_COLUMNS])

    def _column(self, records: Sequence[int], at: int) -> list[bytes]:
        return self._texts(self._scan.cells[records, at]) if records else []

    def _texts(self, cells: NDArray[np.int64]) -> list[bytes]:
        text, starts = self._scan.text.data, start_of(cells)
        ends = starts + np.minimum(length_of(cells), _LONGEST_CELL)
        return [
            text[start:end].tobytes().strip()
            for start, end in zip(starts.tolist(), ends.tolist(), strict=True)
        ]

    @cached_property
    def _kinds(self) -> NDArray[np.int32]:
        return cell_kinds(self._scan, self._dialect)

    def _evidence(self, record: int) -> HeaderEvidence:
        """Compare a record with those below it. A few repeats of it, as in joined files, are ignored."""
        faults, cells = self._records[:, FAULT].tolist(), self._cells(record)
        below = [i for i in range(record + 1, len(faults)) if faults[i] in (0, TOO_MANY_CELLS)]
        repeats = below
        for at, cell in enumerate(cells):
            repeats = [i for i, own in zip(repeats, self._column(repeats, at), strict=True) if own == cell]
        if self._width > 1 and len(repeats) <= max(1, len(below) // _ROWS_PER_REPEAT):
            below = [i for i in below if i not in repeats]
        found = self._kinds[[record, *below], :_MOST_COLUMNS].T.tolist()
        return HeaderEvidence.of(
            [
                ColumnSample(cell, seen[0], seen[1:], partial(self._column, below, at))
                for at, (cell, seen) in enumerate(zip(cells, found, strict=True))
            ]
        )


def _is_numbering(cells: Sequence[bytes]) -> bool:
    return bool(cells) and all(cell == b"%d" % number for number, cell in enumerate(cells))


class ExtraRows(NamedTuple):
    number: int
    certain: bool
    """Whether they are pandas's levels of names. Others could be rows in which words stand for gaps."""


def extra_rows(below_header: Head, dialect: Dialect, header: list[str]) -> ExtraRows | None:
    """Find the records that have only words over the columns which hold numbers or dates from there on."""
    scan = below_header.scan(dialect, len(header), most=_MOST_ROWS)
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
    return ["_".join(filter(None, column)) for column in zip(*rows, strict=True)]


def unique_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Make names unique: a blank one becomes `column_N`, and a repeat gets `_2`, `_3` and so on."""
    taken, names, repeats = set(cells), {}, Counter[str]()
    for position, cell in enumerate(cells, 1):
        name = stem = cell or f"column_{position}"
        while name in names or (name != cell and name in taken):
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        names[name] = position
    return tuple(names)
