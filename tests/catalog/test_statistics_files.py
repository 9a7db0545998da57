"""Statistics are stored once, stay small beside the shards, and are taken again when a file is lost."""

import gc
import gzip
from pathlib import Path

import numpy as np
import pytest

import shardmill
from shardmill.build.publish import publish
from shardmill.catalog import version_statistics
from shardmill.catalog.builds import leased
from shardmill.errors import FormatError
from shardmill.format.statistics import Statistics
from shardmill.maintenance.compact import compact
from shardmill.maintenance.remove import remove
from shardmill.maintenance.verify import verify
from shardmill.storage.local import LocalStore
from tests.support.builds import proven
from tests.support.datasets import Converted, convert, upload
from tests.support.faults import intercepted

LARGE, SMALL = 12_000, 30
"""Rows with which a source keeps a statistics file, and with which it does not, in plain blocks."""
PLAIN = {"compression": "none"}


def column(first, rows):
    return [first + n % 7 for n in range(rows)]


def text(values):
    return "n\n" + "".join(f"{n}\n" for n in values)


def assert_describes(uri, *columns):
    values, found = np.concatenate(columns), shardmill.load(uri).statistics["n"]
    assert found.commonest == dict(zip(*np.unique(values, return_counts=True), strict=True))
    assert (found.count, found.mean) == (len(values), pytest.approx(values.mean()))


def files_with_statistics(tmp_path):
    return [path for path in (tmp_path / "dataset").rglob("*.json") if b'"registers"' in path.read_bytes()]


def statistics_alive():
    return sum(type(one) is Statistics for one in gc.get_objects())


def test_many_small_uploads_store_their_statistics_once(tmp_path):
    columns = [column(first, SMALL) for first in range(20)]
    dataset = convert(tmp_path, [text(values) for values in columns])
    assert files_with_statistics(tmp_path) == [tmp_path / "dataset" / dataset.manifest.statistics.path]
    assert_describes(dataset.uri, *columns)


def test_a_large_upload_shares_its_file_with_the_first_version(tmp_path):
    manifest = convert(tmp_path, text(column(0, LARGE)), output=PLAIN | {"shard_size": "96KiB"}).manifest
    assert manifest.sources[0].statistics == manifest.statistics
    assert len(files_with_statistics(tmp_path)) == 1


@pytest.mark.parametrize("rows", [SMALL, LARGE])
def test_a_source_that_workers_share_keeps_a_file_only_if_that_is_small(tmp_path, rows):
    settings = {"request": {"workers": 2}, "output": PLAIN | {"shard_size": 8 * rows}}
    dataset = convert(tmp_path, text(column(0, rows)), **settings)
    assert bool(dataset.manifest.sources[0].statistics) == (rows == LARGE)
    assert_describes(dataset.uri, column(0, rows))


@pytest.mark.parametrize("shape", ["many files", "one long gzip file"])
def test_a_worker_does_not_hold_the_statistics_of_every_source_or_shard(tmp_path, shape):
    one = text(column(0, SMALL))
    sources = [one] * 12 if shape == "many files" else gzip.compress(text(column(0, 12 * SMALL)).encode())
    before, alive = statistics_alive(), []

    def count(uri):
        if ("/reports/" if shape == "many files" else "/shards/") in uri:
            alive.append(statistics_alive() - before)

    with intercepted(str(tmp_path), count):
        convert(tmp_path, sources, output={"shard_size": 1000}, allow={"copies": True})
    assert max(alive) <= 3


def test_publishing_an_upload_reads_no_shard(tmp_path, monkeypatch):
    dataset = convert(tmp_path, [text(column(0, SMALL)), text(column(10, SMALL))])
    build, read, uris = proven(upload(tmp_path, text(column(20, SMALL))), dataset.uri), LocalStore.read, []
    monkeypatch.setattr(LocalStore, "read", lambda self, uri, *a: uris.append(uri) or read(self, uri, *a))
    publish(build)
    assert not [uri for uri in uris if "/shards/" in uri]
    assert_describes(dataset.uri, column(0, SMALL), column(10, SMALL), column(20, SMALL))


def test_a_source_that_is_refused_late_is_not_in_the_statistics(tmp_path):
    good, bad = column(0, SMALL), text(column(100, SMALL)) + "x\n" * 2
    build = proven(
        upload(tmp_path, text(good)).parent,
        upload(tmp_path, bad).parents[1] / "dataset",
        columns={"n": {"type": "int64"}},
        bad_rows={"max_fraction": 0.01},
    )
    assert publish(build).refused
    assert_describes(build.folder.uri, good)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{}")], ids=["lost", "altered"])
@pytest.mark.parametrize("layout", ["rows", "blocks", "csv"])
def test_no_command_needs_a_statistics_file(tmp_path, layout, damage):
    settings = {"output": {"layout": layout}, "splits": {"train": 0.5, "eval": 0.5}}
    a, b, c, d = column(0, 5 * LARGE), column(10, SMALL), column(20, SMALL), column(30, SMALL)
    uri = convert(tmp_path, [text(a), text(b), text(c)], **settings).uri

    def after_damage(command, *columns):
        for path in (tmp_path / "dataset/statistics").iterdir():
            damage(path)
        command()
        if columns:
            assert_describes(uri, *columns)

    after_damage(lambda: compact(Converted.at(uri).folder))
    after_damage(lambda: convert(tmp_path, text(d), **settings), a, b, c, d)
    after_damage(lambda: remove(Converted.at(uri).folder, [str(tmp_path / "uploads/0001.csv")]), a, c, d)
    after_damage(lambda: convert(tmp_path, upload(tmp_path, text(b), "0002.csv"), **settings), a, b, d)
    after_damage(lambda: convert(tmp_path, [], request={"rebuild": True}, **settings), a, b, d)
    verify(Converted.at(uri).folder, deep=True)


def test_a_rebuild_gets_past_the_loss_of_statistics_and_shards_alike(tmp_path):
    dataset = convert(tmp_path, text(column(0, SMALL)))
    for file in dataset.manifest.files():
        Path(dataset.folder / file.path).unlink()
    with pytest.raises(FormatError, match=r"shards/.* is missing"):
        convert(tmp_path, text(column(10, SMALL)))
    convert(tmp_path, tmp_path / "uploads", request={"rebuild": True})
    assert_describes(dataset.uri, column(0, SMALL), column(10, SMALL))


def test_a_file_lost_before_publishing_is_not_named_by_the_version(tmp_path):
    build = proven(upload(tmp_path, text(column(0, LARGE))), tmp_path / "dataset")
    for path in files_with_statistics(tmp_path):
        path.unlink()
    publish(build)
    verify(build.folder)
    assert_describes(build.folder.uri, column(0, LARGE))


def test_a_dataset_without_statistics_keeps_having_none(tmp_path):
    dataset = convert(tmp_path, [text(column(0, SMALL)), text(column(10, SMALL))], statistics=False)
    assert convert(tmp_path, text(column(20, SMALL))).manifest.statistics is None
    assert remove(dataset.folder, [str(tmp_path / "uploads/0000.csv")]).statistics is None


def test_damaged_files_are_taken_again_from_compacted_shards(tmp_path):
    a, b, c = column(0, LARGE), column(10, SMALL), column(20, LARGE)
    folder = convert(tmp_path, [text(a), text(b), text(c)], output=PLAIN).folder
    before = compact(folder)
    damaged = {before.statistics.path, before.sources[0].statistics.path}
    for path in damaged:
        folder.delete(path)
    with leased(folder, "repair") as holder:
        after = version_statistics.retaken(holder, before, damaged)
    assert after.sources[1:] == before.sources[1:]
    for file, values in ((after.sources[0].statistics, a), (after.statistics, a + b + c)):
        assert file.path.startswith(f"statistics/{holder.id}-")
        counts = folder.read_document(file, Statistics).splits["train"].columns["n"].counts
        assert counts == {str(n): values.count(n) for n in set(values)}
