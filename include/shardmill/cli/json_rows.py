"""What `shardmill cat` prints: rows as JSON Lines, in memory that does not depend on their size."""

import codecs
import sys
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.cli.display import as_json
from shardmill.rows.texts import end_to_end, joined, json_arrays, json_strings, number_texts, time_texts

BYTES_AT_ONCE = 2**23
"""The most bytes of rows to print at once. On their way to JSON they take up to 20 times as much."""

Piece = bytes | memoryview


def print_rows(rows: pa.RecordBatch) -> None:
    """Print a line for each row, as UTF-8 whatever the locale."""
    keys = [f"{', ' if at else '{'}{as_json(name)}: " for at, name in enumerate(rows.schema.names)]
    for piece in _lines(keys, rows):
        sys.stdout.buffer.write(piece)
    sys.stdout.flush()


def _lines(keys: list[str], rows: pa.RecordBatch) -> Iterator[Piece]:
    """Encode many rows in halves, and a very large one in pieces."""
    if rows.nbytes + len(rows) * sum(map(len, keys)) // 4 <= BYTES_AT_ONCE:
        parts = (part for pair in zip(keys, map(_json, rows.columns), strict=True) for part in pair)
        yield end_to_end(joined(*parts, "}\n", missing="null"))
    elif half := len(rows) // 2:
        yield from _lines(keys, rows[:half])
        yield from _lines(keys, rows[half:])
    else:
        for key, cell in zip(keys, rows.columns, strict=True):
            yield key.encode()
            yield from _elements(cell)
        yield b"}\n"


def _elements(values: pa.Array) -> Iterator[Piece]:
    """Encode some values piece by piece, with commas between them."""
    if values.nbytes <= BYTES_AT_ONCE or values.null_count == len(values) == 1:
        yield end_to_end(joined(", ", _json(values), missing="null"))[2:]
    elif half := len(values) // 2:
        yield from _elements(values[:half])
        yield b", "
        yield from _elements(values[half:])
    elif pa.types.is_large_list(values.type):
        yield b"["
        yield from _elements(values.flatten())
        yield b"]"
    else:
        text, decoder = end_to_end(values), codecs.getincrementaldecoder("utf-8")()
        yield b'"'
        for at in range(0, len(text), BYTES_AT_ONCE):
            yield as_json(decoder.decode(bytes(text[at : at + BYTES_AT_ONCE])))[1:-1].encode()
        yield b'"'


def _json(values: pa.Array) -> pa.Array:
    """Write each value as JSON, which has no number for infinity. A missing one stays null."""
    if pa.types.is_large_list(values.type):
        return json_arrays(values, _json, ", ")
    if pa.types.is_large_string(values.type):
        return json_strings(values, as_json)
    if pa.types.is_timestamp(values.type):
        return joined('"', pc.replace_substring(time_texts(values), ".000000", ""), 'Z"')
    texts = number_texts(values)
    if not pa.types.is_floating(values.type) or pc.all(pc.is_finite(values), min_count=0).as_py():
        return texts
    named = pc.replace_substring_regex(texts, "(-?)inf", r'"\1Infinity"')
    return pc.replace_substring(named, "nan", '"NaN"')
