"""The code in the pages on training and on the shard format runs, and gives the right rows."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from shardmill.rows.types import element_of
from shardmill.spec.columns import is_list
from tests.read.stored import awkward
from tests.support.datasets import convert, upload
from tests.support.docs import snippets

DESCRIBED = ["rows", "packed", "blocks", "csv"]


def run(*sources):
    names = {}
    for source in sources:
        exec(source, names)
    return names


@pytest.mark.usefixtures("torch")
def test_the_training_page(tmp_path, monkeypatch):
    text = "trip,fare,city,tip\n" + "".join(f"{n},{n % 20}.0,Oslo,{n % 20 / 4}\n" for n in range(1000))
    convert(
        tmp_path,
        upload(tmp_path, text, "2026-03-30.csv"),
        destination=tmp_path / "datasets/trips",
        label="tip",
        keys=["trip"],
    )
    monkeypatch.chdir(tmp_path)

    names = run(*snippets("reference/training.md"))

    assert len(names["recent"]) == 4
    assert len(list(names["rest"])) == 3 * 16 - 20
    assert [len(label) for _, label in names["resumed"]] == (([20] * 16 + [14]) * 3)[20:]
    assert len(list(names["from_grain"])) == len(list(names["from_torch"])) == 10
    assert len(list(names["distributed"])) == 2
    assert names["table"].slice(5, 1).to_pylist() == [{"trip": 5, "prediction": 1.25}]
    assert names["weight"] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("layout", DESCRIBED)
def test_tensorflow_alone_reads_each_layout(tmp_path, monkeypatch, layout):
    rows = [(n + 0.5 if n % 7 and n < 256 else "", f"a,{n}" if n < 200 else "", n, -n) for n in range(300)]
    text = "fare,city,x,y\n" + "".join(f'{fare},"{city}",{x},{y}\n' for fare, city, x, y in rows)
    settings = {
        "output": {} if layout == "packed" else {"layout": layout, "compression": "gzip", "shuffle": False},
        "vectors": {} if layout == "csv" else {"position": ["x", "y"]},
    }
    convert(tmp_path, text, destination=tmp_path / "datasets/trips", **settings)
    monkeypatch.chdir(tmp_path)
    start, *readers = snippets("internals/shard-format.md")

    batches = list(run(start, readers[DESCRIBED.index(layout)])["batches"].as_numpy_iterator())

    found = {name: np.concatenate([batch[name] for batch in batches]).tolist() for name in batches[0]}
    wanted = {
        "fare": [fare or 0 for fare, *_ in rows],
        "fare_present": [fare != "" for fare, *_ in rows],
        "city": [city.encode() for _, city, *_ in rows],
        "position": [[x, y] for *_, x, y in rows],
    }
    assert {"fare", "city"} <= found.keys()
    assert sorted(zip(*found.values(), strict=True)) == sorted(zip(*map(wanted.get, found), strict=True))


def test_the_function_that_unpacks_in_tensorflow_reads_every_type(tmp_path, monkeypatch):
    data, records = awkward(tmp_path / "datasets/trips", "packed")
    monkeypatch.chdir(tmp_path)
    start, _, packed, plain, _ = snippets("internals/shard-format.md")
    names = run(start, packed.partition("def parse_packed")[0])
    tf, found = names["tf"], {column.name: [] for column in data.columns}
    keys = {f"packed/{name}": tf.io.FixedLenFeature([], tf.string, bytes(24)) for name in found}

    for record in tf.data.TFRecordDataset(names["paths"]):
        block = tf.io.parse_single_example(
            record, keys | {"packed_rows": tf.io.FixedLenFeature([], tf.int64)}
        )
        for column in data.columns:
            dtype, listed = tf.as_dtype(element_of(column.type).dtype), is_list(column.type)
            values, present = names["unpack"](
                block[f"packed/{column.name}"], block["packed_rows"], dtype, listed
            )
            values = values.to_list() if listed else values.numpy().tolist()
            found[column.name] += [
                value if here else None for value, here in zip(values, present, strict=True)
            ]

    def stored(value):
        if isinstance(value, datetime):
            return (value - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
        return (
            list(map(stored, value))
            if isinstance(value, list)
            else value.encode()
            if isinstance(value, str)
            else value
        )

    assert found == {name: [stored(record[name]) for record in records[:60]] for name in found}
    names["manifest"]["vectors"]["position"] = ["x", "y"]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"rows.*is required"):
        exec(plain + "\nnext(iter(batches))", names)
