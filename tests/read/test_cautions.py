"""A reader warns of calls that work, but probably do not give what was meant."""

import math
import warnings

import numpy as np
import pytest

import shardmill
from shardmill.catalog.folder import Folder
from shardmill.maintenance.compact import compact
from tests.read.stored import LAYOUTS
from tests.support.datasets import convert, in_order, upload

TRIPS = "part,x,y\nt,1,0\nt,2,0\nt,3,1\ne,4,1\ne,5,0\n"
SPLITS = {"splits": {"train": ["t"], "eval": ["e"], "test": ["none"]}, "split_by": ["part"]}


def said(reader, *arguments, **options):
    """The warnings from making a reader, one to a line."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        reader(*arguments, **options)
    ours = [one for one in caught if issubclass(one.category, UserWarning)]
    assert all(one.filename == __file__ for one in ours)
    return "\n".join(str(one.message) for one in ours)


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trips")
    return shardmill.load(convert(folder, TRIPS, **SPLITS).uri)


def test_a_pattern_that_matches_nothing_is_named(trips):
    assert "matches 'typo*' in sources=" in said(trips.batches, sources=["*.csv", "typo*"])
    assert said(trips.batches, sources=["*.csv", "0000.csv"]) == ""


def test_a_reader_with_no_batches_says_why(trips):
    assert "the split 'test' of version 1 has no rows" in said(trips.batches, "test", label="y")
    assert "equal_steps leaves out all 3" in said(trips.batches, shard=(0, 4), equal_steps=True)
    assert "drop_remainder leaves out all 3" in said(trips.batches, drop_remainder=True)


def predicting(tmp_path, **options):
    return said(shardmill.load(tmp_path / "dataset").batches, shuffle=False, **options)


def test_predicting_on_shuffled_rows_warns_until_a_rebuild(tmp_path):
    convert(tmp_path, upload(tmp_path, "x,y\n1,2\n3,4\n", "old.csv"), output={"shuffle": True})
    assert "These rows were shuffled" in predicting(tmp_path)
    assert predicting(tmp_path, label="y") == ""

    in_order(tmp_path, upload(tmp_path, "x,y\n5,6\n", "new.csv"))
    assert all(remedy in predicting(tmp_path) for remedy in ("output.shuffle: false", "rebuild", "id column"))
    assert predicting(tmp_path, sources="new.csv") == ""

    in_order(tmp_path, [], request={"rebuild": True})
    assert predicting(tmp_path) == ""


def test_rows_stored_in_order_stay_so_until_a_compaction_shuffles_them(tmp_path):
    in_order(tmp_path, upload(tmp_path, "x\n1\n2\n", "old.csv"))
    convert(tmp_path, "x\n3\n4\n", output={"shuffle": True})
    assert predicting(tmp_path, sources="old.csv") == ""

    compact(Folder(tmp_path / "dataset"))
    assert "were shuffled" in predicting(tmp_path, sources="old.csv")


def test_an_upload_whose_manifest_is_gone_may_have_been_shuffled(tmp_path):
    convert(tmp_path, "x\n1\n2\n")
    in_order(tmp_path, "x\n3\n")
    (tmp_path / "dataset/versions/000001.json").write_text('{"expired": true}')

    assert "may have been shuffled" in predicting(tmp_path)


def test_a_compaction_wakes_nobody(tmp_path):
    convert(tmp_path, ["x\n1\n", "x\n2\n"])
    assert compact(Folder(tmp_path / "dataset")).version == 2

    with pytest.raises(TimeoutError):
        shardmill.wait_for_version(tmp_path / "dataset", after=1, timeout=0)
    convert(tmp_path, "x\n3\n")
    assert shardmill.wait_for_version(tmp_path / "dataset", after=1, timeout=0).rows == 3


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_default_that_is_not_finite_stays_a_number(tmp_path, read, layout):
    defaults = {"a": math.nan, "b": -math.inf, "c": math.inf, "t": "NaN"}
    columns = {name: {"default": value} for name, value in defaults.items()}
    columns["c"]["type"] = "list<float64>"
    for text in ("a,b,c,t\n0.5,0.5,[1],x\n", "a,b,c,t\n,,,\n"):
        stored = in_order(tmp_path, text, columns=columns, output={"layout": layout})
    data = shardmill.load(stored.uri)

    (batch,) = read(data, shuffle=False, label=[])

    gaps = {name: values[1] for name, values in batch[0].items()}
    np.testing.assert_equal(gaps, {"a": math.nan, "b": -math.inf, "c": [math.inf], "t": b"NaN"})
    assert data.columns == shardmill.load(stored.uri, 1).columns


def test_values_that_keras_would_confuse_are_out_of_vocabulary(tmp_path):
    data = shardmill.load(convert(tmp_path, "n,t\n" + "1,x\n" * 9999 + "2,x\0\n3,y\0\n").uri)

    with pytest.warns(UserWarning, match="has 1 of 3 values.*ends in a NUL"):
        layer = data.string_lookup("t")

    assert layer(["x", "y"]).numpy().tolist() == [1, 0]
