"""Rows by their numbers: as one batch, or as a source for Grain and for a map-style `DataLoader`."""

import operator
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import pairwise
from typing import Any, SupportsIndex

import numpy as np

from shardmill.errors import NoSuchRowError, UsageError
from shardmill.format.manifest import Shard
from shardmill.read.arrays import Ragged
from shardmill.read.decoded import Array, Decoded, collected
from shardmill.read.packed_rows import Span
from shardmill.read.shard_reader import ShardReader
from shardmill.rows.rows import Rows
from shardmill.spec.columns import is_list
from shardmill.storage import overlapped


class NumberedRows:
    """The rows of a share, numbered from 0 in the order of its pieces, which are whole shards."""

    def __init__(self, reader: ShardReader) -> None:
        self.reader, self.count = reader, reader.share.rows
        self._shards = [piece.shard for piece in reader.share.pieces]
        self._starts = np.cumsum([0, *(piece.rows for piece in reader.share.pieces)])

    def read(self, ranges: Sequence[range], threads: int = 1) -> Decoded:
        """Read some ranges of rows, and lay them end to end in the stored order."""
        return collected(self.reader.spans(self.spans(ranges), threads), sum(map(len, ranges)))

    def spans(self, ranges: Sequence[range]) -> Iterator[Span]:
        """Cut some ranges of rows into reads, in the stored order. Those that touch are read together."""
        joined: list[range] = []
        for rows in sorted(filter(None, ranges), key=lambda one: one.start):
            touches = joined and joined[-1].stop == rows.start
            joined.append(range(joined.pop().start, rows.stop) if touches else rows)
        return (span for rows in joined for span in self._spans(rows.start, rows.stop))

    def _spans(self, start: int, stop: int) -> Iterator[Span]:
        """Cut a range of rows into reads."""
        while start < stop:
            owner = int(self._starts.searchsorted(start, "right")) - 1
            shard, base = self._shards[owner], int(self._starts[owner])
            size = self.reader.rows_at_once(shard)
            end = min(stop, int(self._starts[owner + 1]), start + size - (start - base) % size)
            yield shard, start - base, end - base
            start = end

    def take(self, numbers: Array) -> Decoded:
        """Read these rows, in this order. Each record that holds any of them is read once."""
        if not len(numbers):
            selection = self.reader.selection
            types = tuple(selection.manifest.columns[column].type for column in selection.columns)
            shape = (0, len(types))
            return self.reader.arrays.decoded(Rows(types, np.empty(shape, np.int64), np.empty(shape, bool)))
        self.reader.shards.in_this_process()
        distinct, order = np.unique(numbers, return_inverse=True)
        owners = self._starts.searchsorted(distinct, "right") - 1
        bounds = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(distinct)]
        wanted = [(int(owners[start]), distinct[start:stop]) for start, stop in pairwise(bounds)]
        at_once = self.reader.requests_at_once
        runs = (run for own in overlapped(self._runs, wanted, min(at_once, len(wanted))) for run in own)
        found = overlapped(lambda run: self.reader.picked(*run), runs, min(at_once, len(distinct)))
        return collected(found, len(distinct)).take(order)

    def around(self, number: int) -> tuple[range, Decoded]:
        """Read a row with the others that its records hold. Also says which rows those are."""
        self.reader.shards.in_this_process()
        owner = int(self._starts.searchsorted(number, "right")) - 1
        shard, base = self._shards[owner], int(self._starts[owner])
        if self._starts[owner + 1] - base < shard.rows:  # the others may be of sources that are not wanted
            return range(number, number + 1), self.take(np.array([number]))
        opened = self.reader.shards.open(shard)
        first, last = opened.marks_around(number - base, number - base + 1)
        numbers = range(base + opened.rows.item(first), base + opened.rows.item(last))
        return numbers, self.read([numbers])

    def _runs(self, wanted: tuple[int, Array]) -> list[tuple[Shard, Array]]:
        owner, numbers = wanted
        shard = self._shards[owner]
        places = self.reader.places(shard, numbers - self._starts[owner])
        return [(shard, run) for run in self.reader.runs(shard, places)]


class RowSource:
    """Rows by number. Get one from `Dataset.source`.

    `source[5]` is one row, and `source[[5, 70000]]` or `source[10:20]` is one batch. A row is like a batch
    without its first dimension, and its lists are not padded unless the column has a `length`.
    """

    def __init__(self, reader: ShardReader) -> None:
        self._rows, self._arrays = NumberedRows(reader), reader.arrays
        self._selection = selection = reader.selection
        treatments = (one for own in selection.treatments.values() for one in own)
        self._lengths_differ = any(
            is_list(one.column.type) and (selection.ragged or not one.width) for one in treatments
        )
        self._last: tuple[range, Decoded] | None = None

    def __repr__(self) -> str:
        """Describe the rows. Grain keeps this in a checkpoint, and refuses one of other rows."""
        version = self._selection.manifest.version
        return f"<RowSource of version {version}: {len(self):,} rows, {self._rows.reader.share.digest}>"

    def __len__(self) -> int:
        return self._rows.count

    def __getitem__(self, key: SupportsIndex | Sequence[int] | Array | slice) -> Any:
        if isinstance(key, slice):
            return self.take(np.arange(*key.indices(len(self))))
        if np.ndim(key):  # type: ignore[arg-type]
            return self.take(key)
        number = operator.index(key)  # type: ignore[arg-type]
        (number,) = self._checked([number + len(self) if -len(self) <= number < 0 else number]).tolist()
        last = self._last  # so that a loop over the rows reads each record once
        if last is None or number not in last[0]:
            last = self._last = self._rows.around(number)
        return next(self._each(last[1].take(np.array([number - last[0].start]))))

    def __getitems__(self, numbers: Sequence[int]) -> list[Any]:
        """Read several rows at once, as PyTorch's loader asks for them."""
        return list(self._each(self._rows.take(self._checked(numbers))))

    _getitems = __getitems__  # Grain's name for it

    def take(self, numbers: Any) -> Any:
        """Read one batch of the rows with these numbers, in this order."""
        return self._arrays.batch(self._rows.take(self._checked(numbers)))

    def _each(self, rows: Decoded) -> Iterator[Any]:
        """Take some rows apart."""
        size = 1 if self._lengths_differ else len(rows) or 1
        for start in range(0, len(rows), size):
            values, masks = self._arrays.features(rows.take(slice(start, start + size)))
            for row in range(size):
                own = {
                    name: one.values if isinstance(one, Ragged) else one[row] for name, one in values.items()
                }
                yield self._selection.batch(own, {name: mask[row] for name, mask in masks.items()})

    def _checked(self, numbers: Any) -> Array:
        given = np.asarray(
            list(numbers) if isinstance(numbers, Iterable) and not isinstance(numbers, Sized) else numbers
        )
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise UsageError(f"Rows are named by a list of whole numbers, not by {numbers!r:.80}.")
        for number in given[(given < 0) | (given >= len(self))][:1].tolist():
            raise NoSuchRowError(f"There is no row {number:,}. The {len(self):,} rows are numbered from 0.")
        return given.astype(np.int64)
