"""Text columns that look like numbers, dates or lists: why they are text, and which settings would read them.

Each setting is tried on the sampled cells, with the code that converts them, before it is proposed.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import product
from typing import Any

import numpy as np

from shardmill.compiled import as_bytes
from shardmill.documents.columns import DAY_FIRST, MONTH_FIRST, Column, ColumnSpec, is_list
from shardmill.documents.plans import Field, Look, SourceTable
from shardmill.messages import quoted, settings
from shardmill.sources import kinds
from shardmill.sources.records import BAD_CELL, Records
from shardmill.sources.text.cells import CellParser, CellRule
from shardmill.table.arrow import Heaps
from shardmill.table.slices import slices_of
from shardmill.transforms.from_text import values_of

_FIRST_CELLS, _MOST_CELLS, _LONGEST_CELL = 6, 1000, 2**16
"""A look at the first few cells rules out most columns. Settings are tried on more, from all the samples."""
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
_LIST_TYPES = ("list<int64>", "list<float32>", "list<string>")


def looks(sampled: Sequence[Records], fields: Sequence[Field], table: SourceTable) -> dict[str, Look]:
    """Explain, by name, each inferred text column that looks like something else."""
    found = {}
    for index, field in enumerate(fields):
        if field.binding == "inferred" and field.column.type == "string" and field.column.bound:
            column = _Column(sampled, index, field, table)
            if look := column.look():
                found[field.column.name] = look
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

    def look(self) -> Look | None:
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
        if look := self._markers(odd, typed):
            return look
        markers = list(filter(_MARKER.fullmatch, odd))
        if 0 < len(markers) < len(odd):
            self._needed, odd = self._as_missing(markers), [cell for cell in odd if cell not in markers]
        return self._numbers(odd, typed) or self._lists(odd) or self._dates(odd + typed)

    def _look(self, example: str, *tried: tuple[str, dict[str, Any]]) -> Look:
        sentences = (f"{condition}, set {settings(changes | self._needed)}." for condition, changes in tried)
        return Look(reason=f"stays text because of {quoted(example)}.", advice=" ".join(sentences))

    def _stored_text(self) -> Look | None:
        """Examine a Parquet column of strings, whose cells were not searched for numbers or dates."""
        cells = self._cells(kinds.TEXT, _FIRST_CELLS, self._sampled[:1])
        if not (cells and all(map(_may_be_more_than_text, cells))):
            return None
        if not _kinds(cells, ".", "") & kinds.VALUE & ~(kinds.NUMBER | kinds.DATE):
            cells = self._cells(kinds.TEXT, _SPELLED_CELLS)
            type_ = kinds.inferred(_kinds(cells, ".", ""), self._field.rule)
            declared = {f"{self._setting}.type": "float64" if type_ == "float32" else type_}
            if type_ not in ("string", None):
                reason = f"is stored as strings, such as {quoted(cells[0])}, and so stays text."
                return Look(reason=reason, advice=f"To read them, set {settings(declared)}.")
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
            look = self._dates(odd + typed)
        else:
            look = self._grouped(odd, typed) if type_.startswith("float") or "." not in "".join(odd) else None
        return look.advice if look and " set " in look.advice else ""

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

    def _markers(self, odd: list[str], typed: list[str]) -> Look | None:
        """Propose a few different words among numbers or dates as markers of missing values."""
        plainly = all(map(_MARKER.fullmatch, odd))
        if not typed or len(odd) > _MOST_MARKERS or not (plainly or len(typed) > len(odd)):
            return None
        if any(re.search(r"\d", cell) for cell in odd) and not plainly:
            return None
        if (
            kinds.inferred(_kinds(typed, *self._table.number_style(self._field)), self._field.rule)
            == "string"
        ):
            return None
        return self._missing(odd)

    def _missing(self, odd: list[str]) -> Look:
        return self._look(odd[0], ("If that means missing", self._as_missing(odd)))

    def _as_missing(self, odd: list[str]) -> dict[str, Any]:
        own = self._field.rule.missing
        key, listed = (
            ("csv.missing", self._table.dialect.missing) if own is None else (f"{self._setting}.missing", own)
        )
        return {key: [*listed, *odd]}

    def _grouped(self, odd: list[str], typed: list[str]) -> Look | None:
        if not all(re.fullmatch(_GROUPED, cell) for cell in odd):
            return None
        marks = sorted(".,", key=lambda mark: mark != self._table.dialect.decimal)
        styles = product(marks, " '_") if self._table.format == "csv" else ()
        for mark, other in (style for style in styles if are_numbers(odd + typed, *style)):
            return self._look(odd[0], ("If these are numbers", {"csv.decimal": mark, "csv.thousands": other}))
        return self._look(odd[0])

    def _numbers(self, odd: list[str], typed: list[str]) -> Look | None:
        if look := self._grouped(odd, typed):
            return look
        for pattern, reason in _DECORATED.items():
            if all(re.fullmatch(pattern, cell) for cell in odd):
                return self._look(odd[0]).but(
                    advice=f"{reason}. To have numbers, export them without formatting."
                )
        return None

    def _lists(self, cells: list[str]) -> Look | None:
        if cells[0].startswith(("[[", "[{")):
            return self._look(cells[0]).but(advice="No type of list holds these.")
        bracketed = all(cell[:1] + cell[-1:] in ("[]", "{}", "()") and '":' not in cell for cell in cells)
        several = [cell for cell in cells if re.search(r"[,\s|;]", cell)]
        if not several and not (bracketed and all(cell.startswith("[") for cell in cells)):
            return None
        separators = [None] if bracketed else [None, *(mark for mark in "|;" if mark in several[0])]
        for separator, type_ in product(separators, _LIST_TYPES):
            plain_words = type_ == "list<string>" and not (bracketed or separator == "|")
            if not plain_words and self._reads(cells, Column(name="", type=type_), separator):
                changes = {f"{self._setting}.separator": separator} if separator else {}
                return self._look(
                    (several or cells)[0], ("If these are lists", {f"{self._setting}.type": type_, **changes})
                )
        return None

    def _dates(self, cells: list[str]) -> Look | None:
        seen = _kinds(cells, ".", "")
        if seen & kinds.DATES and not seen & kinds.VALUE & ~kinds.DATES:
            return self._known_dates(cells[0], seen)
        if not all(
            _DATE.fullmatch(cell) or re.match(r"(?i)[a-z]{3} [a-z]{3} +\d+ \d\d:", cell) for cell in cells
        ):
            return None
        fitting = [
            one
            for one in _formats(cells[0])
            if self._reads(cells, Column(name="", type="timestamp", format=one))
        ]
        if not fitting and (
            _VERSION.fullmatch(cells[0]) or not re.search(r"\d:\d\d|(?i:[a-z]{3})", cells[0])
        ):
            return None  # such as versions and telephone numbers
        examples = (
            (f"If it is {_meaning(cells[0], one)}", {f"{self._setting}.format": one}) for one in fitting[:3]
        )
        look = self._look(cells[0], *examples)
        return look if fitting else look.but(advice="No common format reads all its dates.")

    def _known_dates(self, example: str, seen: int) -> Look | None:
        """Explain dates that need no format but stay text: their order is in doubt, or they are too fine."""
        if not seen & kinds.DATES & ~kinds.DATE:
            return self._look(
                example, ("To cut them to microseconds", {f"{self._setting}.type": "timestamp"})
            )
        orders = [
            (f"If the {order.partition('_')[0]} is first", {f"{self._setting}.format": order})
            for order in (DAY_FIRST, MONTH_FIRST)
            if not seen & kinds.impossible(Column(name="", type="timestamp", format=order))
        ]
        look = self._look(example, *orders)
        return (
            look if orders else look.but(advice="Some of its dates have the day first, and some the month.")
        )

    def _reads(self, cells: list[str], column: Column, separator: str | None = None) -> bool:
        """Tell whether a column that is declared like this would have a value for every cell."""
        field = Field(column=column, rule=ColumnSpec().but(separator=separator))
        for some in (cells[:_FIRST_CELLS], cells):
            text, packed = _packed(some)
            if not values_of(field, self._table.number_style(field)[0], text, packed, Heaps()).good.all():
                return False
        return True


def _may_be_more_than_text(cell: str) -> bool:
    """Rule out sentences and hashes. A single word passes, since it may be a marker."""
    is_hash = re.fullmatch(r"(?=.*\d)(?=.*[^\W\d_])\w{6,}", cell) and not _DATE.fullmatch(cell)
    is_sentence = len(re.findall(r"[^\W\d]{2,} ", cell)) > 3
    return not (is_hash or is_sentence) or cell.startswith(("[", "{", "(")) or "|" in cell


def _packed(cells: Sequence[str]) -> tuple[Any, Any]:
    encoded = [cell.encode() for cell in cells]
    return as_bytes(b"".join(encoded)), slices_of(encoded)


def _kinds(cells: Sequence[str], decimal: str, thousands: str) -> int:
    text, packed = _packed(cells)
    found = CellParser([CellRule(0, decimal=decimal, thousands=thousands)]).parse(text, packed[:, None])[1]
    return int(np.bitwise_or.reduce(found, axis=None))


def are_numbers(cells: Sequence[str], decimal: str, thousands: str) -> bool:
    return not _kinds(cells, decimal, thousands) & kinds.VALUE & ~kinds.NUMBER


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
