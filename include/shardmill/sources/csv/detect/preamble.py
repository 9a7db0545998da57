"""Reads what comes before the first row: a byte order mark, titles and the header."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.candidates import AmbiguityError, Candidate
from shardmill.errors import DataError
from shardmill.format.sources import Dialect
from shardmill.rows.slices import length_of
from shardmill.sources.csv.detect.head import Head, cells_of
from shardmill.sources.csv.detect.header import FirstRecords, extra_rows, joined_names, unique_names
from shardmill.sources.csv.detect.rare_delimiters import check_one_column
from shardmill.sources.csv.detect.syntax import sniff_syntax, usual_width
from shardmill.sources.csv.scanner import FAULT, LINE, START, TOO_MANY_CELLS, WIDTH, Scan
from shardmill.sources.encodings import advice_on_lines
from shardmill.sources.packing.streams import first_lines, scanned_encoding
from shardmill.spec.name_ranges import all_names_in
from shardmill.spec.spec import Spec

_SEPARATOR_LINE = re.compile(rb'"?sep=([,;\t|])"?(?:\r\n?|\n)')  # Excel's
_ROWS = 200
"""So many rows show how wide the table is."""


@dataclass(frozen=True)
class Precedent:
    """What earlier sources or the other parts of an export settle, where a file could be read two ways."""

    dialect: Dialect | None = None
    names: tuple[str, ...] = ()
    numbers: Dialect | None = None
    """A dialect whose decimal mark and thousands separator rest on evidence."""
    one_column: bool = False
    """Whether the published files have only one."""
    first_lines_differ: bool = False
    """Whether no two parts of the export start with the same names."""


def stated_dialect(spec: Spec) -> Dialect:
    return Dialect(**spec.csv.model_dump(exclude_none=True, exclude={"names"}))


class Preamble:
    """Reads down from the top of a source, settling its dialect on the way."""

    def __init__(self, head: Head, spec: Spec, precedent: Precedent) -> None:
        self._rest, self._spec, self._limits, self._precedent = head, spec.csv, spec.limits, precedent
        self._whole_spec, self.dialect = spec, stated_dialect(spec)
        self.notes: list[str] = []
        self.size = self.lines = 0
        self.titles: list[str] = []
        self.header = ""
        self.names: tuple[str, ...] = ()
        """Empty if the source holds no record at all."""
        self.blank_columns: tuple[int, ...] = ()
        self._skip_stated_lines()
        self.dialect, note = sniff_syntax(self._rest, self._spec, self.dialect, precedent.dialect)
        self.notes += filter(None, [note])
        if len(self._rest.scan(self.dialect, most=1).records):
            self._skip_titles()
            self._read_names()
            self._check_width(len(self.names))
        elif not head.final:
            raise DataError(
                f"its first record is longer than limits.record_size ({spec.limits.record_size:,} bytes); "
                "perhaps a quote is never closed."
            )

    def _advance(self, size: int, lines: int) -> None:
        self._rest, self.size, self.lines = self._rest.after(size), self.size + size, self.lines + lines

    def _skip_lines(self, count: int) -> list[str]:
        """Skip some lines, and give those that are not blank."""
        skipped = first_lines(self._rest.data, count)
        self._advance(len(skipped), count)
        self.dialect = self.dialect.but(skip_rows=self.lines)
        return shown_lines(skipped, self._spec.encoding)

    def _skip_stated_lines(self) -> None:
        if self._rest.data.startswith(codecs.BOM_UTF8):
            self._advance(len(codecs.BOM_UTF8), 0)
        stated = _SEPARATOR_LINE.match(self._rest.data)
        if stated and self._spec.skip_rows is None:
            self._spec = self._spec.but(delimiter=self._spec.delimiter or stated[1].decode())
            self.dialect = self.dialect.but(delimiter=self._spec.delimiter)
            self._skip_lines(1)
        else:
            self.titles = self._skip_lines(self._spec.skip_rows or 0)

    def _skip_titles(self) -> None:
        """Skip the titles, and drop a delimiter that only a few rows of a one-column file hold."""
        spec, scan = self._spec, self._rest.scan(self.dialect, most=_ROWS)
        if usual_width(scan)[1] < len(scan.records) == _ROWS:  # they are not all alike, so more must decide
            scan = self._rest.scan(self.dialect)
        width, count = usual_width(scan)
        self._check_width(width)
        stated = spec.skip_rows is not None or spec.header is False or (spec.header_rows or 1) > 1
        top = FirstRecords(self._rest, self.dialect, width) if count and not stated else None
        titles = top.titles() if top else 0
        if top and titles == 0 and (line := top.later_header(self._expected_names)):
            raise AmbiguityError(
                "its column names could be",
                Candidate("in its first line", {"csv.skip_rows": self.lines}),
                Candidate(
                    f"in line {self.lines + line + 1}, below titles", {"csv.skip_rows": self.lines + line}
                ),
            )
        if titles is None and count >= len(scan.records) / 2 and None in (spec.delimiter, spec.header):
            line = self.lines + int(scan.records[np.argmax(scan.records[:, WIDTH] == width), LINE])
            unused = next((mark for mark in ",\t|;" if mark.encode() not in self._rest.data), "\x1f")
            raise AmbiguityError(
                f"its first line has one cell and later lines have {width}. It could be",
                Candidate("a title", {"csv.skip_rows": line}),
                Candidate("the name of the only column", {"csv.delimiter": unused}),
            )
        if top and titles and top.titles_are_a_table(titles):
            raise second_table_error(self.lines + titles)
        if titles:
            self.titles = self._skip_lines(titles)
        elif scan.records[0, WIDTH] == 1:
            self.dialect = self.dialect.but(delimiter=spec.delimiter or ",")
            if spec.delimiter is None and not self._precedent.one_column:
                self.notes += filter(None, [check_one_column(self._rest, self.dialect)])

    def _read_names(self) -> None:
        given, records = self._spec.names, self._rest.scan(self.dialect, most=_ROWS).records
        start, line, width = records[0, [START, LINE, WIDTH]].tolist()
        if given and len(given) != width + self.dialect.row_names:  # else a name like a range is just a name
            given = all_names_in(given)
        self.dialect = self.dialect.but(header=self._has_header(self._rest.after(start), width))
        if not self.dialect.header:
            sound = records[records[:, FAULT] == 0]
            widths = np.bincount((sound if len(sound) else records)[:, WIDTH])
            width = len(widths) - 1 if self.dialect.pad_short_rows else int(np.argmax(widths))
            self.names = unique_names(given or [""] * width)
            if self._precedent.names and not given:  # the published files show that they are no columns
                self.blank_columns = self._blank_columns([""] * width)
            return
        self._advance(start, line)
        cells = self._header_cells(width)
        below = self._rest.scan(self.dialect.but(pad_short_rows=False), len(cells) + 1, _ROWS)
        if self.dialect.row_names:
            cells = ["", *cells]
        else:
            cells = _with_trailing_delimiter(cells, below)
            _check_one_name_short(cells, below)
        if given and len(given) != len(cells):
            raise DataError(f"it has {len(cells)} columns, but csv.names has {len(given)}.")
        self.names = unique_names(given or cells)
        self.blank_columns = self._blank_columns(given or cells)

    def _blank_columns(self, names: Sequence[str]) -> tuple[int, ...]:
        """Find the last columns that have no name and no value, as delimiters at each line's end make."""
        if names[-1] or self._whole_spec.select is not None:
            return ()
        scan = self._rest.scan(self.dialect, len(names))
        filled = length_of(scan.cells[scan.records[:, FAULT] == 0]).any(axis=0)
        last_used = max(place for place, name in enumerate(names) if name or filled[place] or not place)
        return tuple(range(last_used + 1, len(names)))

    def _header_cells(self, width: int) -> list[str]:
        """Read the header's records and any row of units, and give each column's name."""
        rows = [self._take_record(width)]
        if self._spec.header_rows is None and self._spec.units_row is None and not self._spec.row_names:
            self._find_extra_rows(rows[0])
        rows += [self._take_record(width) for _ in range(self.dialect.header_rows - 1)]
        if self.dialect.units_row:
            self._take_record(width)
        return joined_names(rows)

    def _take_record(self, width: int) -> list[str]:
        scan = self._rest.scan(self.dialect.but(pad_short_rows=True), width, most=1)
        if not len(scan.records):
            raise DataError("it ends inside its header. Check csv.header_rows and csv.units_row.")
        text, cells = _decoded(scan, self._rest, self.dialect.encoding)
        self.header += f"\n{text}" if self.header else text
        self._advance(scan.stop, scan.lines)
        return cells

    def _find_extra_rows(self, first: list[str]) -> None:
        """Take more rows of names where they are plain to see, and ask where they could be rows."""
        known, spec = self._precedent.dialect, self._whole_spec
        if known and known.header_rows > 1 and self._joins_to_known_names(first, known.header_rows):
            self.dialect = self.dialect.but(header_rows=known.header_rows)
            return
        if not (found := extra_rows(self._rest, self.dialect, first)):
            return
        has_types = self._precedent.names or any(one.type for one in spec.columns.values())
        if found.certain and not spec.csv.names:
            self.dialect = self.dialect.but(header_rows=1 + found.number)
            self.notes.append(
                f"its first {1 + found.number} rows are taken for names, and joined. "
                "If only the first has names, set csv.header_rows: 1."
            )
        elif not (has_types and spec.bad_rows.absolute != 0):  # or else they are bad rows
            raise AmbiguityError(
                "below its header are words where the other rows have numbers or dates. They could be",
                *([Candidate("units", {"csv.units_row": True})] if found.number == 1 else []),
                Candidate("more of the names", {"csv.header_rows": 1 + found.number}),
                Candidate("data", {"csv.header_rows": 1}),
                topic="the words below",
            )

    def _joins_to_known_names(self, first: list[str], header_rows: int) -> bool:
        rows = self._rest.rows(self.dialect, len(first), header_rows - 1)
        encoding = scanned_encoding(self.dialect.encoding)
        below = [[cell.decode(encoding, "replace").strip() for cell in row] for row in rows]
        names = joined_names([first, *below])
        return names != first and set(filter(None, names)) <= set(self._precedent.names)

    def _has_header(self, head: Head, width: int) -> bool:
        spec, known = self._spec, self._precedent.dialect
        if spec.header is not None or spec.describes_header:
            return spec.header is not False
        return FirstRecords(head, self.dialect, width).has_header(
            self._expected_names,
            rows_expected=bool(spec.names) or bool(known and not known.header),
            names_expected=bool(known and known.header),
            suspect=self._precedent.first_lines_differ,
        )

    @property
    def _expected_names(self) -> tuple[str, ...]:
        return (*self._precedent.names, *(self._spec.names or ()), *all_names_in(self._spec.names or ()))

    def _check_width(self, width: int) -> None:
        if width > self._limits.columns:
            raise DataError(f"it has {width:,} columns. To allow that, raise limits.columns.")


def second_table_error(lines_above: int) -> AmbiguityError:
    return AmbiguityError(
        f"it holds a second table, from line {lines_above + 1}. Save each as a file of its own, or",
        Candidate("read only the second", {"csv.skip_rows": lines_above}),
    )


def shown_lines(skipped: bytes, encoding: str) -> list[str]:
    return list(
        filter(str.strip, skipped.decode(scanned_encoding(encoding), "backslashreplace").splitlines())
    )


def _decoded(header: Scan, head: Head, encoding: str) -> tuple[str, list[str]]:
    """Decode the header's whole text, and its cells. `head` starts with it."""
    if header.records[0, FAULT] == TOO_MANY_CELLS:
        raise DataError("a later row of its header has more cells than the first. Check csv.skip_rows.")
    if header.records[0, FAULT]:
        escaped = Candidate("a backslash escapes them", {"csv.escape": "\\"})
        raise AmbiguityError(
            "its header has a quote out of place. It could be that",
            Candidate("quotes are plain text", {"csv.quote": ""}),
            *([escaped] if b"\\" in header.raw(0) else []),
        )
    scanned = scanned_encoding(encoding)
    try:
        cells = [cell.decode(scanned).strip() for cell in cells_of(header, 0)]
        return header.raw(0).decode(scanned), cells
    except UnicodeDecodeError as error:
        raise DataError(
            f"its header is not {encoding} (byte 0x{error.object[error.start]:02X}). "
            + advice_on_lines(head.data)
        ) from None


def _check_one_name_short(cells: list[str], below: Scan) -> None:
    if len(below.records) > 1 and (below.records[:, WIDTH] == len(cells) + 1).all():
        raise AmbiguityError(
            "its header is one name short of its rows. It could be that",
            *([Candidate("cells are in single quotes", {"csv.quote": "'"})] if b"'" in below.raw(0) else []),
            Candidate("the first column has no name, as with R's row names", {"csv.row_names": True}),
        )


def _with_trailing_delimiter(cells: list[str], below: Scan) -> list[str]:
    """Fit the header to its rows where only one of the two ends with a delimiter."""
    widths = set(below.records[:, WIDTH].tolist())
    if widths == {len(cells) + 1} and len(below.records) > 1 and not length_of(below.cells[:, -1]).any():
        return [*cells, ""]
    return cells[:-1] if widths == {len(cells) - 1} and not cells[-1] else cells
