"""Serving sees what training saw."""

import ast
import csv
import io
import json
import pickle
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError, UsageError
from shardmill.read.readings import MANY_RECORDS
from tests.support.datasets import in_order, upload

WORDS = ["a", "b", "NA", "007", 'é,"x"', "two\nlines", "7"]
VALUES = {
    "n": st.integers(-50, 50) | st.just(-999),
    "x": st.floats(-100, 100).map(lambda number: round(number, 3)) | st.just(-999.0),
    "w": st.sampled_from(WORDS),
    "u": st.integers(0, 6),
    "t": st.datetimes(datetime(1990, 1, 1), datetime(2030, 1, 1)),  # noqa: DTZ001
    "g": st.lists(st.sampled_from("pqr"), min_size=1, max_size=3),
    "b": st.booleans(),
    "geo": st.fixed_dictionaries({"city": st.sampled_from(WORDS), "zone": st.none() | st.integers(0, 9)}),
}
IDS = [{"hash": 1000}, {"vocabulary": {}}, {"vocabulary": {"min_count": 2, "max_size": 3}}]
RULES = {
    "n": [
        {},
        {"expr": "ln(1 + greatest(value, 0))"},
        {"scale": 2, "expr": "value + x"},
        {"default": 9, "missing": ["3"]},
    ],
    "x": [{}, {"expr": "least(value, 1)"}, {"type": "float64", "offset": 1}],
    "w": [{}, {"labels": {"a": "first"}, "other": "rest"}, {"expr": "upper(value)", **IDS[1]}, *IDS],
    "u": [{"labels": {"0": -1}, "other": "keep"}, *IDS, *({"type": "int64", **rule} for rule in IDS)],
    "t": [{}, {"expr": "dayofweek(value)"}],
    "g": [{"separator": "|", **rule} for rule in ({}, *IDS)],
    "b": [{}, {"labels": {"TRUE": "yes"}, "other": "no"}, *IDS],
    "geo.city": [{}, *IDS],
    "cross": [{}, *IDS],
}
FIRST = {"n": 1, "x": 0.5, "w": "a", "u": 1, "t": datetime(2020, 1, 1), "g": ["p"], "b": True}  # noqa: DTZ001
FIRST |= {"geo": {"city": "b", "zone": 1}}
RECORDS = st.lists(st.fixed_dictionaries({name: st.none() | one for name, one in VALUES.items()}), max_size=6)
SPECS = st.fixed_dictionaries(
    {
        "columns": st.fixed_dictionaries({name: st.sampled_from(rules) for name, rules in RULES.items()}),
        "derive": st.just({"hour": "hour(t)", "cross": "concat(w, '_', hour)"}),
        "drop": st.sampled_from([[], ["t"], ["x", "hour"]]),
        "vectors": st.sampled_from([{}, {"dense": ["n"]}]),
        "output": st.sampled_from([{"layout": "rows"}, {"layout": "blocks"}]),
    }
)
COPIES = {"allow": {"copies": True}}
WAYS = {"csv": (",", "."), "european": (";", ","), "jsonl": None, "parquet": None}
UPLOADS = st.lists(st.tuples(st.sampled_from(list(WAYS)), RECORDS), min_size=2, max_size=3)


def as_csv(records, delimiter=",", decimal="."):
    def cells(one):
        geo = {f"geo.{key}": (one["geo"] or {}).get(key) for key in FIRST["geo"]}
        x = one["x"] if one["x"] is None else str(one["x"]).replace(".", decimal)
        return {key: one[key] for key in one if key != "geo"} | geo | {"g": "|".join(one["g"] or ()), "x": x}

    text = io.StringIO()
    writer = csv.DictWriter(text, list(cells(records[0])), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(map(cells, records))
    return text.getvalue()


def written(way, records):
    if way == "jsonl":
        return "".join(json.dumps(one, default=str) + "\n" for one in records)
    if way == "parquet":
        pq.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
        return file.getvalue()
    return as_csv(records, *WAYS[way])


def loaded(folder, *uploads, **spec):
    """Publish each upload, which is its content or a pair of that and its own settings, in turn."""
    for one in uploads:
        content, own = one if isinstance(one, tuple) else (one, {})
        name = f"{len(list(Path(folder).glob('uploads/*')))}.data"
        uri = in_order(Path(folder), upload(folder, content, name), **COPIES | spec | own).uri
    return shardmill.load(uri)


def assert_same(batch, expected):
    assert list(batch) == list(expected)
    for name, values in expected.items():
        assert (batch[name].shape, batch[name].tolist()) == (values.shape, values.tolist()), name
        assert batch[name].dtype == values.dtype


@settings(max_examples=25)
@given(SPECS, UPLOADS)
def test_every_row_of_every_source_is_served_as_it_was_stored(spec, uploads):
    def stated(way):
        marks = dict(zip(("delimiter", "decimal"), WAYS[way] or (), strict=False))
        return {"csv": {"header": True, "missing": ["-999"], **marks}}

    with tempfile.TemporaryDirectory() as folder:
        uploads = [(way, [{**one, "label": 1} for one in (FIRST, *records)]) for way, records in uploads]
        data = loaded(folder, *((written(way, records), stated(way)) for way, records in uploads), **spec)
        options = {"label": "label", "masks": True}
        for number, (way, records) in enumerate(uploads):
            stored, _ = next(data.batches(sources=f"{number}.data", shuffle=False, **options))
            if number < len(uploads) - 1:  # a value may have got its id since
                then = shardmill.load(data.uri, number + 1).parse_records(records, decode=False, **options)
                assert_same(then, stored)
                late = [name for name, rule in spec["columns"].items() if rule.get("vocabulary")]
                now = data.parse_records(records, decode=False, **options)
                stored |= {name: np.where(then[name] == 1, now[name], stored[name]) for name in late}
            table, marks = pa.Table.from_pylist(records), WAYS[way] or WAYS["csv"]
            text = as_csv(records, *marks)
            cells = list(csv.DictReader(io.StringIO(text), delimiter=marks[0]))
            for rows in (
                records,
                cells,
                table,
                pl.from_arrow(table),
                table.to_pandas(),
                pd.DataFrame(records),
            ):
                assert_same(data.parse_records(rows, decode=False, **options), stored)
            again = np.arange(MANY_RECORDS) % len(records)
            for rows in (table.take(again), table.take(again).to_pandas(), [cells[at] for at in again]):
                expected = {name: values[again] for name, values in stored.items()}
                assert_same(data.parse_records(rows, decode=False, **options), expected)
            assert_same(data.parse_csv(text, **options), stored)


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def served(data, records, **options):
    return {name: one.tolist() for name, one in data.parse_records(records, **options).items()}


BOOLS = [parquet(flag=[True, False], x=[1, 2]), "flag,x\nTrue,3\nFalse,4\n", "flag,x\nTRUE,5\nFALSE,6\n"]
BOOLS += ['{"flag": true, "x": 7}\n{"flag": false, "x": 8}\n', parquet(flag=["true", "False"], x=[9, 9])]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    "rule", [*IDS[:2], {"labels": {"True": 1, "False": 0}}, {"labels": {"true": 1}, "other": 0}]
)
def test_a_bool_has_one_id_or_label_in_every_format(tmp_path, rule, first):
    data = loaded(tmp_path, *BOOLS[first:], *BOOLS[:first], columns={"flag": rule})
    stored = data.to_arrow()["flag"].to_pylist()
    assert stored == stored[:2] * 5
    assert stored[0] != stored[1]
    assert served(data, [{"flag": True}, {"flag": np.False_}], columns="flag")["flag"] == stored[:2]
    assert data.parse_csv("flag\nTRUE\nfalse\n", "flag")["flag"].tolist() == stored[:2]
    if "vocabulary" in rule:  # as its first file has them, so that Keras can look up that file's text
        assert list(data.vocabulary("flag")[2:]) == [["false", "true"], ["False", "True"]][first]


def test_bools_of_one_build_share_ids_but_words_among_others_do_not(tmp_path):
    files = [upload(tmp_path, content) for content in BOOLS]
    assert in_order(tmp_path, files, columns={"flag": IDS[1]}).column("flag") == [3, 2] * 5
    words = loaded(tmp_path / "words", "flag,x\nTrue,1\nTRUE,2\nStory,3\n", columns={"flag": IDS[1]})
    assert len(words.vocabulary("flag")[2:]) == 3


@pytest.mark.parametrize("rule", IDS[:2])
@pytest.mark.parametrize("first", ["flag,x\n,1\n", parquet(flag=pa.nulls(1, pa.bool_()), x=[1])])
def test_a_bool_has_one_id_in_a_column_that_began_with_no_values(tmp_path, rule, first):
    missing, *stored = loaded(tmp_path, first, *BOOLS, columns={"flag": rule}).to_arrow()["flag"].to_pylist()
    assert stored == stored[:2] * 5
    assert len({missing, *stored}) == 3


@pytest.mark.parametrize(
    "spec", [{"csv": {"missing": ["-999"]}}, {"columns": {"x": {"missing": ["-999.0"]}}}]
)
def test_a_whole_number_that_marks_a_missing_value_does_so_as_any_format_spells_it(tmp_path, spec):
    uploads = ["k,x\n1,-999.0\n2,-999\n3,1.5\n", "k;x\n1;-999,0\n2;-999\n3;1,5\n"]
    uploads += [parquet(k=[1, 2, 3], x=[-999.0, None, 1.5])]
    uploads += [written("jsonl", [{"k": 1, "x": x} for x in (-999.0, -999, 1.5)])]
    data = loaded(tmp_path, *uploads, **spec)
    assert data.to_arrow()["x"].to_pylist() == [None, None, 1.5] * 4
    rows = [{"x": x} for x in (-999, -999.0, "-999", "-999.0")]
    assert served(data, rows, columns="x", defaults={"x": 7})["x"] == [7] * 4


@pytest.mark.parametrize(("other", "rest"), [({"other": 0}, 0), ({"other": "keep"}, 3)])
@pytest.mark.parametrize("key", ["1", "1.0"])
def test_a_whole_number_has_one_label_as_any_format_spells_it(tmp_path, key, other, rest):
    uploads = [
        "k,x\n1,1\n2,1.0\n3,3\n",
        "k;x;y\n1;1;0,5\n2;1,0;0,5\n3;3;0,5\n",
        parquet(k=[1, 2, 3], x=[1.0, 1, 3]),
    ]
    uploads += [written("jsonl", [{"k": 1, "x": x} for x in (1, 1.0, 3)])]
    data = loaded(tmp_path, *uploads, columns={"x": {"labels": {key: 7}, **other}}, select=["k", "x"])
    assert data.to_arrow()["x"].to_pylist() == [7, 7, rest] * 4
    assert served(data, [{"x": x} for x in (1, 1.0, "1", "1.0")], columns="x")["x"] == [7] * 4


@pytest.mark.parametrize("rule", [{"type": "string"}, *IDS[:2]])
def test_a_padded_partition_is_served_from_the_table_that_arrow_reads(tmp_path, rule):
    for month in ("01", "10"):
        upload(tmp_path, parquet(n=[int(month)]), f"month={month}/rows.parquet")
    data = shardmill.convert(tmp_path / "uploads", tmp_path / "dataset", {"columns": {"month": rule}})
    [stored] = data.batches(shuffle=False)
    assert_same(data.parse_records(pq.read_table(tmp_path / "uploads"), decode=False), stored)


@pytest.mark.parametrize("times", [1, MANY_RECORDS])
def test_codes_that_a_library_has_read_as_numbers_get_their_zeros_back(tmp_path, times):
    text = "zip,id,mixed\n00501,00501,007\n10001,10001,12\n02134,02134,0012\n02134,,0007\n"
    data = loaded(tmp_path, text, columns={"id": {"vocabulary": {"min_count": 1}}})
    numbers = pa.table({"zip": [501, 10001, 77] * times, "id": [501.0, None, 2134.0] * times})

    found = data.parse_records(numbers, columns=["zip", "id"])

    assert found["zip"].tolist() == ["00501", "10001", "00077"] * times
    assert [data.vocabulary("id")[one] for one in found["id"]] == ["00501", None, "02134"] * times
    assert data.parse_records({"mixed": [12, 5] * times}, "mixed")["mixed"].tolist() == ["12", "5"] * times
    with pytest.raises(DataError, match='could be "0007" or "007"'):
        data.parse_records({"mixed": [7] * times}, "mixed")


@pytest.mark.parametrize("splits", [{"train": 1.0}, {"train": 0.5, "eval": 0.5}])
def test_markers_of_format_2_keep_their_meaning_until_a_rebuild_that_may_move_rows(tmp_path, splits):
    spec = {"csv": {"missing": ["-999"]}, "splits": splits}
    folder = Folder(uri := loaded(tmp_path, "k,x\n1,1.5\n", **spec).uri)
    versions.commit(folder, lambda old: old.but(**versions.stamp(old, "compact"), whole_numbers_alike=False))
    assert loaded(tmp_path, "k,x\n2,-999.0\n", **spec).to_arrow()["x"].null_count == 0
    assert shardmill.convert(to=uri, rebuild=True).to_arrow()["x"].null_count == (len(splits) == 1)
    assert shardmill.convert(to=uri, resplit=True).to_arrow()["x"].null_count == 1


def test_text_that_two_sources_would_read_differently_is_refused_until_the_call_says_how(tmp_path):
    european = "x;k\n1.234,5;b\n2,5;c\n", {"csv": {"decimal": ",", "thousands": "."}}
    data = loaded(tmp_path, "x,k\n1.25,a\n", european, '{"x": 1.5, "k": "d"}\n')
    assert served(data, [{"x": x} for x in ("1.25", "1.234,5", 1.125, "7")], columns="x")["x"] == [
        *(1.25, 1234.5, 1.125, 7)
    ]
    assert data.parse_csv("x,k\n1.125,a\n")["x"].tolist() == [1.125]
    assert data.parse_csv("x;k\n1.125;a\n")["x"].tolist() == [1125]
    assert data.parse_records([{"x": "1.125"}], "x")["x"].tolist() == [1.125]
    assert data.parse_records([{"x": "1.125"}], "x", csv=european[1]["csv"])["x"].tolist() == [1125]
    with pytest.raises(DataError, match="can be read in two ways") as caught:
        data.parse_csv("x\n1.125\n", "x")
    remedies = map(ast.literal_eval, re.findall(r"csv=({.*?})", str(caught.value)))
    assert {data.parse_csv("x\n1.125\n", "x", csv=remedy)["x"][0] for remedy in remedies} == {1.125, 1125}


def test_a_line_with_no_header_is_not_read_in_the_order_of_the_newest_source(tmp_path):
    data = loaded(tmp_path, "a,b\n1,2\n", '{"b": 4, "a": 3}\n')
    assert data.parse_csv("1,2")["a"].tolist() == [1]
    data = loaded(tmp_path, "b,a\n6,5\n")
    with pytest.raises(DataError, match=re.escape("csv={'names': ['a', 'b']} or csv={'names': ['b', 'a']}")):
        data.parse_csv("1,2")
    assert data.parse_csv("1,2", csv={"names": ["b", "a"]})["a"].tolist() == [2]


def test_an_absent_key_is_an_error_unless_the_call_allows_it(tmp_path):
    lines = [{"geo": {"city": "Oslo", "zone": 3}, "p": 1}, {"geo": None, "p": 2}, {"geo": {"zone": 4}}]
    data = loaded(tmp_path, written("jsonl", lines), rename={"geo.zone": "zone"})
    assert served(data, lines[:2], impute="zero") == {"geo.city": ["Oslo", ""], "zone": [3, 0], "p": [1, 2]}
    for rows in (lines, pd.DataFrame(lines)):
        with pytest.raises(DataError, match=r'Record 2 has no key "geo.city".*allow_absent=True'):
            data.parse_records(rows)
        assert served(data, rows, allow_absent=True, impute="zero") == {
            "geo.city": ["Oslo", "", ""],
            "zone": [3, 0, 4],
            "p": [1, 2, 0],
        }
    with pytest.raises(DataError, match=r'no column "geo.city", "zone".*allow_absent=True'):
        data.parse_csv("p\n1\n")
    assert data.parse_csv("p\n1\n", allow_absent=True, impute="zero")["zone"].tolist() == [0]


@pytest.mark.parametrize("by_spec", [False, True])
def test_a_table_that_may_lack_columns_is_still_refused_for_a_misspelled_one(tmp_path, by_spec):
    data = loaded(tmp_path, "payment,n\ncard,1\n", allow={"absent_columns": by_spec})
    for names, message in ((["pay", "n"], 'Did you mean "payment"'), (["x", "y"], "None of the names")):
        with pytest.raises(DataError, match=message):
            data.parse_records(pd.DataFrame([["card", 1]], columns=names), allow_absent=not by_spec)
        with pytest.raises(DataError, match=message):
            data.parse_csv(",".join(names) + "\ncard,1\n", header=True, allow_absent=not by_spec)
    assert served(data, pd.DataFrame({"n": [1], "request": [7]}), allow_absent=not by_spec)["payment"] == [""]


def test_a_source_is_served_with_a_header_that_csv_names_replaces(tmp_path):
    data = loaded(tmp_path, text := "first,second\na,b\n", csv={"names": ["x", "y"], "header": True})
    assert data.parse_csv(text, header=True)["x"].tolist() == [b"a"]
    assert data.parse_csv("y,x\nb,a\n", header=True)["x"].tolist() == [b"a"]


def test_a_header_is_read_in_the_encoding_of_the_sources(tmp_path):
    data = loaded(tmp_path, text := "café,n\nü,1\n".encode("cp1252"), csv={"encoding": "cp1252"})
    assert data.parse_csv(text, decode=True)["café"].tolist() == ["ü"]


@pytest.mark.parametrize("rule", [{}, *IDS[:2]])
@pytest.mark.parametrize(
    ("uploads", "values"),
    [
        (['{"s": "\\\\N", "n": 1}\n{"s": " b", "n": 1}\n', "s,n\nc,1\n"], ["\\N", " b", "c"]),
        (["s,n\n\\N,1\n b ,1\n", '{"s": "c", "n": 1}\n'], ["\\N", " b ", "c"]),
        (['s,n\n" a",1\n b,1\n" c, d ",1\n'], [" a", " b", " c, d "]),
    ],
)
def test_spaces_and_null_markers_mean_what_they_did_in_their_source(tmp_path, rule, uploads, values):
    data = loaded(tmp_path, *uploads, columns={"s": rule}, csv={"header": True})
    stored = [one for batch in data.batches(shuffle=False) for one in batch["s"].tolist()]
    assert served(data, [{"s": one} for one in values], columns="s", decode=False)["s"] == stored


def test_spaces_that_only_some_sources_keep_are_refused_until_the_call_says_how(tmp_path):
    data = loaded(tmp_path, "s,n\na,1\n", '{"s": "b", "n": 1}\n')
    with pytest.raises(DataError, match=re.escape("csv={'trim': False} to keep them")):
        data.parse_records([{"s": " new"}], "s")
    for trim, text in ((False, " new"), (True, "new")):
        assert served(data, [{"s": " new"}], columns="s", csv={"trim": trim})["s"] == [text]


def test_typed_values_are_served_as_parquet_stored_them(tmp_path):
    days, times = [date(2024, 1, 31), None], [datetime(2024, 1, 31, 9, 30), None]  # noqa: DTZ001
    columns = {
        "single": (pa.array([0.1, None], pa.float32()), {"expr": "value * 3"}),
        "scaled": (pa.array([0.1, None], pa.float32()), {"type": "float64", "scale": 3}),
        "price": ([Decimal("1.50"), None], {}),
        "price_id": ([Decimal("1.50"), None], IDS[0]),
        "rate_id": ([1e-7, None], IDS[0]),
        "day_id": (days, IDS[1]),
        "uuid": (pa.array([UUID(int=7).bytes, None], pa.uuid()), {}),
        "formatted": (times, {"format": "%d.%m.%Y"}),
        "zoned": (pa.array(times, pa.timestamp("ns", "Asia/Tokyo")), {}),
        "ended": ([date(2199, 12, 31), days[0]], {"missing": ["2199-12-31"]}),
        "wait": (pa.array([timedelta(seconds=90), None], pa.duration("ns")), {}),
        "waits": ([[timedelta(days=1)], None], {}),
        "flags": ([[True, False], None], {}),
        "tags": ([["a|b"], []], {"separator": "|"}),
    }
    content = parquet(**{name: values for name, (values, _) in columns.items()})
    data = loaded(tmp_path, content, columns={name: rule for name, (_, rule) in columns.items()})
    [stored], table = data.batches(shuffle=False, masks=True), pq.read_table(io.BytesIO(content))
    for rows in (table, table.to_pandas(), table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_same(data.parse_records(rows, masks=True, decode=False), stored)
    again = np.arange(MANY_RECORDS) % 2
    for rows in (table.take(again), table.take(again).to_pandas()):
        expected = {name: values[again] for name, values in stored.items()}
        assert_same(data.parse_records(rows, masks=True, decode=False), expected)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    text = "user;fare;city;day;n;label\nu1;1,5;Oslo;31.01.2024;2;1\n7;2,5;Rome;01.02.2024;0;0\n"
    columns = {
        "user": {"vocabulary": {}},
        "day": {"format": "%d.%m.%Y"},
        "n": {"expr": "4611686018427387903 * value"},
    }
    return shardmill.load(in_order(tmp_path_factory.mktemp("served"), text, columns=columns).uri)


def test_a_whole_decimal_of_any_size_is_an_id_and_a_named_index_is_a_column(tmp_path):
    data = loaded(tmp_path, f"user,n\n{2**60 + 1},1\n{2**60},2\n", columns={"user": {"vocabulary": {}}})
    frame = pd.DataFrame({"user": [Decimal(f"{2**60 + 1}.00"), Decimal(2**60)], "n": [1, 2]})

    for rows in (frame, frame.set_index("user"), frame.set_index(["n", "user"])):
        assert served(data, rows) == {"user": [3, 2], "n": [1, 2]}


def test_values_come_as_python_has_them_whatever_the_style_of_the_source(data):
    east = timezone(timedelta(hours=9))
    records = [
        {
            "user": 7.0,
            "fare": np.float32(0.1),
            "city": b"Oslo",
            "day": date(2024, 1, 31),
            "request": "ignored",
        },
        {"user": "new", "fare": "3,5", "city": None, "day": datetime(2024, 2, 2, 1, tzinfo=east)},
        {},
    ]
    batch = data.parse_records(records, label="label", allow_absent=True, impute="zero")
    assert batch["user"].tolist() == [2, 1, 0]
    assert batch["fare"].tolist() == [np.float32(0.1), 3.5, 0]
    days = [datetime(2024, 1, 31, tzinfo=UTC), datetime(2024, 2, 1, tzinfo=UTC)]
    assert batch["day"].tolist() == [day.timestamp() * 10**6 for day in days] + [0]
    assert data.parse_records(pl.DataFrame({"user": ["u1", None]}), "user")["user"].tolist() == [3, 0]
    assert data.parse_records([], label="label")["user"].shape == (0,)


@pytest.mark.parametrize(
    ("records", "error", "message"),
    [
        ([{}, {"fare": "cheap"}], DataError, 'Record 1: column "fare": "cheap" is not a float32'),
        ([{"n": 3}], DataError, "its expression fails for value = 3: Overflow"),
        ([{"usr": "u1"}], DataError, 'Did you mean "user"'),
        ([{"city": 1.5}], DataError, "Pass the cell's text"),
        ([{"user": "7.0"}], DataError, "columns.user.type: int64"),
        (pd.DataFrame([[1, 2]], columns=["n", "n"]), DataError, 'several columns named "n"'),
        (pa.table([[1], [2]], names=["n", "n"]), DataError, 'several columns named "n"'),
        ({"user": "u1"}, UsageError, "a list of dicts"),
    ],
)
def test_what_could_be_misread_is_refused(data, records, error, message):
    with pytest.raises(error, match=message):
        data.parse_records(records, label="label", allow_absent=True)


def test_what_is_no_text_is_refused(data):
    with pytest.raises(UsageError, match="a str or bytes"):
        data.parse_csv(None)
    with pytest.raises(DataError, match="not utf-8"):
        data.parse_csv("city\n\ud800\n", "city")


def test_a_model_predicts_on_the_batch_as_it_is_with_text_columns_too(data):
    inputs = {"user": keras.Input((), dtype="int64"), "city": keras.Input((), dtype="string")}
    summed = keras.layers.Add()([inputs["user"], data.string_lookup("city")(inputs["city"])])
    model, columns = keras.Model(inputs, summed), list(inputs)
    expected = model.predict(
        data.tf_dataset(shuffle=False, columns=columns, label="label"), verbose=0
    ).tolist()
    records = [{"user": "u1", "city": "Oslo"}, {"user": "7", "city": "Rome"}]
    assert model.predict(data.parse_records(records, columns), verbose=0).tolist() == expected
    parsed = data.parse_csv("user;city\nu1;Oslo\n7;Rome\n", columns, decode=True)
    assert model.predict(parsed, verbose=0).tolist() == expected
    assert tf.constant(data.parse_records(records, columns)["city"]).numpy().tolist() == [b"Oslo", b"Rome"]


def test_no_thread_gets_another_ones_result_of_an_expression(tmp_path):
    spec = {"columns": {"x": {"expr": "value * 2"}}}
    data = shardmill.convert(upload(tmp_path, "k,x\n1,1.5\n"), tmp_path / "dataset", spec)
    values = np.arange(100_000) + 0.5
    text = "\n".join(["x", *map(str, values)])

    def is_right(_):
        return np.array_equal(data.parse_csv(text, ["x"], header=True)["x"], 2 * values)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(60)))


def test_threads_share_a_dataset_and_a_pickled_one_serves_too(data):
    def served(n):
        return data.parse_records([{"n": n % 3, "user": "u1"}], ["n", "user"])["n"][0]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(served, range(60))) == [4611686018427387903 * (n % 3) for n in range(60)]
    assert pickle.loads(pickle.dumps(data)).parse_records([{"user": "u1"}], "user")["user"].tolist() == [3]
