"""Packed blocks give back every bit, are small, and refuse damage."""

import struct
from random import Random

import numpy as np
import pytest

from shardmill.errors import FormatError
from shardmill.kernels import as_bytes
from shardmill.rows.rows import Rows
from shardmill.shards.layouts import codec_for
from shardmill.shards.packed.records import blocks_in, records_in
from shardmill.shards.packed.unpacking import Unpacked, Unpacker
from shardmill.shards.shard_format import ShardFormat
from shardmill.spec.columns import Column
from tests.fuzz import fuzz_packed
from tests.read.stored import ID, TYPES, as_rows, made_up
from tests.shards.test_layouts import cells


def write(columns, rows, block_rows=4096):
    form = ShardFormat(codec_for("blocks", columns, {}, block_rows, "packed"), "packed")
    order = np.arange(len(rows))
    shard, files = form.write(rows, order, form.codec.sizes(rows), name="n", split="train", sources={})
    return form, shard, files


def round_trip(type_, values, block_rows=4096):
    """Check that a column reads back, and give its bytes a row."""
    columns = [Column(name="x", type=type_)]
    form, shard, files = write(columns, as_rows(columns, [{"x": value} for value in values]), block_rows)
    assert cells(form.read(shard, [files[shard.path].tobytes()], [0])) == [(value,) for value in values]
    return shard.bytes / shard.rows


@pytest.mark.parametrize("block_rows", [1, 7, 4096])
def test_awkward_values_of_every_type_read_back(block_rows):
    columns = [Column(name=type_, type=type_) for type_ in (*TYPES, "int32")]
    rows = as_rows(columns, made_up(columns, 300))

    form, shard, files = write(columns, rows, block_rows)

    stored = [files[shard.path].tobytes()]
    assert cells(form.read(shard, stored, range(len(columns)))) == cells([rows])
    assert cells(form.read(shard, stored, [9, 0, 3])) == cells([rows.select([9, 0, 3])])
    assert not shard.index or form.index(shard, stored) == files[shard.index.path]


def test_integers_of_every_width_read_back_and_take_no_more_bits():
    random = Random(0)
    for width in range(65):
        low = random.choice([-(2**63), 2**63 - 2**width])
        values = [low, low + 2**width - 1, *(low + random.getrandbits(width) for _ in range(999))]
        assert round_trip("int64", values) < (width if width <= 56 else 64) / 8 + 0.1


@pytest.mark.parametrize("repeats", [1, 200], ids=["as they are", "with a dictionary"])
@pytest.mark.parametrize("type_", ["float32", "float64"])
def test_floats_keep_their_bits(type_, repeats):
    nans = [0x7FF8000000000000, 0x7FFABCDE00000000, -0x0004321000000000]
    bits = np.array([*nans, *np.array([0.0, -0.0, np.inf, -np.inf, 2.0**-149]).view(np.int64)] * repeats)
    rows = Rows((type_,), bits[:, None], np.ones((len(bits), 1), bool))

    form, shard, files = write([Column(name="x", type=type_)], rows)

    (found,) = form.read(shard, [files[shard.path].tobytes()], [0])
    assert found.values.ravel().tolist() == bits.tolist()
    assert found.present.all()


@pytest.mark.parametrize(
    "values",
    [
        ["", None, "", "a", "a\0"] * 50,
        [""] * 9,
        [None] * 9,
        ["same text"] * 9,
        ["12345678", "12345678\0", "1234567"] * 9,
    ],
)
def test_empty_missing_and_similar_texts_stay_apart(values):
    round_trip("string", values)
    round_trip("list<string>", [None if value is None else [value] * len(value) for value in values])


def test_texts_with_one_hash_stay_apart():
    def mixed(word):
        product = (word ^ 16) * 0x9E3779B97F4A7C15
        return (product ^ product >> 64) % 2**64

    first, other, last = (struct.unpack("<Q", word)[0] for word in (b"aaaaaaaa", b"bbbbbbbb", b"cccccccc"))
    text = as_bytes(struct.pack("<4Q", first, last, other, last ^ mixed(first) ^ mixed(other)))
    slices = np.array([[16], [16 << 30 | 16]] * 100)
    rows = Rows(("string",), slices, np.ones(slices.shape, bool), text)

    form, shard, files = write([Column(name="x", type="string")], rows)

    (found,) = form.read(shard, [files[shard.path].tobytes()], [0])
    assert found.text.tobytes() == text.tobytes() * 100


def test_repeated_values_and_ids_take_few_bytes():
    random = Random(0)
    assert round_trip("float64", random.choices([0.1, -7e30, 3.0, None], k=5000)) < 0.5
    assert round_trip("string", random.choices([f"a city called {n}" for n in range(16)], k=5000)) < 0.7
    assert round_trip("list<int64>", [random.sample(range(100_000), 50) for _ in range(500)]) < 110


def test_scattered_rows_of_the_longest_blocks_read_back():
    random, types = Random(0), ("string", "int64")
    numbers = [random.randrange(3000) for _ in range(2**15)]
    columns = [Column(name=type_, type=type_) for type_ in types]
    rows = as_rows(columns, [{"string": str(number), "int64": number} for number in numbers])
    _, shard, files = write(columns, rows, 2**16)
    (block,) = blocks_in(as_bytes(files[shard.path]), [b"packed/string", b"packed/int64"])
    chosen = np.arange(0, block.rows, 7)

    unpacked = Unpacked(Unpacker(types, [], [], [0, 1]), len(chosen))
    unpacked.add(block, chosen, np.arange(len(chosen)))

    assert cells([unpacked.cells()]) == [(str(number), number) for number in numbers[::7]]


def test_long_rows_make_shorter_blocks():
    columns = [Column(name="x", type="string")]

    _, shard, _ = write(columns, as_rows(columns, [{"x": f"{n:010000}"} for n in range(200)]))

    assert (shard.block_rows, shard.plain_bytes) == (64, 200 * 10_002)


def test_plain_blocks_are_not_taken_for_packed_ones():
    rows, plain = as_rows([ID], [{"id": 1}]), codec_for("blocks", [ID], {})
    data = plain.encode(rows, np.arange(1), plain.sizes(rows))

    with pytest.raises(FormatError, match="not a packed block"):
        list(codec_for("blocks", [ID], {}, compression="packed").decode(data, [0]))


def test_a_feature_longer_than_any_memory_is_damage():
    length = b"\xff" * 9 + b"\x7f"
    record = bytes(12) + b"\n" + length + b"\n" + length + b"\n\1x" + bytes(40)

    with pytest.raises(FormatError, match="not a packed block"):
        list(records_in(as_bytes(record)))


def test_damaged_blocks_give_an_error_or_other_rows():
    assert 100 < fuzz_packed(400, 0) < 400
