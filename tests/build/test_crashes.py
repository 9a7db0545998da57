"""Whenever a build dies, readers see a whole version, and running again finishes it."""

import errno
import os
import random
import resource
import shutil
import subprocess
from contextlib import suppress
from itertools import count

import pytest

from shardmill.build.publish import publish
from shardmill.catalog import history
from shardmill.catalog.builds import Build
from shardmill.catalog.folder import Folder
from shardmill.errors import StorageError, UsageError
from shardmill.format.receipts import Receipt
from shardmill.maintenance.compact import compact
from shardmill.maintenance.gc import collect
from shardmill.maintenance.remove import remove
from shardmill.maintenance.verify import verify
from tests.support.builds import assert_whole, numbers, proven
from tests.support.datasets import Converted, convert, shardmill, upload
from tests.support.faults import crashing
from tests.support.machine import program, wait_for
from tests.support.s3 import on_s3_too

SETTINGS = {"output": {"shard_size": 600}, "bad_rows": {"max": 1}}


def finished_shards(folder):
    receipts = folder.find_each(
        (path for path in folder.list("receipts/") if path.endswith(".json")), Receipt
    )
    return {shard.path for receipt in receipts for shard in receipt.output.shards}


@on_s3_too
def test_a_crash_before_or_after_any_write_of_a_build(tmp_path, place):
    old, new = upload(tmp_path, numbers(0, 3)), upload(tmp_path, numbers(3, 20) + "bad\n")
    for moment in count(step=3 if place.startswith("s3://") else 1):  # a real server takes longer
        uri = f"{place}{moment}"
        convert(tmp_path, old, destination=uri, **SETTINGS)
        with crashing(uri, moment) as crashed:
            convert(tmp_path, new, destination=uri, **SETTINGS)
        assert_whole(uri, list(range(3)), list(range(20)))
        finished = finished_shards(Folder(uri))
        dataset = convert(tmp_path, new, destination=uri, **SETTINGS)
        assert_whole(uri, list(range(20)))
        assert (dataset.manifest.version, len(dataset.rejects())) == (2, 1)
        assert finished <= {shard.path for shard in dataset.manifest.shards}, "a finished unit was done again"
        if not crashed:
            break
    assert moment > 30


@pytest.mark.parametrize(
    "care", [compact, lambda folder: collect(folder, keep=1, grace=0)], ids=["compact", "gc"]
)
def test_a_crash_at_any_write_of_compaction_or_gc(tmp_path, care):
    uri = str(tmp_path / "dataset")
    convert(tmp_path, [numbers(0, 2), numbers(2, 4)])
    convert(tmp_path, upload(tmp_path, numbers(4, 7), "0001.csv"))
    snapshot = {path: Folder(uri).store.read(f"{uri}/{path}") for path in Folder(uri).list("")}
    for moment in count():
        folder = Folder(f"{uri}{moment}")
        for path, data in snapshot.items():
            (tmp_path / f"dataset{moment}" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / f"dataset{moment}" / path).write_bytes(data)
        with crashing(folder.uri, moment) as crashed:
            care(folder)
        for manifest in history.history(folder):
            verify(folder, version=manifest.version)
        care(folder)
        assert_whole(folder.uri, [0, 1, 4, 5, 6])
        if not crashed:
            break
    assert moment > 6


@pytest.mark.usefixtures("tiny_pages")
@pytest.mark.parametrize("act", ["publish", "remove", "compact", "gc"])
def test_a_crash_at_any_write_of_a_folded_history(tmp_path, act):
    sources = [upload(tmp_path, numbers(n, n + 1)) for n in range(6)]
    for some in (sources[:3], sources[3:4]):
        template = convert(tmp_path, some, fold_history=True).uri
    build = proven(sources[4], template, fold_history=True) if act == "publish" else None
    acts = {
        "publish": (lambda folder: publish(Build(folder, build.id)), [0, 1, 2, 3, 4]),
        "remove": (lambda folder: remove(folder, [str(sources[0])]), [1, 2, 3]),
        "compact": (compact, [0, 1, 2, 3]),
        "gc": (lambda folder: collect(folder, keep=1, grace=0), [0, 1, 2, 3]),
    }
    do, after = acts[act]
    for moment in count():
        folder = Folder(shutil.copytree(template, tmp_path / f"dataset{moment}"))
        with crashing(folder.uri, moment) as crashed:
            do(folder)
        assert_whole(folder.uri, [0, 1, 2, 3], after)
        with suppress(UsageError):  # the source may be removed already
            do(Folder(folder.uri))
        collect(Folder(folder.uri), keep=1, grace=0)
        assert_whole(folder.uri, after)
        if not crashed:
            break
    assert moment > 10


def test_real_runs_that_are_killed_at_seeded_moments(tmp_path, place):
    convert(tmp_path, numbers(0, 3), destination=place, output={"shard_size": 20_000})
    source, folder, rng = upload(tmp_path, numbers(3, 30_000)), Folder(place), random.Random(11)
    finished = set()
    for _ in range(3):
        goal = len(folder.list("receipts/")) + rng.randrange(1, 25)
        with subprocess.Popen([program("shardmill"), "convert", source, "--to", place]) as process:
            wait_for(
                lambda goal=goal, process=process: (
                    len(folder.list("receipts/")) >= goal or process.poll() is not None
                ),
                "receipts",
                every=0.005,
            )
            process.kill()
        assert_whole(place, [0, 1, 2], list(range(30_000)))
        finished |= finished_shards(folder)
    shardmill("convert", source, "--to", place)
    assert_whole(place, list(range(30_000)))
    assert finished <= {shard.path for shard in Converted.at(place).manifest.shards}


def test_a_disk_that_fills_up_gives_a_clear_error_and_leaves_the_last_version_whole(tmp_path):
    dataset = convert(tmp_path, numbers(0, 3))
    source = upload(tmp_path, numbers(3, 5000))

    def no_room():  # the kernel then fails a write past this size, as it does on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    failed = shardmill("convert", source, "--to", dataset.uri, status=1, preexec_fn=no_room)
    assert f"Error: Cannot write {dataset.uri}/shards/" in failed.stderr
    assert_whole(dataset.uri, [0, 1, 2])
    assert not list((tmp_path / "dataset").rglob("*.tmp"))


def test_a_denied_commit_in_a_bucket_gives_a_clear_error(tmp_path, bucket):
    convert(tmp_path, numbers(0, 3), destination="gs://b/d")
    bucket.fail(403, "write", "versions/", times=None)
    with pytest.raises(StorageError, match=r"gs://b/d/versions/000002\.json"):
        convert(tmp_path, numbers(3, 5), destination="gs://b/d")
    assert_whole("gs://b/d", [0, 1, 2])


def test_a_commit_whose_bytes_cannot_be_synced_is_no_commit(tmp_path, monkeypatch):
    dataset = convert(tmp_path, numbers(0, 3))
    synced = []

    def fsync(descriptor):
        synced.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", fsync)
    history.rollback(dataset.folder, 1)
    versions = tmp_path / "dataset/versions"
    assert synced[:2] == [(versions / "000002.json").stat().st_ino, versions.stat().st_ino]

    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match="No space left on device"):
        history.rollback(dataset.folder, 1)
    assert Converted.at(dataset.uri).manifest.version == 2
