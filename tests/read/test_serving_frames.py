"""A request of many rows is read column by column, and gives what its rows give one at a time."""

import io
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill.errors import DataError, UsageError
from shardmill.read.readings import MANY_RECORDS
from shardmill.read.record_text import CellWriter
from tests.support.datasets import in_order, upload

DAY = datetime(2024, 1, 31, tzinfo=UTC)
COLUMNS = {
    "whole": (7, {}),
    "narrow": (7, {"type": "int32"}),
    "single": (1.5, {"type": "float32"}),
    "double": (1.5, {"type": "float64"}),
    "computed": (1.5, {"type": "float32", "expr": "(value * 1e9)::DOUBLE"}),
    "scaled": (1.5, {"type": "float64", "scale": 3}),
    "marked": (1.5, {"type": "float64", "missing": ["-999", "2.50"]}),
    "marked_whole": (7, {"missing": ["-999"]}),
    "relabelled": (7, {"labels": {"7": 70}, "other": "keep"}),
    "label": (7, {"labels": {"7": 1, "a": 2}, "other": 0}),
    "flag": (True, {}),
    "text": ("a", {}),
    "hashed": (7, {"hash": 1000}),
    "listed": ("a", {"vocabulary": {}}),
    "time": (DAY.date(), {}),
    "ended": (DAY.date(), {"missing": ["2199-12-31"]}),
    "formatted": ("31.01.2024", {"format": "%d.%m.%Y"}),
    "numbers": ([1, 2], {"type": "list<int64>"}),
    "reals": ([1.5], {"type": "list<float32>"}),
    "tags": ("a|b", {"separator": "|"}),
    "tag_ids": ("7|8", {"separator": "|", "hash": 1000}),
}
TIMES = [DAY, DAY + timedelta(microseconds=1500), datetime(1969, 5, 1, 23, tzinfo=UTC)]
ARRAYS = [
    pa.array([7, 0, -999, 2**31, 2**53 + 1, -(2**63)]),
    pa.array([7, 1], pa.uint8()),
    pa.array([7, 2**64 - 1], pa.uint64()),
    pa.array([7, -0.0, 2.5, 0.1, -999, 1e-7, 12345678901, 2**53, 1e18, 1e300, np.inf, np.nan], pa.float64()),
    pa.array([7, 0.1, 2.5, -999, 123456790.0, 1e-7, np.nan], pa.float32()),
    pa.array(map(Decimal, ["7.00", "2.50", "-999.00", "0.00", "0.10"])),
    pa.array(map(Decimal, ["7", "-999", str(2**70)])),
    pa.array([True, False]),
    pa.array(["a", " a", "7", "7.0", "1,5", "1.5", "", " ", "NA", "\\N", "é", "a|b", "[1]", "2024-01-31"]),
    pa.array(["a", "7 ", "-999", "true"]).dictionary_encode(),
    pa.array([b"a", b"7", b"\xff"]),
    pa.array([*TIMES, datetime(2199, 12, 31, tzinfo=UTC)], pa.timestamp("us", "Asia/Tokyo")),
    pa.array(TIMES, pa.timestamp("ns")),
    pa.array([DAY.date(), date(2199, 12, 31)]),
    pa.array([time(9, 30)]),
    pa.array([timedelta(seconds=90)]),
    pa.array([[7, 8], [], [7, None]]),
    pa.array([[0.1, 7], [np.nan, None]], pa.list_(pa.float32())),
    pa.array([["a", "é"], ["a|b"], [""], [" a"], [], [None]]),
]


@pytest.fixture(scope="module", params=["csv", "european", "parquet"])
def data(request, tmp_path_factory):
    row = {name: value for name, (value, _) in COLUMNS.items()}
    spec = {"columns": {name: rule for name, (_, rule) in COLUMNS.items()}}
    if request.param == "parquet":
        pq.write_table(pa.Table.from_pylist([row]), file := io.BytesIO())
        content = file.getvalue()
    else:
        decimal = "," if request.param == "european" else "."
        cells = (
            str(one).replace(".", decimal) if isinstance(one, float) else str(one) for one in row.values()
        )
        content = f"{';'.join(row)}\n{';'.join(cells)}\n"
        spec["csv"] = {"header": True, "delimiter": ";", "decimal": decimal}
    folder = tmp_path_factory.mktemp("frames")
    return shardmill.load(in_order(folder, upload(folder, content), **spec).uri)


def served(data, records, name):
    """Give each row's value and mask, or None if the request is refused."""
    try:
        batch = data.parse_records(records, name, masks=True, impute="zero")
    except DataError:
        return None
    rows = zip(batch[name], batch[f"{name}_present"], strict=True)
    return [value[mask].tolist() if np.ndim(mask) else (value, mask) for value, mask in rows]


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_of_any_type_gives_what_its_values_give_as_dicts(data, name):
    for array in ARRAYS:
        array = pa.concat_arrays([array, pa.nulls(1, array.type)])
        values = array.to_pylist()
        if array.type == pa.float32():
            values = [one if one is None else np.float32(one) for one in values]
        alone = [served(data, [{name: one}], name) for one in values]
        good = [at for at, one in enumerate(alone) if one is not None]
        order = np.resize(good, MANY_RECORDS + 1)
        table = pa.table({name: array.take(order)})[1:]
        assert served(data, table, name) == [alone[at][0] for at in order[1:]], array.type
        for at in sorted(set(range(len(array))) - set(good))[:3]:
            assert served(data, {name: array.take([at] * MANY_RECORDS)}, name) is None, values[at]


def test_every_library_is_read_with_no_python_for_each_row(data, monkeypatch):
    count, names = 500, ["whole", "double", "marked", "flag", "text", "hashed", "time", "numbers"]
    gaps = np.arange(count) % 7 == 0
    numbers = np.arange(count)
    table = pa.table(
        {
            "whole": pa.array(numbers, mask=gaps),
            "double": pa.array(numbers / 7, mask=gaps),
            "marked": numbers / 7,
            "flag": pa.array(numbers % 2 == 0, mask=gaps),
            "text": pa.array(list(map(str, numbers)), mask=gaps).dictionary_encode(),
            "hashed": pa.array(numbers, mask=gaps),
            "time": pa.array(numbers * 10**9, pa.timestamp("us", "Europe/Oslo"), mask=gaps),
            "numbers": [[one, 1] for one in range(count)],
        }
    )
    options = {"columns": names, "masks": True, "impute": "zero"}
    rows = [data.parse_records([row], **options) for row in table.to_pylist()[::50]]
    written, write = [], CellWriter._text
    monkeypatch.setattr(CellWriter, "_text", lambda self, value: written.append(value) or write(self, value))
    for frame in (
        pa.concat_tables([table[:9], table[9:]]),
        table.to_batches()[0],
        pl.from_arrow(table),
        table.to_pandas(),
        table.to_pandas().convert_dtypes(),
        table.to_pandas(types_mapper=pd.ArrowDtype),
        dict(table.to_pandas().items()),
        {name: np.array(table[name].to_pylist()) for name in ("marked", "numbers")}
        | {name: table[name] for name in names if name not in ("marked", "numbers")},
    ):
        batch = data.parse_records(frame, **options)
        for name, values in batch.items():
            assert values[::50].tolist() == [
                row[name][0].tolist() if name != "text" else row[name][0] for row in rows
            ]
    assert len(written) < 20


@pytest.mark.parametrize(
    ("name", "last", "message"),
    [
        ("whole", 1.5, 'Record 60: column "whole": "1.5" is not an int64'),
        ("text", 1.5, "Record 60: .*Pass the cell's text"),
        ("text", "\ud800", "Record 60 has text that is not UTF-8"),
        ("time", np.datetime64("20000-01-01"), 'Record 60: column "time" is outside the years'),
    ],
)
def test_an_error_names_its_record(data, name, last, message):
    if "parquet" in data.manifest.sources[0].format and name == "text" and last == 1.5:
        assert served(data, {name: [None] * 60 + [last]}, name)[-1] == ("1.5", True)
        return
    values = np.array([None] * 60 + [last], "M8[D]" if name == "time" else object)
    with pytest.raises(DataError, match=message):
        data.parse_records({name: values}, name, impute="zero")


def test_python_objects_of_several_types_keep_their_own(data):
    values = [7, 2**53 + 1, 7.0, "7", np.nan, None] * MANY_RECORDS
    expected = [served(data, [{"hashed": one}], "hashed")[0] for one in values[:6]] * MANY_RECORDS
    for frame in (
        pd.DataFrame({"hashed": values}),
        pl.DataFrame({"hashed": pl.Series(values, dtype=pl.Object)}),
    ):
        assert served(data, frame, "hashed") == expected
    with pytest.raises(UsageError, match="equally long arrays"):
        data.parse_records({"whole": [1], "text": ["a", "b"]})
