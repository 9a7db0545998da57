"""Rows as batches of NumPy arrays."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardmill.read.decoded import Array, Decoded
from shardmill.read.features import Finisher, Treatment, refusal
from shardmill.read.selection import Selection
from shardmill.rows.buffer import MEMORY_PER_CELL
from shardmill.rows.lists import elements
from shardmill.rows.rows import Rows, gather, text_at
from shardmill.rows.slices import length_of, offsets_of, start_of
from shardmill.rows.types import element_of
from shardmill.shards.packed.dictionary import distinct_texts
from shardmill.spec.columns import is_list

# Cells are handled all at once, through copies and indexes several times their size. From this many
# bytes or list elements in a cell, handling each alone is as fast, and needs none of those.
_LONG_CELL = 2**12
_MANY_ROWS = 512  # among which enough texts repeat that it pays to make one object for each
_ELEMENTS_AT_ONCE = 2**16  # so that a piece and its copies stay in the cache


class Ragged(NamedTuple):
    """A batch of lists without padding. Row `i` has `values[offsets[i] : offsets[i + 1]]`."""

    values: Any
    offsets: Any


class Grid(NamedTuple):
    """Number columns that are held as one matrix: a vector, or all the scalars of one type."""

    names: list[str]
    """Its features. A vector has one."""
    vector: bool
    columns: list[int]
    """Positions in the manifest."""
    finisher: Finisher


class Arrays:
    """Turns rows with a selection's `columns` into batches. Columns of one type are handled together."""

    def __init__(self, selection: Selection, *, decode: bool = False) -> None:
        """With `decode`, text is `str` and not `bytes`."""
        self.selection, self._decode = selection, decode
        self._place = {column: place for place, column in enumerate(selection.columns)}
        self.grids: list[Grid] = []
        """What `Decoded.grids` holds. With masks, those of all follow in the same order."""
        self.sliced: list[int] = []
        """The columns that `Decoded.sliced` holds."""
        self.texts: dict[str, int] = {}
        """The place of each column of text among those."""
        self.lists: dict[str, int] = {}
        """The same for lists."""
        self._sliced_treatments: list[Treatment] = []
        scalars: dict[object, list[str]] = defaultdict(list)
        for name, feature in selection.features.items():
            treatment = selection.treatments[name][0]
            type_ = treatment.column.type
            if feature.vector:
                self._add_grid([name], vector=True)
            elif is_list(type_) or element_of(type_).is_text:
                (self.lists if is_list(type_) else self.texts)[name] = len(self.sliced)
                self.sliced += feature.columns
                self._sliced_treatments.append(treatment)
            else:
                scalars[element_of(type_).dtype, treatment.dtype, bool(treatment.scaling)].append(name)
        for alike in scalars.values():
            self._add_grid(alike, vector=False)
        self._list_finishers = {
            place: Finisher([one])
            for place, one in enumerate(self._sliced_treatments)
            if one.dtype != "string"
        }

    def _add_grid(self, names: list[str], *, vector: bool) -> None:
        columns = [column for name in names for column in self.selection.features[name].columns]
        treatments = [one for name in names for one in self.selection.treatments[name]]
        self.grids.append(Grid(names, vector, columns, Finisher(treatments)))

    def row_bytes(self, stored: int) -> int:
        """Estimate the memory that a decoded row takes, given its stored size."""
        masks = self.selection.masks
        numbers = sum(len(grid.columns) * (grid.finisher.dtype.itemsize + masks) for grid in self.grids)
        return numbers + MEMORY_PER_CELL * len(self.sliced) + stored * bool(self.sliced)

    def decoded(self, rows: Rows, wanted: Array | None = None) -> Decoded:
        """Convert the numbers in some rows to what batches hold. `wanted` is as in `finished`."""
        stored = []
        for grid in self.grids:
            places = [self._place[column] for column in grid.columns]
            cells, present = rows.values.take(places, axis=1), rows.present.take(places, axis=1)
            needs_gaps = (self.selection.masks or grid.finisher.needs_gaps) and not present.all()
            stored.append((_numbers(cells * present, grid.finisher.stored), ~present if needs_gaps else None))
        sliced = rows.select([self._place[column] for column in self.sliced]) if self.sliced else None
        return self.finished(stored, sliced, wanted)

    def finished(
        self, stored: Sequence[tuple[Array, Array | None]], sliced: Rows | None, wanted: Array | None
    ) -> Decoded:
        """Fill and scale each grid's stored values, given its gaps if it has any.

        A gap that nothing fills raises, if it is in a row that `wanted` flags. By default all are.
        """
        found = [
            treatment
            for treatment, gaps in self._checked_gaps(stored, sliced)
            if (gaps if wanted is None else gaps[: len(wanted)] & wanted[: len(gaps)]).any()
        ]
        if found:
            raise refusal(found, "in some rows", self.selection.manifest)
        grids = [grid.finisher.finish(*pair) for grid, pair in zip(self.grids, stored, strict=True)]
        if self.selection.masks:
            grids += [np.ones(values.shape, np.bool_) if gaps is None else ~gaps for values, gaps in stored]
        return Decoded(grids, sliced)

    def _checked_gaps(
        self, stored: Sequence[tuple[Array, Array | None]], sliced: Rows | None
    ) -> Iterator[tuple[Treatment, Array]]:
        """Flag the rows with a gap, for each column in which that raises and may occur."""
        for grid, (values, gaps) in zip(self.grids, stored, strict=True):
            treatments = grid.finisher.treatments
            yield from ((treatments[place], values[:, place] == 0) for place in grid.finisher.checked_ids)
            if gaps is not None:
                yield from ((treatments[place], gaps[:, place]) for place in grid.finisher.checked)
        for place, treatment in enumerate(self._sliced_treatments):
            if sliced is None or not treatment.is_checked:
                continue
            if treatment.needs_value:
                yield treatment, ~sliced.present[:, place]
            if element_of(treatment.column.type).is_float:
                lists = sliced.values[:, place] * sliced.present[:, place]
                nans = np.flatnonzero(np.isnan(elements(sliced.items, lists).view(np.float64)))
                yield treatment, np.diff(nans.searchsorted(offsets_of(lists))) > 0

    def batch(self, rows: Decoded) -> Any:
        """Make one batch of all these rows. It may share their memory."""
        return self.selection.batch(*self.features(rows))

    def features(
        self, rows: Decoded, *, for_tensorflow: bool = False
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        """Give the values of every feature and label, and if masks are wanted, those.

        Every batch of every framework is made of what this gives. `for_tensorflow` leaves lists unpadded,
        with the masks of their elements, and the values of text columns for `TextSlices` to give.
        """
        values = self._by_name(rows.grids[: len(self.grids)])
        masks = self._by_name(rows.grids[len(self.grids) :]) if self.selection.masks else {}
        if (sliced := rows.sliced) is None:
            return values, masks
        places = list(self.texts.values())
        if self.selection.masks:
            masks |= zip(self.texts, np.ascontiguousarray(sliced.present.T[places]), strict=True)
        if places and not for_tensorflow:
            if len(sliced) < _MANY_ROWS:
                cells = (sliced.values * sliced.present).take(places, axis=1).T
                texts = _texts(sliced, cells.ravel(), self._decode).reshape(cells.shape)
            else:
                entries, codes = distinct_texts(sliced, np.array(places))
                texts = _texts(sliced, entries, self._decode).take(codes)
            for name, place, column in zip(self.texts, places, texts, strict=True):
                values[name] = column
                if self._sliced_treatments[place].fill:
                    column[~sliced.present[:, place]] = self.padding(place)
        for name, place in self.lists.items():
            lists = sliced.values[:, place] * sliced.present[:, place]
            if self.selection.ragged or for_tensorflow:
                flat, known = self._elements(sliced, elements(sliced.items, lists), place)
                values[name] = Ragged(flat, offsets_of(lists))
                if self.selection.masks and not self.selection.ragged:
                    masks[name] = np.ones(len(flat), np.bool_) & known
            else:
                values[name], masks[name] = self._padded(sliced, lists, place)
        return values, masks

    def _by_name(self, matrices: list[Array]) -> dict[str, Any]:
        """Name the features. Scalars are copied, so that labels that are kept do not keep a whole stretch."""
        named: dict[str, Any] = {}
        for grid, matrix in zip(self.grids, matrices, strict=True):
            named |= zip(grid.names, [matrix] if grid.vector else matrix.T.copy(), strict=True)
        return named

    def _padded(self, rows: Rows, lists: Array, place: int) -> tuple[Array, Array]:
        """Pad a column's lists to its width or else to the longest."""
        treatment = self._sliced_treatments[place]
        width = treatment.width or length_of(lists).max(initial=0)
        if width >= _LONG_CELL and len(rows):
            return self._padded_singly(rows, place, lists.tolist(), width)
        steps = np.arange(width)
        if treatment.pads_left:
            steps = steps - width + length_of(lists[:, None])
        present = steps >= 0 if treatment.pads_left else steps < length_of(lists[:, None])
        cells = np.zeros(present.shape, np.int64)
        cells[present] = rows.items[(start_of(lists[:, None]) + steps)[present]]
        values, known = self._elements(rows, cells, place)
        if treatment.fill or treatment.padding or treatment.scaling:
            values[~present] = self.padding(place)
        return values, present & known

    def _padded_singly(self, rows: Rows, place: int, lists: list[int], width: int) -> tuple[Array, Array]:
        """Pad long lists, a piece of one list at a time."""
        padding = self.padding(place)
        values, present = np.full((len(lists), width), padding), np.zeros((len(lists), width), np.bool_)
        for row, cell in enumerate(lists):
            items = rows.items[start_of(cell) :][: min(length_of(cell), width)]
            before = (width - len(items)) * self._sliced_treatments[place].pads_left
            for start in range(0, len(items), _ELEMENTS_AT_ONCE):
                piece = items[start : start + _ELEMENTS_AT_ONCE]
                span = row, slice(before + start, before + start + len(piece))
                values[span], present[span] = self._elements(rows, piece, place)
        return values, present

    def _elements(self, rows: Rows, cells: Array, place: int) -> tuple[Array, Array | bool]:
        """Convert the elements of a column's lists to what batches hold. Also says which are no gaps."""
        if not (finisher := self._list_finishers.get(place)):
            return _texts(rows, cells.ravel(), self._decode).reshape(cells.shape), True
        values = _numbers(cells, finisher.stored)
        if finisher.stored.kind != "f" or not self._sliced_treatments[place].may_have_gaps:
            return finisher.finish(values, None), True
        gaps = np.isnan(values)
        return finisher.finish(values, gaps), ~gaps

    def padding(self, place: int) -> Array:
        """Give what a missing text, or the end of a short list, reads as: an array of one value.

        A list with a `length` is never short, so its padding is a missing list, and is filled as gaps are.
        """
        treatment, finisher = self._sliced_treatments[place], self._list_finishers.get(place)
        if not finisher:
            text = str(treatment.padding)
            return np.array([text if self._decode else text.encode()], object)
        if treatment.column.length:
            return finisher.finish(np.zeros(1, finisher.stored), np.ones(1, np.bool_))
        return np.array([treatment.padding], finisher.dtype)


def _numbers(cells: Array, dtype: np.dtype[Any]) -> Array:
    return (cells.view(np.float64) if dtype.kind == "f" else cells).astype(dtype)


def _texts(rows: Rows, cells: Array, decode: bool) -> Array:
    """Make a `bytes` object of each slice of text, or with `decode` a `str`."""
    if length_of(cells).sum() >= _LONG_CELL * len(cells):
        each = (text_at(rows.text, cell) for cell in cells.tolist())
        return np.fromiter(map(bytes.decode, each) if decode else each, object, len(cells))
    import pyarrow as pa  # only here, since it would delay the first batch of a table of numbers

    joined, offsets = gather(rows.text, cells)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(joined)]
    texts = pa.Array.from_buffers(pa.large_string() if decode else pa.large_binary(), len(cells), buffers)
    return np.asarray(texts.to_numpy(zero_copy_only=False, writable=True))
