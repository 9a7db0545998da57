"""Other programs load an export, and find the rows that were stored."""

import csv
import json
import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill.read.exporting import writer
from shardmill.read.exporting.csv_files import SpreadsheetFile
from shardmill.spec.columns import Column
from shardmill.storage import store_for
from tests.read.stored import STORAGES, Stored, awkward
from tests.support.commands import command
from tests.support.datasets import convert, in_order, upload
from tests.support.docs import snippets


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr("shardmill.read.tables.BATCH_BYTES", 1)
    monkeypatch.setattr(writer, "RUN_BYTES", 1)
    monkeypatch.setattr(writer, "FILE_BYTES", 1)


def csv_records(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, strict=True))


@pytest.mark.usefixtures("small_files")
@pytest.mark.parametrize("layout", STORAGES)
def test_parquet_holds_every_type(place, layout):
    _, rows = awkward(place, layout, "gzip")

    result = shardmill.export(place, f"{place}-out")

    assert (result.splits, len(result.files["train"])) == ({"train": 60, "eval": 20}, 2)
    for split, wanted in (("train", rows[:60]), ("eval", rows[60:])):
        store = store_for(place)
        uris = [entry.uri for entry in store.list(f"{place}-out/{split}/")]
        assert uris == result.files[split]
        assert [
            row for uri in uris for row in pq.read_table(pa.BufferReader(store.read(uri))).to_pylist()
        ] == wanted


@pytest.mark.usefixtures("small_files")
def test_csv_holds_every_type(tmp_path):
    data, rows = awkward(tmp_path / "d", "blocks")
    parsers = {
        "float32": np.float32,
        "bool": {"true": True, "false": False}.get,
        "timestamp": datetime.fromisoformat,
        "string": str,
        "list<float32>": lambda text: np.array(json.loads(text), np.float32).tolist(),
        "float64": float,
    }

    result, found = shardmill.export(data.uri, tmp_path / "out", "csv"), []

    for path in (*result.files["train"], *result.files["eval"]):
        names, *records = csv_records(path)
        found += [
            {
                name: parsers.get(name, json.loads)(cell) if cell else None
                for name, cell in zip(names, record, strict=True)
            }
            for record in records
        ]
    assert found == rows


@pytest.mark.parametrize("layout", STORAGES)
def test_tensorflow_alone_reads_tfrecord_whatever_the_layout(tmp_path, layout):
    import tensorflow as tf

    data, rows = awkward(tmp_path / "d", layout, "gzip")
    features = {name: tf.io.RaggedFeature(tf.int64) for name in ("id", "int64", "list<int64>")}
    features |= {"string": tf.io.RaggedFeature(tf.string), "float32": tf.io.RaggedFeature(tf.float32)}

    shardmill.export(data.uri, tmp_path / "out", "tfrecord")

    records = tf.data.TFRecordDataset(tf.io.gfile.glob(f"{tmp_path}/out/train/*"))
    (batch,) = records.batch(100)
    found = {name: values.to_list() for name, values in tf.io.parse_example(batch, features).items()}
    for name in ("id", "int64", "float32"):
        assert found[name] == [[] if row[name] is None else [row[name]] for row in rows[:60]]
    assert found["string"] == [[row["string"].encode()] if row["string"] else [] for row in rows[:60]]
    assert found["list<int64>"] == [row["list<int64>"] or [] for row in rows[:60]]


def test_tfrecord_keeps_a_vector_that_has_all_its_columns(tmp_path):
    import tensorflow as tf

    uri = in_order(tmp_path, "x,y,n\n1.5,2.5,3\n", vectors={"v": ["x", "y"]}, output={"layout": "blocks"}).uri

    def exported(folder, columns):
        (record,) = tf.data.TFRecordDataset(
            shardmill.export(uri, tmp_path / folder, "tfrecord", columns=columns).files["train"]
        )
        features = tf.train.Example.FromString(record.numpy()).features.feature
        return {name: [*one.float_list.value, *one.int64_list.value] for name, one in features.items()}

    assert exported("all", None) == exported("turned", ["n", "y", "x"]) == {"v": [1.5, 2.5], "n": [3]}
    assert exported("part", ["y"]) == {"y": [2.5]}


@pytest.mark.usefixtures("small_files")
def test_pandas_duckdb_and_hugging_face_load_the_folders(tmp_path):
    rows = [
        {"n": n, "x": None if n % 5 == 4 else n // 20 * 0.5, "note": f'é, "{n}"\nmore'} for n in range(40)
    ]
    columns = [
        Column(name="n", type="int64"),
        Column(name="x", type="float32"),
        Column(name="note", type="string"),
    ]
    stored = Stored(tmp_path / "d", columns).add(rows[:20]).add(rows[20:30]).add(rows[30:], split="eval")
    program = """
import datasets, json, sys
for folder in sys.argv[1:]:
    print(json.dumps({name: split.to_list() for name, split in datasets.load_dataset(folder).items()}))
"""
    uri = stored.publish().uri
    for name in ("parquet", "csv"):
        command("export", uri, "--to", tmp_path / f"as-{name}", "--format", name)
        glob = str(tmp_path / f"as-{name}/train/*.{name}")
        assert (
            duckdb.sql(f"FROM read_{name}(?) ORDER BY n", params=[glob]).to_arrow_table().to_pylist()
            == rows[:30]
        )
    frames = (
        pd.read_parquet(tmp_path / "as-parquet/train"),
        pd.concat(map(pd.read_csv, sorted(tmp_path.glob("as-csv/train/*"))), ignore_index=True),
    )
    offline = {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "as-parquet", tmp_path / "as-csv"],
        env=os.environ | offline | {"USE_TF": "0", "USE_TORCH": "0", "USE_JAX": "0"},
        capture_output=True,
        text=True,
    )

    for frame in frames:
        pd.testing.assert_frame_equal(frame, pd.DataFrame(rows[:30]), check_dtype=False)
    assert len(pd.read_parquet(tmp_path / "as-parquet")) == 40
    assert done.returncode == 0, done.stderr
    assert list(map(json.loads, done.stdout.splitlines())) == [{"train": rows[:30], "test": rows[30:]}] * 2


def test_a_lone_missing_cell_is_still_a_row_and_an_empty_split_has_its_header(tmp_path):
    uri = Stored(tmp_path / "d").add([{"id": None}, {"id": 1}, {"id": None}]).publish().uri

    files = shardmill.export(uri, tmp_path / "out", "csv").files

    assert pd.read_csv(*files["train"])["id"].isna().tolist() == [True, False, True]
    assert csv_records(*files["eval"]) == [["id"]]
    for format_ in ("parquet", "tfrecord"):
        assert shardmill.export(uri, tmp_path / format_, format_).splits == {"train": 3, "eval": 0}


def test_only_the_spreadsheet_safe_form_changes_cells(tmp_path, monkeypatch):
    changed = ["=1+1", "+1", "-x", "@A1", "\t=1", "\r=1", " \xa0=1", "\uff1d1", "'a", "007", "3-4", "1e5"]
    kept = ["a=1", 'x",=1', "1st", "é"]
    columns = [Column(name="=name", type="string"), Column(name="n", type="int64")]
    records = [{"=name": text, "n": -5} for text in changed + kept] + [{"n": 2**53 + 1}]
    uri = Stored(tmp_path / "d", columns).add(records).publish().uri
    monkeypatch.setattr(SpreadsheetFile, "most_rows", 12)

    command("export", uri, "--to", tmp_path / "plain", "--format", "csv")
    command("export", uri, "--to", tmp_path / "safe", "--format", "csv", "--spreadsheet-safe")

    (plain,), (first, second) = (
        map(csv_records, sorted(tmp_path.glob(f"{name}/train/*"))) for name in ("plain", "safe")
    )
    assert plain == [["=name", "n"], *([text, "-5"] for text in changed + kept), ["", str(2**53 + 1)]]
    assert first[0] == second[0] == ['\ufeff"\'=name"', "n"]
    assert first[1:] == [[f"'{text}", "-5"] for text in changed]
    assert second[1:] == [*([text, "-5"] for text in kept), ["", f"'{2**53 + 1}"]]


def test_the_page_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in (1, 2, 3):
        text = "id,fare,city\n" + "".join(f"{day * 100 + n},{day}.0,Oslo\n" for n in range(50))
        source = upload(tmp_path, text, f"{day}.csv")
        splits = {"splits": {"train": 0.8, "eval": 0.2}, "split_by": "id"}
        dataset = convert(tmp_path, source, destination=tmp_path / "datasets/trips", **splits)
    names, train = {}, dataset.column("fare", "train")

    for code in snippets("reference/export.md"):
        exec(code, names)

    assert names["by_city"] == [("Oslo", 2.0)]
    assert names["total"].item() == sum(train)
    assert names["fare"].mean == pytest.approx(np.mean([fare for fare in train if fare < 3]))
    assert {fare for _, fares in names["evaluation"] for fare in fares} == {3.0}
    assert len(names["frame"]) == sum(len(batch["fare"]) for batch in names["batches"]) == len(train)
