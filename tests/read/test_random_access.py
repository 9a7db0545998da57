"""Rows by number: `take`, and a source under real Grain and PyTorch loaders."""

import pickle

import grain
import numpy as np
import pytest
import tensorflow as tf

import shardmill
from shardmill.errors import FormatError, UsageError
from shardmill.spec.columns import Column
from tests.read.stored import ID, STORAGES, TYPES, Stored, as_batch, made_up, without_indexes

pytestmark = pytest.mark.filterwarnings("ignore::shardmill.errors.ShardmillWarning")


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("layout", STORAGES)
def test_take_gives_the_rows_asked_for_in_that_order(tmp_path, layout, compression):
    columns = [Column(name=type_, type=type_) for type_ in TYPES]
    columns += [Column(name=name, type="int32", default=7) for name in "ab"]
    records = made_up(columns, 2000)
    stored = Stored(tmp_path, columns, layout, compression, {} if layout == "csv" else {"v": ("a", "b")})
    data = stored.add(records[:1500]).add(records[:9], split="eval").add(records[1500:]).publish()
    numbers = [1999, 0, 1499, 1500, 0, *np.random.default_rng(0).integers(0, 2000, 40)]

    for version in (data, without_indexes(data)):
        for wanted in (numbers, [700], range(2000)):
            batch = version.take(wanted, masks=True)
            np.testing.assert_equal(batch, as_batch(data, [records[n] for n in wanted], masks=True))
    np.testing.assert_equal(data.take([8], "eval", impute="zero"), as_batch(data, [records[8]]))
    assert {name: (len(a), a.dtype) for name, a in data.take([]).items()} == {
        name: (0, a.dtype) for name, a in data.take([0], impute="zero").items()
    }


def test_members_of_a_vector_and_columns_that_came_later_are_read_from_blocks(tmp_path):
    columns = [Column(name=name, type="float32") for name in "abc"]
    stored = Stored(tmp_path, columns, "blocks", vectors={"v": ("a", "b")}).add([{"b": 2, "c": 3}] * 300)
    stored.columns = [*columns, *(Column(name=name, type="int64") for name in "de")]
    stored.vectors = stored.vectors | {"w": ("d", "e")}
    data = stored.add([{"a": 1, "e": 5}]).publish()

    batch = data.take([299, 300], columns=["c", "b", "e", "w"], defaults={"w": -1, "c": 9}, impute="zero")

    assert {name: values.tolist() for name, values in batch.items()} == {
        "c": [3, 9],
        "b": [2, 0],
        "e": [-1, 5],
        "w": [[-1, -1], [-1, 5]],
    }


def test_blocks_of_one_size_can_differ_in_their_columns(tmp_path):
    columns = [Column(name=name, type="int64") for name in "ab"]
    data = Stored(tmp_path, columns, "blocks").add([{"a": 1}] * 256 + [{"b": 2}] * 256).publish()

    batch = data.take([0, 256], impute="zero")

    assert {name: v.tolist() for name, v in batch.items()} == {"a": [1, 0], "b": [0, 2]}


@pytest.mark.parametrize("layout", STORAGES)
def test_only_the_needed_records_are_fetched_from_a_bucket_and_they_are_checked(bucket, layout):
    columns = [ID, Column(name="t", type="string")]
    data = Stored("gs://data/set", columns, layout)
    data = data.add([{"id": n, "t": "x" * 80} for n in range(80_000)]).publish()
    (shard,) = data.manifest.shards
    bucket.forget_requests()

    assert data.take([5, 70_000, 6])["id"].tolist() == [5, 70_000, 6]

    sizes = [request.bytes for request in bucket.requests("read", "shards/") if request.bytes > 20]
    assert len(sizes) == 2
    assert max(sizes) < 2**15
    assert shard.index.bytes < (shard.plain_bytes or shard.bytes) / 500
    stored = bucket.get(f"{data.uri}/{shard.path}")
    bucket.put(f"{data.uri}/{shard.path}", stored.replace(b"xx", b"xy", 1))
    with pytest.raises(FormatError, match=f"{shard.path} is damaged"):
        data.take([5])
    assert data.take([70_000])["id"].tolist() == [70_000]


def test_whole_records_in_the_wrong_place_are_noticed(tmp_path):
    data = Stored(tmp_path, layout="blocks").numbered(256 * 40).publish()
    path = tmp_path / data.manifest.shards[0].path
    stored, half = path.read_bytes(), path.stat().st_size // 2
    path.write_bytes(stored[half:] + stored[:half])

    assert len(list(tf.data.TFRecordDataset(str(path)))) == 40
    with pytest.raises(FormatError, match="is damaged"):
        data.take([0])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    columns = [ID, Column(name="t", type="string"), Column(name="xs", type="list<int64>")]
    records = [{"id": n, "t": f"t{n}", "xs": [n] * (n % 3)} for n in range(3000)]
    stored = Stored(tmp_path_factory.mktemp("data"), columns, "blocks")
    return stored.add(records[:2900]).add(records[2900:]).publish()


@pytest.mark.parametrize("numbers", [[3000], [-1], [0, 2**40]])
def test_a_row_that_does_not_exist_is_an_index_error(data, numbers):
    with pytest.raises(IndexError, match="The 3,000 rows are numbered from 0") as raised:
        data.take(numbers)
    assert isinstance(raised.value, UsageError)


@pytest.mark.parametrize("numbers", [5, [1.0], [True, False], [[1]], "12"])
def test_rows_are_named_by_whole_numbers(data, numbers):
    with pytest.raises(UsageError, match="a list of whole numbers"):
        data.take(numbers)


def test_a_source_is_a_sequence_of_rows_that_also_gives_batches(data):
    source = pickle.loads(pickle.dumps(data.source(label="id")))

    assert len(source) == 3000
    assert [label for _, label in source] == list(range(3000))
    np.testing.assert_equal(source[np.int32(-1)], ({"t": b"t2999", "xs": [2999, 2999]}, 2999))
    np.testing.assert_equal(source.__getitems__([4, 3, 2]), [source[4], source[3], source[2]])
    np.testing.assert_equal(source[[4, 2]], ({"t": [b"t4", b"t2"], "xs": [[4, 0], [2, 2]]}, [4, 2]))
    assert source[2898:2903:2][1].tolist() == [2898, 2900, 2902]


def test_a_loop_over_a_source_reads_each_record_once(bucket):
    source = Stored("gs://data/set").numbered(5000).publish().source()
    bucket.forget_requests()

    assert [row["id"] for row in source] == list(range(5000))
    assert len(bucket.requests("read")) < 10


def test_grain_shuffles_batches_and_resumes(data):
    def pipeline():
        rows = grain.MapDataset.source(shardmill.load(data.uri).source(columns=["id", "t"]))
        return iter(rows.shuffle(seed=1).batch(500).to_iter_dataset(grain.ReadOptions(num_threads=2)))

    first, second = pipeline(), pipeline()
    batches = [next(first)]
    second.set_state(first.get_state())
    batches += second

    found = np.concatenate([batch["id"] for batch in batches])
    assert sorted(found) == list(range(3000)) != found.tolist()
    assert batches[1]["t"].tolist() == [b"t%d" % number for number in batches[1]["id"]]


def test_grains_loader_takes_its_own_checkpoint_and_no_other(data, tmp_path):
    def loader(dataset):
        sampler = grain.samplers.IndexSampler(3000, shuffle=True, seed=0, num_epochs=1)
        return iter(grain.DataLoader(data_source=dataset.source(columns="id"), sampler=sampler))

    first, second = loader(data), loader(shardmill.load(data.uri))
    next(first)
    second.set_state(first.get_state())

    assert next(second) == next(first)
    with pytest.raises(ValueError, match="DataSource in checkpoint does not match"):
        loader(Stored(tmp_path).numbered(3000).publish()).set_state(first.get_state())


@pytest.mark.usefixtures("torch")
def test_a_map_style_loader_collates_rows_or_takes_whole_batches(data):
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler

    source = data.source(columns="t", label="id")
    by_row = DataLoader(source, 500, shuffle=True, num_workers=1, multiprocessing_context="spawn")
    by_batch = DataLoader(source, None, sampler=BatchSampler(RandomSampler(source), 500, drop_last=False))

    for batches in (list(by_row), list(by_batch)):
        assert sorted(np.concatenate([labels for _, labels in batches])) == list(range(3000))
        features, labels = batches[0]
        assert list(features["t"]) == [b"t%d" % number for number in labels]


@pytest.mark.parametrize("rows", [None, 5, "5", [0.5]])
def test_rows_that_are_not_a_list_of_numbers_are_refused(tmp_path, rows):
    with pytest.raises(UsageError, match="Rows are named by a list of whole numbers, not by"):
        Stored(tmp_path).numbered(9).publish().take(rows)
