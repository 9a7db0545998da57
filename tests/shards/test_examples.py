"""The encoder against TensorFlow's reader and the protobuf parser."""

import struct

import google_crc32c
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.errors import FormatError
from shardmill.rows.arrow import arrow_type, from_arrow, to_arrow
from shardmill.shards.rows_layout import ExampleCodec
from shardmill.shards.tfrecord.crc import combine
from shardmill.spec.columns import Column, element_type, is_list
from tests.support.datasets import in_order

SCALARS = {
    "int64": st.integers(-(2**63), 2**63 - 1),
    "float32": st.floats(width=32, allow_nan=False),
    "float64": st.floats(allow_nan=False),
    "string": st.text(max_size=9)
    | st.integers(100, 20_000).map(lambda n: "x" * n)
    | st.integers(105, 130).map(lambda n: "y" * n),
}
VALUES = (
    SCALARS
    | {f"list<{type_}>": st.lists(one, max_size=40) for type_, one in SCALARS.items()}
    | {"bool": st.booleans()}
)


@st.composite
def tables(draw):
    names = draw(
        st.lists(st.text(min_size=1, max_size=4) | st.just("long" * 40), min_size=1, max_size=4, unique=True)
    )
    types, count = [draw(st.sampled_from(sorted(VALUES))) for _ in names], draw(st.integers(1, 3))
    cells = [draw(st.lists(st.none() | VALUES[type_], min_size=count, max_size=count)) for type_ in types]
    return [Column(name=name, type=type_) for name, type_ in zip(names, types, strict=True)], cells


def expected_example(columns, row):
    from tensorflow.core.example.example_pb2 import Example

    example = Example(features={})
    for column, value in zip(columns, row, strict=True):
        if value is not None:
            items, type_ = value if is_list(column.type) else [value], element_type(column.type)
            kind = {"float32": "float_list", "float64": "bytes_list", "string": "bytes_list"}.get(
                type_, "int64_list"
            )
            stored = {"float64": lambda x: struct.pack("<d", x), "string": str.encode, "bool": int}.get(
                type_, lambda x: x
            )
            getattr(example.features.feature[column.name], kind).SetInParent()
            getattr(example.features.feature[column.name], kind).value.extend(map(stored, items))
    return example


def encoded(columns, cells):
    types = [column.type for column in columns]
    rows = from_arrow(
        [pa.array(one, arrow_type(type_)) for one, type_ in zip(cells, types, strict=True)], types
    )
    codec = ExampleCodec(columns, {}, 1)
    return codec, codec.encode(rows, np.arange(len(rows)), codec.sizes(rows))


@settings(max_examples=150)
@given(tables())
def test_tensorflow_reads_what_was_written_and_so_does_the_decoder(tmp_path_factory, table):
    import tensorflow as tf

    columns, cells = table
    codec, data = encoded(columns, cells)
    path = tmp_path_factory.getbasetemp() / "one.tfrecord"
    path.write_bytes(data.tobytes())
    records = [tf.train.Example.FromString(one) for one in tf.compat.v1.io.tf_record_iterator(str(path))]
    assert records == [expected_example(columns, row) for row in zip(*cells, strict=True)]
    (rows,) = codec.decode(data, range(len(columns)))
    assert [to_arrow(rows, index).to_pylist() for index in range(len(columns))] == cells


@pytest.mark.parametrize("count", [1, 7, 9, 301])
def test_tensorflow_reads_runs_of_columns_with_names_and_values_of_every_length(tmp_path, count):
    import tensorflow as tf

    random = np.random.default_rng(count)
    makers = {
        "int64": lambda: int(random.integers(-(2**63), 2**63)) >> int(random.integers(64)),
        "float32": lambda: float(np.float32(random.normal())),
        "float64": random.normal,
        "string": lambda: "x" * int(random.integers(70)),
    }
    columns = [
        Column(name=letter * size, type=type_)
        for letter, type_ in zip("abcd", makers, strict=True)
        for size in range(1, 60)
    ]
    cells = [[makers[c.type]() if random.random() < 0.8 else None for _ in range(count)] for c in columns]
    (tmp_path / "runs.tfrecord").write_bytes(encoded(columns, cells)[1].tobytes())
    records = tf.compat.v1.io.tf_record_iterator(str(tmp_path / "runs.tfrecord"))
    assert list(map(tf.train.Example.FromString, records)) == [
        expected_example(columns, row) for row in zip(*cells, strict=True)
    ]


def test_a_version_with_no_columns_has_a_codec():
    """An upload with no rows makes such a version, and the datasets page shows a sample of it."""
    assert ExampleCodec([], {}, 0).record_bounds(np.empty(0, np.uint8)).tolist() == [0]


def test_a_missing_value_parses_with_a_default_and_a_gap_in_a_vector_is_nan(tmp_path):
    import tensorflow as tf

    dataset = in_order(tmp_path, "a,f1,f2\n,1,\n3,2,4\n", vectors={"f": ["f*"]}, output={"layout": "rows"})
    records = (
        tf.data.TFRecordDataset(dataset.folder / dataset.manifest.shards[0].path)
        .batch(2)
        .get_single_element()
    )
    parsed = tf.io.parse_example(
        records, {"a": tf.io.FixedLenFeature([], tf.int64, -1), "f": tf.io.FixedLenFeature([2], tf.float32)}
    )
    assert parsed["a"].numpy().tolist() == [-1, 3]
    np.testing.assert_array_equal(parsed["f"], [[1, np.nan], [2, 4]])


def test_any_changed_byte_is_noticed():
    codec, data = encoded([Column(name="a", type="string")], [["one", "two"]])
    for position in range(len(data)):
        damaged = data.copy()
        damaged[position] ^= 0x10
        with pytest.raises(FormatError, match="checksum"):
            list(codec.decode(damaged, [0]))


@given(st.lists(st.binary(max_size=300)))
def test_checksums_of_pieces_combine_to_the_checksum_of_the_whole(pieces):
    crcs, sizes = (
        np.array([measure(piece) for piece in pieces], np.int64) for measure in (google_crc32c.value, len)
    )
    assert combine(crcs, sizes) == google_crc32c.value(b"".join(pieces))
