"""Vectors of integers, `block_rows`, ranges of names and positions, separators, and labels with `other`."""

import numpy as np
import pytest
import tensorflow as tf

import shardmill
from shardmill.errors import DataError, SpecError
from tests.support.datasets import Converted, convert, in_order

LEAST, MOST = -(2**63), 2**63 - 1
INTEGERS = f"a,b,c,d,n\n{LEAST},{MOST},{-(2**31)},{2**31 - 1},1\n,5,0,,2\n0,,7,7.0,3\n"
VECTORS = {"big": {"columns": ["b", "a"], "type": "int64"}, "small": {"columns": "[cd]", "type": "int32"}}


@pytest.mark.parametrize("reader", ["batches", "tf_dataset"])
@pytest.mark.parametrize(
    "output", [{"layout": "rows"}, {"layout": "blocks"}, {"layout": "blocks", "block_rows": 2}]
)
def test_vectors_of_integers_keep_every_value_and_every_gap(tmp_path, output, reader):
    dataset = in_order(tmp_path, INTEGERS, vectors=VECTORS, output=output)
    assert (dataset.column("a"), dataset.column("d")) == ([LEAST, None, 0], [2**31 - 1, None, 7])

    def read(**options):
        batches = getattr(shardmill.load(dataset.uri), reader)(shuffle=False, label="n", **options)
        return {name: np.asarray(values) for name, values in next(iter(batches))[0].items()}

    plain = read(impute="zero")
    marked = read(masks=True, defaults={"big": -1}, columns=["big", "small", "a"])
    assert (plain["big"].dtype, plain["small"].dtype) == (np.int64, np.int32)
    assert plain["big"].tolist() == [[MOST, LEAST], [5, 0], [0, 0]]
    assert plain["small"].tolist() == [[-(2**31), 2**31 - 1], [0, 0], [7, 7]]
    assert (marked["big"].tolist(), marked["a"].tolist()) == (
        [[MOST, LEAST], [5, -1], [-1, 0]],
        [LEAST, -1, 0],
    )
    assert marked["small_present"].tolist() == [[True, True], [True, False], [True, True]]


def test_tensorflow_alone_reads_a_vector_of_integers(tmp_path):
    dataset = in_order(tmp_path, INTEGERS, vectors=VECTORS, output={"layout": "rows"})
    records = tf.data.TFRecordDataset(f"{dataset.uri}/{dataset.manifest.shards[0].path}").batch(3)
    pair = tf.io.FixedLenFeature([2], tf.int64, [0, 0])
    parsed = tf.io.parse_example(next(iter(records)), {"big": pair, "missing/big": pair})
    assert parsed["big"].numpy().tolist() == [[MOST, LEAST], [5, 0], [0, 0]]
    assert parsed["missing/big"].numpy().tolist() == [[0, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize("layout", ["rows", "blocks", "csv"])
def test_a_number_that_int32_cannot_hold_is_a_bad_row(tmp_path, layout):
    text, columns = f"n,k\n{2**31},a\n1.5,b\n-7,c\n,d\n", {"n": {"type": "int32"}}
    dataset = in_order(tmp_path, text, columns=columns, bad_rows={"max": 2}, output={"layout": layout})
    assert dataset.column("n") == [-7, None]
    assert all("is not an int32" in reject.reason for reject in dataset.rejects())
    features, _ = next(iter(shardmill.load(dataset.uri).tf_dataset(shuffle=False, label="k", impute="zero")))
    assert (features["n"].dtype, features["n"].numpy().tolist()) == (tf.int32, [-7, 0])


def test_block_rows_holds_through_compaction_and_needs_a_rebuild_to_change(tmp_path):
    output = {"layout": "blocks", "block_rows": 1000}
    texts = ["n,k\n" + "".join(f"{n},a\n" for n in range(start, start + 700)) for start in (0, 700, 1400)]
    uri = in_order(tmp_path, texts, output=output).uri
    shardmill.compact(uri)
    dataset = Converted.at(uri)
    records = tf.data.TFRecordDataset(f"{uri}/{dataset.manifest.shards[0].path}")
    sizes = [
        tf.train.Example.FromString(one.numpy()).features.feature["packed_rows"].int64_list.value[0]
        for one in records
    ]
    assert sizes == [1000, 1000, 100]
    second_half = shardmill.load(uri).tf_dataset(batch_size=2000, label="n", shuffle=False, shard=(1, 2))
    assert next(iter(second_half))[1].numpy().tolist() == list(range(1050, 2100))
    with pytest.raises(SpecError, match=r"output\.block_rows changed"):
        in_order(tmp_path, texts[0], output={"layout": "blocks", "block_rows": 256})
    with pytest.raises(SpecError, match="block_rows needs layout: blocks"):
        convert(tmp_path, texts[0], output={"layout": "rows", "block_rows": 5})


def test_ranges_of_names(tmp_path):
    settings = {
        "csv": {"names": ["y", "I{1..3}", "f{09..11}"]},
        "columns": {"I{2..3}": {"scale": 2}},
        "drop": "f{09..10}",
        "vectors": {"v": "I{3..1}"},
    }
    dataset = in_order(tmp_path, "0,1,2,3,4,5,6\n", **settings)
    assert dataset.rows() == [{"y": 0, "I1": 1, "I2": 4, "I3": 6, "f11": 6}]
    assert dataset.manifest.vectors == {"v": ("I3", "I2", "I1")}
    with pytest.raises(SpecError, match='select names "a3"'):
        convert(tmp_path / "other", "a1,a2\n1,2\n", select="a{1..3}")


@pytest.mark.parametrize(("select", "kept"), [(["2..3"], "bc"), (["2-3", 5], "bce"), (["-2..-1"], "de")])
def test_ranges_of_positions(tmp_path, select, kept):
    assert "".join(convert(tmp_path, "a,b,c,d,e\n1,2,3,4,5\n", select=select).types) == kept


def test_a_range_past_the_last_column_is_refused_and_a_name_beats_a_range(tmp_path):
    with pytest.raises(SpecError, match=r'select names "2\.\.4"'):
        convert(tmp_path, "a,b,c\n1,2,3\n", select=["2..4"])
    dataset = convert(tmp_path, "1,2,3\n", csv={"names": ["1-2", "a{1..2}", "c"]}, select=["1-2", "a{1..2}"])
    assert list(dataset.types) == ["1-2", "a{1..2}"]


def test_a_separator_makes_lists(tmp_path):
    columns = {
        "g": {"separator": "|"},
        "n": {"separator": "::", "type": "list<int64>"},
        "w": {"separator": " "},
    }
    text = 'g,n,w\n"Drama | Sci-Fi, old",1::-2,a  b\n,,\n[x],7,é\na||b,1,a\na,1::x,a\n'
    dataset = in_order(tmp_path, text, columns=columns, bad_rows={"max": 2})
    assert [list(row.values()) for row in dataset.rows()] == [
        [["Drama", "Sci-Fi, old"], [1, -2], ["a", "b"]],
        [None, None, None],
        [["[x]"], [7], ["é"]],
    ]


def test_labels_can_keep_the_other_cells(tmp_path):
    columns = {
        "age": {"labels": {"90+": 90, "NA": -1}, "other": "keep"},
        "rain": {"labels": {"trace": 0.05}, "other": "keep", "scale": 10},
    }
    text = "age;rain\n31;1,5\n90+;trace\nNA;\n;2\n"
    dataset = in_order(tmp_path, text, columns=columns, csv={"decimal": ","})
    assert dataset.types == {"age": "int64", "rain": "float32"}
    assert (dataset.column("age"), dataset.column("rain")) == ([31, 90, -1, None], [15, 0.5, None, 20])
    with pytest.raises(DataError, match='"old" does not fit the published type'):
        in_order(tmp_path, "age;rain\nold;1\n", columns=columns, csv={"decimal": ",", "header": True})


def test_labels_can_have_a_fallback(tmp_path):
    columns = {"code": {"labels": {"FR": 1}, "other": 0}, "name": {"labels": {"1": "card"}, "other": "rest"}}
    dataset = in_order(tmp_path, "code,name\nFR,1\nNO,2\n,NA\n", columns=columns)
    assert (dataset.column("code"), dataset.column("name")) == ([1, 0, None], ["card", "rest", None])
    columns["code"]["labels"]["NO"] = 2
    with pytest.raises(SpecError, match=r"columns\.code\.labels changed"):
        in_order(tmp_path, "code,name\nNO,1\n", columns=columns)
    with pytest.raises(SpecError, match="other must be one too"):
        convert(tmp_path, "a\n1\n", columns={"a": {"labels": {"1": 1}, "other": "x"}})
