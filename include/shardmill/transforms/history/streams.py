"""Rows as events. The results that have one key and one delay share a *stream* of them.

An event is a row of int64s:

    HIGH    64 bits of its key's hash
    MARKS   from the lowest bit: 20 for its row in its file's run, 1 if that row is stored, 19 more of the
            hash, and one for each of the first 24 cells if it is present
    TIME    in microseconds
    CELLS   the rest of `order_by`, and the values that results are made of. A missing one is 0
            Then any more words of bits for those cells.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import BoolGrid, Bools, Bytes, IntGrid, Ints, OutIntGrid, kernel, on_demand
from shardmill.rows.row_hashes import row_hashes
from shardmill.rows.rows import Rows, relocate
from shardmill.rows.slices import slice_at
from shardmill.rows.types import element_of
from shardmill.spec.history import LONGEST_LIST
from shardmill.spec.spec import MiB
from shardmill.spec.values import in_microseconds
from shardmill.transforms.lookups.keys import converted
from shardmill.transforms.times import as_microseconds

HIGH, MARKS, TIME, CELLS = range(4)
MOST_ROWS = STORED = 2**20
LOW = 2**40 - 2**21
"""`MOST_ROWS - 1`, `STORED` and `LOW` pick the parts of `MARKS`."""
_FIRST_FLAG, _FLAGS_IN_MARKS = 40, 24
ALL_ROWS = 2**62
BYTES_PER_RUN = 64 * MiB
NO_TEXT = np.empty(0, np.uint8)
_NEGATIVE_ZERO = -(2**63)
_PLACE, _IS_FLOAT, _WORD, _BIT = range(4)


class Batch(NamedTuple):
    """Some events, and the text that their cells are slices of."""

    events: IntGrid
    text: Bytes = NO_TEXT


class Window(NamedTuple):
    """One result."""

    name: str
    agg: str
    column: int | None
    """The place of its values among the stream's cells."""
    over: int
    last: int
    has_text: bool
    """Whether its results are text, or lists of it."""


class Stream:
    """The layout of the events of some results, and the window of each result."""

    def __init__(
        self, results: Sequence[Field], fields: Mapping[str, Field], order_by: Sequence[str]
    ) -> None:
        """`results` are in the order of their names, so stored events do not depend on that of the spec."""
        rules = {one.column.name: one.history for one in results if one.history}
        first = next(iter(rules.values()))
        self.name, self._fields = results[0].column.name, fields
        self.delay = in_microseconds(first.delay or 0)
        self.key, (self.time, *ties) = first.by, order_by
        in_order = [rule.of for rule in rules.values() if rule.of and (rule.last or rule.copies_values)]
        self.ties, self.ordering = len(dict.fromkeys(ties)), len(dict.fromkeys((*ties, *in_order)))
        """How many of the cells are in `order_by`, and how many put rows that tie in an order."""
        self.columns = list(dict.fromkeys((*ties, *in_order, *(r.of for r in rules.values() if r.of))))
        self.types = tuple(fields[name].computed.type for name in self.columns)
        self.texts = [CELLS + at for at, type_ in enumerate(self.types) if element_of(type_).is_text]
        self.ids = [at for at, name in enumerate(self.columns) if fields[name].binding == "text"]
        """The cells that are read as text only because they become ids. They may well be integers."""
        self.windows = [
            Window(
                name,
                rule.agg,
                self.columns.index(rule.of) if rule.of else None,
                in_microseconds(rule.over),
                1 if rule.agg == "last" else rule.last or ALL_ROWS,
                rule.copies_values and element_of(fields[str(rule.of)].computed.type).is_text,
            )
            for name, rule in rules.items()
        ]
        self.reach = self.delay + max(window.over for window in self.windows)
        endless = [window.last for window in self.windows if window.over == in_microseconds(None)]
        self.goes_by_durations = bool(self.delay) or len(endless) < len(self.windows)
        self.has_tail = bool(endless) and ALL_ROWS not in endless
        """Whether only a number of rows, and no time, limits how far back it reaches."""
        self.width = max(CELLS + len(self.columns), self._flag(len(self.columns) - 1)[0] + 1)

    def events(self, rows: Rows, places: Mapping[str, int], stored: Bools, first_row: int = 0) -> Batch:
        """Make an event of each row that has a key and a time. A column with no place is missing."""
        key, time = rows.select([places[name] for name in self.key]), places[self.time]
        for at in (at for at, name in enumerate(self.key) if self._fields[name].rule.type == "float32"):
            key.values[:, at] = _as_float32(key.values[:, at])
        key = converted(key, key.types)  # so that a float32 of Parquet is its spelling in a text file
        times, timed = as_microseconds(rows.values[:, time], self._fields[self.time].computed.type)
        wanted = rows.present[:, time] & timed
        for present in key.present.T:
            wanted &= present
        table = [
            (places.get(name, -1), element_of(type_).is_float, *self._flag(at))
            for at, (name, type_) in enumerate(zip(self.columns, self.types, strict=True))
        ]
        columns = np.array(table, np.int64).reshape(-1, 4)
        events = np.zeros((np.count_nonzero(wanted), self.width), np.int64)
        _fill(rows.values, rows.present, row_hashes(key), times, wanted, stored, columns, first_row, events)
        for at, name in enumerate(self.columns, CELLS):
            if self._fields[name].rule.type == "float32":  # as expressions see it
                events[:, at] = _as_float32(events[:, at])
        return self.with_own_text(Batch(events, rows.text))

    def with_own_text(self, batch: Batch) -> Batch:
        """Copy just the text that some events use, in their order, and point their cells at it."""
        if not self.texts:
            return Batch(batch.events)
        cells = batch.events.take(self.texts, axis=1)
        text = relocate(batch.text, cells.reshape(-1), 0)
        batch.events[:, self.texts] = cells
        return Batch(batch.events, text)

    def joined(self, batches: Sequence[Batch]) -> Batch:
        events = np.concatenate([np.empty((0, self.width), np.int64), *(one.events for one in batches)])
        row = size = 0
        for one in batches if self.texts else ():
            events[row : row + len(one.events), self.texts] += slice_at(size, 0)
            row, size = row + len(one.events), size + len(one.text)
        return Batch(events, np.concatenate([NO_TEXT, *(one.text for one in batches)]))

    def present(self, events: IntGrid, column: int) -> Bools:
        word, bit = self._flag(column)
        return np.asarray(events[:, word] & (np.int64(1) << bit) != 0)

    def _flag(self, column: int) -> tuple[int, int]:
        """Find the word and the bit that say whether a cell is present."""
        if column < _FLAGS_IN_MARKS:
            return MARKS, _FIRST_FLAG + column
        word, bit = divmod(column - _FLAGS_IN_MARKS, 64)
        return CELLS + len(self.columns) + word, bit


def streams_of(recipe: Recipe) -> list[Stream]:
    """Group a recipe's results. Delays are apart, so that no late value decides the order of earlier ones."""
    fields, groups = {field.column.name: field for field in recipe.fields}, defaultdict(list)
    for field in (fields[name] for name in sorted(recipe.late)):
        if field.added and field.added.gives and (rule := field.history):
            groups[rule.by, rule.delay or 0].append(field)
    return [Stream(results, fields, recipe.order_by) for results in groups.values()]


def rows_at_once(streams: Sequence[Stream], *, with_lists: bool = True) -> int:
    """Say for how many rows a worker may hold events or results, even if no list shares an element."""
    windows = [window for stream in streams for window in stream.windows]
    words = sum(stream.width for stream in streams) + len(windows)
    words += sum(min(window.last, LONGEST_LIST) for window in windows if with_lists and window.agg == "list")
    return min(max(BYTES_PER_RUN // (8 * max(words, 1)), 1), MOST_ROWS)


def _as_float32(cells: Ints) -> Ints:
    with np.errstate(over="ignore"):
        return (cells.view(np.float64).astype(np.float32).astype(np.float64) + 0.0).view(np.int64)


@on_demand
@kernel
def _fill(
    values: IntGrid,
    present: BoolGrid,
    hashes: IntGrid,
    times: Ints,
    wanted: Bools,
    stored: Bools,
    columns: IntGrid,
    first_row: int,
    events: OutIntGrid,
) -> None:
    count = 0
    for row in range(len(values)):
        if not wanted[row]:
            continue
        event = events[count]
        count += 1
        event[HIGH], event[TIME] = hashes[row, 0], times[row]
        event[MARKS] = hashes[row, 1] & LOW | stored[row] * STORED | (first_row + row) % MOST_ROWS
        for at in range(len(columns)):
            place = columns[at, _PLACE]
            if place >= 0 and present[row, place]:
                cell = values[row, place]
                event[CELLS + at] = 0 if cell == _NEGATIVE_ZERO and columns[at, _IS_FLOAT] else cell
                event[columns[at, _WORD]] |= 1 << columns[at, _BIT]
