"""Which rows a reader gives, and in what order: shares, epochs, seeds and resuming."""

from itertools import islice

import numpy as np
import pytest
import tensorflow as tf

from shardmill.errors import UsageError
from shardmill.read.options import Options
from shardmill.read.schedule import Schedule
from tests.read.stored import STORAGES, Stored

SIZES = (700, 1, 300, 257, *[20] * 30)
ROWS = sum(SIZES)


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return Stored(tmp_path_factory.mktemp("numbered"), layout="blocks").numbered(*SIZES).publish()


def test_an_epoch_has_every_row_once_in_an_order_set_by_the_seed(data, read):
    first, again, other = (read(data, batch_size=100, seed=seed, shuffle_buffer=200) for seed in (1, 1, 2))

    assert [len(batch["id"]) for batch in first] == [100] * 18 + [58]
    assert sorted(ids(first)) == sorted(ids(other)) == list(range(ROWS))
    assert ids(first) == ids(again) != ids(other)
    assert np.mean(np.diff(ids(first)) == 1) < 0.02


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("reader", ["batches", "tf_dataset"])
def test_each_loop_is_a_new_epoch(data, reader, cache):
    batches = getattr(data, reader)(shuffle=True, shuffle_buffer=200, cache=cache)

    epochs = [[int(number) for batch in batches for number in np.array(batch["id"])] for _ in range(3)]

    assert all(sorted(epoch) == list(range(ROWS)) for epoch in epochs)
    assert len({frozenset(epoch[:200]) for epoch in epochs}) == 3


def test_a_loop_carries_on_after_next(data):
    batches = data.batches(shuffle=False)

    assert ids([next(batches), next(batches), *batches]) == ids(batches) == list(range(ROWS))


def test_a_loop_after_next_has_reached_the_end_is_a_whole_epoch(data):
    batches = data.batches(batch_size=ROWS, shuffle=False)

    assert ids([next(batches)]) == list(range(ROWS))
    assert next(batches, None) is None
    assert ids(batches) == list(range(ROWS))


def test_workers_agree_on_the_order_whatever_their_global_seeds(data):
    def first_batch(global_seed):
        tf.random.set_seed(global_seed)
        return next(data.tf_dataset(shuffle=True).as_numpy_iterator())["id"].tolist()

    assert first_batch(7) == first_batch(None)


@pytest.mark.parametrize(("reader", "shuffle"), [("batches", True), ("batches", False), ("tf_dataset", True)])
def test_cached_rows_are_read_only_once_even_if_a_loop_stops_at_its_last_step(tmp_path, reader, shuffle):
    data = Stored(tmp_path).numbered(30, 30).publish()
    batches = getattr(data, reader)(cache=True, batch_size=7, shuffle=shuffle)
    list(islice(batches, len(batches)))
    (tmp_path / "shards").rename(tmp_path / "away")

    assert sorted(np.concatenate([batch["id"] for batch in batches])) == list(range(60))


@pytest.mark.parametrize("layout", STORAGES)
def test_more_workers_than_shards_divide_the_rows(tmp_path, read, layout):
    data = Stored(tmp_path, layout=layout, compression="gzip").numbered(1000, 1).publish()

    shares = [ids(read(data, shard=(i, 3), seed=i)) for i in range(3)]

    assert [len(share) for share in shares] == [333, 334, 334]
    assert sorted(np.concatenate(shares)) == list(range(1001))


def test_a_split_may_have_no_rows(tmp_path, read):
    data = Stored(tmp_path, layout="csv").numbered(1).publish()

    assert read(data, "eval", shard=(0, 2)) == read(data, "eval", cache=True, epochs=2) == []


@pytest.mark.parametrize("shuffle", [True, False])
def test_workers_take_equal_steps_though_the_last_has_too_few_rows(tmp_path, read, shuffle):
    data = Stored(tmp_path).numbered(21).publish()
    options = {"batch_size": 5, "shuffle": shuffle, "epochs": 1}

    first, second = (read(data, shard=(i, 2), **options) for i in range(2))

    assert [[len(batch["id"]) for batch in own] for own in (first, second)] == [[5, 4, 1], [5, 5, 1]]
    assert sorted(ids(first + second)) == list(range(21))
    assert ids(read(data, shard=(0, 2), start_step=2, **options)) == ids(first[2:])


@pytest.mark.parametrize(
    ("options", "steps"), [({"batch_size": 1, "shard": (0, 2)}, 10), ({"shard": (0, 22)}, 0)]
)
@pytest.mark.filterwarnings("ignore:This reader gives no batches")
def test_rows_that_cannot_make_equal_steps_are_left_out_only_if_asked(tmp_path, options, steps):
    data = Stored(tmp_path).numbered(21).publish()

    with pytest.raises(UsageError, match=r"workers would get none\. Pass drop_remainder=True"):
        data.batches(**options)
    for remedy in ("drop_remainder", "equal_steps"):
        assert len(list(data.batches(**options, **{remedy: True}))) == steps


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"cache": True}], ids=str)
def test_resuming_gives_exactly_the_rest(data, read, options):
    options = {"batch_size": 90, "epochs": 3, "shard": (1, 2), "shuffle_buffer": 128, **options}
    whole = read(data, **options)

    assert sorted(ids(whole)) == sorted(3 * ids(whole[:11]))
    for step in (4, 11, 19, 33):
        assert ids(read(data, start_step=step, **options)) == ids(whole[step:])


@pytest.mark.parametrize("layout", STORAGES)
def test_a_subset_of_sources_is_exact_in_compacted_shards(tmp_path, read, layout):
    origins = [f"day={day}/x.csv" for day in np.random.default_rng(0).integers(1, 4, 900)]
    origins[300:600] = ["day=3/x.csv"] * 300
    stored = Stored(tmp_path, layout=layout).add([{"id": number} for number in range(900)], origins)
    data = stored.add([{"id": 900}], "day=2/x.csv").add([{"id": 901}], "monday=1/x.csv").publish()
    options = {"sources": ["day=1/*", "/in/day=2/x.csv"], "shuffle": False, "shuffle_buffer": 64}

    found = [number for i in range(3) for number in ids(read(data, shard=(i, 3), **options))]

    assert sorted(found) == [number for number, origin in enumerate(origins) if "3" not in origin] + [900]


def test_splits_and_samples_are_read_by_name(tmp_path, read):
    stored = Stored(tmp_path).numbered(2).add([{"id": 2}, {"id": 3}], split="eval")
    data = stored.add([{"id": 1}], sample=True).add([{"id": 3}], split="eval", sample=True).publish()

    found = [ids(read(data, split, shuffle=False)) for split in ("eval", "sample", "sample:train")]

    assert found == [[2, 3], [1, 3], [1]]
    assert (data.rows, data.splits) == (4, {"train": 2, "eval": 2})


def test_held_out_splits_are_not_shuffled_unless_asked(tmp_path, read):
    data = Stored(tmp_path).numbered(1).add([{"id": n} for n in range(1, 200)], split="eval").publish()

    assert ids(read(data, "eval")) == list(range(1, 200))
    assert ids(read(data, "eval", shuffle=True)) != list(range(1, 200))
    assert ids(data.batches(["train", "eval"])) != list(range(200))
    for split in ("test", "val", "valid", "Validation", "sample:eval", ["val", "test"]):
        assert not Options(split).shuffles


def test_numpy_arguments_do_not_wrap_around_in_a_large_dataset(data):
    manifest = data.manifest.but(shards=[data.manifest.shards[0].but(rows=2 * 10**9)])

    schedule = Schedule(manifest, Options(shard=(np.int32(3), np.int32(4)), epochs=np.int32(2000)))

    assert schedule.steps == 2000 * 1_953_125


@pytest.mark.parametrize("size", [10**10, 2**70])
def test_a_batch_may_be_far_larger_than_the_split(data, read, size):
    halves = [read(data, batch_size=size, shard=(i, 2)) for i in range(2)]

    assert sorted(ids(halves[0] + halves[1])) == list(range(ROWS))
    assert ids(read(data, batch_size=size, shuffle=False)) == list(range(ROWS))
