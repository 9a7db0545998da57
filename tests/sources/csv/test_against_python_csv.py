"""Wherever the cuts fall, the rows are the ones that Python's `csv` reads."""

import csv
import io
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.format.sources import Dialect
from shardmill.rows.rows import text_at
from shardmill.sources.csv.scanner import FAULT, WIDTH, Scanner, Syntax
from tests.support.datasets import convert, in_order

PIECES = ["a", "é", " ", ",", '"', '""', "\n", "\r\n", "\r", "1,2\n", '",', '\n"', "long " * 12, "w" * 61]
AS_TEXT = {"csv": {"trim": False, "header": True}, "columns": {"*": {"type": "string"}}}
CELLS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@st.composite
def files(draw):
    width, lines = draw(st.integers(2, 4)), []
    for row in draw(st.lists(st.lists(CELLS, min_size=width, max_size=width), min_size=1, max_size=8)):
        cells = []
        for cell in row:
            can_stand_bare = not cell.startswith('"') and set(cell).isdisjoint(",\r\n")
            cells.append(
                cell if can_stand_bare and draw(st.booleans()) else '"' + cell.replace('"', '""') + '"'
            )
        lines.append(",".join(cells) + draw(st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\r\n\r\n"])))
    text = ",".join(f"c{i}" for i in range(width)) + "\n" + "".join(lines)
    return text.rstrip("\r\n") if draw(st.booleans()) else text


def read_by_python(text):
    return [[cell or None for cell in row] for row in csv.reader(io.StringIO(text, newline="")) if row][1:]


@settings(max_examples=150)
@given(files(), st.sampled_from([1, 2, 3, 7, 16, 64]), st.sampled_from([100, 10**6]))
def test_any_range_size_gives_the_rows_that_python_reads(text, range_size, shard_size):
    with tempfile.TemporaryDirectory() as folder:
        dataset = in_order(
            folder,
            text,
            range_size=range_size,
            **AS_TEXT,
            output={"shard_size": shard_size},
            statistics=False,
        )
        assert [list(row.values()) for row in dataset.rows()] == read_by_python(text)


@settings(max_examples=40)
@given(files(), st.sampled_from([1, 5, 32]))
def test_interleaved_units_hold_the_same_rows(text, range_size):
    with tempfile.TemporaryDirectory() as folder:
        options = {**AS_TEXT, "output": {"shard_size": 150}}
        rows = [list(row.values()) for row in convert(folder, text, range_size=range_size, **options).rows()]
        assert sorted(rows, key=repr) == sorted(read_by_python(text), key=repr)


@settings(max_examples=600)
@given(st.lists(st.sampled_from([*'ab,,"\r\n ', "w" * 29]), max_size=60).map("".join))
def test_the_scanner_agrees_with_python_on_any_text_and_flags_what_strict_python_refuses(text):
    block = Scanner(text.encode(), Syntax.of(Dialect(trim=False, pad_short_rows=True), 64), final=True).next()
    try:
        expected = [row for row in csv.reader(io.StringIO(text, newline=""), strict=True) if row]
    except csv.Error:
        assert block.records[:, FAULT].any()
        return
    assert not block.records[:, FAULT].any()
    widths = block.records[:, WIDTH]
    found = [
        [text_at(block.text, cell).decode() for cell in row[:n]]
        for row, n in zip(block.cells, widths, strict=True)
    ]
    assert found == expected


@pytest.mark.parametrize("range_size", [1000, 50_000])
def test_a_record_much_longer_than_a_range_and_its_lookahead(tmp_path, range_size):
    long = 'x,"y"\n' * 50_000
    text = 'id,v\n1,a\n2,"' + long.replace('"', '""') + '"\n3,' + "z" * 100_000 + "\n4,b"
    assert in_order(tmp_path, text, range_size=range_size).column("v") == ["a", long, "z" * 100_000, "b"]
