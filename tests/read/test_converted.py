"""From CSV, through the real conversion, to batches."""

import numpy as np
import pytest

import shardmill
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError
from shardmill.maintenance.compact import compact
from shardmill.spec.columns import Column
from tests.promises.commands import lines
from tests.read.stored import LAYOUTS, Stored
from tests.support.datasets import convert, in_order, upload


def label_distance(batches):
    mixes = np.array([np.bincount(batch["label"], minlength=10) for batch in batches]) / 256
    return np.abs(mixes - 0.1).sum(axis=1).mean() / 2


@pytest.mark.parametrize("shards", [2, 50])
def test_batches_of_a_file_sorted_by_label_are_well_mixed(tmp_path, read, shards):
    """A 200 MB file with default and with 8 MiB shards, with shards and pools scaled down alike."""
    text = "label,x\n" + "".join(f"{row // 4000},{row:030}\n" for row in range(40_000))
    data = shardmill.load(convert(tmp_path, text, output={"shard_size": 2_800_000 // shards}).uri)

    batches = read(data, columns=["label"], shuffle=True, drop_remainder=True, shuffle_buffer=1600)

    assert len(data.manifest.shards) == pytest.approx(shards, rel=0.5)
    assert label_distance(batches) <= 0.12


def test_every_batch_draws_on_all_sources(tmp_path):
    stored = Stored(tmp_path, [Column(name="label", type="int64")])
    for shard in range(80):
        stored.add([{"label": shard // 8}] * 256, source=str(shard // 8))

    batches = list(stored.publish().batches(shuffle_buffer=1024))

    assert all(len(set(batch["label"])) == 10 for batch in batches)
    assert label_distance(batches) < 0.05


TEXT = """when;price;paid;city;embedding;y
2026-01-02;1,5;1;"Zürich; CH";[1, 2];1
2026-01-13;;2;;[0.5, 4];0
"""
SPEC = {
    "columns": {
        "price": {"default": -1},
        "paid": {"labels": {"1": "card", "2": "cash"}},
        "embedding": {"type": "list<float32>"},
    }
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_parsed_text_is_what_training_saw(tmp_path, layout):
    data = shardmill.load(in_order(tmp_path, TEXT, output={"layout": layout}, **SPEC).uri)
    [(seen, _)] = data.tf_dataset(label="y", shuffle=False, masks=True).as_numpy_iterator()
    without_label = "".join(line[:-2] + "\n" for line in TEXT.splitlines())

    served = data.parse_csv(without_label, label="y", masks=True)

    assert served.keys() == seen.keys()
    for name, values in served.items():
        np.testing.assert_array_equal(values, seen[name], name, strict=True)
    assert served["price"].tolist() == [1.5, -1]
    assert served["paid"].tolist() == [b"card", b"cash"]
    assert served["embedding"].tolist() == [[1, 2], [0.5, 4]]


def test_a_value_that_is_also_a_name_never_costs_the_row(tmp_path):
    text = "city;kind\nOslo;a\n"
    data = shardmill.load(convert(tmp_path, text, csv={"header": True}, allow={"absent_columns": True}).uri)
    with pytest.raises(DataError, match="pass header=True"):
        data.parse_csv("city;b\nLima;c\n")
    assert data.parse_csv("city;b\nLima;c\n", header=False)["kind"].tolist() == [b"b", b"c"]
    assert data.parse_csv("kind\nc\n")["kind"].tolist() == [b"c"]
    with pytest.raises(DataError, match=r'too few cells .* delimiter is ";"'):
        data.parse_csv("Lima,c\n")


def test_parsing_serves_vectors_and_refuses_a_bad_cell(tmp_path):
    data = shardmill.load(convert(tmp_path, "a,b,c\n1,2,3\n", vectors={"v": ["b", "a"]}).uri)
    [seen] = data.batches()

    assert data.parse_csv("1,2,3")["v"].tolist() == seen["v"].tolist()
    assert data.parse_csv("a,b,c\n")["v"].shape == (0, 2)
    with pytest.raises(DataError, match='column "c"'):
        data.parse_csv("1,2,x")


def test_blocks_that_are_stored_unshuffled_give_the_files_order_in_every_way(tmp_path, read):
    files = {}

    def store(name, numbers):
        files[name] = list(numbers)
        path = upload(tmp_path, "n\n" + "".join(f"{n}\n" for n in numbers), name)
        output = {"layout": "blocks", "shuffle": False, "shard_size": "16KiB"}
        convert(tmp_path, path, output=output, range_size=1000, fold_history=True, statistics=False)

    def check():
        data, wanted = shardmill.load(tmp_path / "dataset"), [n for own in files.values() for n in own]
        assert [n for batch in read(data, shuffle=False) for n in batch["n"]] == wanted
        assert data.take(range(len(wanted)))["n"].tolist() == data.to_arrow()["n"].to_pylist() == wanted
        assert [row["n"] for row in lines("cat", data.uri)] == wanted

    for name, start, stop in [("z.csv", 0, 30), ("b.csv", 30, 50), ("c.csv", 50, 60), ("a.csv", 60, 5000)]:
        store(name, range(start, stop))
    store("z.csv", range(9000, 8900, -1))
    check()
    assert compact(Folder(tmp_path / "dataset"))
    check()
    store("b.csv", range(20_000, 15_000, -1))  # within a compacted shard, and now several shards long
    store("d.csv", [7])
    check()
    compact(Folder(tmp_path / "dataset"))
    check()
