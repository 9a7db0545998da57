"""Datasets that a release stored must open, whole, in every later one. Never write these files again."""

import shutil

import pytest

import shardmill
from tests.promises.commands import lines, manifest, run
from tests.promises.recordings import GOLDEN

FORMAT_1 = GOLDEN / "format-1"
NAMES = ["rows", "rows-gzip", "blocks", "csv"]
FIRST = [
    {
        "id": 1,
        "a": 0.5,
        "b": 2.0,
        "big": 16777217.25,
        "ok": True,
        "at": "2026-01-31T09:30:00Z",
        "text": 'é, "q"\nz',
        "ints": [1, -2],
        "floats": [0.25],
        "doubles": [0.1],
        "words": ["x", "y, z"],
    },
    {"id": 2, **dict.fromkeys(["a", "b", "big", "ok", "at", "text", "ints", "floats", "doubles", "words"])},
    {
        "id": 2**63 - 1,
        "a": -1.5,
        "b": None,
        "big": 0.1,
        "ok": False,
        "at": "1969-12-31T00:00:00Z",
        "text": "007",
        "ints": [],
        "floats": [1.0, 2.0],
        "doubles": [],
        "words": [],
    },
]
LATER = {**FIRST[1], "id": 4, "extra": 7}


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


@pytest.mark.parametrize("name", NAMES)
def test_every_version_gives_its_rows(name):
    """Version 2 adds a file with a new column, and version 3 compacts."""
    everything = by_id([*({**row, "extra": None} for row in FIRST), LATER])
    for version, rows in ((1, FIRST), ("first", FIRST), (2, everything), (3, everything)):
        chosen = (FORMAT_1 / name, "--version", version)
        run("verify", *chosen, "--deep")
        assert by_id(lines("cat", *chosen)) == rows
        (reject,), (shown,) = lines("rejects", *chosen), lines("show", *chosen, "--json")
        assert [reject[key] for key in ("offset", "line", "reason", "text")] == [
            shown["sources"][0]["bytes"] - 7,
            6,
            "too few cells (1, not 11)",
            "broken",
        ]


@pytest.mark.parametrize("name", NAMES)
def test_training_reads_it(name):
    data = shardmill.load(FORMAT_1 / name)
    with pytest.raises(shardmill.errors.MissingValueError, match=r'"a", "extra". Pass impute'):
        data.batches(columns=["id", "a", "extra"])
    assert set(next(data.batches(columns=["extra"], impute="mean"))["extra"].tolist()) == {7}
    for batches in (data.batches, lambda **options: data.tf_dataset(**options).as_numpy_iterator()):
        (batch,) = batches(columns=["id", "a", "extra"], shuffle=True, impute="zero")
        found = sorted(zip(*(batch[column].tolist() for column in ("id", "a", "extra")), strict=True))
        assert found == [(1, 0.5, 0), (2, 0, 0), (4, 0, 7), (2**63 - 1, -1.5, 0)]
    assert [batch["id"].tolist() for batch in data.batches(sources=["later.csv"], impute="zero")] == [[4]]


@pytest.mark.parametrize("name", NAMES)
def test_it_takes_another_upload(tmp_path, name):
    copy = shutil.copytree(FORMAT_1 / name, tmp_path / "dataset")
    (upload := tmp_path / "new.csv").write_text("id,a\n5,1\n")
    run("convert", upload, "--to", copy)
    newest = manifest(copy)
    assert (newest["version"], newest["rows"], bool(newest["statistics"])) == (4, 5, True)
