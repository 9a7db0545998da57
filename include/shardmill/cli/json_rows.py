"""What `shardmill cat` prints: rows as JSON Lines, in memory that does not depend on their size."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from shardmill.cli.display import as_json, json_lines, write
from shardmill.rows.buffer import size_in_buffer
from shardmill.rows.plain import plain_rows
from shardmill.rows.rows import Rows
from shardmill.rows.slices import length_of, slice_at, start_of
from shardmill.spec.columns import element_type, is_list

BYTES_AT_ONCE = 2**24
"""The most bytes of rows to print at once. As Python objects and JSON they take up to 20 times as much."""


def print_rows(names: Sequence[str], rows: Rows) -> None:
    """Print a line for each row. Many rows are printed in halves, and a very large one in pieces."""
    if size_in_buffer(rows) <= BYTES_AT_ONCE:
        json_lines(dict(zip(names, row, strict=True)) for row in plain_rows(rows))
    elif half := len(rows) // 2:
        print_rows(names, rows.take(slice(half)))
        print_rows(names, rows.take(slice(half, None)))
    else:
        for column, name in enumerate(names):
            write(f"{', ' if column else '{'}{as_json(name)}: ")
            for piece in _pieces(rows.select([column])):
                write(piece)
        write("}\n")


def _pieces(cell: Rows) -> Iterator[str]:
    """Encode a table of one cell as JSON, piece by piece."""
    if size_in_buffer(cell) <= BYTES_AT_ONCE:
        yield as_json(plain_rows(cell)[0][0])
        return
    start, length = start_of(int(cell.values[0, 0])), length_of(int(cell.values[0, 0]))
    if is_list(cell.types[0]):
        yield "["
        yield from _elements(cell, start, length)
        yield "]"
        return
    text, decoder = cell.text[start : start + length], codecs.getincrementaldecoder("utf-8")()
    yield '"'
    for at in range(0, length, BYTES_AT_ONCE):
        yield as_json(decoder.decode(text[at : at + BYTES_AT_ONCE].tobytes()))[1:-1]
    yield '"'


def _elements(cell: Rows, start: int, length: int) -> Iterator[str]:
    """Encode a run of a list's elements as JSON, without brackets."""
    run = replace(cell, values=np.array([[slice_at(start, length)]]))
    if size_in_buffer(run) <= BYTES_AT_ONCE:
        yield as_json(plain_rows(run)[0][0])[1:-1]
    elif half := length // 2:
        yield from _elements(cell, start, half)
        yield ", "
        yield from _elements(cell, start + half, length - half)
    else:
        element = cell.items[None, start : start + 1]
        yield from _pieces(replace(cell, types=(element_type(cell.types[0]),), values=element))
