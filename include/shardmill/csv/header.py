"""Telling titles, the header and the first row apart."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from shardmill.csv import kinds
from shardmill.csv.number_style import NUMERIC, cell_kinds
from shardmill.csv.scanner import BREAKS, FAULT, LINE, TOO_MANY_CELLS, WIDTH
from shardmill.csv.sniff import Head
from shardmill.errors import DataError
from shardmill.formats.sources import Dialect
from shardmill.table.rows import LENGTH_MASK, text_at

_ROWS, _COLUMNS, _MOST_TITLES = 200, 200, 50
_YEAR = re.compile(rb"(1[89]|2[01])\d\d")


@dataclass(frozen=True)
class _Signs:
    """In how many columns a record looks like a name, or like the cells below it."""

    names_over_typed: int
    values_over_typed: int
    gaps_over_typed: int
    """Not counting a blank first cell, which is how an index is often headed."""
    odd_texts: int
    recurring_texts: int
    numbered: bool
    """Whether it is 0, 1, 2 and so on, as programs call unnamed columns."""

    @property
    def header(self) -> bool | None:
        """None where the record could be either."""
        if self.names_over_typed:
            doubtful = self.values_over_typed and (
                self.recurring_texts or self.values_over_typed > self.names_over_typed
            )
            return None if doubtful else True
        if self.values_over_typed:
            return None if self.numbered or self.odd_texts > max(self.recurring_texts, 1) else False
        return (
            None
            if self.recurring_texts > self.odd_texts or (self.gaps_over_typed and not self.odd_texts)
            else True
        )

    @property
    def plainly_header(self) -> bool:
        return bool(self.header and (self.names_over_typed or self.odd_texts))


class Top:
    """The first records of a source, of any width up to the usual one."""

    def __init__(self, head: Head, dialect: Dialect, width: int) -> None:
        self._dialect, self._width = dialect, width
        padded = dialect.but(pad_short_rows=True, skip_empty_rows=False)
        self._block = head.scan(padded, width, most=max(10, min(_ROWS, 200_000 // width)))
        self._records = self._block.records
        self._filled = np.count_nonzero(self._block.cells & LENGTH_MASK, axis=1)

    def titles(self) -> int | None:
        """How many lines to skip. None if the first line is unlike the rest, and no header follows it."""
        narrow = self._records[:, WIDTH] < self._width
        begun = (self._block.cells[:, 0] & LENGTH_MASK) > 0
        sparse = (self._filled <= min(2, self._width // 2)) & (begun | (self._filled == 0))
        count = int(np.argmin(np.append((narrow | sparse)[:_MOST_TITLES], False)))
        for first in range(1, min(count + 1, len(self._records))):
            if (
                not narrow[first]
                and self._filled[first] > self._filled[:first].max()
                and self._heads_a_table(first)
            ):
                return int(self._records[first, LINE])
        return None if self._records[0, WIDTH] == 1 and self._width > 1 else 0

    def has_header(self, published: Sequence[str], published_header: bool | None) -> bool:
        """Whether the first record holds names. `published` are the names to expect there."""
        cells = self._cells(0)
        if published and {cell.decode(errors="replace") for cell in cells if cell} <= set(published):
            return True
        verdict = self._signs(0).header
        if published_header is False and not self._signs(0).plainly_header:
            return False
        if verdict is None and published_header is None:
            raise DataError(
                "its first line could be the column names (set csv.header: true) "
                "or a row (set csv.header: false)."
            )
        return verdict is not False

    def _heads_a_table(self, record: int) -> bool:
        """Whether a header stands here, with so much evidence that the lines above cannot be rows."""
        signs, above = self._signs(record), self._records[record - 1]
        set_apart = (
            self._records[record, LINE] > above[LINE] + above[BREAKS] + 1 or self._filled[record - 1] == 0
        )
        remarks = all(self._cells(title)[0].startswith(b"#") for title in range(record))
        narrow = (self._records[:record, WIDTH] < self._width).all()
        if signs.header and signs.names_over_typed:
            return True
        lone = self._filled[:record].max() <= 1
        return bool(
            signs.header and (remarks or (set_apart and (narrow or lone)) or (lone and signs.odd_texts))
        )

    def _cells(self, record: int) -> list[bytes]:
        return [
            text_at(self._block.text, cell).strip() for cell in self._block.cells[record, :_COLUMNS].tolist()
        ]

    @cached_property
    def _kinds(self) -> np.ndarray:
        return cell_kinds(self._block, self._dialect)[:, :_COLUMNS]

    def _signs(self, record: int) -> _Signs:
        cells, own = self._cells(record), self._kinds[record]
        below = np.flatnonzero(np.isin(self._records[:, FAULT], (0, TOO_MANY_CELLS)))
        below = below[below > record]
        typed = np.count_nonzero(self._kinds[below] & kinds.VALUE & ~kinds.TEXT, axis=0)
        texts = np.count_nonzero(self._kinds[below] & kinds.TEXT, axis=0)
        names = values = gaps = odd = recurring = 0
        years = self._years(cells, below)
        for column, cell in enumerate(cells):
            if typed[column] > 2 * texts[column] or (not len(below) and own[column] & NUMERIC):
                unlike = own[column] & kinds.DATES and not (self._kinds[below, column] & kinds.DATES).any()
                named = bool(own[column] & kinds.TEXT or unlike or column in years)
                names += named
                values += not named and bool(own[column] & kinds.VALUE)
                gaps += not own[column] & kinds.VALUE and bool(column or cell)
            elif own[column] & kinds.VALUE and len(below):
                others = Counter(
                    text_at(self._block.text, c).strip() for c in self._block.cells[below, column].tolist()
                )
                recurring += others[cell] > 1 and len(cell) > 1 and not self._repeats_whole(record, below)
                odd += _stands_out(cell, others)
        numbered = len(cells) > 1 and cells == [b"%d" % column for column in range(len(cells))]
        return _Signs(
            names,
            values,
            gaps,
            odd,
            recurring,
            numbered and bool((self._kinds[below] & ~kinds.INTEGER).any()),
        )

    def _years(self, cells: list[bytes], below: np.ndarray) -> set[int]:
        """The columns that are headed by a run of years, over numbers that are not years."""
        columns = [column for column, cell in enumerate(cells) if _YEAR.fullmatch(cell)]
        steps = {int(cells[right]) - int(cells[left]) for left, right in pairwise(columns)}
        if len(steps) != 1 or not 0 < abs(steps.pop()) <= 10:
            return set()
        under = [
            text_at(self._block.text, c) for c in self._block.cells[below[:5]][:, columns].ravel().tolist()
        ]
        return set() if 2 * sum(bool(_YEAR.fullmatch(cell)) for cell in under) > len(under) else set(columns)

    def _repeats_whole(self, record: int, below: np.ndarray) -> bool:
        return self._width > 1 and any(self._block.raw(other) == self._block.raw(record) for other in below)


def _stands_out(cell: bytes, others: Counter[bytes]) -> bool:
    """Whether a column keeps to a few values, or to one length, and this cell does not."""
    total, lengths = others.total(), {len(other) for other in others if other}
    closed = total >= 8 and 20 * sum(count == 1 for count in others.values()) <= total
    return cell not in others and (closed or (total >= 4 and len(lengths) == 1 and len(cell) not in lengths))


def unique_names(cells: Sequence[str]) -> tuple[str, ...]:
    """A blank name becomes `column_N`, and a repeat of a name gets `_2`, `_3` and so on."""
    taken, names, repeats = set(cells), {}, Counter[str]()
    for position, cell in enumerate(cells, 1):
        name = stem = cell or f"column_{position}"
        while name in names or (name != cell and name in taken):
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        names[name] = position
    return tuple(names)
