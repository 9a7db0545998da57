"""Where shards come from, what happens when they are damaged, and which version is read."""

import gc
import threading

import numpy as np
import pytest
import tensorflow as tf

import shardmill
from shardmill.catalog import versions
from shardmill.errors import FormatError, NotFoundError, UsageError
from tests.read.stored import STORAGES, Stored


def ids(batches):
    return sorted(number for batch in batches for number in batch["id"].tolist())


def flip(data):
    at = len(data) // 2
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("damage", [flip, lambda data: data[:-1], lambda data: b"", lambda data: data * 2])
@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("layout", STORAGES)
def test_batches_name_a_damaged_shard_and_give_none_of_its_rows(tmp_path, layout, compression, damage):
    data = Stored(tmp_path, layout=layout, compression=compression).numbered(300, 300).publish()
    path = data.manifest.shards[1].path
    (tmp_path / path).write_bytes(damage((tmp_path / path).read_bytes()))

    with pytest.raises(FormatError, match=f"{path} is damaged"):
        next(data.batches())


@pytest.mark.parametrize("layout", STORAGES)
def test_tensorflow_fails_on_a_damaged_or_short_shard(tmp_path, layout):
    data = Stored(tmp_path, layout=layout).numbered(256, 600).publish()
    short, long = (tmp_path / shard.path for shard in data.manifest.shards)
    batches = data.tf_dataset(shuffle=True)

    for content in (flip(long.read_bytes()), short.read_bytes()):
        long.write_bytes(content)
        with pytest.raises(tf.errors.OpError):
            next(iter(batches))


def test_a_deleted_shard_is_named(tmp_path):
    data = Stored(tmp_path).numbered(3).publish()
    (tmp_path / data.manifest.shards[0].path).unlink()

    with pytest.raises(NotFoundError, match=f"{data.manifest.shards[0].path} does not exist. If gc"):
        list(data.batches())


@pytest.mark.usefixtures("bucket")
@pytest.mark.parametrize("layout", STORAGES)
def test_batches_stream_from_a_bucket(layout):
    assert ids(Stored("gs://data/set", layout=layout).numbered(300, 5).publish().batches()) == list(
        range(305)
    )


def test_a_local_cache_fetches_a_shard_once_unless_its_copy_is_damaged(tmp_path, bucket, read):
    records = [{"id": number} for number in range(4)]
    Stored("gs://data/set").add(records, ["a", "b", "a", "b"]).add([{"id": 4}], "a").publish()
    data = shardmill.load("gs://data/set", cache_dir=tmp_path)

    def fetches():
        bucket.forget_requests()
        assert ids(read(data, sources="a")) == [0, 2, 4]
        return len(bucket.requests("read"))

    assert (fetches(), fetches()) == (3, 0)
    copy = next(tmp_path.rglob("*.tfrecord"))
    copy.write_bytes(flip(copy.read_bytes()))
    assert fetches() == 1


def test_a_loaded_version_stays_as_it_was(tmp_path):
    stored = Stored(tmp_path).numbered(2)
    first = stored.publish()
    stored.numbered(1).publish()

    assert ids(first.batches()) == ids(shardmill.load(tmp_path, 1).batches()) == [0, 1]
    assert repr(shardmill.load(tmp_path)) == f"<Dataset {tmp_path} version 2: 3 rows, 1 columns>"
    with pytest.raises(UsageError, match="not a dataset"):
        shardmill.load(tmp_path / "other")


def test_waiting_ends_with_a_newer_version_but_not_with_one_of_gc(tmp_path):
    stored = Stored(tmp_path).numbered(2)
    stored.publish()
    versions.commit(stored.folder, lambda last: last.but(**versions.stamp(last, "gc")))

    assert shardmill.wait_for_version(tmp_path, timeout=0).version == 2
    with pytest.raises(TimeoutError, match="no version after 1"):
        shardmill.wait_for_version(tmp_path, after=1, timeout=0.05)
    threading.Timer(0.2, stored.publish).start()
    assert shardmill.wait_for_version(tmp_path, after=1, interval=0.02, timeout=60).version == 3


@pytest.mark.parametrize(("layout", "cached"), [("csv", False), ("rows", True)])
def test_a_pipeline_that_calls_python_outlives_a_garbage_collection(tmp_path, layout, cached):
    stored = (
        Stored(tmp_path / "d", layout=layout).add([{"id": n} for n in range(3)], ["a", "b", "a"]).publish()
    )
    data = shardmill.load(stored.uri, cache_dir=tmp_path / "cache" if cached else None)
    derived = data.tf_dataset(sources="a", shuffle=True).repeat(2)
    gc.collect()
    assert ids(derived.as_numpy_iterator()) == [0, 0, 2, 2]
    iterator = data.tf_dataset(shuffle=True).as_numpy_iterator()
    gc.collect()
    assert ids(iterator) == [0, 1, 2]


def test_a_damaged_list_of_origins_gives_no_row_of_another_source(tmp_path, read):
    data = Stored(tmp_path).add([{"id": number} for number in range(4)], ["a", "b", "a", "b"]).publish()
    (tmp_path / data.manifest.shards[0].origins.path).write_bytes(np.array([0, 0, 0, 1], "<u4").tobytes())

    with pytest.raises((FormatError, tf.errors.OpError), match=r"\.u32 is damaged"):
        read(data, sources="a")
