"""The table of layouts agrees with what a spec may name, and with the shards' bytes."""

import gzip
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest

from shardmill.errors import FormatError
from shardmill.format.recipe import Field, Recipe
from shardmill.rows.types import element_of
from shardmill.shards.compression import gunzipped
from shardmill.shards.layouts import LAYOUTS, SHARD_SUFFIXES, codec_for
from shardmill.shards.shard_format import ShardFormat
from shardmill.spec.columns import Column
from shardmill.spec.spec import Layout, Output
from tests.read.stored import ID, as_rows


def test_the_tables_have_what_a_spec_may_name():
    assert tuple(LAYOUTS) == get_args(Layout)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_codec_is_of_its_layout(name):
    assert codec_for(name, [ID], {}).layout is LAYOUTS[name]


def test_a_recipe_gives_the_format_that_its_output_names():
    output = Output(layout="csv", compression="gzip")
    format_ = ShardFormat.of(Recipe(fields=(Field(column=ID),), output=output, record_limit=100))
    rows = as_rows([ID], [{"id": 7}])

    shard, files = format_.write(
        rows, np.arange(1), format_.codec.sizes(rows), name="n", split="s", sources={}
    )

    assert shard.path.endswith(".csv.gz")
    assert gzip.decompress(files[shard.path]) == b'"id"\n"7"\n'


def test_the_released_suffixes_stay_known():
    assert {".tfrecord", ".tfrecord.gz", ".csv", ".csv.gz"} <= SHARD_SUFFIXES


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(("element", "least"), [("int64", 0), ("float32", 0), ("float64", 0), ("string", "")])
def test_no_element_takes_fewer_bytes_than_its_layout_states(name, element, least):
    columns, count = [Column(name="x", type=f"list<{element}>")], 1000
    rows, codec = as_rows(columns, [{"x": [least] * count}]), codec_for(name, columns, {})

    shard = codec.encode(rows, np.arange(1), codec.sizes(rows))

    assert len(shard) // count >= LAYOUTS[name].least_element_bytes(element_of(element))


def test_gzip_unpacks_however_it_is_cut():
    plain = b"0123456789" * 1000
    packed = gzip.compress(plain)

    assert b"".join(gunzipped(packed[at : at + 7] for at in range(0, len(packed), 7))) == plain


def test_what_is_not_gzip_is_reported_as_damage():
    with pytest.raises(FormatError):
        list(gunzipped([b"this is not a gzip file"]))


def test_the_tables_load_no_numba():
    script = "import sys, shardmill.shards.layouts; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
