"""A `cache_dir` stays within its limit, whoever shares it, and never costs a reader a row."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest

import shardmill
from shardmill.errors import UsageError
from shardmill.read import disk_cache
from tests.read.stored import Stored


def ids(batches):
    return sorted(np.concatenate([batch["id"] for batch in batches]))


def size_of(folder):
    sizes = {}
    for path in list(folder.glob("*/*/*")):
        with suppress(FileNotFoundError):
            status = path.stat()
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def age(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() - seconds,) * 2)


@pytest.fixture
def data(tmp_path):
    """Four shards of one size, each of its own source."""
    stored = Stored(tmp_path / "data", layout="blocks")
    for number, source in enumerate("abcd"):
        stored.add([{"id": number * 1000 + n} for n in range(1000)], source)
    return stored.publish()


def copies(data, folder):
    """The copy of each source's shard, if it has one."""
    found = {path.name: path for path in folder.rglob("*.tfrecord")}
    names = {next(iter(shard.sources)): shard.path.split("/")[1] for shard in data.manifest.shards}
    return {source: found[name] for source, name in names.items() if name in found}


def test_the_copy_that_was_used_longest_ago_makes_room_unless_it_is_in_use(data, tmp_path, read):
    folder = tmp_path / "cache"
    cached = shardmill.load(data.uri, cache_dir=folder, cache_limit=2 * data.manifest.shards[0].bytes)
    read(cached, sources=["a", "b"])

    assert ids(read(cached, sources="c")) == list(range(2000, 3000))
    assert set(copies(data, folder)) == {"a", "b"}

    age([copies(data, folder)["a"]], 100)
    age([copies(data, folder)["b"]], 200)
    read(cached, sources="c")
    assert set(copies(data, folder)) == {"a", "c"}


def test_only_copies_and_abandoned_ones_are_deleted(data, tmp_path):
    folder, size = tmp_path / "cache", data.manifest.shards[0].bytes
    cached = shardmill.load(data.uri, cache_dir=folder, cache_limit=size)
    (shards := folder / ("0" * 24) / "shards").mkdir(parents=True)
    others = [folder / "notes.txt", shards / "model.pt"]
    unfinished = shards / f"{'0' * 32}-{size}.part"
    for path in (*others, unfinished):
        path.write_bytes(b"x")

    list(cached.batches(sources="a"))
    assert copies(data, folder) == {}

    age([*others, unfinished], 1000)
    list(cached.batches(sources="a"))
    assert set(copies(data, folder)) == {"a"}
    assert [path.exists() for path in (*others, unfinished)] == [True, True, False]


def test_a_copy_that_is_deleted_or_damaged_while_it_is_open_costs_no_row(tmp_path):
    Stored(tmp_path / "data").numbered(9000).publish()
    source = shardmill.load(tmp_path / "data", cache_dir=tmp_path / "cache").source()
    assert source[[0]]["id"] == 0
    (copy,) = (tmp_path / "cache").rglob("*.tfrecord")
    whole = copy.read_bytes()

    copy.write_bytes(bytes(len(whole)))
    assert source[[5000]]["id"] == 5000
    assert copy.read_bytes() == whole

    copy.unlink()
    assert source[[8000]]["id"] == 8000


SHARING = """
import sys, shardmill
from shardmill.read import disk_cache

disk_cache.IN_USE_SECONDS = 0  # so that the processes delete each other's copies all the time
for seed in range(15):
    data = shardmill.load(sys.argv[1], cache_dir=sys.argv[2], cache_limit=sys.argv[3])
    batches = data.batches(global_batch_size=3000 * (seed % 2) or None, seed=seed + int(sys.argv[4]))
    assert sorted(number for batch in batches for number in batch["id"].tolist()) == list(range(60_000))
"""


def test_processes_that_share_a_small_cache_keep_to_its_limit(tmp_path):
    data = Stored(tmp_path / "data", layout="blocks").numbered(*[5000] * 12).publish()
    folder, limit = tmp_path / "cache", int(3.5 * data.manifest.shards[0].bytes)
    command = [sys.executable, "-c", SHARING, data.uri, folder, str(limit)]
    running, sizes = [subprocess.Popen([*command, str(100 * n)]) for n in range(3)], [0]

    try:
        while any(process.poll() is None for process in running):
            sizes.append(size_of(folder))
            time.sleep(0.002)
    finally:
        for process in running:
            process.kill()

    assert [process.wait() for process in running] == [0, 0, 0]
    assert limit / 2 < max(sizes) <= limit


def test_the_limit_is_checked(data, tmp_path):
    assert disk_cache.disk_cache(tmp_path, "2GiB").limit == 2**31
    with pytest.raises(UsageError, match="cache_limit needs a cache_dir"):
        shardmill.load(data.uri, cache_limit=5)
    for limit in ("lots", -1):
        with pytest.raises(UsageError, match="cache_limit is a number of bytes"):
            shardmill.load(data.uri, cache_dir=tmp_path, cache_limit=limit)


def test_a_process_exits_while_tensorflow_is_fetching_a_copy(tmp_path):
    data = Stored(tmp_path / "data").numbered(*[50] * 40).publish()
    program = f"""
import time
import shardmill
from shardmill.read.files import Files

locate = Files.locate
Files.locate = lambda *args: time.sleep(0.5) or locate(*args)
data = shardmill.load({data.uri!r}, cache_dir={str(tmp_path / "cache")!r})
loop = iter(data.tf_dataset(batch_size=50, epochs=1000, shuffle=False, shuffle_buffer=50))
next(loop)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
