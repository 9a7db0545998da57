"""Weighs whether a record looks like column names, or like the rows below it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

from shardmill.sources import kinds

_YEAR = re.compile(rb"(1[89]|2[01])\d\d")

_TYPED_PER_TEXT = 2
"""A column is typed if numbers, dates and bools outnumber its words by more than this factor."""
_LEAST_FOR_CATEGORIES = 8
"""In fewer rows than this, values repeat by chance."""
_ROWS_PER_SINGLETON = 20
"""With at most one value in so many rows that occurs only once, an unseen value has under 5% chance."""
_LEAST_FOR_ONE_LENGTH = 4
"""In fewer rows than this, lengths agree by chance."""
_NAMES_PER_VALUE = 2
"""A header may have a few numbers among its names, if the names outnumber them by more than this."""
_LONGEST_LABEL = 9
"""An integer with more digits is an id, and nobody numbers columns with those."""
_LEAST_FOR_NUMBERING = 3
"""Any two integers are evenly spaced."""
_WORDS_IN_A_PHRASE, _WORDS_IN_A_SENTENCE = 3, 6
"""Few names have as many words as a phrase, and only a questionnaire's have as many as a sentence."""
_ADDRESS = re.compile(rb"\S+(://|@)\S+\.\S+|\S+\.(?i:jpe?g|png|gif|tiff?|wav|mp[34]|flac|txt|npy|dcm)")
_ROWS_CHECKED_FOR_NUMBERING = 5
"""If rows are evenly spaced too, the first few show it."""


@dataclass(frozen=True, eq=False)
class ColumnSample:
    """One column: the record's cell, and the cells below it. Each comes with its kind."""

    cell: bytes
    kind: int
    kinds_below: Sequence[int]
    read_below: Callable[[], Sequence[bytes]]

    @cached_property
    def below(self) -> Sequence[bytes]:
        """Most columns of numbers are judged by their kinds alone."""
        return self.read_below()

    def count(self, kind: int) -> int:
        """Count the cells below that are of any of these kinds."""
        return sum(self.kinds_below.count(one) for one in set(self.kinds_below) if one & kind)

    @cached_property
    def typed(self) -> bool:
        """Whether the column holds numbers, dates or bools."""
        if not self.kinds_below:
            return bool(self.kind & kinds.NUMBER)
        return self.count(kinds.TYPED) > _TYPED_PER_TEXT * self.count(kinds.TEXT)

    @property
    def named(self) -> bool:
        """Whether the cell of a typed column is a word, or a date over numbers. ? is neither."""
        if self.kind & kinds.DATES:
            return not self.count(kinds.DATES)
        return bool(self.kind & kinds.TEXT and re.search(rb"[\w\x80-\xff]", self.cell))

    @property
    def year_over_others(self) -> bool:
        """Whether the cell is a year, and at most half of the cells below are."""
        years = sum(bool(_YEAR.fullmatch(cell)) for cell in self.below)
        return bool(_YEAR.fullmatch(self.cell)) and years <= len(self.below) / 2

    @property
    def stands_out(self) -> bool:
        """Whether the column keeps to a few values, or to one length, and this cell does not."""
        counts, total = Counter(self.below), len(self.below)
        singletons = sum(count == 1 for count in counts.values())
        few_values = total >= _LEAST_FOR_CATEGORIES and singletons * _ROWS_PER_SINGLETON <= total
        lengths = {len(cell) for cell in self.below if cell}
        other_length = total >= _LEAST_FOR_ONE_LENGTH and len(lengths) == 1 and len(self.cell) not in lengths
        return self.cell not in counts and (few_values or other_length)

    @property
    def recurs(self) -> bool:
        """Whether the cell is a common value of the column. One letter can also be a name, as `y` is."""
        return self.below.count(self.cell) > 1 and len(self.cell) > 1

    @property
    def is_a_value(self) -> bool:
        """Whether the cell is an address, a file's name or a sentence, as the cells below are."""
        return any(test(self.cell) and self._mostly(test) for test in (_ADDRESS.fullmatch, _is_sentence))

    @property
    def blends_in(self) -> bool:
        """Whether the cell is among those below, is a phrase as they are, or shares a word with most."""
        words = self.cell.split()
        shares = len(words) > 1 and self._mostly(lambda cell: not set(words).isdisjoint(cell.split()))
        among = self.cell in self.below and len(self.cell) > 1
        return among or shares or (_is_phrase(self.cell) and self._mostly(_is_phrase))

    def _mostly(self, test: Callable[[bytes], object]) -> bool:
        return 2 * sum(bool(test(cell)) for cell in self.below) > len(self.below)


def _is_phrase(cell: bytes) -> bool:
    return len(cell.split()) >= _WORDS_IN_A_PHRASE and not cell.endswith((b"?", b":"))


def _is_sentence(cell: bytes) -> bool:
    return _is_phrase(cell) and (len(cell.split()) >= _WORDS_IN_A_SENTENCE or cell.endswith((b".", b"!")))


@dataclass(frozen=True)
class HeaderEvidence:
    """Counts of a record's cells that speak for or against its being the header."""

    names: int
    """Words over typed columns."""
    values: int
    """Numbers, dates and bools over typed columns."""
    gaps: int
    """Missing cells over typed columns."""
    labels: bool
    """Whether those values could all be names: years, a numbering, or integers over fractions."""
    odd_texts: int
    """Cells that stand out from their text columns."""
    recurring_texts: int
    """Cells that recur in their text columns."""
    words: int
    """Those of `names` that are no numbers."""
    like_a_row: bool
    """Whether its texts look like the texts below."""

    @classmethod
    def of(cls, columns: Sequence[ColumnSample]) -> Self:
        typed = [column for column in columns if column.typed]
        texts = [column for column in columns if not column.typed and column.kind & kinds.VALUE]
        values = [column for column in typed if column.kind & kinds.TYPED and not column.named]
        names = words = sum(column.named for column in typed)
        gaps = [column for column in typed if not column.named and column not in values]
        # pandas leaves the first name blank when it writes its index, so that gap speaks for a header.
        indexed = bool(gaps) and gaps[0] is columns[0] and not columns[0].cell
        labels = _could_be_labels(values)
        all_years = len(values) > 1 and all(column.year_over_others for column in values)
        all_years = all_years and not _word_between(columns, values[0], values[-1])
        if labels and (indexed or names or all_years):
            names, values = names + len(values), []
        return cls(
            names=names,
            values=len(values),
            gaps=len(gaps) - indexed,
            labels=labels,
            odd_texts=sum(column.stands_out for column in texts),
            recurring_texts=sum(column.recurs for column in texts),
            words=words,
            like_a_row=not names and _like_a_row(texts),
        )

    @property
    def header(self) -> bool | None:
        """Whether the record is the header. None where it could be either."""
        if self.names:
            ambiguous = self.values and (self.recurring_texts or self.names <= _NAMES_PER_VALUE * self.values)
            return None if ambiguous else True
        if self.values:
            ambiguous = self.labels or self.odd_texts > max(self.recurring_texts, 1)
            return None if ambiguous else False
        ambiguous = self.recurring_texts > self.odd_texts or (
            (self.gaps or self.like_a_row) and not self.odd_texts
        )
        return None if ambiguous else True


def _word_between(columns: Sequence[ColumnSample], first: ColumnSample, last: ColumnSample) -> bool:
    return any(column.kind & kinds.TEXT for column in columns[columns.index(first) : columns.index(last)])


def _like_a_row(texts: Sequence[ColumnSample]) -> bool:
    blending = len(texts) > 1 and all(column.blends_in for column in texts)
    return blending or any(column.is_a_value for column in texts)


def _could_be_labels(columns: Sequence[ColumnSample]) -> bool:
    """Tell whether integers at the top of these columns could be their names."""
    if not columns or not all(_is_short_integer(column.cell) for column in columns):
        return False
    numbers = [int(column.cell) for column in columns]
    if sorted(set(numbers)) not in (numbers, numbers[::-1]):
        return False
    if all(column.year_over_others for column in columns):
        return True
    if len(columns) < 2 or len(columns[0].below) < 2:
        return False
    rows_below = zip(*(column.below[:_ROWS_CHECKED_FOR_NUMBERING] for column in columns), strict=True)
    if _evenly_spaced([column.cell for column in columns]) and not any(map(_evenly_spaced, rows_below)):
        return True
    return not any(column.count(kinds.INTEGER) for column in columns)


def _evenly_spaced(cells: Sequence[bytes]) -> bool:
    if len(cells) < _LEAST_FOR_NUMBERING or not all(map(_is_short_integer, cells)):
        return False
    return len({int(right) - int(left) for left, right in pairwise(cells)}) == 1


def _is_short_integer(cell: bytes) -> bool:
    return cell.isdigit() and len(cell) <= _LONGEST_LABEL
