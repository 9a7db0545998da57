"""A large label table is stored once, beside the manifests."""

import shutil
from pathlib import Path

import pytest

import shardmill
from tests.support.commands import command
from tests.support.datasets import Converted, upload

ENTRIES = 20_000


@pytest.fixture
def spec(tmp_path):
    """Write a spec with a table of this many entries, and give the options that convert by it."""

    def write(entries=ENTRIES, first=0):
        rows = "".join(f"k{n},{n + first}\n" for n in range(entries))
        (tmp_path / "table.csv").write_text(f"key,code\n{rows}")
        (tmp_path / "spec.yaml").write_text("columns: {k: {labels: table.csv}}\noutput: {shuffle: false}")
        return "--spec", tmp_path / "spec.yaml", "--to", tmp_path / "dataset"

    return write


def holders(uri):
    files = (path for path in Path(uri).rglob("*") if path.is_file())
    return sorted(path.parent.name for path in files if b'"k12345"' in path.read_bytes())


def test_it_is_stored_once_and_serves_uploads_repair_and_readers_wherever_the_dataset_moves(tmp_path, spec):
    command("convert", upload(tmp_path, "n,k\n1,k7\n"), *spec())
    (tmp_path / "table.csv").unlink()
    uri = shutil.move(tmp_path / "dataset", tmp_path / "moved")
    command("convert", upload(tmp_path, "n,k\n2,k19999\n"), "--to", uri)
    Path(uri, Converted.at(uri).manifest.shards[0].path).unlink()
    for step in (["repair"], ["compact"], ["gc", "--keep", 1, "--grace", 0], ["verify", "--deep"]):
        command(*step, uri)
    data = shardmill.load(uri)
    assert Converted.at(uri).column("k") == [7, 19999]
    assert holders(uri) == ["labels"]
    assert data.parse_csv("n,k\n3,k5\n")["k"].tolist() == [5]
    assert data.manifest.spec["columns"]["k"]["labels"]["k5"] == 5


def test_it_may_grow_but_not_change_and_gc_takes_the_old_one(tmp_path, spec):
    command("convert", upload(tmp_path, "n,k\n1,k7\n"), *spec())
    assert "labels changed" in command("convert", upload(tmp_path, "n,k\n2,k8\n"), *spec(first=1), status=65)
    command("convert", upload(tmp_path, f"n,k\n2,k{ENTRIES}\n"), *spec(ENTRIES + 1))
    command("gc", tmp_path / "dataset", "--keep", 1, "--grace", 0)
    assert (Converted.at(tmp_path / "dataset").column("k"), holders(tmp_path / "dataset")) == (
        [7, ENTRIES],
        ["labels"],
    )


def test_a_lost_table_is_named_and_comes_back_with_its_csv_file(tmp_path, spec):
    uri = tmp_path / "dataset"
    command("convert", upload(tmp_path, "n,k\n1,k7\n"), *spec())
    shutil.rmtree(uri / "labels")
    assert "labels/" in command("verify", uri, status=65)
    assert "CSV file" in command("repair", uri, status=65)
    command("convert", *spec(), "--rebuild")
    command("verify", uri)
