"""Maintenance of a dataset that stores every kind of file at once."""

import pytest

import shardmill
from shardmill.catalog.damage import indexed_files
from shardmill.errors import GateError
from tests.support.datasets import Converted, upload

DAYS = [
    "1,10,ann,a,b,1\n2,11,bob,b,a,1\nbad\n",
    "3,20,ann,c,a,1\n2,21,bob,d,d,1\n",
    "4,30,ann,e,c,999\n",
    "5,40,bob,a,e,1\n",
]
ROWS = {
    1: ("a", 36, []),
    2: ("b", 50, []),
    3: ("c", 36, ["a"]),
    4: ("e", 36, ["a", "c"]),
    5: ("a", 51, ["b"]),
}
"""By id: the item, the user's age when the row came, and the user's earlier items."""


def rows(dataset, version=None):
    data = shardmill.load(dataset, version)
    items = data.vocabulary("items")
    return {
        row["id"]: (items[row["item"]], row["of_age"], [items[one] for one in row["seen"] or ()])
        for row in data.to_arrow().to_pylist()
    }


def clean(dataset):
    shardmill.gc(dataset, keep=1, grace=0)
    shardmill.verify(dataset, deep=True)


@pytest.fixture
def dataset(tmp_path, tiny_pages):
    dataset, table = tmp_path / "dataset", tmp_path / "users.csv"
    spec = {
        "source": str(tmp_path / "uploads"),
        "destination": str(dataset),
        "sample": 0.99,
        "bad_rows": {"max": 1},
        "unique": ["id"],
        "lookups": {"of": {"source": str(table), "key": ["user"]}},
        "order_by": ["at"],
        "history": {"seen": {"by": ["user"], "agg": "list", "of": "item", "last": 2}},
        "columns": {name: {"vocabulary": {"name": "items"}} for name in ("item", "next")},
        "gates": [{"column": "n", "max": 100}],
    }
    for number, day in enumerate(DAYS):
        if number in (0, 3):
            table.write_text(f"user,age\nann,36\nbob,{51 if number else 50}\n")
        upload(tmp_path, f"id,at,user,item,next,n\n{day}", f"{number}.csv")
        try:
            shardmill.convert(spec=spec, workers=1)
        except GateError:
            clean(dataset)
            shardmill.approve(dataset)
    shardmill.compact(dataset)
    clean(dataset)
    return dataset


@pytest.mark.parametrize("kind", ["shards", "origins", "rejects", "keys", "events", "indexes", "sources"])
def test_a_lost_file_is_repaired_though_gc_ran_first(dataset, kind):
    stored = Converted.at(dataset)
    manifest = stored.manifest
    indexes = [manifest.merged, *(index for one in manifest.read_sources() for index in one.indexes)]
    files = (*indexed_files(stored.folder, indexes), *manifest.files())
    stored.folder.delete(next(file.path for file in files if file.path.startswith(kind)))
    shardmill.gc(dataset, keep=1, grace=0)
    assert shardmill.repair(dataset)
    clean(dataset)
    assert rows(dataset) == ROWS


def test_a_tagged_version_outlasts_a_removal_and_gc_and_comes_back(dataset, tmp_path):
    shardmill.tag(dataset, "all")
    shardmill.remove(dataset, tmp_path / "uploads" / "0.csv")
    clean(dataset)
    assert rows(dataset) == {2: ("d", 50, []), 3: ("c", 36, []), 4: ("e", 36, ["c"]), 5: ("a", 51, ["d"])}
    assert rows(dataset, "all") == ROWS
    shardmill.rollback(dataset, "all")
    shardmill.untag(dataset, "all")
    clean(dataset)
    assert rows(dataset) == ROWS
