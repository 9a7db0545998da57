"""A step's batch is the same in every framework and for any number of workers."""

import gc
import hashlib
import subprocess
import sys
import tempfile
import tracemalloc
from collections import deque
from itertools import islice
from unittest.mock import patch

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.errors import FormatError, UsageError
from shardmill.read import lanes
from shardmill.read import reader as reading
from shardmill.read.lane_buffers import LaneBuffers
from shardmill.read.shares import Piece
from shardmill.shards import seeking
from shardmill.spec.columns import Column
from tests.promises.recordings import GOLDEN
from tests.read.stored import ID, STORAGES, TYPES, Stored, as_batch, made_up, without_indexes
from tests.support.datasets import convert, upload

pytestmark = pytest.mark.filterwarnings("ignore::shardmill.errors.ShardmillWarning")


def steps(data, workers=1, **options):
    """Each step's ids, with the workers' batches laid end to end."""
    readers = [data.batches(columns="id", shard=(i, workers), **options) for i in range(workers)]
    found = [[batch["id"].tolist() for batch in reader] for reader in readers]
    assert [len(own) for own in found] == [len(reader) for reader in readers]
    for parts in zip(*found, strict=True):
        rows = sum(map(len, parts))
        assert [len(part) for part in parts] == np.diff(np.arange(workers + 1) * rows // workers).tolist()
    return [sum(parts, []) for parts in zip(*found, strict=True)]  # noqa: RUF017


@pytest.fixture
def in_chunks(monkeypatch):
    """Read small datasets as large ones are read."""
    monkeypatch.setattr(reading, "_READ_WHOLE_BYTES", 0)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Datasets of numbered rows, in shards both with and without an index."""
    cases = [(1,), (7, 300, 2), (9000, 1, 256, 5000), (70_001,)]
    return [Stored(tmp_path_factory.mktemp("d"), layout="blocks").numbered(*one).publish() for one in cases]


@settings(max_examples=40)
@given(draw=st.data())
def test_any_workers_give_the_same_steps_and_each_row_once_an_epoch(uneven, draw):
    data = draw.draw(st.sampled_from(uneven))
    workers = draw.draw(st.sampled_from([1, 2, 3, 7, 8]))
    size = workers * draw.draw(st.integers(1 + data.rows // 2000, 40) | st.integers(40, 2000))
    dropped = draw.draw(st.booleans()) or 0 < data.rows % size < workers
    options = {"global_batch_size": size, "epochs": 2, "drop_remainder": dropped}
    options |= {"shuffle": draw.draw(st.integers(0, 3)) > 0, "seed": draw.draw(st.integers(0, 2**64))}

    whole = steps(data, **options)

    kept = data.rows - data.rows % size * dropped
    for epoch in (whole[: len(whole) // 2], whole[len(whole) // 2 :]):
        assert [len(batch) for batch in epoch] == [min(size, kept - at) for at in range(0, kept, size)]
        ids = [number for batch in epoch for number in batch]
        assert len(set(ids)) == kept
        assert options["shuffle"] or ids == list(range(kept))
    start = draw.draw(st.integers(0, len(whole)))
    with patch.object(reading, "_READ_WHOLE_BYTES", draw.draw(st.sampled_from([0, 2**26]))):
        assert steps(data, workers, **options, start_step=start) == whole[start:]
        options |= {"global_batch_size": None, "batch_size": size // workers}
        assert steps(data, workers, **options) == whole


@pytest.mark.parametrize(("workers", "size"), [(2, 5), (2, 256), (3, 100), (3, 256), (7, 100), (8, 1024)])
def test_a_worker_keeps_its_rows_in_every_epoch_and_with_any_seed(uneven, workers, size):
    def rows(index, seed):
        reader = uneven[2].batches(batch_size=size, shard=(index, workers), seed=seed)
        return [np.concatenate([batch["id"] for batch in reader]).tolist() for _ in range(2)]

    for index in range(workers):
        (first, second), (other, _) = rows(index, 0), rows(index, 1)
        assert first != second != other
        assert sorted(first) == sorted(second) == sorted(other)


@pytest.mark.parametrize(("rows", "size"), [(20, 256), (100, 256), (200, 32), (200, 1)])
def test_a_small_split_has_a_new_order_in_each_epoch(tmp_path, rows, size):
    reader = Stored(tmp_path).numbered(rows).publish().batches(batch_size=size)

    assert len({np.concatenate([batch["id"] for batch in reader]).tobytes() for _ in range(4)}) == 4


@pytest.mark.usefixtures("in_chunks")
@pytest.mark.parametrize(("size", "workers"), [(8192, 1), (8192, 8), (1536, 3), (2048, 1024)])
def test_batches_that_are_copied_in_runs_of_rows_have_the_same_order(uneven, size, workers):
    """With a worker for each row of a batch, every run is one row."""
    options = {"global_batch_size": size, "drop_remainder": True, "epochs": 2, "start_step": 3}

    def part(index, count):
        return np.array([batch["id"] for batch in uneven[3].batches(shard=(index, count), **options)])

    last = part(workers - 1, workers)

    assert np.array_equal(last[:, -1:], part(size - 1, size))
    assert np.array_equal(last[:, :1], part(size - size // workers, size))
    assert np.array_equal(last, part(0, 1)[:, -last.shape[1] :])
    epoch = last[-(70_001 // size) :]
    assert len(np.unique(epoch)) == epoch.size


def test_more_workers_than_lanes(uneven):
    assert steps(uneven[2], 300, global_batch_size=7200) == steps(uneven[2], global_batch_size=7200)


@pytest.mark.parametrize(
    ("layout", "compression", "size", "digest"),
    [
        ("blocks", "none", 1000, "052936d5fac8"),
        ("blocks", "none", 24, "49333f62b479"),
        ("rows", "none", 1000, "cec62a3fa804"),
        ("rows", "gzip", 2048, "c0bd3e6a1522"),
    ],
)
def test_the_order_changes_only_with_the_number_in_its_state(tmp_path, layout, compression, size, digest):
    """A checkpoint holds only a step. These digests were taken when `loops.ORDER` became 2."""
    data = Stored(tmp_path, layout=layout, compression=compression).numbered(150_000, 700, 40_000).publish()

    found = np.concatenate(steps(data, global_batch_size=size, seed=5, epochs=2))

    assert hashlib.sha256(found.astype("<i8")).hexdigest()[:12] == digest


@pytest.mark.parametrize(("row_bytes", "digest"), [(164, "c88223c16a71"), (40_000, "0548345aea33")])
def test_so_does_that_of_a_dataset_too_large_to_store_here(uneven, row_bytes, digest):
    """The sizes of chunks and the number of lanes reach their limits only in such a one."""
    manifest = uneven[3].manifest
    shards = [manifest.shards[0].but(rows=9**6 + n, bytes=(9**6 + n) * row_bytes) for n in range(1000)]
    chunks = lanes.Chunks(manifest, [Piece(shard, shard.rows) for shard in shards], None)
    own = lanes.Lanes(chunks.lanes, sum(shard.rows for shard in shards), 6000, (0, 1))
    shuffler, found = lanes.Shuffler(seed=5, epoch=70), []

    for stratum, position in zip(own.strata, own.positions(12_345).tolist(), strict=True):
        chunk = next(chunks.shuffled(stratum, shuffler, position))
        found.append(chunk.number + int(shuffler.rows_of(chunk)[position - chunk.at]))

    assert hashlib.sha256(np.array(found, "<i8")).hexdigest()[:12] == digest


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("layout", STORAGES)
def test_every_framework_gives_the_same_values_with_or_without_indexes(
    tmp_path, layout, compression, torch, request
):
    columns = [ID, *(Column(name=type_, type=type_) for type_ in TYPES)]
    columns += [Column(name=name, type="float32", default=1.5) for name in "ab"]
    records = [record | {"id": n} for n, record in enumerate(made_up(columns, 2500))]
    stored = Stored(tmp_path, columns, layout, compression, {} if layout == "csv" else {"v": ("a", "b")})
    data = stored.add(records[:1900]).add(records[1900:1910]).add(records[1910:]).publish()
    options = {"global_batch_size": 600, "shard": (1, 3), "masks": True, "epochs": 2, "start_step": 1}

    batches = list(data.batches(**options))

    for batch in batches:
        np.testing.assert_equal(batch, as_batch(data, [records[n] for n in batch["id"]], masks=True))
    assert [batch["id"].tolist() for batch in batches] == [
        batch[len(batch) // 3 : 2 * len(batch) // 3]
        for batch in steps(data, global_batch_size=600, epochs=2)[1:]
    ]
    np.testing.assert_equal(list(data.tf_dataset(**{"shuffle": True} | options).as_numpy_iterator()), batches)
    np.testing.assert_equal(list(data.torch_dataset(**options)), batches)
    assert data.manifest.shards[0].index
    request.getfixturevalue("in_chunks")
    np.testing.assert_equal(list(without_indexes(data).batches(**options)), batches)


def test_tensorflow_gives_stacked_batches_their_shapes_and_a_new_epoch_in_each_loop(tmp_path):
    columns = [ID, Column(name="t", type="string"), *(Column(name=n, type="int32", default=-1) for n in "ab")]
    records = [record | {"id": n} for n, record in enumerate(made_up(columns, 1003))]
    data = Stored(tmp_path, columns, "blocks", vectors={"v": ("a", "b")}).add(records).publish()
    options = {"global_batch_size": 20, "shard": (0, 2), "label": "id"}
    ours, numpy = data.tf_dataset(**options), data.batches(**options)

    loops = [list(ours.as_numpy_iterator()) for _ in range(2)]

    np.testing.assert_equal(loops, [list(numpy), list(numpy)])
    assert loops[0][0][1].tolist() != loops[1][0][1].tolist()
    assert len(ours) == 51
    assert data.tf_dataset(**options, drop_remainder=True).element_spec == (
        {"v": tf.TensorSpec([10, 2], tf.int32), "t": tf.TensorSpec([10], tf.string)},
        tf.TensorSpec([10], tf.int64),
    )


@pytest.mark.usefixtures("in_chunks")
def test_tensorflows_loops_run_side_by_side_and_those_that_are_dropped_are_freed(uneven):
    options = {"global_batch_size": 1000, "epochs": 50, "drop_remainder": True}
    dataset = uneven[3].tf_dataset(**options, shuffle=True).map(lambda batch: batch["id"])
    gc.collect()

    def buffers():
        gc.collect()
        return sum(type(one) is LaneBuffers for one in gc.get_objects())

    before, pairs = buffers(), list(islice(zip(dataset, dataset, strict=True), 150))
    for _ in range(5):
        next(iter(dataset))

    wanted = [batch["id"] for batch in islice(uneven[3].batches(**options), 150)]
    np.testing.assert_equal(np.array(pairs), np.stack([wanted, wanted], axis=1))
    assert buffers() <= before + 1  # TensorFlow lets go of the last one at its next call into Python


def test_a_process_exits_while_tensorflow_is_reading_ahead(tmp_path):
    data = Stored(tmp_path).numbered(30).publish()
    program = f"""
import time
import shardmill
from shardmill.read.reader import Reader

stretches = Reader.stretches
Reader.stretches = lambda *args: (time.sleep(0.5) or one for one in stretches(*args))
loop = iter(shardmill.load({data.uri!r}).tf_dataset(shuffle=True, global_batch_size=30, epochs=1000))
next(loop)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_keras_trains_on_it_and_an_empty_split_gives_nothing(uneven):
    dataset = (
        uneven[1]
        .tf_dataset(shuffle=True, global_batch_size=100)
        .map(lambda batch: (batch["id"][:, None] / 300,) * 2)
    )
    model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")

    model.fit(dataset, epochs=3, shuffle=False, verbose=0)

    assert model.optimizer.iterations.numpy() == 3 * 4
    assert list(uneven[1].tf_dataset("eval", global_batch_size=100)) == []


@pytest.mark.parametrize("name", ["rows", "rows-gzip", "blocks", "csv"])
def test_a_released_dataset_has_the_order(name):
    data = shardmill.load(GOLDEN / "format-1" / name)

    assert sorted(np.concatenate(steps(data, 2, global_batch_size=2))) == [1, 2, 4, 2**63 - 1]
    assert steps(data, 2, global_batch_size=2) == steps(data, global_batch_size=2)


@pytest.mark.parametrize("layout", STORAGES)
def test_only_wanted_sources_are_read_of_a_compacted_shard(tmp_path, layout, request):
    origins = np.random.default_rng(0).choice(["a", "b", "c"], 30_000, p=[0.001, 0.499, 0.5])
    data = Stored(tmp_path, layout=layout).add([{"id": n} for n in range(30_000)], origins.tolist()).publish()

    for source in "ab":
        wanted = np.flatnonzero(origins == source).tolist()
        found = steps(data, 2, global_batch_size=1000, sources=source)
        assert sorted(np.concatenate(found)) == wanted
        assert found == steps(data, global_batch_size=1000, sources=source)
        request.getfixturevalue("in_chunks")
        assert sorted(np.concatenate(steps(data, sources=source))) == wanted
        assert data.take([3, 0], sources=source)["id"].tolist() == [wanted[3], wanted[0]]


@pytest.mark.parametrize(("layout", "shuffle"), [("rows", True), ("blocks", True), ("rows", False)])
def test_each_of_eight_workers_reads_little_more_than_its_share(bucket, layout, shuffle):
    columns = [ID, Column(name="t", type="string")]
    stored = Stored("gs://data/set", columns, layout)
    for size in (80_000, 36_000, 44_000):
        stored.add([{"id": 0, "t": "x" * 100}] * size)
    data = stored.publish()
    share = sum(shard.bytes for shard in data.manifest.shards) / 8

    for worker in range(8):
        bucket.forget_requests()
        options = {"global_batch_size": 10_000, "shard": (worker, 8), "shuffle": shuffle}
        deque(shardmill.load(data.uri).batches(**options), maxlen=0)
        edges = 32 * 2**15 * shuffle  # each of its lanes starts within a stretch of an index
        assert 0.95 * share < sum(request.bytes for request in bucket.requests("read")) < 1.3 * share + edges


def label_distance(batches, classes):
    mixes = np.array([np.bincount(labels, minlength=classes) / len(labels) for labels in batches])
    return np.abs(mixes - 1 / classes).sum(axis=1) / 2


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    """100 files of 12,000 rows, each of one class. A row is 40 bytes."""
    folder = tmp_path_factory.mktemp("classes")
    for label in range(100):
        lines = (f"{label},{number},0,0,0\n" for number in range(label * 12_000, (label + 1) * 12_000))
        upload(folder, "label,id,a,b,c\n" + "".join(lines))
    settings = {"output": {"layout": "blocks"}, "statistics": False}
    return shardmill.load(convert(folder, f"{folder}/uploads/*.csv", **settings).uri)


@pytest.mark.usefixtures("in_chunks")
def test_one_class_a_file_is_mixed_in_a_fraction_of_the_datasets_memory(classes, monkeypatch):
    # A thirtieth of the real sizes, so that this dataset stands for one of 1.5 GB.
    monkeypatch.setattr(lanes, "_MOST_PACKED_ROWS", lanes._MOST_PACKED_ROWS // 30)
    monkeypatch.setattr(lanes, "_LEAST_CHUNK_BYTES", 1)
    for name in ("_PACKED_STRETCH_ROWS", "_PACKED_WHOLE_BYTES", "_READ_WHOLE_BYTES"):
        monkeypatch.setattr(reading, name, getattr(reading, name) // 30)
    batches = classes.batches(global_batch_size=6000, label="label")

    tracemalloc.start()
    try:
        distances = label_distance((labels for _, labels in batches), 100)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert len(distances) == 200
    assert distances.max() <= 0.2
    assert peak < sum(shard.plain_bytes for shard in classes.manifest.shards) / 4


@pytest.mark.parametrize("files", [1, 8])
def test_each_of_eight_workers_sees_the_whole_of_sorted_files_that_are_stored_in_order(tmp_path, files):
    rows = 400_000 // files
    for file in range(files):
        upload(tmp_path, "label,file\n" + "".join(f"{n * 10 // rows},{file}\n" for n in range(rows)))
    settings = {"output": {"layout": "blocks", "shuffle": False}, "statistics": False}
    data = shardmill.load(convert(tmp_path, f"{tmp_path}/uploads/*.csv", **settings).uri)

    for worker in range(8):
        batches = data.batches(batch_size=1024, shard=(worker, 8), label="label", drop_remainder=True)
        # Each of several files is sorted by itself, so a worker's lanes must not fall in step with them.
        assert label_distance((labels for _, labels in batches), 10).max() <= (0.12 if files == 1 else 0.25)


def test_small_batches_and_each_workers_part_see_many_classes(classes):
    def labels(count, **options):
        batches = classes.batches(columns="label", **options)
        return np.concatenate([next(batches)["label"] for _ in range(count)])

    assert label_distance([labels(16, global_batch_size=32)], 100) <= 0.2
    assert len(set(labels(1, global_batch_size=6000, shard=(3, 8)))) >= 24


def test_epochs_do_not_resemble_each_other(uneven):
    data = uneven[3]
    reader = data.batches(global_batch_size=1000)
    times = np.array([np.argsort(np.concatenate([b["id"] for b in reader])) // 1000 for _ in range(40)])

    assert np.abs(np.corrcoef([*times, np.arange(data.rows)]) - np.eye(41)).max() < 0.25
    assert steps(data, global_batch_size=1000, seed=1)[0] != steps(data, global_batch_size=1000)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"global_batch_size": 10, "shard": (0, 3)}, "which the 3 workers in shard= do not divide"),
        ({"global_batch_size": 8, "shard": (7, 8)}, "has 5 rows, so some of the 8 workers .* drop_remainder"),
        ({"global_batch_size": 8, "batch_size": 4}, "Leave batch_size out"),
        ({"global_batch_size": 1024, "batch_size": 256}, "Leave batch_size out"),
        ({"global_batch_size": 0}, "global_batch_size must be a whole number of at least 1"),
    ],
)
def test_what_cannot_work_is_refused_before_reading(uneven, options, message):
    for reader in (uneven[1].batches, uneven[1].tf_dataset):
        with pytest.raises(UsageError, match=message):
            reader(**options)


@pytest.mark.usefixtures("in_chunks")
def test_a_compressed_shard_is_fetched_once_or_without_a_temporary_folder_gives_the_same(bucket, monkeypatch):
    data = Stored("gs://data/set", compression="gzip").numbered(100_000).publish()
    bucket.forget_requests()

    found = steps(data, epochs=2)

    assert sum(request.bytes for request in bucket.requests("read")) < 1.1 * data.manifest.shards[0].bytes
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")
    assert steps(shardmill.load(data.uri), epochs=2) == found


@pytest.mark.usefixtures("in_chunks")
def test_a_compressed_dataset_too_large_to_unpack_is_read_forwards(tmp_path, monkeypatch):
    monkeypatch.setattr(seeking, "_MOST_UNPACKED", 0)
    data = Stored(tmp_path, compression="gzip").numbered(60_000, 9000).publish()

    found = steps(data, 2, shuffle_buffer=1000)

    assert sorted(np.concatenate(found)) == list(range(69_000))


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("layout", STORAGES)
def test_a_damaged_shard_is_named_and_gives_no_wrong_row(tmp_path, layout, compression):
    data = Stored(tmp_path, layout=layout, compression=compression).numbered(20_000).publish()
    path = tmp_path / data.manifest.shards[0].path
    whole, half = path.read_bytes(), path.stat().st_size // 2

    for damaged in (whole[:half] + bytes([whole[half] ^ 1]) + whole[half + 1 :], whole[:half]):
        path.write_bytes(damaged)
        for options in ({}, {"shuffle": False}):
            with pytest.raises(FormatError, match=f"{path.name} is damaged"):
                list(shardmill.load(tmp_path).batches(**options))
    with pytest.raises(tf.errors.OpError, match=f"{path.name} is damaged"):
        list(shardmill.load(tmp_path).tf_dataset(shuffle=True, global_batch_size=100))
