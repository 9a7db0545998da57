"""Shards of every layout read back as they were written, whole or in pieces."""

import csv
import gzip
import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.errors import FormatError
from shardmill.rows.arrow import to_arrow
from shardmill.shards.layouts import codec_for
from shardmill.shards.shard_format import ShardFormat
from shardmill.spec.columns import Column
from tests.read.stored import ID, LAYOUTS, TYPES, as_rows, made_up

COLUMNS = [Column(name=f'"{type_}",\n', type=type_) for type_ in TYPES]


def write(layout, columns, rows, order=None, compression="none"):
    form = ShardFormat(codec_for(layout, columns, {}), compression)
    order = np.arange(len(rows)) if order is None else order
    shard, files = form.write(rows, order, form.codec.sizes(rows), name="n", split="train", sources={})
    return form, shard, files[shard.path].tobytes()


def cells(parts):
    columns = ([to_arrow(rows, i).to_pylist() for i in range(len(rows.types))] for rows in parts)
    return [row for part in columns for row in zip(*part, strict=True)]


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=15)
@given(st.data())
def test_the_first_rows_of_any_columns_read_back_however_the_bytes_arrive(layout, data):
    count = data.draw(st.sampled_from([1, 2, 255, 256, 257, 600]))
    rows = as_rows(COLUMNS, made_up(COLUMNS, count, seed=data.draw(st.integers(0, 99))))
    order = np.random.default_rng(0).permutation(count)
    form, shard, stored = write(layout, COLUMNS, rows, order, data.draw(st.sampled_from(["none", "gzip"])))
    columns = data.draw(st.lists(st.integers(0, len(COLUMNS) - 1), min_size=1, unique=True))
    stop = data.draw(st.integers(1, count))
    step = data.draw(st.integers(len(stored) // 20, len(stored)))

    span = form.read(shard, [stored[i : i + step] for i in range(0, len(stored), step)], columns, stop)

    assert cells(span) == cells([rows.take(order[:stop]).select(columns)])
    assert cells(form.read(shard, [stored], range(len(COLUMNS)))) == cells([rows.take(order)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_large_shard_is_repeatable_and_near_its_estimated_size(layout):
    rows = as_rows(COLUMNS, made_up(COLUMNS, 1000)).take(np.arange(20_000) % 997)

    form, shard, data = write(layout, COLUMNS, rows, compression="gzip")

    assert write(layout, COLUMNS, rows, compression="gzip")[1:] == (shard, data)
    assert shard.plain_bytes == len(gzip.decompress(data)) > 2**21
    assert form.codec.sizes(rows).sum() == pytest.approx(shard.plain_bytes, rel=0.2)
    assert cells(form.read(shard, [data], [3, 9])) == cells([rows.select([3, 9])])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_five_thousand_columns(layout):
    columns = [Column(name=f"c{i}", type=TYPES[i % 4]) for i in range(5000)]
    rows = as_rows(columns, made_up(columns, 3))

    form, shard, data = write(layout, columns, rows)

    assert cells(form.read(shard, [data], range(5000))) == cells([rows])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_a_missing_cell_holds_is_never_written(layout):
    rows = as_rows(COLUMNS, made_up(COLUMNS, 50))
    clean = write(layout, COLUMNS, rows)[2]
    rows.values[~rows.present] = 2**40 + 5

    assert write(layout, COLUMNS, rows)[2] == clean


@pytest.mark.parametrize(("text", "multiline"), [('a,"b"', False), ("a\nb", True), ("a\rb", True)])
def test_a_csv_shard_is_ordinary_csv(text, multiline):
    columns = [ID, Column(name="text", type="string"), Column(name="tags", type="list<string>")]
    rows = as_rows(columns, [{"id": 1, "text": text, "tags": ["5%", "", "a,b"]}, {"tags": []}])

    _, shard, data = write("csv", columns, rows)

    records = list(csv.reader(io.StringIO(data.decode(), newline="")))
    assert records == [["id", "text", "tags"], ["1", text, "[5%25,%,a%2Cb]"], ["", "", "[]"]]
    assert (shard.rows, shard.multiline) == (2, multiline)


@pytest.mark.parametrize("layout", ["blocks", "csv"])
def test_a_shard_of_other_types_is_refused(layout):
    written = [Column(name="id", type="float32")]
    _, shard, data = write(layout, written, as_rows(written, [{"id": 0.5}]))

    with pytest.raises(FormatError, match=f"{shard.path} is damaged.*does not fit"):
        list(ShardFormat(codec_for(layout, [ID], {}), "none").read(shard, [data], [0]))


def test_writing_imports_neither_pandas_nor_tensorflow():
    script = f"""
import sys, numpy as np
from shardmill.spec.columns import Column
from shardmill.shards.layouts import codec_for
from shardmill.rows.rows import Rows

for layout in {LAYOUTS}:
    for types in ({TYPES}, ("int64",)):
        codec = codec_for(layout, [Column(name=type_, type=type_) for type_ in types], {{}})
        rows = Rows(types, np.zeros((1, len(types)), np.int64), np.ones((1, len(types)), bool))
        data = codec.encode(rows, np.arange(1), codec.sizes(rows))
        assert codec.count(data, codec.record_bounds(data)) == 1
print(sorted({{"pandas", "tensorflow"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
