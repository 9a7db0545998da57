"""Parquet keeps its types, or a column is refused by name."""

import base64
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.parquet import encryption

from shardmill.errors import DataError
from shardmill.format.sources import SourceFile
from shardmill.sources.parquet import chunks
from shardmill.sources.parquet.file import ParquetSource
from tests.support.advice import proposals
from tests.support.builds import planned
from tests.support.commands import command
from tests.support.datasets import Converted, convert, in_order, shardmill, upload
from tests.support.formats import PACKERS, parquet

NOON = datetime(2026, 1, 31, 12, 0, 0, 250_000, UTC)
AT_NOON = "2026-01-31T12:00:00.250000Z"
# An array, and the type and the values that it gives.
KEPT = {
    "int8": (pa.array([-128, None], pa.int8()), "int64", [-128, None]),
    "int64": (pa.array([-(2**63), 2**63 - 1]), "int64", [-(2**63), 2**63 - 1]),
    "uint32": (pa.array([2**32 - 1, 0], pa.uint32()), "int64", [2**32 - 1, 0]),
    "uint64": (pa.array([2**63 - 1, None], pa.uint64()), "int64", [2**63 - 1, None]),
    "half": (pa.array(np.array([0.5, 2], np.float16)), "float32", [0.5, 2.0]),
    "single": (pa.array([0.1, 3e38], pa.float32()), "float32", [0.1, 3e38]),
    "double": (pa.array([1.0, 0.1]), "float64", [1.0, 0.1]),
    "nan": (pa.array([np.nan, -np.inf]), "float64", [None, -np.inf]),
    "bool": (pa.array([True, None]), "bool", [True, None]),
    "digits": (pa.array(["007", "12"]), "string", ["007", "12"]),
    "markers": (pa.array(["NA", None]), "string", ["NA", None]),
    "text": (pa.array([" a\n", "\\N"], pa.large_string()), "string", [" a\n", "\\N"]),
    "dictionary": (pa.array(["é", "é"]).dictionary_encode(), "string", ["é", "é"]),
    "date": (pa.array([date(9999, 12, 31), None]), "timestamp", ["9999-12-31T00:00:00Z", None]),
    "milliseconds": (pa.array([NOON, None], pa.timestamp("ms", "Asia/Tokyo")), "timestamp", [AT_NOON, None]),
    "nanoseconds": (pa.array([NOON, None], pa.timestamp("ns")), "timestamp", [AT_NOON, None]),
    "wait": (pa.array([-5, None], pa.duration("s")), "int64", [-5_000_000, None]),
    "lap": (pa.array([3000, None], pa.duration("ns")), "int64", [3, None]),
    "laps": (pa.array([[3], []], pa.list_(pa.duration("ms"))), "list<int64>", [[3000], []]),
    "clock": (pa.array([time(9, 30), None]), "string", ["09:30:00", None]),
    "money": (pa.array([Decimal("19.99"), Decimal(2)], pa.decimal128(38, 18)), "float64", [19.99, 2.0]),
    "count": (pa.array([2**62, None], pa.decimal128(38, 0)), "int64", [2**62, None]),
    "uuid": (pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()), "string", [str(uuid.UUID(int=1)), None]),
    "no_floats": (pa.array([None, None], pa.float32()), "float32", [None, None]),
    "no_times": (pa.array([None, None], pa.date32()), "timestamp", [None, None]),
    "nulls": (pa.nulls(2), "string", [None, None]),
    "integers": (pa.array([[1, 2**60], None]), "list<int64>", [[1, 2**60], None]),
    "flags": (pa.array([[True], []]), "list<int64>", [[1], []]),
    "doubles": (pa.array([[0.1, None], []]), "list<float64>", [[0.1, None], []]),
    "vector": (pa.array([[0.1, 1], [2, 3]], pa.list_(pa.float32(), 2)), "list<float32>", [[0.1, 1], [2, 3]]),
    "words": (pa.array([None, ["a, b", "", '"']]), "list<string>", [None, ["a, b", "", '"']]),
    "no_words": (pa.array([[], None], pa.list_(pa.string())), "list<string>", [[], None]),
}


@pytest.mark.parametrize(
    "settings",
    [{}, {"csv": {"missing": ["-999"]}}, {"splits": {"train": 0.999999, "eval": 0.000001}}],
    ids=["straight in", "through text", "as a key"],
)
@pytest.mark.parametrize("row_group_size", [1, 2])
def test_types_are_kept(tmp_path, row_group_size, settings):
    content = parquet({name: one[0] for name, one in KEPT.items()}, row_group_size=row_group_size)
    dataset = in_order(tmp_path, content, **settings)
    assert dataset.types == {name: one[1] for name, one in KEPT.items()}
    rows = dataset.rows()
    assert {name: [row[name] for row in rows] for name in KEPT} == {
        name: one[2] for name, one in KEPT.items()
    }


def test_structs_are_flattened_and_a_null_struct_has_no_values(tmp_path):
    users = [{"id": 1, "home": {"city": "Oslo", "zip": [1]}}, {"id": 2, "home": None}, None]
    content = parquet(
        {"m": pa.array([[("k", 1)]] * 3, pa.map_(pa.string(), pa.int8())), "user": users, "a.b": [7, 8, 9]}
    )
    assert in_order(tmp_path, content, drop=["m", "user.id"]).rows() == [
        {"user.home.city": "Oslo", "user.home.zip": [1], "a.b": 7},
        {"user.home.city": None, "user.home.zip": None, "a.b": 8},
        {"user.home.city": None, "user.home.zip": None, "a.b": 9},
    ]


@pytest.mark.parametrize(
    "array",
    [
        pa.array([2**63], pa.uint64()),
        pa.array([[2**63]], pa.list_(pa.uint64())),
        pa.array([1], pa.timestamp("ns")),
        pa.array([Decimal("1234567.123456789")], pa.decimal128(38, 9)),
        pa.array([10**20], pa.decimal128(38, 0)),
        pa.array([b"bytes"]),
        pa.array([b"\xff"]),
        pa.array([1], pa.duration("ns")),
        pa.array([[1]], pa.list_(pa.duration("ns"))),
        pa.array([2**62], pa.duration("s")),
        pa.array([[[1]]]),
        pa.array([[{"a": 1}]]),
        pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
    ],
    ids=lambda array: str(array.type),
)
def test_what_no_type_holds_is_refused_by_name_and_the_advice_works(tmp_path, array):
    content = parquet({"n": [1], "odd": array})
    with pytest.raises(DataError, match=r'0000\.csv.*column "odd"') as refusal:
        convert(tmp_path, content)
    advice = proposals(str(refusal.value))
    assert advice
    for number, settings in enumerate(advice):
        (row,) = convert(tmp_path / str(number), content, **settings).rows()
        assert row == {"n": 1} if "drop" in settings else row["odd"] is not None


def encrypted(table, columns):
    """Encrypt some columns, under a plain footer."""

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, master):
            return base64.b64encode(key)

    settings = encryption.EncryptionConfiguration("f", column_keys={"c": columns}, plaintext_footer=True)
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    return parquet(table, encryption_properties=properties)


def test_all_unusable_columns_are_named_at_once_and_each_advice_works_in_one_go(tmp_path):
    table = {f"b{number}": [b"text"] for number in range(30)} | {
        "n": [1],
        "unwanted": [1],
        "image": [b"\xff"],
        "nested": [[[1]]],
        "at": pa.array([1500], pa.timestamp("ns")),
        "wait": pa.array([1500], pa.duration("ns")),
        "ssn": ["secret"],
    }
    content = encrypted(table, ["ssn"])
    with pytest.raises(DataError, match='column "ssn" is encrypted') as refusal:
        convert(tmp_path, content, drop=["unwanted"])
    texts = {f"b{number}": "text" for number in range(30)} | {"n": 1}
    advised = enumerate(proposals(str(refusal.value)))
    assert [convert(tmp_path / str(number), content, **one).rows()[0] for number, one in advised] == [
        texts | {"at": "1970-01-01 00:00:00.000001500"},
        texts | {"at": "1970-01-01T00:00:00.000001Z", "wait": 1},
        {"n": 1},
    ]


def test_a_column_whose_metadata_cannot_be_read_refuses_only_its_file(tmp_path):
    """In a process of its own, since Arrow can abort."""
    optional, required = b"\x25\x02\x18\x03ssn", b"\x25\x00\x18\x03ssn"  # as Thrift writes them in the footer
    upload(tmp_path, parquet({"n": [3], "ssn": ["c"]}).replace(optional, required), "c.parquet")
    upload(tmp_path, encrypted({"n": [1], "ssn": ["a"]}, ["ssn"]), "a.parquet")
    upload(tmp_path, parquet({"n": [2], "ssn": ["b"]}), "b.parquet")
    done = shardmill("convert", tmp_path / "uploads", "--to", tmp_path / "d", status=65)
    assert 'a.parquet: column "ssn" is encrypted' in done.stderr
    assert "c.parquet: its Parquet data is damaged" in done.stderr
    assert Converted.at(tmp_path / "d").rows() == [{"n": 2, "ssn": "b"}]


@pytest.mark.parametrize(
    ("type_", "count"),
    [
        (pa.date32(), 2**31 - 1),
        (pa.date32(), -719_163),
        (pa.timestamp("us"), 1 - 2**63),
        (pa.timestamp("us", "UTC"), 253_402_300_800 * 10**6),
        (pa.timestamp("ms"), 2**62),
        (pa.timestamp("ns"), 2**63 - 1),
        (pa.time64("us"), 86_400 * 10**6),
    ],
    ids=str,
)
def test_a_time_out_of_range_is_a_bad_row_until_it_is_called_missing(tmp_path, type_, count):
    times = pa.array([0, count, None], type_)
    content = parquet({"n": [1, 2, 3], "until": times, "since": times})
    with pytest.raises(DataError, match=r'row 2: column "until": .* (years 1 to 9999|time of day)') as stop:
        convert(tmp_path, content)
    first, *others = in_order(tmp_path / "missing", content, **proposals(str(stop.value))[0]).column("until")
    assert (first in ("1970-01-01T00:00:00Z", "00:00:00"), others) == (True, [None, None])
    for name, settings in {"straight": {}, "through text": {"csv": {"missing": ["-999"]}}}.items():
        dataset = in_order(tmp_path / name, content, bad_rows={"max": 1}, **settings)
        assert dataset.rows() == [{"n": n, "until": at, "since": at} for n, at in ((1, first), (3, None))]


def test_a_dataset_that_stores_an_infinite_time_is_described_and_repaired(tmp_path, monkeypatch):
    content = parquet({"since": pa.array([0, 1 - 2**63, 2**63 - 1], pa.timestamp("us"))})
    with monkeypatch.context() as earlier:
        earlier.setattr("shardmill.sources.parquet.probe.CHECKS_TIMES", 0)
        dataset = in_order(tmp_path, content)
    before = dataset.rows()
    dataset.folder.delete(dataset.manifest.shards[0].path)
    command("repair", dataset.uri)
    assert (len(before), Converted.at(dataset.uri).rows()) == (3, before)
    assert "-290308" in command("stats", dataset.uri)
    command("report", dataset.uri, "--to", tmp_path / "report.html")


IDS = [1234567890123456789, 1234567890123456788, -(2**63), 123456789012, 0]


@pytest.mark.parametrize("settings", [{}, {"columns": {"id": {"type": "int64"}}}, {"unique": ["id"]}])
def test_an_id_that_is_kept_as_a_decimal_is_the_exact_integer(tmp_path, settings):
    content = parquet({"id": pa.array(IDS, pa.decimal128(38, 9))}, row_group_size=2)
    assert in_order(tmp_path, content, **settings).column("id") == IDS


@pytest.mark.parametrize(
    "settings",
    [
        {"columns": {"id": {"vocabulary": True}}},
        {"columns": {"id": {"vocabulary": True, "type": "int64"}}},
        {"columns": {"id": {"hash": 2**30}}},
        {"splits": {"train": 0.5, "eval": 0.5}, "split_by": ["id"]},
        {"splits": {"train": 0.5, "eval": 0.5}, "split_by": ["id"], "drop": ["id"]},
    ],
    ids=str,
)
def test_a_decimal_id_gets_the_ids_and_the_split_of_its_integer(tmp_path, settings):
    ids = IDS + [10**18 + n for n in range(20)]
    decimal, integer = (
        in_order(tmp_path / str(type_), parquet({"n": range(25), "id": pa.array(ids, type_)}), **settings)
        for type_ in (pa.decimal128(38, 9), pa.int64())
    )
    assert (decimal.rows("train"), decimal.rows()) == (integer.rows("train"), integer.rows())


def test_a_whole_number_with_a_fraction_of_zeros_is_exact_in_csv_too(tmp_path):
    content = "id\n" + "".join(f"{one}.000000000\n" for one in [*IDS, 2**63])
    assert (
        in_order(tmp_path, content, columns={"id": {"type": "int64"}}, bad_rows={"max": 1}).column("id")
        == IDS
    )


def test_a_loss_in_a_late_row_is_found_too(tmp_path):
    content = parquet({"n": pa.array([*range(9000), 2**63], pa.uint64())})
    with pytest.raises(DataError, match=r'column "n" \(uint64\) has "9223372036854775808"'):
        convert(tmp_path, content)


def test_bad_rows_are_set_aside_with_their_row_numbers(tmp_path):
    table = {
        "n": [1.0, 2.5, 3.0, 4.0, 5.0],
        "ids": [[1], [2], [None], [4, 4], [5]],
        "x": [[1.0]] * 4 + [[1e99]],
    }
    columns = {
        "n": {"type": "int64"},
        "ids": {"type": "list<int64>", "length": 1},
        "x": {"type": "list<float32>"},
    }
    dataset = in_order(tmp_path, parquet(table, row_group_size=2), columns=columns, bad_rows={"max": 4})
    assert dataset.rows() == [{"n": 1, "ids": [1], "x": [1.0]}]
    assert [(one.offset, one.line, one.reason) for one in dataset.rejects()] == [
        (1, 2, 'column "n": "2.5" is not an int64'),
        (2, 3, 'column "ids" has a null inside a list'),
        (3, 4, 'column "ids": "[4, 4]" is not a list<int64> of length 1'),
        (4, 5, 'column "x": "[1e+99]" is not a list<float32>'),
    ]


@pytest.mark.parametrize("writer", ["pandas", "polars", "duckdb", "spark"])
def test_other_writers(tmp_path, writer):
    table, path = pa.table({"n": [1, None], "at": [NOON, None], "tags": [["a"], []]}), upload(tmp_path, "")
    {
        "pandas": lambda: table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).to_parquet(path),
        "polars": lambda: pl.from_arrow(table).write_parquet(path),
        "duckdb": lambda: duckdb.from_arrow(table).write_parquet(str(path)),
        "spark": lambda: pq.write_table(table, path, flavor="spark", store_schema=False),
    }[writer]()
    assert in_order(tmp_path, path).rows() == [
        {"n": 1, "at": AT_NOON, "tags": ["a"]},
        {"n": None, "at": None, "tags": []},
    ]


def test_pandas_periods_are_not_taken_for_their_ordinals(tmp_path):
    """The command does not import pandas, and so knows the type only from the file's metadata."""
    pd.DataFrame({"month": pd.period_range("2026-01", periods=2, freq="M")}).to_parquet(
        path := upload(tmp_path, "")
    )
    refusal = 'column "month" is a pandas Period'
    assert refusal in shardmill("convert", path, "--to", tmp_path / "d", status=65).stderr
    with pytest.raises(DataError, match=refusal):
        convert(tmp_path, path)


def test_row_groups_are_shared_by_workers_and_mixed_in_each_shard(tmp_path):
    source = upload(tmp_path, parquet({"n": range(20_000)}, row_group_size=500))
    settings = {
        "output": {"layout": "rows", "shard_size": "200KB"},
        "runner": {"workers": 2},
        "lineage": True,
    }
    assert planned(source, tmp_path / "planned", **settings).plan.workers == 2
    dataset = convert(tmp_path, source, **settings)
    assert sorted(dataset.column("n")) == list(range(20_000))
    assert dataset.column("_offset") == dataset.column("n")
    assert np.ptp(dataset.column("n")[:200]) > 10_000
    assert (dataset.manifest.sources[0].ranges, dataset.manifest.sources[0].format) == (40, "parquet")


def test_a_row_group_of_many_shards_gets_a_note(tmp_path):
    dataset = convert(
        tmp_path, parquet({"n": range(20_000)}), output={"layout": "rows", "shard_size": "100KB"}
    )
    assert (len(dataset.manifest.shards) > 4, "smaller row groups" in dataset.notes) == (True, True)


def test_only_the_chosen_columns_are_downloaded(tmp_path, bucket):
    noise = np.random.default_rng(0).random(2_000_000)
    bucket.put("gs://uploads/a", content := parquet({"n": np.zeros(len(noise), np.int8), "noise": noise}))
    assert convert(
        tmp_path, "gs://uploads/a", select=["n"], output={"layout": "blocks"}
    ).manifest.rows == len(noise)
    assert sum(one.bytes for one in bucket.requests("read", "uploads")) < len(content) / 4


def noise(rows, columns):
    return {f"x{n}": np.random.default_rng(n).random(rows) for n in range(columns)}


@pytest.mark.parametrize("row_group_size", [500, 2000, 100_000])
def test_a_bucket_gets_a_few_large_requests_whatever_the_row_groups(tmp_path, bucket, row_group_size):
    columns = noise(100_000, 20)
    bucket.put("gs://uploads/a", parquet(columns, row_group_size=row_group_size, use_dictionary=False))
    dataset = convert(tmp_path, "gs://uploads/a", output={"layout": "blocks"})
    assert dataset.column("x19") == columns["x19"].tolist()
    assert len(bucket.requests("read", "uploads")) <= 16  # planning's among them


@pytest.mark.parametrize("page_size", [2**12, 2**20])
def test_a_row_group_past_the_budget_is_fetched_once_and_several_pieces_at_a_time(
    bucket, monkeypatch, page_size
):
    monkeypatch.setattr(chunks, "HELD", 2**20)
    columns = noise(60_000, 8) | {"few": np.arange(60_000) % 3}
    content = parquet(columns, data_page_size=page_size, use_dictionary=["few", "x3"])
    generation = bucket.put("gs://uploads/a", content)
    source = ParquetSource(SourceFile(uri="gs://uploads/a", generation=generation, bytes=len(content)))
    bucket.forget_requests()
    waves, overlapped = [], chunks.overlapped
    monkeypatch.setattr(chunks, "overlapped", lambda *given: waves.append(given[2]) or overlapped(*given))
    batches = [arrays for _, arrays in source.batches(0, source.paths, source.chunks([0], source.paths))]
    assert pa.concat_tables(pa.table(arrays, list(columns)) for arrays in batches) == pa.table(columns)
    sizes = [request.bytes for request in bucket.requests()]
    assert sum(sizes) < 1.1 * len(content)
    assert max(sizes) < 2**20
    assert len(waves) < len(sizes) / 3


def test_a_huge_row_group_is_never_in_memory_whole(tmp_path):
    """It has 400 MB of text, which its dictionary hides from the footer."""
    texts = pa.DictionaryArray.from_arrays(np.zeros(4000, np.int32), ["x" * 100_000])
    source = upload(tmp_path, parquet({"text": texts}, store_schema=False))
    code = (
        "import sys, pyarrow, shardmill\n"
        "spec = {'columns': {'text': {'hash': 9}}}\n"
        "print(shardmill.convert(sys.argv[1], to=sys.argv[2], spec=spec, workers=1).manifest.rows)\n"
        "print(pyarrow.default_memory_pool().max_memory())"
    )
    rows, peak = subprocess.check_output([sys.executable, "-c", code, source, tmp_path / "d"]).split()
    assert (int(rows), int(peak) < 100e6) == (4000, True)


def test_damage_is_refused(tmp_path):
    content = parquet({"n": range(50_000)}, row_group_size=5000, write_page_checksum=True, compression="none")
    flipped = bytearray(content)
    flipped[pq.read_metadata(pa.BufferReader(content)).row_group(2).column(0).data_page_offset + 200] ^= 1
    for damaged in (content[:-100], bytes(flipped)):
        with pytest.raises(DataError, match="Parquet data is damaged"):
            convert(tmp_path, damaged)
    with pytest.raises(DataError, match="packed once more"):
        convert(tmp_path, PACKERS["zip"](content))
    with pytest.raises(DataError, match="not a Parquet file"):
        convert(tmp_path, "a,b\n1,2\n", format="parquet")


@pytest.mark.parametrize("places", [[2], [2, 3]], ids=["the file's count", "a row group's too"])
def test_a_footer_that_counts_other_rows_is_refused(tmp_path, places):
    """Thrift writes 50 as the byte 100, after a tag. The counts are the first and last such fields."""
    content = parquet({"n": ["a"] * 50}, write_statistics=False, store_schema=False)
    body, footer = content[:-300], content[-300:]
    if len(places) > 1:
        footer = b"\x16\x66".join(footer.rsplit(b"\x16\x64", 1))
    start = len(footer) - 8 - int.from_bytes(footer[-8:-4], "little")
    footer = footer[:start] + footer[start:].replace(b"\x16\x64", b"\x16\x66", 1)
    with pytest.raises(DataError, match=r"footer counts 51|Parquet data is damaged"):
        convert(tmp_path, body + footer)


def test_a_file_with_no_rows(tmp_path):
    dataset = convert(tmp_path, parquet({"n": pa.array([], pa.int64())}))
    assert (dataset.manifest.rows, "has no rows" in dataset.notes) == (0, True)


def test_a_large_decimal_with_few_digits_is_a_number(tmp_path):
    amounts = pa.array([Decimal("1e17"), Decimal(0), Decimal("2.5")], pa.decimal128(38, 9))
    assert in_order(tmp_path, parquet({"amount": amounts})).column("amount") == [1e17, 0, 2.5]


def decimals(*texts):
    return parquet({"a": pa.array(list(map(Decimal, texts)), pa.decimal128(38, 10))})


def test_a_later_upload_is_refused_for_a_long_decimal_until_its_type_is_declared(tmp_path):
    in_order(tmp_path, decimals("1.5"))
    assert in_order(tmp_path, decimals("1e20")).column("a") == [1.5, 1e20]
    long = upload(tmp_path, decimals("0", "1234567.1234567891"))
    with pytest.raises(DataError, match=r'row 2, column "a": "1234567.1234567891" does not fit'):
        in_order(tmp_path, long)
    dataset = in_order(tmp_path, long, columns={"a": {"type": "float64"}})
    assert dataset.column("a") == [1.5, 1e20, 0, 1234567.1234567891]


def test_a_later_upload_of_large_float32s_fits_also_where_markers_have_them_read_as_text(tmp_path):
    for value in (2e7, 3e7):
        source = parquet({"a": pa.array([value, -999], pa.float32())})
        dataset = in_order(tmp_path, source, csv={"missing": ["-999"]})
    assert (dataset.types, dataset.column("a")) == ({"a": "float32"}, [2e7, None, 3e7, None])


def test_files_that_only_have_the_same_size_are_not_noted_as_copies(tmp_path):
    first, second = parquet({"a": [1]}), parquet({"a": [2]})
    assert len(first) == len(second)
    assert not in_order(tmp_path, [first, second]).notes


FRAME = pd.DataFrame({"x": [1.5, 2.5, 3.5, 4.5], "y": [0, 0, 1, 1]})


@pytest.mark.parametrize(
    "frame",
    [FRAME.iloc[[0, 2, 3]], FRAME.set_axis(list("abcd")), pd.concat([FRAME, FRAME], keys=["a", "b"])],
    ids=["filtered", "labelled", "two levels"],
)
def test_an_unnamed_index_is_left_out_until_the_spec_names_it(tmp_path, frame):
    dataset = in_order(tmp_path, [frame.to_parquet(), FRAME.to_parquet()])
    assert dataset.rows() == frame.to_dict("records") + FRAME.to_dict("records")
    kept = in_order(tmp_path / "kept", frame.to_parquet(), **proposals(dataset.notes)[0])
    assert kept.column("index_level_0") == list(frame.index.get_level_values(0))
    assert list(convert(tmp_path / "dropped", frame.to_parquet(), drop=[-1]).types) == ["x", "y"]


def test_a_dataset_that_has_an_unnamed_index_keeps_it(tmp_path):
    in_order(tmp_path, FRAME.iloc[[0, 2, 3]].to_parquet(), columns={"__index_level_0__": {}})
    later = in_order(tmp_path, source := upload(tmp_path, FRAME.iloc[[3, 0, 1]].to_parquet()))
    assert later.column("__index_level_0__") == [0, 2, 3, 3, 0, 1]
    assert in_order(tmp_path, source, request={"rebuild": True}).rows() == later.rows()


USERS = FRAME.set_axis(pd.RangeIndex(100, 92, -2, name="user"))


def test_a_named_index_that_pandas_keeps_as_a_range_is_a_column(tmp_path):
    files = [USERS.to_parquet(row_group_size=3), USERS.iloc[[3, 0, 1]].to_parquet()]
    assert in_order(tmp_path, files[0]).rows() == USERS.reset_index().to_dict("records")
    assert in_order(tmp_path, files[1]).column("user") == [100, 98, 96, 94, 94, 100, 98]
    assert in_order(tmp_path / "alone", files[0], select=["user"]).column("user") == [100, 98, 96, 94]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({"drop": [-1]}, ["x"]), ({"select": [-1]}, ["y"]), ({"select": ["2..-1"]}, ["y"])],
)
def test_an_index_that_is_only_a_range_does_not_move_positions_from_the_end(tmp_path, settings, kept):
    dataset = in_order(tmp_path, USERS.to_parquet(), **settings)
    assert (list(dataset.types), '"user" is left out' in dataset.notes) == (kept, True)


def test_a_range_that_does_not_fit_the_rows_is_left_out_with_a_note(tmp_path):
    dataset = in_order(tmp_path, parquet(pa.Table.from_pandas(USERS).slice(1)))
    assert (list(dataset.types), '"user" is left out' in dataset.notes) == (["x", "y"], True)


@pytest.mark.parametrize(
    "index",
    [
        "[" * 5000,
        '{"name": "a", "start": 0, "stop": 1, "step": 0}',
        '{"name": "\\ud800", "start": 0, "stop": 1, "step": 1}',
    ],
    ids=["deep", "no step", "surrogate"],
)
def test_damaged_metadata_of_pandas_is_ignored(tmp_path, index):
    table = pa.table({"n": [1]}, metadata={"pandas": f'{{"index_columns": [{index}]}}'})
    assert convert(tmp_path, parquet(table)).rows() == [{"n": 1}]


def test_a_dataset_without_the_index_gains_it_only_by_a_rebuild(tmp_path):
    in_order(tmp_path, FRAME.to_parquet())
    dataset = in_order(tmp_path, source := upload(tmp_path, USERS.to_parquet()))
    assert (list(dataset.types), "rebuild" in dataset.notes) == (["x", "y"], True)
    allow = {"new_columns": True, "absent_columns": True}
    dataset = in_order(tmp_path, USERS.iloc[[3, 0, 1]].to_parquet(), allow=allow)
    for shard in dataset.manifest.shards:
        dataset.folder.delete(shard.path)
    command("repair", dataset.uri)
    assert Converted.at(dataset.uri).column("user") == [None] * 8 + [94, 100, 98]
    rebuilt = in_order(tmp_path, source, allow=allow, request={"rebuild": True})
    assert rebuilt.column("user")[4:8] == [100, 98, 96, 94]
