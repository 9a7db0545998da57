"""The compiled cell parser gives, bit for bit, what Arrow's CSV reader gives."""

import io
import random
import struct
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from benchmarks import inputs
from shardmill.catalog.scan import scan
from shardmill.rows.arrow import arrow_type, to_arrow
from tests.support.datasets import in_order


def assert_same_as_arrow(tmp_path, data, **settings):
    dataset = in_order(tmp_path, data, **settings)
    manifest, folder = dataset.manifest, dataset.folder
    # A float32 is rounded from the float64, as TensorFlow's own tools do it.
    types = {name: arrow_type(type_.replace("float32", "float64")) for name, type_ in dataset.types.items()}
    expected = pyarrow.csv.read_csv(
        io.BytesIO(data),
        pyarrow.csv.ReadOptions(block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=types, strings_can_be_null=True, null_values=[""]),
    )
    blocks = list(scan(folder, manifest, manifest.shards))
    for index, column in enumerate(manifest.columns):
        found = pa.chunked_array([to_arrow(rows, index) for rows in blocks])
        assert found.equals(expected[column.name].cast(found.type)), column.name
    return dataset


@pytest.mark.parametrize("name", inputs.TABLES)
def test_the_benchmark_tables(tmp_path, name):
    assert_same_as_arrow(tmp_path, inputs.make(name, tmp_path, 1).read_bytes(), range_size="100KB")


def test_floats_of_every_length_and_size(tmp_path):
    rng = random.Random(5)
    doubles = [x for (x,) in (struct.unpack("d", rng.randbytes(8)) for _ in range(5000)) if np.isfinite(x)]
    cells = [repr(x) for x in doubles] + [
        f"{rng.uniform(-1e4, 1e4):.{rng.randrange(25)}f}" for _ in range(20_000)
    ]
    cells += [f"{rng.random():.{rng.randrange(1, 19)}f}e{rng.randrange(-30, 30):+d}" for _ in range(20_000)]
    cells += [
        "1.7976931348623157e308",
        "5e-324",
        "2.2250738585072014e-308",
        "9007199254740993",
        ".5",
        "5.",
        "-0.0",
    ]
    cells += [
        "1E5",
        "0e999",
        "inf",
        "-Infinity",
        "1" + "0" * 30,
        "0." + "0" * 30 + "1",
        "1.00000000000000011102231",
    ]
    assert_same_as_arrow(tmp_path, "\n".join(["x", *cells]).encode(), columns={"x": {"type": "float64"}})


def test_integers_up_to_the_ends_of_int64(tmp_path):
    rng = random.Random(6)
    cells = [rng.randrange(-(2**bits), 2**bits) for bits in range(64) for _ in range(50)] + [
        -(2**63),
        2**63 - 1,
    ]
    assert assert_same_as_arrow(tmp_path, "\n".join(map(str, ["x", *cells])).encode()).types == {"x": "int64"}


def test_timestamps_with_zones_and_fractions(tmp_path):
    rng = random.Random(7)
    times = [
        datetime(1600, 1, 1, tzinfo=UTC) + timedelta(microseconds=rng.randrange(2**55)) for _ in range(5000)
    ]
    zones = ["Z", "+02:00", "-0830", "+05"]
    cells = [
        f"{t:%Y-%m-%d}{rng.choice('T ')}{t:%H:%M:%S.%f}"[: rng.choice([16, 19, 23, 26])] + rng.choice(zones)
        for t in times
    ]
    assert assert_same_as_arrow(tmp_path, "\n".join(["t", *cells]).encode()).types == {"t": "timestamp"}
