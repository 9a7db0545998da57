"""Working out a source's decimal mark and thousands separator from samples."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.candidates import AmbiguityError, Candidate
from shardmill.format.sources import Dialect
from shardmill.kernels import WINDOW, Bytes, as_bytes, kernel, load8, matches, shift_right, trailing_zeros
from shardmill.sources import kinds
from shardmill.sources.csv.scanner import FAULT, WIDTH, Scan
from shardmill.sources.text.cells import ALWAYS_MISSING, CellRule, parser_for
from shardmill.sources.text.dates import DOT
from shardmill.spec.parsing import CsvSpec

NUMERIC = kinds.NUMBER | kinds.SEPARATED
_NUMBERS_PER_WORD = 9
"""A column decides the style only if over nine in ten of its values are numbers in some style."""
_PLAINLY_A_FRACTION = re.compile(rb'"(-[\d.]+,\d+|[\d.]+,0\d+|\d+\.[\d.]+,\d+)"')
_SPACED_FRACTIONS = [re.compile(space.encode() + rb"\d{3}([.,])\d") for space in " \xa0\u202f"]
"""A pattern that starts with fixed bytes is found far sooner than one that starts with a choice."""
_SEARCHED_BYTES = 2**17
_ZERO, _NINE = b"09"


class _Style(NamedTuple):
    decimal: str
    thousands: str


_STYLES = (_Style(".", ""), _Style(",", ""), _Style(".", ","), _Style(",", "."))


def cell_kinds(scan: Scan, dialect: Dialect) -> NDArray[np.int32]:
    """Find the kinds of a scan's cells, by record and column."""
    rule = CellRule(
        0, decimal=dialect.decimal, thousands=dialect.thousands, missing=ALWAYS_MISSING + dialect.missing
    )
    return parser_for((rule,)).parse(scan.text, scan.cells.reshape(-1, 1))[1].reshape(scan.cells.shape)


def sniff_numbers(scans: Sequence[Scan], spec: CsvSpec, dialect: Dialect, known: Dialect | None) -> Dialect:
    """Take the simplest style that reads every number column. `known` is that of the dataset's other files.

    If none does, or two with different marks do, the first stays. The cells that it cannot read then
    stop the build, with a message that shows one.
    """

    @cache
    def found(style: _Style) -> NDArray[np.int32]:
        styled = dialect.but(**style._asdict())
        return np.vstack([cell_kinds(scan, styled)[scan.records[:, FAULT] == 0] for scan in scans])

    @cache
    def numeric() -> NDArray[np.bool_]:
        others = np.count_nonzero(found(styles[0]) & kinds.VALUE & ~NUMERIC, axis=0)
        return np.asarray(np.count_nonzero(found(styles[0]) & NUMERIC, axis=0) > _NUMBERS_PER_WORD * others)

    @cache
    def fits(style: _Style) -> bool:
        if style.decimal == "." and not any(_may_be_separated(scan, dialect) for scan in scans):
            return True
        return not (found(style)[:, numeric()] & kinds.SEPARATED).any()

    styles = _styles(spec, known)
    first = styles[0]
    if not fits(first):
        fitting = list(filter(fits, styles))
        fitting = [style for style in fitting if known and style.decimal == known.decimal] or fitting
        marks = {style.decimal for style in fitting}
        if marks in ({first.decimal}, {"."}) or (
            len(marks) == 1 and _credible(scans, dialect, found(first)[:, numeric()])
        ):
            first = fitting[0]
    only_dots = set(styles) == set(_STYLES) and _dot_is_open(dialect, known) and fits(_Style(".", ""))
    if only_dots and fits(_Style(",", ".")) and not fits(_Style(",", "")):
        raise AmbiguityError(
            "in numbers such as 1.234 the dot could be",
            Candidate("a decimal point", {"csv.decimal": "."}),
            Candidate("a thousands separator", {"csv.decimal": ","}),
            topic="the dot",
        )
    may_be_spaced = spec.thousands is None and (known or not first.thousands)
    spaced = _spaced_style(scans[0].data, scans[0].start, known) if may_be_spaced else None
    if (
        spaced
        and spec.decimal in (None, spaced.decimal)
        and _adds_fractions(found(first), found(spaced), known)
    ):
        first = spaced
    return dialect.but(**first._asdict())


def _styles(spec: CsvSpec, known: Dialect | None) -> list[_Style]:
    """List the styles that the spec allows, those most like the known one first."""
    stated = (one if spec.thousands is None else one._replace(thousands=spec.thousands) for one in _STYLES)
    styles = [one for one in stated if spec.decimal in (None, one.decimal) and one.decimal != one.thousands]
    if known:
        styles.sort(key=lambda style: (style.decimal != known.decimal, style.thousands != known.thousands))
    return styles


def plain_numbers(
    pieces: Sequence[tuple[bytes, int]], spec: CsvSpec, dialect: Dialect, known: Dialect | None
) -> Dialect | None:
    """Do as `sniff_numbers` does, from the bytes alone. None if a cell may be quoted, or decide the style.

    Each piece counts from its offset. The head is the first.
    """
    first = _styles(spec, known)[0]
    if first.decimal != "." or _dot_is_open(dialect, known) or _spaced_style(*pieces[0], known):
        return None
    marks = "".join({dialect.quote, dialect.escape, "\\", ","} - {dialect.delimiter}).encode()
    if any(data.find(mark, start) >= 0 for data, start in pieces for mark in marks):
        return None
    has_groups = any(_has_dot_groups(as_bytes(data)[start:]) for data, start in pieces)
    return None if has_groups else dialect.but(**first._asdict())


def _may_be_separated(scan: Scan, dialect: Dialect) -> bool:
    """Tell whether some cell has a comma, or groups between dots. If none has, no cell need be parsed."""
    data = as_bytes(scan.data)[scan.start : scan.stop]
    between_cells = (scan.records[:, WIDTH].sum() - len(scan.records)) * dialect.delimiter.count(",")
    return bool(np.count_nonzero(data == ord(",")) > between_cells) or _has_dot_groups(data)


@kernel
def _has_dot_groups(data: Bytes) -> bool:
    """Tell whether three digits stand between dots, as in 1.234.567."""
    for at in range(0, len(data), WINDOW - 4):
        dots = matches(data, at, (DOT,))
        pairs = dots & shift_right(dots, 4)
        while pairs:
            first, digits = at + trailing_zeros(pairs), 0
            for between in range(first + 1, first + 4):
                digits += _ZERO <= load8(data, between) <= _NINE
            if digits == 3:
                return True
            pairs &= pairs - 1
    return False


def _dot_is_open(dialect: Dialect, known: Dialect | None) -> bool:
    """Tell whether a dot before three digits could have either meaning, for all that other files show."""
    if dialect.delimiter == ";":  # the mark of countries that write a thousand as 1.000
        return not known
    return bool(known and known.decimal == "," and (known.thousands != "." or dialect.delimiter == ","))


def _spaced_style(data: bytes, start: int, known: Dialect | None) -> _Style | None:
    """Find a sign of numbers such as `1 249,50`."""
    part = data[start : start + _SEARCHED_BYTES]
    signs = (sought.search(part) for sought in _SPACED_FRACTIONS if sought.pattern[0] in part)
    if sign := min(filter(None, signs), key=re.Match.start, default=None):
        return _Style(sign[1].decode(), " ")
    return _Style(known.decimal, " ") if known and known.thousands == " " else None


def _adds_fractions(before: NDArray[np.int32], after: NDArray[np.int32], known: Dialect | None) -> bool:
    """Tell whether a style loses no number, and gains fractions but no codes such as `612 345 678`."""
    numbers_before, numbers_after = before & kinds.NUMBER != 0, after & kinds.NUMBER != 0
    gained = (numbers_after & ~numbers_before).any(axis=0) & (before & kinds.TEXT).any(axis=0)
    spaced = gained & ~(after & kinds.VALUE & ~kinds.NUMBER).any(axis=0)
    fractions = (after[:, spaced] & kinds.FLOAT).any(axis=0)
    all_long = ((after[:, spaced] & kinds.PAST_2_24 != 0) == numbers_after[:, spaced]).all(axis=0)
    are_amounts = fractions.any() and not (all_long & ~fractions).any()
    spaces_known = known and known.thousands == " "
    return bool(
        spaced.any() and (spaces_known or are_amounts) and not (numbers_before & ~numbers_after).any()
    )


def _credible(scans: Sequence[Scan], dialect: Dialect, numbers: NDArray[np.int32]) -> bool:
    """Tell whether cells such as 2,2 are fractions, and not lists of two."""
    if dialect.delimiter == ",":
        return any(_PLAINLY_A_FRACTION.search(scan.data, scan.start, scan.stop) for scan in scans)
    separated = np.count_nonzero(numbers & kinds.SEPARATED, axis=0)
    mostly_separated = separated >= np.count_nonzero(numbers & NUMERIC, axis=0) / 2
    return dialect.delimiter == ";" or bool(mostly_separated.any())
