"""`hash` gives the ids of Keras's `Hashing`."""

import csv
import io
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

import shardmill
from shardmill.errors import DataError, SpecError
from tests.support.datasets import in_order


def hashing(texts, size):
    return keras.layers.Hashing(size, mask_value="")(tf.constant(texts, tf.string)).numpy().tolist()


def as_csv(texts):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([["n", "v"], *enumerate(texts)])
    return text.getvalue()


@pytest.mark.parametrize("size", [2, 1000, 2**31, 2**63 - 1])
def test_text_of_every_length(tmp_path, size):
    rng = random.Random(size)
    texts = ["".join(rng.choices("abcXYZ_-", k=length)) for length in [*range(400), 4096, 70_001]]
    texts += ["".join(rng.choices('é中🙂a," ', k=length)) + "x" for length in range(100)] + ["NA", "007", "7"]
    dataset = in_order(tmp_path, as_csv(texts), columns={"v": {"hash": size}})
    assert dataset.column("v") == hashing(texts, size)


def test_declared_integers_are_hashed_as_their_digits(tmp_path):
    cells = ["7", "7.0", "+7", "007", "", "NA", "0", "-12", str(-(2**63)), str(2**63 - 1)]
    digits = ["7", "7", "7", "7", "", "", "0", "-12", str(-(2**63)), str(2**63 - 1)]
    dataset = in_order(tmp_path, as_csv(cells), columns={"v": {"hash": 10**9, "type": "int64"}})
    assert dataset.column("v") == hashing(digits, 10**9)


@pytest.mark.parametrize("cell", ["7.0", "-120.000"])
def test_an_undeclared_whole_number_with_a_point_stops_the_build(tmp_path, cell):
    text = as_csv([*map(str, range(30_000)), cell])
    with pytest.raises(DataError, match=rf'line 30002.*"{cell}".*columns.v.type: int64'):
        in_order(tmp_path, text, columns={"v": {"hash": 100}})
    kept = in_order(tmp_path, as_csv([cell]), columns={"v": {"hash": 100, "type": "string"}})
    assert kept.column("v") == hashing([cell], 100)


def test_text_that_only_resembles_such_a_number_is_hashed(tmp_path):
    texts = ["7.5", "100", "v1.0", "1.2.0", ".0", "-.0", "7.", "1e00", "7.01"]
    assert in_order(tmp_path, as_csv(texts), columns={"v": {"hash": 99}}).column("v") == hashing(texts, 99)


def test_lists_results_and_labels_can_be_hashed(tmp_path):
    columns = {
        "g": {"separator": "|", "hash": 50},
        "both": {"hash": 60},
        "c": {"labels": {"1": "card"}, "other": "cash", "hash": 70},
    }
    text = "g,c\nDrama|Romance,1\n,2\n"
    rows = in_order(tmp_path, text, columns=columns, derive={"both": "c || '_' || g[1]"}).rows()
    assert [row["g"] for row in rows] == [hashing(["Drama", "Romance"], 50), None]
    assert [row["both"] for row in rows] == hashing(["card_Drama", ""], 60)
    assert [row["c"] for row in rows] == hashing(["card", "cash"], 70)


def test_a_vector_of_ids_is_int32_and_a_missing_id_counts_as_missing(tmp_path):
    settings = {"columns": {"[ab]": {"hash": 1000}}, "vectors": {"ids": ["a", "b"]}}
    data = shardmill.load(in_order(tmp_path, "a,b,n\nx,y,1\n,z,2\n", **settings).uri)
    batch, _ = next(data.batches(shuffle=False, label="n"))
    assert batch["ids"].dtype == np.int32
    assert batch["ids"].ravel().tolist() == hashing(["x", "y", "", "z"], 1000)
    assert (data.id_counts, data.statistics["a"].missing) == ({"a": 1000, "b": 1000}, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"a": {"hash": 1}}}, "columns.a.hash"),
        ({"columns": {"a": {"hash": 9, "vocabulary": {}}}}, "either hash or vocabulary"),
        ({"columns": {"a": {"hash": 9, "type": "float32"}}}, "ids are made of text or integers"),
        ({"columns": {"a": {"hash": 9, "scale": 2}}}, "declare type: int64"),
        ({"columns": {"a": {"hash": 9, "expr": "value = 'x'"}}}, "ids are made of text or integers"),
        ({"columns": {"a": {"hash": 2**31 + 1}}, "vectors": {"v": ["a"]}}, "type: int64"),
        ({"columns": {"a": {"hash": 2**25}}, "vectors": {"v": ["a", "b"]}}, "float32 can tell apart"),
        ({"columns": {"a": {"hash": 9}}, "gates": [{"column": "a", "allowed": [1]}]}, "holds ids"),
    ],
)
def test_what_cannot_be_hashed_is_refused(tmp_path, settings, message):
    with pytest.raises(SpecError, match=message):
        in_order(tmp_path, "a,b\n1,2\n", **settings)
