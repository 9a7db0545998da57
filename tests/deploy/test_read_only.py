"""Conversions in a container with a read-only root, no home and no temporary folder."""

import errno
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import shardmill
from shardmill.errors import StorageError
from shardmill.transforms.vocabulary import ranking

pytestmark = pytest.mark.cloud

READ_ONLY = """
for mount in / /tmp /var/tmp /dev/shm; do
  ! mountpoint -q $mount || mount -o remount,bind,ro $mount || exit 99
done
! mktemp -q && exec "$@"
"""
SPEC = {"columns": {"word": {"vocabulary": True}}}


def upload(bucket, name, *words):
    bucket.put(
        f"gs://uploads/{name}.csv", "\n".join(["n,word", *(f"1,{word}" for word in words), ""]).encode()
    )


def words():
    dataset = shardmill.load("gs://sets/a")
    return [dataset.vocabulary("word")[id_] for id_ in dataset.to_arrow()["word"].to_pylist()]


def test_real_workers_fit_a_vocabulary_and_join_a_table(bucket, tmp_path):
    jail = ["unshare", "--map-root-user", "--mount", "sh", "-c", READ_ONLY, "sh"]
    if sys.platform != "linux" or subprocess.run([*jail, "true"], capture_output=True).returncode:
        pytest.skip("This machine gives a process no mounts of its own.")
    bucket.put("gs://tables/names.csv", b"n,name\n1,one\n")
    lookups = {"of": {"source": "gs://tables/names.csv", "key": ["n"]}}
    (spec := tmp_path / "spec.yaml").write_text(json.dumps(SPEC | {"lookups": lookups}))
    upload(bucket, "a", "x", "y")
    upload(bucket, "b", "y", "z")
    command = [Path(sys.executable).with_name("shardmill"), "convert", "gs://uploads/*.csv", "--spec", spec]
    env = {**os.environ, "HOME": "/nonexistent", "TMPDIR": "/tmp"}
    done = subprocess.run(
        [*jail, *command, "--to", "gs://sets/a", "--workers", "2"], env=env, cwd="/", capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert words() == ["x", "y", "y", "z"]
    assert shardmill.load("gs://sets/a").to_arrow()["of_name"].to_pylist() == ["one"] * 4


@pytest.fixture
def no_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has files in memory.")
@pytest.mark.usefixtures("no_temporary_folder")
def test_a_large_vocabulary_is_sorted_and_grown_in_memory(bucket, monkeypatch):
    monkeypatch.setattr(ranking, "_SORTED_IN_MEMORY", 0)
    for name, new in {"a": "xyy", "b": "zx"}.items():
        upload(bucket, name, *new)
        shardmill.convert("gs://uploads/*.csv", to="gs://sets/a", spec=SPEC, workers=1)
    assert words() == list("xyyzx")


@pytest.mark.parametrize("lack", ["no writable temporary folder", "is full"])
def test_a_good_vocabulary_with_nowhere_to_go_is_not_called_damaged(bucket, monkeypatch, request, lack):
    upload(bucket, "a", "x")
    shardmill.convert("gs://uploads/*.csv", to="gs://sets/a", spec=SPEC, workers=1)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if lack == "is full":
        monkeypatch.setattr("shardmill.catalog.mapped.map_whole", full)
    else:
        request.getfixturevalue("no_temporary_folder")
        monkeypatch.delattr(os, "memfd_create", raising=False)
    with pytest.raises(StorageError, match=f"{lack}.*TMPDIR"):
        words()
