"""Layers built from statistics do what `adapt()` on the train split would make them do."""

import keras
import numpy as np
import pytest

import shardmill
from shardmill.errors import UsageError
from tests.stats.uploads import Uploads

pytestmark = pytest.mark.xdist_group("layers")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rng, rows, uploads = np.random.default_rng(0), 30_000, Uploads(tmp_path_factory.mktemp("layers"))
    train = rng.random(rows) < 0.8
    table = {
        "part": np.where(train, "a", "b"),
        "x": rng.normal(np.where(train, 5, 50), 2).round(3),
        "f1": rng.normal(size=rows).round(3),
        "f2": rng.integers(0, 99, rows),
        "city": np.where(train, rng.choice(["Oslo", "Zürich", "Lima"], rows, p=[0.2, 0.7, 0.1]), "Pune"),
        "token": rng.choice(["[UNK]", "a", "b"], rows, p=[0.5, 0.3, 0.2]),
        "user": np.char.add("u", np.where(rng.random(rows) < 0.1, 0, np.arange(rows)).astype(str)),
        "id": np.char.add("i", np.arange(rows).astype(str)),
        "empty": np.ma.masked_all(rows),
    }
    uploads.convert(
        {"a": table}, splits={"train": ["a"], "eval": ["b"]}, split_by="part", vectors={"f": ["f?"]}
    )
    return shardmill.load(uploads.uri)


@pytest.fixture(scope="module")
def train(data):
    return next(iter(data.batches("train", batch_size=data.splits["train"])))


@pytest.mark.parametrize("columns", ["x", "f", ["x", "f"]])
def test_normalization(data, train, columns):
    values = (
        train[columns] if isinstance(columns, str) else np.column_stack([train[name] for name in columns])
    )
    adapted = keras.layers.Normalization(axis=None if columns == "x" else -1)
    adapted.adapt(values)
    np.testing.assert_allclose(
        np.ravel(data.normalization(columns)(values)), np.ravel(adapted(values)), atol=1e-3
    )


@pytest.mark.filterwarnings("error:The vocabulary")
def test_string_lookup(data, train):
    adapted = keras.layers.StringLookup()
    adapted.adapt(train["city"])
    layer = data.string_lookup("city")
    assert layer.get_vocabulary() == adapted.get_vocabulary() == ["[UNK]", "Zürich", "Oslo", "Lima"]
    assert layer(["Oslo", "Pune"]).numpy().tolist() == [2, 0]
    assert data.string_lookup("city", split="eval").get_vocabulary() == ["[UNK]", "Pune"]
    assert data.string_lookup("token", mask_token="").get_vocabulary() == ["", "[UNK]", "a", "b"]


def test_a_vocabulary_that_is_cut_short_says_so(data):
    with pytest.warns(
        UserWarning, match=r'"city" is cut short: it has 2 of 3 values, which cover at least (89|90)'
    ):
        assert data.string_lookup("city", max_tokens=3).get_vocabulary() == ["[UNK]", "Zürich", "Oslo"]
    with pytest.warns(UserWarning, match=r"it has 1 of about 2\d,\d\d\d values"):
        assert data.string_lookup("user").get_vocabulary() == ["[UNK]", "u0"]


@pytest.mark.parametrize(
    ("layer", "column", "text"),
    [
        ("normalization", "city", "Normalization needs numbers"),
        ("normalization", "empty", "has no values"),
        ("string_lookup", "x", "StringLookup needs text"),
        ("string_lookup", "citi", "Did you mean city"),
        ("string_lookup", "id", "common enough"),
    ],
)
def test_a_layer_that_cannot_be_built_says_why(data, layer, column, text):
    with pytest.raises(UsageError, match=text):
        getattr(data, layer)(column)
