"""A reader's memory follows the values that it holds."""

import tracemalloc
from collections import deque

import numpy as np
import pytest

from shardmill.read.decoded import joined_rows
from shardmill.rows.rows import Rows
from shardmill.rows.slices import slice_at
from shardmill.shards.csv_records import whole_csv_records
from shardmill.shards.tfrecord.framing import whole_tfrecords
from shardmill.spec.columns import Column
from tests.read.stored import ID, STORAGES, Stored


def peak_bytes(batches):
    tracemalloc.start()
    try:
        deque(batches, maxlen=0)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    """16,000 rows of 600 columns, of which only the first has values."""
    stored = Stored(tmp_path_factory.mktemp("sparse")).numbered(16_000)
    stored.columns = (ID, *(Column(name=f"c{number}", type="int64") for number in range(599)))
    return stored.publish()


@pytest.mark.parametrize("cache", [False, True])
def test_a_reader_does_not_hold_all_empty_cells(sparse, cache):
    assert peak_bytes(sparse.batches(cache=cache, impute="zero")) < 8 * 16_000 * 600


def test_a_smaller_shuffle_buffer_takes_less_memory(sparse):
    assert peak_bytes(sparse.batches(shuffle_buffer=200, impute="zero")) < 0.75 * peak_bytes(
        sparse.batches(impute="zero")
    )


@pytest.mark.parametrize("layout", STORAGES)
def test_long_cells_keep_their_values_and_padding(tmp_path, layout):
    columns = [Column(name="xs", type="list<float32>", default=-1.0), Column(name="t", type="string")]
    columns += [Column(name="ts", type="list<string>", default="pad")]
    records = [{"xs": list(range(70_000)), "t": "é" * 20_000, "ts": ["a"]}, {"ts": ["b", ""] * 3000}]
    data = Stored(tmp_path, columns, layout).add(records).publish()

    (batch,) = data.batches(shuffle=False, masks=True)

    assert batch["xs"].dtype == np.float32
    assert batch["xs"].tolist() == [list(range(70_000)), [-1] * 70_000]
    assert batch["t"].tolist() == ["é".encode() * 20_000, b""]
    assert batch["ts"].tolist() == [[b"a"] + [b"pad"] * 5999, [b"b", b""] * 3000]
    assert batch["ts_present"].sum(axis=1).tolist() == [1, 6000]


def test_a_long_text_is_held_no_more_than_twice(tmp_path):
    size = 2**24
    data = Stored(tmp_path, [Column(name="t", type="string")]).add([{"t": "x" * size}]).publish()

    assert peak_bytes(data.batches()) < 3 * size


def test_long_texts_with_gaps_between_them_are_joined_without_growing_the_buffer():
    """Growing would copy them all once more, into twice the room."""
    size, gap = 2**22, 40
    cells = slice_at(np.arange(3) * (size + gap), size)[:, None]
    part = Rows(("string",), cells, np.ones(cells.shape, np.bool_), np.zeros(3 * (size + gap), np.uint8))

    text = joined_rows([part, part]).text

    assert text.base.size < 1.5 * text.size


def test_padding_long_lists_takes_little_more_than_the_batch(tmp_path):
    length = 2**20
    stored = Stored(tmp_path, [Column(name="xs", type="list<int64>")]).add([{"xs": [7] * length}] * 3)
    batches = stored.publish().batches(cache=True)
    deque(batches, maxlen=0)  # so that only padding is measured

    assert peak_bytes(batches) < 1.5 * (3 * length * 8)


@pytest.mark.parametrize(
    ("cut", "shard"),
    [
        (whole_tfrecords, (2**20).to_bytes(8, "little") + bytes(2**20 + 8)),
        (whole_csv_records, b'"t"\n"' + b"x\n" * 2**19 + b'"\n'),
    ],
    ids=["tfrecord", "csv"],
)
def test_a_long_record_is_not_copied_for_every_piece(cut, shard):
    """Each such copy would be a second one in memory."""
    pieces = [shard[at : at + 4096] for at in range(0, len(shard), 4096)]

    assert list(cut(pieces))[-1].tobytes() == shard
    assert peak_bytes(cut(pieces)) < 1.5 * len(shard)
