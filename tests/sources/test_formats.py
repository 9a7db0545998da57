"""Every format goes through the same steps, and gives the same rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import shardmill
from shardmill.errors import DataError, FormatError
from shardmill.format.cuts import SourceTable
from shardmill.format.sources import Dialect, SourceFile
from shardmill.sources.formats import format_of
from tests.support.datasets import Converted, convert, in_order, upload
from tests.support.datasets import shardmill as command
from tests.support.formats import json_lines, parquet


def test_a_plan_from_a_release_with_another_source_format_is_refused_by_name():
    file = SourceFile(uri="/a.avro", generation="1", bytes=1)
    with pytest.raises(FormatError, match=r"a\.avro has the format avro"):
        format_of(SourceTable(file=file, format="avro", dialect=Dialect(), names=("a",)))


def table(first, count=300):
    rng = np.random.default_rng(first)

    def some(values, type_=None):
        return pa.array(values, type_, mask=rng.random(count) < 0.1)

    return pa.table(
        {
            "id": np.arange(first, first + count),
            "whole": some(rng.integers(-5, 5, count).astype(float)),
            "small": some(rng.normal(size=count).astype(np.float32)),
            "large": some(rng.normal(size=count) * 10.0 ** rng.integers(-20, 15, count)),
            "flag": some(rng.random(count) < 0.5),
            "at": some(rng.integers(0, 10**15, count), pa.timestamp("us")),
            "city": some(rng.choice(["Oslo", "a, b", "007", "NA", 'é "x"\n'], count)),
            "user": some(rng.integers(0, 20, count)),
            "kind": some(rng.choice(["cat", "dog"], count)),
            "embedding": some(rng.normal(size=(count, 2)).round(3).tolist(), pa.list_(pa.float32())),
        }
    )


def written(table, format_):
    """pandas and Python spell the values, each in its own way."""
    if format_ == "parquet":
        return parquet(table, row_group_size=70)
    rows = table.to_pylist()
    for row in rows:
        row["small"] = row["small"] and float(str(np.float32(row["small"])))
        row["embedding"] = row["embedding"] and [round(one, 3) for one in row["embedding"]]
    if format_ == "jsonl":
        return json_lines({key: value for key, value in row.items() if value is not None} for row in rows)
    return pd.DataFrame(rows, dtype=object).to_csv(index=False)


FORMATS = ("csv", "parquet", "jsonl")
TYPES = {"whole": "int64", "small": "float32", "large": "float64", "embedding": "list<float32>"}
DECLARED = {name: {"type": type_} for name, type_ in TYPES.items()}
SPLITS = {"train": 0.5, "eval": 0.5}


def by_split(dataset):
    return {
        split: sorted(dataset.rows(split), key=lambda row: row["id"])
        for split in dataset.manifest.splitting.splits
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"splits": SPLITS},
        {"splits": SPLITS, "split_by": ["at", "flag", "small", "city"], "drop": ["at", "small"]},
        {
            "splits": {"train": {"before": "1990-01-01"}, "eval": {"since": "1990-01-01"}},
            "split_by": "at",
            "bad_rows": {"max": 99},
        },
        {"downsample": {"where": "flag", "keep": 0.5}, "unique": ["id"], "drop": ["large"]},
        {
            "where": "small > 0.1 OR city = '007'",
            "derive": {"hour": 'hour("at")'},
            "unique": ["user", "kind"],
        },
        {
            "columns": {
                "user": {"hash": 1000},
                "city": {"vocabulary": True},
                "kind": {"labels": {"cat": 0, "dog": 1}},
                "whole": {"type": "int64", "scale": 2, "missing": ["-1", "-1.0"]},
            },
            "vectors": {"dense": ["small", "large"]},
            "output": {"layout": "blocks"},
        },
    ],
    ids=lambda settings: "+".join(settings),
)
def test_the_same_rows_give_the_same_values_and_splits_from_every_format(tmp_path, settings):
    columns = DECLARED | settings.get("columns", {})
    if "vectors" in settings:
        columns.pop("large")
    from_csv, *others = (
        convert(tmp_path / one, written(table(0), one), **settings | {"columns": columns}) for one in FORMATS
    )
    assert from_csv.manifest.rows > 30
    for other in others:
        assert other.types == from_csv.types
        assert by_split(other) == by_split(from_csv)


@pytest.mark.parametrize("layout", ["rows", "blocks", "csv"])
def test_a_dataset_of_mixed_formats_through_its_life(tmp_path, layout):
    """The Parquet file comes first, so its types are the published ones that the others are read as."""
    settings = {"splits": SPLITS, "output": {"layout": layout}}
    order = ("parquet", "jsonl", "csv")
    files = [upload(tmp_path, written(table(1000 * n), one)) for n, one in enumerate(order)]
    for file in files:
        mixed = convert(tmp_path, file, **settings)
    expected = by_split(convert(tmp_path / "one", [parquet(table(n)) for n in (0, 1000, 2000)], **settings))
    assert by_split(mixed) == expected
    assert [source.format for source in mixed.manifest.sources] == list(order)
    for shard in mixed.manifest.shards:
        mixed.folder.delete(shard.path)
    shardmill.repair(mixed.uri)
    shardmill.compact(mixed.uri)
    assert by_split(Converted.at(mixed.uri)) == expected
    shardmill.remove(mixed.uri, str(files[0]))
    assert Converted.at(mixed.uri).manifest.rows == 600
    shardmill.rollback(mixed.uri, 1)
    shardmill.gc(mixed.uri, keep=1, grace=0)
    shardmill.verify(mixed.uri, deep=True)
    assert sorted(Converted.at(mixed.uri).column("id")) == list(range(300))


def test_formats_that_come_together_settle_on_one_type(tmp_path):
    files = [
        parquet({"n": [1], "x": [2], "v": [[1]]}),
        "n,x,v\n0.5,word,\n",
        json_lines([{"n": 3, "x": 4, "v": [0.5]}]),
    ]
    assert in_order(tmp_path, files).rows() == [
        {"n": 1, "x": "2", "v": [1]},
        {"n": 0.5, "x": "word", "v": None},
        {"n": 3, "x": "4", "v": [0.5]},
    ]


@pytest.mark.parametrize("content", [parquet({"n": [0.5]}), json_lines([{"n": 0.5}])], ids=FORMATS[1:])
def test_a_published_type_binds_every_format(tmp_path, content):
    convert(tmp_path, "n\n1\n2\n")
    with pytest.raises(DataError, match=r'column "n": "0\.5" does not fit the published type, int64'):
        convert(tmp_path, content)


@pytest.mark.parametrize("format_", FORMATS[1:])
def test_inspect_writes_a_spec_that_converts(tmp_path, format_):
    source, spec = upload(tmp_path, written(table(0), format_)), tmp_path / "spec.yaml"
    assert f"Read as  format: {format_}" in command("inspect", source, "--write", spec).stdout
    assert shardmill.convert(None, to=tmp_path / "d", spec=spec).manifest.rows == 300
