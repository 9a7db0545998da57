"""The `csv` layout: a header, then one record per row. docs/internals/shard-format.md specifies it."""

import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from shardmill.errors import FormatError
from shardmill.kernels import Bytes, Ints, as_bytes
from shardmill.rows.arrow import (
    Heaps,
    arrow_type,
    bitmap,
    flat_array,
    from_arrow,
    list_array,
    strings,
    to_arrow,
)
from shardmill.rows.lists import in_runs
from shardmill.rows.rows import Rows, gather
from shardmill.rows.slices import offsets_of, slice_at
from shardmill.rows.texts import TEXT, joined, text_scalar
from shardmill.rows.types import element_of
from shardmill.shards.csv_records import count_csv_records, csv_record_ends, end_of_records, whole_csv_records
from shardmill.shards.layouts import CSV_LAYOUT, Codec
from shardmill.shards.sizes import raw_sizes, runs
from shardmill.spec.columns import Column, element_type, is_list
from shardmill.spec.layouts import ELEMENT_ESCAPES, EMPTY_ELEMENT, csv_header, csv_names

_BYTES_AT_ONCE, _BYTES_PER_COLUMN = 2**20, 2**12  # each column costs a few calls per run
_CELLS_AT_ONCE, _LEAST_ROWS = 2**18, 256  # that are decoded; the rows hide those calls in a wide table
_MOST_CELLS_ENCODED = 2**22
"""A missing cell takes one byte as text and 17 on its way there, so bytes alone do not bound a run."""
_ROWS_SAMPLED = 64
"""Sizes are only estimates, so this many rows are enough to measure as text."""
_COMMA = re.compile(b",")


class CsvCodec(Codec):
    """The `Codec` of the `csv` layout. It holds no vectors."""

    layout = CSV_LAYOUT

    def __init__(
        self, columns: Sequence[Column], _vectors: Mapping[str, Sequence[str]], _block_rows: int
    ) -> None:
        self._names = [column.name for column in columns]
        self._types = tuple(column.type for column in columns)
        self._written = tuple(type_ if is_list(type_) else element_of(type_).in_csv for type_ in self._types)

    def sizes(self, rows: Rows) -> Ints:
        """Scale the raw sizes by what a few rows take as text."""
        sizes = raw_sizes(rows)
        if not len(rows):
            return sizes
        sample = np.arange(0, len(rows), math.ceil(len(rows) / _ROWS_SAMPLED))
        scale = len(self._text(rows.take(sample))) / int(sizes[sample].sum())
        return np.asarray(np.ceil(sizes * scale), np.int64)

    def encode(self, rows: Rows, order: Ints, sizes: Ints) -> Bytes:
        out = bytearray(csv_header(self._names))
        for run in runs(order, sizes, _BYTES_AT_ONCE + _BYTES_PER_COLUMN * len(self._names)):
            for some in np.array_split(run, math.ceil(len(run) * len(self._names) / _MOST_CELLS_ENCODED)):
                out += memoryview(self._text(rows.take(some)))
        return as_bytes(memoryview(out).toreadonly())

    def record_bounds(self, data: Bytes) -> Ints:
        return csv_record_ends(data)  # the first is the header's

    def traits(self, data: Bytes) -> dict[str, Any]:
        _, _, multiline = count_csv_records(data, len(data))
        return {"header": google_crc32c.value(data[: end_of_records(data, 1)]), "multiline": multiline}

    def whole_records(self, pieces: Iterable[bytes]) -> Iterator[Bytes]:
        return whole_csv_records(pieces)

    def decode(self, data: Bytes, columns: Sequence[int]) -> Iterator[Rows]:
        at, step = end_of_records(data, 1), max(_LEAST_ROWS, _CELLS_AT_ONCE // len(self._names))
        try:
            header = csv_names(io.BytesIO(data[:at].data))
            while size := end_of_records(data[at:], step):
                yield self._parse(data[at : at + size], header, columns)
                at += size
        except ValueError as error:
            raise FormatError(f"a record does not fit this dataset's columns ({error})") from None

    def _text(self, rows: Rows) -> pa.Buffer:
        """Write rows as records, with no header."""
        rows = Rows(self._written, rows.values, rows.present, rows.text, rows.items)
        arrays = [(_spelled if is_list(t) else to_arrow)(rows, at) for at, t in enumerate(self._types)]
        if len(arrays) == 1:  # a missing value would be a blank line, which most readers skip
            arrays = [pc.coalesce(arrays[0].cast(TEXT), text_scalar(""))]
        sink = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=False, batch_size=len(rows))
        pyarrow.csv.write_csv(pa.RecordBatch.from_arrays(arrays, self._names), sink, options)
        return sink.getvalue()

    def _parse(self, data: Bytes, header: list[str], columns: Sequence[int]) -> Rows:
        """Read some columns of whole records. A column that the header lacks is missing."""
        names, types = [self._names[c] for c in columns], [self._written[c] for c in columns]
        read_as = {n: TEXT if is_list(t) else arrow_type(t) for n, t in zip(names, types, strict=True)}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            # As one block: Arrow can lose part of a quoted line break that falls between two.
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=header),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=read_as,
                include_columns=names,
                include_missing_columns=True,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        arrays, heaps = [column.chunk(0) for column in table.columns], Heaps()
        arrays = [_lists(a, t, heaps) if is_list(t) else a for a, t in zip(arrays, types, strict=True)]
        rows = from_arrow(arrays, ["int64" if is_list(type_) else type_ for type_ in types], heaps)
        return Rows(tuple(self._types[c] for c in columns), rows.values, rows.present, rows.text, rows.items)


def _spelled(rows: Rows, column: int) -> pa.Array:
    """Write a column of lists as text. Long lists are written in pieces, which are then joined."""
    present, comma = rows.present[:, column], text_scalar(",")
    some_runs, first_pieces = in_runs(rows.values[:, column] * present)
    pieces = pa.concat_arrays(
        [
            pc.binary_join(list_array(_escaped(flat_array(rows, column, run)), offsets_of(run)), comma)
            for run in some_runs
        ]
    )
    return joined("[", pc.binary_join(list_array(pieces, first_pieces, bitmap(present)), comma), "]")


def _escaped(elements: pa.Array) -> pa.Array:
    """Write elements as text that is never empty and holds no comma."""
    if elements.type != TEXT:
        return elements.cast(TEXT)
    for plain, escaped in ELEMENT_ESCAPES:
        elements = pc.replace_substring(elements, plain, escaped)
    return pc.if_else(pc.equal(elements, text_scalar("")), text_scalar(EMPTY_ELEMENT), elements)


def _lists(cells: pa.Array, type_: str, heaps: Heaps) -> pa.Array:
    """Read a column of lists into the heaps. Returns its cells, which are slices of `items`, as integers."""
    counts, element = _element_counts(cells), element_type(type_)
    items, at = np.empty(counts.sum(), np.int64), 0
    for elements in _element_texts(cells, counts):
        typed = _unescaped(elements) if element_of(element).is_text else elements.cast(arrow_type(element))
        items[at : at + len(typed)] = heaps.add(typed, element)
        at += len(typed)
    buffers = [cells.buffers()[0], pa.py_buffer(heaps.add_lists(items, offsets_of(counts)))]
    return pa.Array.from_buffers(pa.int64(), len(cells), buffers)


def _element_counts(cells: pa.Array) -> Ints:
    known = pc.coalesce(cells, text_scalar("[]"))
    sizes, commas = (
        np.frombuffer(found.buffers()[1], np.int64, len(cells))
        for found in (pc.binary_length(known), pc.count_substring(known, ","))
    )
    return np.where(sizes > len("[]"), commas + 1, 0)


def _element_texts(cells: pa.Array, counts: Ints) -> Iterator[pa.Array]:
    """Give the text of all the lists' elements, some at a time, since one list can hold tens of millions."""
    text, bounds = as_bytes(cells.buffers()[2]), np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1)
    starts, stops = bounds[:-1][counts > 0] + 1, bounds[1:][counts > 0]
    inner, ends = gather(text, slice_at(starts, stops - starts))
    inner[ends[1:] - 1] = ord(",")  # in place of each closing bracket, so that a comma ends every element
    at = 0
    while at < len(inner):
        comma = _COMMA.search(inner.data, at + _BYTES_AT_ONCE)
        stop = comma.start() if comma else len(inner) - 1
        yield pc.split_pattern(strings(inner, np.array([slice_at(at, stop - at)])), ",").values
        at = stop + 1


def _unescaped(elements: pa.Array) -> pa.Array:
    elements = pc.if_else(pc.equal(elements, text_scalar(EMPTY_ELEMENT)), text_scalar(""), elements)
    for plain, escaped in reversed(ELEMENT_ESCAPES):
        elements = pc.replace_substring(elements, escaped, plain)
    return elements
