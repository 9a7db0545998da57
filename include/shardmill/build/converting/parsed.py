"""The rows that a first pass has parsed, kept in `parsed/` so that later passes need not read the source.

A file holds batches end to end. Each is the length of its `_Batch` in four bytes, that document, and the
arrays that it measures. A slice is some whole batches, and is used only if it has its checksum.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from shardmill.build.converting.writer import Workbench
from shardmill.catalog.folder import Folder
from shardmill.documents import Document
from shardmill.format.receipts import BYTES_PER_FILE, BYTES_PER_SLICE, Parsed
from shardmill.format.vocabularies import SlicedFile
from shardmill.kernels import Bytes, Ints, as_bytes
from shardmill.rounds.slices import read_ahead, read_checked, store_slices
from shardmill.rows.buffer import RowBuffer
from shardmill.rows.narrow import narrowed, widened
from shardmill.rows.rows import Rows, sliced_columns
from shardmill.rows.slices import length_of, offsets_of, slices
from shardmill.sources.records import Explanation, Records
from shardmill.transforms.pipeline import late_fields
from shardmill.transforms.vocabulary.dataset_vocabularies import Coder
from shardmill.transforms.vocabulary.dictionary import Values

_READ_AT_ONCE = 6


class _Batch(Document):
    start: int
    size: int
    """Where its records begin in the source, and the bytes that they take up there."""
    rows: int
    types: tuple[str, ...]
    items: int
    first_code: int
    new_values: int
    """The values that its codes add to the dictionary. A first code of 0 starts a new dictionary."""
    lengths: tuple[int, ...]
    """The bytes of each array."""


class ParsedWriter:
    """Keeps the good rows of one unit."""

    def __init__(self, bench: Workbench, source: str) -> None:
        self._store = partial(store_slices, bench.folder, "parsed", source)
        self._uploader, self._recycler, self.coder = bench.uploader, bench.recycler, bench.vocabularies.kept
        recipe, late = bench.recipe, late_fields(bench.recipe)
        finished = {i: field for i, field in enumerate(recipe.fields) if field.column.name not in late}
        self._unwanted = [index for index, field in finished.items() if not field.stored]
        self._singles = np.zeros(len(recipe.fields), np.bool_)
        for index, field in finished.items():  # ids are still integers, even those for a vector of floats
            self._singles[index] = field.output.type == "float32" and not field.id_type
        # A folder has no quota of writes, and smaller files need less memory.
        self._file_size = BYTES_PER_FILE if bench.folder.store.is_remote else 2 * BYTES_PER_SLICE
        self._buffer: RowBuffer | None = None
        self._arrays: list[Bytes] = []
        self._size, self._ends, self._dropped = 0, list[int](), Counter[str]()
        self._first_dropped: dict[str, int] = {}
        self._files: list[Future[SlicedFile]] = []

    def keep(self, records: Records) -> None:
        self._dropped += records.dropped
        self._first_dropped |= records.first_dropped(self._dropped.keys() - self._first_dropped)
        good = np.flatnonzero(records.faults == 0) if records.faults.any() else slice(None)
        rows = self._compact(records.rows.take(good))
        marks = records.splits << 2 | np.uint8(records.to_thin) << 1 | records.unlucky
        first_code, new = self.coder.new_values()
        lengths = length_of(new.slices)
        arrays = (
            narrowed(rows.values, rows.present, self._singles),
            np.packbits(rows.present),
            rows.text.copy(),
            narrowed(rows.items.reshape(-1, 1)),
            narrowed(records.origin.offsets()[good].reshape(-1, 1)),
            narrowed(marks[good].reshape(-1, 1)),
            narrowed(np.column_stack([new.numbers, lengths])),
            new.text[len(new.text) - lengths.sum() :].copy(),
        )
        batch = _Batch(
            start=records.start,
            size=records.origin.size,
            rows=len(rows),
            types=rows.types,
            items=len(rows.items),
            first_code=first_code,
            new_values=len(lengths),
            lengths=tuple(map(len, arrays)),
        ).dump()
        self._add([as_bytes(len(batch).to_bytes(4, "little") + batch), *arrays])

    def finish(self) -> Parsed:
        self._write()
        files = tuple(file.result() for file in self._files)
        return Parsed(files=files, dropped=self._dropped, first_dropped=self._first_dropped)

    def _compact(self, rows: Rows) -> Rows:
        """Leave out the text and the elements that no later transform or shard needs."""
        rows.present[:, self._unwanted] = False
        if not len(sliced_columns(rows.types)):
            return Rows(rows.types, rows.values, rows.present)
        if self._buffer is None:
            self._buffer = RowBuffer(rows.types, BYTES_PER_SLICE)
        self._buffer.clear()
        self._buffer.add(rows)
        return self._buffer.rows

    def _add(self, arrays: list[Bytes]) -> None:
        self._arrays += arrays
        self._size += sum(map(len, arrays))
        if self._size >= self._file_size:
            self._write()
        elif self._size - max(self._ends, default=0) >= BYTES_PER_SLICE:
            self._ends.append(self._size)

    def _write(self) -> None:
        if not self._arrays:
            return
        self._uploader.make_room(self._file_size)
        data = np.concatenate(self._arrays, out=self._recycler.lend(self._size))
        ends = sorted({*self._ends, self._size})
        data.flags.writeable = False
        self._arrays, self._size, self._ends = [], 0, []
        self._files.append(self._uploader.start(partial(self._store, data, ends), len(data)))


def parsed_records(folder: Folder, files: Sequence[SlicedFile], coder: Coder) -> Iterator[Records]:
    """Read a unit's kept rows, and give `coder` the values of their codes. Damage raises a `FormatError`."""
    places = [(file, range(number, number + 1)) for file in files for number in range(len(file.slices))]
    for _, data in read_ahead(folder, lambda place: read_checked(folder, *place), places, _READ_AT_ONCE):
        start = 0
        while start < len(data):
            body = start + 4 + int.from_bytes(data[start : start + 4].tobytes(), "little")
            batch = _Batch.model_validate_json(data[start + 4 : body].tobytes())
            start = body + sum(batch.lengths)
            yield _records(batch, np.split(data[body:start], np.cumsum(batch.lengths[:-1])), coder)


def _records(batch: _Batch, arrays: Sequence[Bytes], coder: Coder) -> Records:
    cells, flags, text, items, offsets, marks, values, new_text = arrays
    numbers, lengths = widened(values, batch.new_values, 2).T
    coder.add_values(batch.first_code, Values(new_text, slices(offsets_of(lengths)), numbers))
    shape = (batch.rows, len(batch.types))
    present = np.unpackbits(flags, count=shape[0] * shape[1]).view(np.bool_).reshape(shape)
    marked = widened(marks, batch.rows, 1).ravel()
    nothing = np.empty((batch.rows, 0), np.int64)
    return Records(
        origin=_ParsedOrigin(batch.size, widened(offsets, batch.rows, 1).ravel()),
        start=batch.start,
        rows=Rows(batch.types, widened(cells, *shape), present, text, widened(items, batch.items, 1).ravel()),
        kinds=nothing.astype(np.int32),
        faults=np.zeros(batch.rows, np.int64),
        unscaled=nothing,
        cells=nothing,
        positions=[-1] * len(batch.types),
        splits=marked >> 2,
        to_thin=marked & 2 != 0,
        unlucky=marked & 1 != 0,
    )


class _ParsedOrigin:
    """Where kept records stood. Their text is gone, so a unit in which one is rejected is read again."""

    line_count = multiline_count = 0

    def __init__(self, size: int, offsets: Ints) -> None:
        self.size, self._offsets = size, offsets

    def offsets(self) -> Ints:
        return self._offsets

    def place(self, record: int) -> tuple[int, int]:
        return int(self._offsets[record]), 0

    def text(self, record: int) -> str:
        return ""

    def explain(self, record: int, fault: int) -> Explanation:
        raise LookupError("A kept record has no fault of its format.")

    def advice(self, record: int, fault: int) -> str:
        return ""

    def warning(self) -> str:
        return ""
