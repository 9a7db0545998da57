"""Explains why a column that looks like numbers, dates or lists is text, and which settings would read it.

Each setting is tried on the sampled cells, with the code that converts them, before it is proposed.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from shardmill.candidates import Candidate, Settings, propose
from shardmill.format.cuts import SourceTable
from shardmill.format.plans import Diagnosis
from shardmill.format.recipe import Field
from shardmill.messages import quoted, settings
from shardmill.rows.arrow import Heaps
from shardmill.sources import kinds
from shardmill.sources.records import BAD_CELL, Records
from shardmill.sources.text.sampled import are_numbers, kinds_of, packed_cells
from shardmill.spec.columns import DAY_FIRST, MONTH_FIRST, Column, ColumnSpec, is_list
from shardmill.transforms.from_text import values_of

_FIRST_CELLS, _MOST_CELLS, _LONGEST_CELL = 6, 1000, 2**16
"""The first few cells rule out most columns. Settings are tried on more, from all the samples."""
_SPELLED_CELLS = 100
"""Fewer are taken where each has to be fetched from Arrow."""
_MOST_MARKERS = 3
_TYPED = kinds.NUMBER | kinds.DATES | kinds.SEPARATED
_DIGITS = r"[-+\u2212]?\d[\d.,\uff0e]*"
_PADDING = r"[\s\u200b\ufeff]"
_AMOUNT = r"[-+\u2212]?\d[\d.,'\s]*"
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₽₩₺₪]|USD|EUR|GBP|CHF|kr\.?|zł)"
_DECORATED = {
    rf"{_PADDING}+{_DIGITS}{_PADDING}*|{_DIGITS}{_PADDING}+": "Its numbers are padded with special spaces",
    r"[-+]?\d{1,2}(,\d\d)*,\d{3}(\.\d+)?": "Its digits are grouped in lakhs and crores",
    rf'="{_DIGITS}"': "Its cells are spreadsheet formulas that keep leading zeros",
    rf"'{_DIGITS}": "Its numbers follow the apostrophe with which a spreadsheet marks text",
    rf"[<>≤≥~]=? ?{_DIGITS}": "Some of its numbers are bounds",
    rf"{_DIGITS}( ?[kKMB]| [a-zµ°][a-zA-Z/]{{0,3}}|°[CF]?)": "Its numbers have units",
    rf"{_DIGITS}[dD][-+]\d+": "Its numbers have Fortran's exponent",
    rf"np\.\w+\({_DIGITS}(e[-+]?\d+)?\)": "Its numbers are written as NumPy's repr",
    rf"\(?-?{_CURRENCY}\s?{_AMOUNT}\)?|{_AMOUNT}({_CURRENCY}|[%‰-])|\({_AMOUNT}\)|-?[\uff10-\uff19\uff0e]+": (
        "Its numbers are formatted"
    ),
}
_GROUPED = r"[-+\u2212]?\d{1,3}([ \xa0\u202f'_]\d{3})+([.,]\d+)?"
_MARKER = re.compile(
    r"(?i)[\W_]+|0000-00-00.*|#.*[!?]|n\.?[ad]\.?|nil|none|null|nan|missing|unknown|undefined"
)
_DATE = re.compile(
    r"(?i)([a-z]{3,9},? )?(\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9})[-/. ]\d{1,4}|\d\d[a-z]{3}\d{2,4}|\d{8}(?=[ T]\d)"
    r"|[a-z]{3,9}[-. ]+\d{1,2},?[- ]\d{2,4}|\d{4}-\d\d|[a-z]{3}[- ]\d{4})([ T:_].*)?"
)
_WORDS = re.compile(r"[^\d\[{(|]+|[^\W\d]+\d+")
"""Text with no sign of a number, a date or a list, or a code such as `u17`."""
_VERSION = re.compile(r"\d{1,3}\.\d{1,3}\.\d{1,3}")
_DAYS = (
    *(
        mark.join(order)
        for mark in "/-."
        for year in ("%y", "%Y")
        for order in (("%d", "%m", year), ("%m", "%d", year))
    ),
    *(
        mark.join(("%d", month, year))
        for mark in ("-", " ", "/", "")
        for month in ("%b", "%B")
        for year in ("%y", "%Y")
    ),
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%y-%m-%d", "%y/%m/%d", "%Y-%m", "%b %Y", "%b-%Y"),
    *("%b %d, %y", "%b %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y"),
)
_CLOCKS = (
    "%H:%M",
    "%H:%M:%S",
    "%H:%M:%S.%f",
    "%I:%M %p",
    "%I:%M:%S %p",
    "%I.%M.%S.%f %p",
    "%H.%M.%S",
    "%H%M%S",
)
_WHOLE_FORMATS = ("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y")
_EMPTY_LISTS = ("[]", "{}", "()")
_LIST_TYPES = ("list<int64>", "list<float32>", "list<string>")


def diagnoses(
    sampled: Sequence[Records], fields: Sequence[Field], table: SourceTable
) -> dict[str, Diagnosis]:
    """Explain, by name, each inferred text column that looks like something else."""
    found = {}
    for index, field in enumerate(fields):
        if field.binding == "inferred" and field.column.type == "string" and field.column.bound:
            column = _Column(sampled, index, field, table)
            if diagnosis := column.diagnose():
                found[field.column.name] = diagnosis
    return found


def advice_on_misfits(sampled: Sequence[Records], index: int, field: Field, table: SourceTable) -> str:
    """Propose settings under which the sampled cells that do not fit a declared type would."""
    return _Column(sampled, index, field, table).advice_on_misfits()


class _Column:
    def __init__(self, sampled: Sequence[Records], index: int, field: Field, table: SourceTable) -> None:
        self._sampled, self._index, self._field, self._table = sampled, index, field, table
        self._setting = f"columns.{field.column.name}"
        self._needed: dict[str, Any] = {}
        """Settings that any advice needs as well."""

    def diagnose(self) -> Diagnosis | None:
        if self._index in self._sampled[0].typed:
            return self._stored_text()
        first = self._cells(kinds.TEXT, _FIRST_CELLS, self._sampled[:1])
        if not all(map(_may_be_more_than_text, first)):
            return None
        typed = self._cells(_TYPED, _MOST_CELLS)
        if not typed and all(_WORDS.fullmatch(cell) and not _MARKER.fullmatch(cell) for cell in first):
            return None
        odd = self._cells(kinds.TEXT, _MOST_CELLS)
        if not odd:
            return self._dates(typed) if typed else None
        if diagnosis := self._markers(odd, typed):
            return diagnosis
        markers = [cell for cell in odd if _MARKER.fullmatch(cell) and cell not in _EMPTY_LISTS]
        if 0 < len(markers) < len(odd):
            self._needed, odd = self._as_missing(markers), [cell for cell in odd if cell not in markers]
        return self._numbers(odd, typed) or self._lists(odd) or self._dates(odd + typed)

    def _explained(self, example: str, advice: str = "") -> Diagnosis:
        return Diagnosis(reason=f"stays text because of {quoted(example)}.", advice=advice)

    def _propose(self, cells: list[str], candidates: Iterable[Candidate], most: int | None = None) -> str:
        """Propose the candidates under which every one of these cells has a value."""
        complete = (Candidate(phrase, {**changes, **self._needed}) for phrase, changes in candidates)
        return propose(complete, partial(self._reads, cells), most)

    def _stored_text(self) -> Diagnosis | None:
        """Examine a Parquet column of strings, whose cells were not searched for numbers or dates."""
        cells = self._cells(kinds.TEXT, _FIRST_CELLS, self._sampled[:1])
        if not (cells and all(map(_may_be_more_than_text, cells))):
            return None
        if not kinds_of(cells, ".", "") & kinds.VALUE & ~(kinds.NUMBER | kinds.DATE):
            cells = self._cells(kinds.TEXT, _SPELLED_CELLS)
            type_ = kinds.inferred(kinds_of(cells, ".", ""), self._field.rule)
            declared = {f"{self._setting}.type": "float64" if type_ == "float32" else type_}
            if type_ not in ("string", None):
                reason = f"is stored as strings, such as {quoted(cells[0])}, and so stays text."
                return Diagnosis(reason=reason, advice=f"To read them, set {settings(declared)}.")
        return self._lists(cells) or self._dates(cells)

    def advice_on_misfits(self) -> str:
        odd = self._cells(kinds.VALUE, _MOST_CELLS, fault=BAD_CELL + self._index)
        typed, type_ = self._cells(kinds.VALUE, _MOST_CELLS), self._field.column.type
        if not odd or self._field.rule.labels or is_list(type_):
            return ""
        if len(odd) <= _MOST_MARKERS and all(
            _MARKER.fullmatch(cell) or not re.search(r"\d", cell) for cell in odd
        ):
            return self._missing(odd).advice
        if type_ == "timestamp":
            diagnosis = self._dates(odd + typed)
        else:
            diagnosis = (
                self._grouped(odd, typed) if type_.startswith("float") or "." not in "".join(odd) else None
            )
        return diagnosis.advice if diagnosis and " set " in diagnosis.advice else ""

    def _cells(
        self, wanted: int, most: int, sampled: Sequence[Records] | None = None, fault: int = 0
    ) -> list[str]:
        """Give the different cells of some kinds, evenly from all the samples."""
        sampled, cells = sampled or self._sampled, list[str]()
        for records in sampled:
            chosen = np.flatnonzero(
                (records.kinds[:, self._index] & wanted != 0) & (records.cell_faults == fault)
            )
            spread = chosen[:: len(chosen) * len(sampled) // most + 1].tolist()
            cells += (records.cell(record, self._index, _LONGEST_CELL) for record in spread)
        whole = (cell for cell in dict.fromkeys(cells) if len(cell.encode()) < _LONGEST_CELL)
        return [cell.strip(" \t\r\n") for cell in whole]

    def _markers(self, odd: list[str], typed: list[str]) -> Diagnosis | None:
        """Propose a few different words among numbers or dates as markers of missing values."""
        plainly = all(map(_MARKER.fullmatch, odd))
        if not typed or len(odd) > _MOST_MARKERS or not (plainly or len(typed) > len(odd)):
            return None
        if any(re.search(r"\d", cell) for cell in odd) and not plainly:
            return None
        if (
            kinds.inferred(kinds_of(typed, *self._table.number_style(self._field)), self._field.rule)
            == "string"
        ):
            return None
        return self._missing(odd)

    def _missing(self, odd: list[str]) -> Diagnosis:
        """Propose cells as markers of missing values. That cannot fail, so there is nothing to try."""
        return self._explained(odd[0], f"If that means missing, set {settings(self._as_missing(odd))}.")

    def _as_missing(self, odd: list[str]) -> dict[str, Any]:
        own = self._field.rule.missing
        key, listed = (
            ("csv.missing", self._table.dialect.missing) if own is None else (f"{self._setting}.missing", own)
        )
        return {key: [*listed, *odd]}

    def _grouped(self, odd: list[str], typed: list[str]) -> Diagnosis | None:
        if not all(re.fullmatch(_GROUPED, cell) for cell in odd):
            return None
        marks = sorted(".,", key=lambda mark: mark != self._table.dialect.decimal)
        styles = product(marks, " '_") if self._table.format == "csv" else ()
        candidates = (
            Candidate("If these are numbers", {"csv.decimal": mark, "csv.thousands": other})
            for mark, other in styles
        )
        return self._explained(odd[0], self._propose(odd + typed, candidates, most=1))

    def _numbers(self, odd: list[str], typed: list[str]) -> Diagnosis | None:
        if diagnosis := self._grouped(odd, typed):
            return diagnosis
        for pattern, reason in _DECORATED.items():
            if all(re.fullmatch(pattern, cell) for cell in odd):
                return self._explained(odd[0], f"{reason}. To have numbers, export them without formatting.")
        return None

    def _lists(self, cells: list[str]) -> Diagnosis | None:
        if cells[0].startswith(("[[", "[{")):
            return self._explained(cells[0], "No type of list holds these.")
        bracketed = all(cell[:1] + cell[-1:] in ("[]", "{}", "()") and '":' not in cell for cell in cells)
        several = [cell for cell in cells if re.search(r"[,\s|;]", cell)]
        if not several and not (bracketed and all(cell.startswith("[") for cell in cells)):
            return None
        separators = [None] if bracketed else [None, *(mark for mark in "|;" if mark in several[0])]
        candidates = (
            Candidate("If these are lists", self._of_column(type=type_, separator=separator))
            for separator, type_ in product(separators, _LIST_TYPES)
            if type_ != "list<string>" or bracketed or separator == "|"  # or it is plain words
        )
        advice = self._propose(cells, candidates, most=1)
        return self._explained((several or cells)[0], advice) if advice else None

    def _dates(self, cells: list[str]) -> Diagnosis | None:
        seen = kinds_of(cells, ".", "")
        if seen & kinds.DATES and not seen & kinds.VALUE & ~kinds.DATES:
            return self._known_dates(cells[0], seen)
        if not all(
            _DATE.fullmatch(cell) or re.match(r"(?i)[a-z]{3} [a-z]{3} +\d+ \d\d:", cell) for cell in cells
        ):
            return None
        candidates = (
            Candidate(f"If it is {_meaning(cells[0], one)}", self._of_column(format=one))
            for one in _formats(cells[0])
        )
        if advice := self._propose(cells, candidates, most=3):
            return self._explained(cells[0], advice)
        if _VERSION.fullmatch(cells[0]) or not re.search(r"\d:\d\d|(?i:[a-z]{3})", cells[0]):
            return None  # such as versions and telephone numbers
        return self._explained(cells[0], "No common format reads all its dates.")

    def _known_dates(self, example: str, seen: int) -> Diagnosis | None:
        """Explain dates that need no format but stay text: their order is unknown, or they are too fine."""
        if not seen & kinds.DATES & ~kinds.DATE:
            cut = settings(self._of_column(type="timestamp") | self._needed)
            return self._explained(example, f"To cut them to microseconds, set {cut}.")

        def is_possible(changes: Settings) -> bool:
            order = changes[f"{self._setting}.format"]
            return not seen & kinds.impossible(Column(name="", type="timestamp", format=order))

        candidates = (
            Candidate(f"If the {first} is first", self._of_column(format=order) | self._needed)
            for first, order in (("day", DAY_FIRST), ("month", MONTH_FIRST))
        )
        mixed = "Some of its dates have the day first, and some the month."
        return self._explained(example, propose(candidates, is_possible) or mixed)

    def _of_column(self, **values: str | None) -> dict[str, Any]:
        return {f"{self._setting}.{key}": value for key, value in values.items() if value}

    def _reads(self, cells: list[str], changes: Settings) -> bool:
        """Tell whether every cell has a value under a style of numbers, or a type or format of the column."""
        if "csv.decimal" in changes:
            return are_numbers(cells, changes["csv.decimal"], changes["csv.thousands"])
        type_, format_, separator = (
            changes.get(f"{self._setting}.{key}") for key in ("type", "format", "separator")
        )
        column = Column(name="", type=type_ or "timestamp", format=format_)
        field = Field(column=column, rule=ColumnSpec().but(separator=separator))
        for some in (cells[:_FIRST_CELLS], cells):
            text, packed = packed_cells(some)
            if not values_of(field, self._table.number_style(field)[0], text, packed, Heaps()).good.all():
                return False
        return True


def _may_be_more_than_text(cell: str) -> bool:
    """Rule out sentences and hashes. A single word passes, since it may be a marker."""
    is_hash = re.fullmatch(r"(?=.*\d)(?=.*[^\W\d_])\w{6,}", cell) and not _DATE.fullmatch(cell)
    is_sentence = len(re.findall(r"[^\W\d]{2,} ", cell)) > 3
    return not (is_hash or is_sentence) or cell.startswith(("[", "{", "(")) or "|" in cell


def _formats(cell: str) -> Iterator[str]:
    """Give the formats that read one cell. Its date is matched first, since each try compiles a pattern."""
    splits = [len(cell), *(found.start() for found in re.finditer(r"[ T:_](?=\d)", cell))]
    for at, day in product(splits, _DAYS):
        if _meaning(cell[:at], day):
            clocks = (
                (cell[at] + clock + zone for clock in _CLOCKS for zone in ("", " %z", "%z"))
                if cell[at:]
                else [""]
            )
            yield from [day + clock for clock in clocks if _meaning(cell, day + clock)][:1]
    yield from (one for one in _WHOLE_FORMATS if _meaning(cell, one))


def _meaning(cell: str, format_: str) -> str:
    """Write the day that a format makes of a cell, or nothing if it does not fit."""
    try:
        return f"{datetime.strptime(cell, format_):%-d %B %Y}"  # noqa: DTZ007
    except ValueError:
        return ""
