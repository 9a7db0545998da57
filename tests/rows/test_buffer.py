import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shardmill.kernels import as_bytes
from shardmill.rows.buffer import RowBuffer, size_in_buffer
from shardmill.rows.rows import Rows, text_at
from shardmill.rows.slices import slice_at

TYPES = ("string", "int64", "string")
TEXT = st.none() | st.binary(max_size=20)
ROWS = st.lists(st.tuples(TEXT, st.integers(-(2**63), 2**63 - 1), TEXT), max_size=6)


def held(table, gap):
    """Rows with `gap` other bytes before each text, and nonsense in each missing cell."""
    text, values = b"", np.full((len(table), len(TYPES)), -1, np.int64)
    for row, cells in enumerate(table):
        for column, cell in enumerate(cells):
            if isinstance(cell, bytes):
                text += b"?" * gap + cell
                values[row, column] = slice_at(len(text) - len(cell), len(cell))
            elif cell is not None:
                values[row, column] = cell
    present = np.array([[cell is not None for cell in cells] for cells in table], bool).reshape(values.shape)
    return Rows(TYPES, values, present, as_bytes(text))


def test_text_that_lay_by_column_is_held_by_row():
    starts = np.arange(1000)
    values = np.stack([slice_at(2 * starts, 2), starts, slice_at(2000 + starts, 1)], axis=1)
    buffer = RowBuffer(TYPES, 100_000)
    buffer.add(Rows(TYPES, values, np.ones(values.shape, bool), as_bytes(b"ab" * 1000 + b"c" * 1000)))
    assert buffer.rows.text.tobytes() == b"abc" * 1000


@given(st.lists(st.tuples(ROWS, st.sampled_from([0, 1, 50]))), st.sampled_from([0, 100, 10_000]))
def test_rows_come_out_as_they_went_in_however_their_text_lay(parts, expected_bytes):
    buffer = RowBuffer(TYPES, expected_bytes)
    for table, gap in parts:
        buffer.add(held(table, gap))
    rows = buffer.rows
    found = [
        tuple(
            None if not here else text_at(rows.text, cell) if type_ == "string" else cell
            for type_, cell, here in zip(TYPES, cells, present, strict=True)
        )
        for cells, present in zip(rows.values.tolist(), rows.present.tolist(), strict=True)
    ]
    assert found == [row for table, _ in parts for row in table]
    assert buffer.size == size_in_buffer(rows)
