"""Finds delimiters other than the usual four, and checks that a single column is not several."""

import numpy as np

from shardmill.candidates import AmbiguityError, Candidate
from shardmill.format.sources import Dialect
from shardmill.messages import quoted
from shardmill.rows.slices import length_of
from shardmill.sources import kinds
from shardmill.sources.csv.detect.head import Head
from shardmill.sources.csv.detect.number_style import cell_kinds
from shardmill.sources.csv.scanner import FAULT, WIDTH
from shardmill.sources.packing.streams import scanned_encoding
from shardmill.spec.parsing import WHITESPACE

_NEVER_IN_TEXT = ("\x01", "\x1f", "\x02", "\x1c", "\x1d", "\x07")
_SELDOM_IN_TEXT = ("+++$+++", "<SEP>", "|~|", "~|~", "|^|", "||", "::", "~~", "^^", "§", "¦", "þ")
_ALSO_IN_TEXT = (WHITESPACE, ":", "~", "^", "#", "@@", "*", "`")
_RECORDS = 200
_EVEN = 0.9
"""A file splits evenly if this share of its records get one width. The others may be bad rows."""


def certain_delimiter(head: Head, usual: Dialect) -> str | None:
    """Find a delimiter that splits every line alike, and that nobody would have typed into each by chance."""
    for delimiter in _present(head, usual, _NEVER_IN_TEXT):
        split = _Split(head, usual.but(delimiter=delimiter))
        if split.even and split.starts_alike:
            return delimiter
    widths = head.scan(usual, most=_RECORDS).records[:, WIDTH]
    if len(widths) > 1 and widths[0] > 1 and (widths == widths[0]).all():
        return _longer_delimiter(head, usual, int(widths[0]))
    for delimiter in _present(head, usual, _SELDOM_IN_TEXT):
        split = _Split(head, usual.but(delimiter=delimiter))
        if split.exact and split.is_plainly_a_table:
            return delimiter
    if (widths == 1).all() and _present(head, usual, (WHITESPACE,)):
        split = _Split(head, usual.but(delimiter=WHITESPACE))
        if split.exact and split.is_a_matrix:
            return WHITESPACE
    return None


def _longer_delimiter(head: Head, usual: Dialect, width: int) -> str | None:
    """Find a delimiter such as `||` that holds every one of the usual delimiters in at least two places."""
    for delimiter in _present(head, usual, tuple(one for one in _SELDOM_IN_TEXT if usual.delimiter in one)):
        split = _Split(head, usual.but(delimiter=delimiter))
        if (
            split.exact
            and split.width > 2
            and (split.width - 1) * delimiter.count(usual.delimiter) == width - 1
        ):
            return delimiter
    return None


def check_one_column(head: Head, dialect: Dialect) -> str:
    """Stop if what was read as one column splits evenly on something else. May give a note instead."""
    if _Split(head, dialect).rows_are_typed:  # such as times, which have colons
        return ""
    for delimiter in _present(head, dialect, (*_SELDOM_IN_TEXT, *_ALSO_IN_TEXT)):
        changes = {"delimiter": delimiter}
        if head.data.startswith(b"#") and delimiter != "#":
            changes["comment"] = "#"
        split = _Split(head, dialect.but(**changes))
        if not (split.even and split.first_line_fits):
            continue
        if delimiter == WHITESPACE and split.is_two_words:
            return "it is read as one column. If spaces separate two, set csv.delimiter: whitespace."
        name = "spaces" if delimiter == WHITESPACE else quoted(delimiter)
        raise AmbiguityError(
            "it could have",
            Candidate(
                f"{split.width} columns with {name} between them",
                {f"csv.{key}": one for key, one in changes.items()},
            ),
            Candidate("one column", {"csv.delimiter": dialect.delimiter}),
        )
    return ""


def _present(head: Head, dialect: Dialect, delimiters: tuple[str, ...]) -> list[str]:
    encoding, marks = scanned_encoding(dialect.encoding), {dialect.quote, dialect.comment, dialect.escape}
    spelled = {one: (" " if one == WHITESPACE else one).encode(encoding, "ignore") for one in delimiters}
    return [one for one, raw in spelled.items() if raw and raw in head.data and marks.isdisjoint(one)]


class _Split:
    """The first records under one delimiter."""

    def __init__(self, head: Head, dialect: Dialect) -> None:
        self._head, self._dialect = head, dialect
        records = head.scan(dialect, most=_RECORDS).records
        self._widths = np.where(records[:, FAULT] == 0, records[:, WIDTH], 0)
        below = self._widths[1:] if len(records) > 1 else self._widths
        self.width = int(np.argmax(np.bincount(below, minlength=1)))
        self.even = self.width > 1 and np.mean(below == self.width) >= _EVEN
        self.exact = bool((self._widths == self.width).all()) and len(records) > 1

    @property
    def starts_alike(self) -> bool:
        return bool(self._widths[0] == self.width)

    @property
    def first_line_fits(self) -> bool:
        """Whether the first line splits too: as the rows do, or as R's header, which is one name short."""
        first = self._widths[0]
        return len(self._widths) > 1 and first > 1 and self.width - first in (0, 1)

    @property
    def rows_are_typed(self) -> bool:
        found = self._kinds()[1:]
        return bool(self.width and (found & kinds.TYPED).any() and not (found & kinds.TEXT).any())

    @property
    def is_plainly_a_table(self) -> bool:
        """Whether some column holds only numbers or dates, and no column is blank all the way down."""
        scan = self._head.scan(self._dialect, self.width, most=_RECORDS)
        typed = (self._kinds()[1:] & kinds.TYPED != 0).all(axis=0)
        return bool(typed.any() and length_of(scan.cells[:, 1:-1]).any(axis=0).all())

    @property
    def is_a_matrix(self) -> bool:
        """Whether the rows hold only numbers. Some must be fractions, or they could be telephone numbers."""
        found = self._kinds()
        numbers = self.width > 1 and not (found[1:] & (kinds.VALUE & ~kinds.NUMBER | kinds.CODE)).any()
        # Two words over "1 234.50" could be one name over one number.
        wide_or_nameless = self.width > 2 or not (found[0] & kinds.TEXT).any()
        return bool(numbers and wide_or_nameless and (found[1:] & kinds.FLOAT).any())

    @property
    def is_two_words(self) -> bool:
        """Whether it looks like "full name" over people's names."""
        return self.width == 2 and not (self._kinds() & kinds.TYPED).any()

    def _kinds(self) -> np.ndarray:
        return cell_kinds(self._head.scan(self._dialect, max(self.width, 1), most=_RECORDS), self._dialect)
