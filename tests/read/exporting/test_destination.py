"""An export is whole or absent, has its counts checked, and never mixes with other files."""

import itertools
import json
from pathlib import Path

import pytest

import shardmill
from shardmill.errors import FormatError, ProofError, StorageError, UsageError
from shardmill.read.exporting import formats, writer
from shardmill.storage import store_for
from tests.read.stored import Stored
from tests.support.commands import command
from tests.support.faults import crashing, intercepted

WHOLE = ["_export.json", "eval/part-00000.csv", "train/part-00000.csv", "train/part-00001.csv"]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Five train rows in two shards, which become two files, and one eval row from another source."""
    monkeypatch.setattr("shardmill.read.tables.BATCH_BYTES", 1)
    monkeypatch.setattr(writer, "RUN_BYTES", 1)
    monkeypatch.setattr(writer, "FILE_BYTES", 1)
    stored = Stored(tmp_path / "in").numbered(3, 2).add([{"id": 9}], "b.csv", "eval")
    stored.publish()
    return stored


def paths(folder):
    return [entry.uri.removeprefix(f"{folder}/") for entry in store_for(folder).list(f"{folder}/")]


def export(stored, to, **options):
    return shardmill.export(stored.folder.uri, to, "csv", **options)


def test_it_reports_progress_and_describes_itself(stored, place):
    calls = []

    export(stored, place, progress=lambda *call: calls.append(call))

    summary = json.loads(store_for(place).read(f"{place}/_export.json"))
    assert calls == [(0, 6), (3, 6), (5, 6), (6, 6)]
    assert paths(place) == WHOLE
    assert (summary["version"], summary["splits"]) == (1, {"train": 5, "eval": 1})
    assert [file["rows"] for file in summary["files"]] == [3, 2, 1]


def test_the_command_takes_a_version_a_split_and_sources(stored, tmp_path):
    stored.add([{"id": 7}], "c.csv").publish()
    (tmp_path / "old").mkdir()

    old = command("export", stored.folder.uri, "--to", tmp_path / "old", "--version", 1, "--split", "train")
    command("export", stored.folder.uri, "--to", tmp_path / "new", "--format", "csv", "--source", "c.csv")

    assert "Wrote 3 of 5 rows." in old
    assert "train/  5 rows in 2 files" in old
    assert not (tmp_path / "old/eval").exists()
    assert [path.read_text() for path in sorted(tmp_path.glob("new/*/*"))] == ['"id"\n', '"id"\n7\n']


def test_a_local_export_is_not_there_until_it_is_whole_and_has_one_writer(stored, tmp_path):
    to, looks = str(tmp_path / "out"), []

    def look(_):
        looks.append(Path(to).exists())
        with pytest.raises(StorageError, match="Another export is writing"):
            export(stored, to)

    (left := tmp_path / ".out.shardmill-export/files/train/part-00007.csv").parent.mkdir(parents=True)
    left.write_text("from a killed export")
    with intercepted(to, look):
        export(stored, to)

    assert set(looks) == {False}
    assert paths(to) == WHOLE
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def test_after_a_crash_at_any_write_the_summary_means_whole_and_a_rerun_finishes(stored, place):
    for moment in itertools.count():
        to = f"{place}/{moment}"
        with crashing(to, moment) as crashed:
            export(stored, to)
        if "_export.json" not in paths(to):
            export(stored, to)
        assert [path for path in paths(to) if path != "_unfinished.json"] == WHOLE
        if not crashed:
            break
    assert moment >= 8


def test_a_bucket_keeps_an_unfinished_export_from_a_different_one(stored, bucket):
    with crashing("gs://datasets/out", 4):
        export(stored, "gs://datasets/out")

    with pytest.raises(UsageError, match="another export, which is not finished"):
        export(stored, "gs://datasets/out", split="eval")
    assert paths("gs://datasets/out") == ["_unfinished.json", "train/part-00000.csv"]


def test_a_damaged_shard_leaves_nothing(stored, place, tmp_path):
    path = Path(stored.folder / stored.shards[-1].path)
    path.write_bytes(path.read_bytes()[:-1])

    with pytest.raises(FormatError, match="damaged"):
        export(stored, place)
    assert paths(place) == []
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize("name", ["parquet", "tfrecord", "csv"])
def test_a_writer_that_loses_a_row_is_caught(stored, tmp_path, monkeypatch, name):
    kind = formats.format_named(name, spreadsheet_safe=False)
    add = kind.add
    monkeypatch.setattr(kind, "add", lambda self, rows: add(self, rows[:2]))

    with pytest.raises(ProofError, match="hold 4 rows, and the manifest counts 5"):
        shardmill.export(stored.folder.uri, tmp_path / "out", name)
    assert not (tmp_path / "out").exists()


def test_a_file_that_changes_in_the_bucket_is_caught(stored, bucket):
    def spoil(done, total):
        if done == total:
            bucket.put("gs://datasets/out/train/part-00000.csv", b'"id"\n7\n7\n7\n')

    with pytest.raises(ProofError, match="wrong checksum"):
        export(stored, "gs://datasets/out", progress=spoil)
    assert paths("gs://datasets/out") == []


def test_a_folder_that_holds_anything_is_left_alone(stored, place):
    export(stored, f"{place}/again")
    store_for(place).put(f"{place}/mine/notes.txt", b"mine")

    for name, held in (("again", WHOLE), ("mine", ["notes.txt"])):
        with pytest.raises(UsageError, match="is not empty"):
            export(stored, f"{place}/{name}")
        assert paths(f"{place}/{name}") == held


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (["--to", "out", "--format", "xlsx"], "The formats are parquet, tfrecord, csv"),
        (["--to", "out", "--spreadsheet-safe"], "Only the format csv"),
        (["--to", "out", "--split", "test"], "no split 'test'"),
        (["--to", "../in/shards/out"], "inside the dataset's folder"),
        (["--to", "."], "is in use"),
    ],
)
def test_a_wrong_argument_writes_nothing(stored, tmp_path, monkeypatch, options, text):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)

    assert text in command("export", stored.folder.uri, *options, status=2)
    assert list(here.iterdir()) == []


def test_files_lists_one_splits_shards_of_one_version(place):
    stored = Stored(place).numbered(1, 2).add([{"id": 9}], split="eval")
    stored.publish()
    stored.numbered(4).add([{"id": 0}], sample=True).publish()
    uris = [stored.folder / shard.path for shard in stored.shards]

    assert command("files", place).splitlines() == [uris[0], uris[1], uris[3]]
    assert command("files", place, "--version", 1).splitlines() == uris[:2]
    assert command("files", place, "--split", "eval").splitlines() == [uris[2]]
    assert "no split 'test'" in command("files", place, "--split", "test", status=2)
