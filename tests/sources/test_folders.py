"""Folders as Spark and warehouses write them: partitions, unfinished exports, reruns, copies and logs."""

import gzip
import io
import os
import shutil
import time
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill.build import driver
from shardmill.build.publish import publish
from shardmill.build.sense import Request, sense
from shardmill.catalog.folder import Folder
from shardmill.catalog.versions import latest
from shardmill.errors import DataError, SpecError
from shardmill.schema.specs import parse_spec
from shardmill.storage import store_for
from shardmill.storage.local import LocalStore
from tests.promises.commands import run
from tests.support.builds import proven
from tests.support.datasets import Converted


class Lake:
    """Uploads in a folder or a bucket, and the dataset that is made of them."""

    def __init__(self, root, dataset, bucket):
        self.root, self.dataset, self.bucket = root, dataset, bucket

    def put(self, name, *numbers, age=100):
        uri = f"{self.root}/{name}"
        if name.endswith(".parquet"):
            pq.write_table(pa.table({"n": pa.array(numbers, pa.int64())}), file := io.BytesIO())
            store_for(uri).put(uri, file.getvalue())
        else:
            store_for(uri).put(uri, "".join(f"{line}\n" for line in ("n", *numbers)).encode())
        self.bucket.age(uri, age) if self.bucket else os.utime(uri, (0, time.time() - age))

    def delete(self, *names):
        """Delete files or folders."""
        for name in names:
            uri = f"{self.root}/{name}"
            if not self.bucket and Path(uri).is_dir():
                shutil.rmtree(uri)
            for entry in list(store_for(uri).list(uri)):
                store_for(uri).delete(entry.uri)

    def spec(self, source="", **settings):
        return parse_spec({"source": f"{self.root}/{source}", "destination": self.dataset, **settings})

    def build(self, source="", request=None, **settings):
        """Do as a run of the DAG does, and give the numbers in the dataset."""
        driver.run(self.spec(source, **settings), Request(**request or {})).check()
        return self.numbers

    @property
    def numbers(self):
        return sorted(Converted.at(self.dataset).column("n")) if latest(Folder(self.dataset)) else None

    @property
    def rows(self):
        return sorted(Converted.at(self.dataset).rows(), key=lambda row: row["n"])


@pytest.fixture(params=["folder", "bucket"])
def lake(request, tmp_path):
    bucket = request.getfixturevalue("bucket") if request.param == "bucket" else None
    return Lake("gs://uploads/lake" if bucket else f"{tmp_path}/lake", f"{tmp_path}/dataset", bucket)


@pytest.fixture
def local(tmp_path):
    return Lake(f"{tmp_path}/lake", f"{tmp_path}/dataset", None)


class TestPartitions:
    @pytest.mark.parametrize("format_", ["parquet", "csv"])
    def test_they_are_the_columns_that_arrow_wrote(self, tmp_path, format_):
        rows = [{"n": n, "label": n % 2, "city": ["São Paulo", "a/b=c", None][n % 3]} for n in range(12)]
        table = tmp_path / "env=prod" / "table"
        partitioning = {"partitioning": ["label", "city"], "partitioning_flavor": "hive"}
        ds.write_dataset(pa.Table.from_pylist(rows), table, format=format_, **partitioning)
        data = shardmill.convert(table, to=tmp_path / "dataset")
        assert sorted(data.to_arrow().to_pylist(), key=lambda row: row["n"]) == rows

    def test_one_that_is_named_alone_or_starts_with_an_underscore_counts(self, lake):
        lake.put("_day=1/part-0.csv", 1)
        lake.put("_day=2/run/part-0.csv", 2)
        lake.put("_day=2/_temporary_x=1.csv", 3)
        lake.build("_day=1")
        lake.build()
        assert lake.rows == [{"n": 1, "_day": 1}, {"n": 2, "_day": 2}]

    @pytest.mark.parametrize("suffix", ["csv", "parquet"])
    @pytest.mark.parametrize("months", [("01", "10"), ("10", "01")])
    def test_padding_to_two_digits_leaves_a_number(self, local, months, suffix):
        for month in months:
            local.put(f"month={month}/zip=01234/a.{suffix}", int(month))
            local.build()
        assert local.rows == [{"n": n, "month": n, "zip": "01234"} for n in (1, 10)]
        served = shardmill.load(local.dataset).parse_records([{"n": 1, "month": "01", "zip": "01234"}])
        assert served["month"].tolist() == [1]

    def test_padding_stays_in_text(self, local):
        local.put("k=01/a.csv", 1)
        local.put("k=A1/a.csv", 2)
        local.build()
        assert local.rows == [{"n": 1, "k": "01"}, {"n": 2, "k": "A1"}]

    def test_their_numbers_are_not_in_the_style_of_the_file(self, local):
        store_for(local.root).put(f"{local.root}/rate=1.125/a.csv", b"n;x\n1;1.234,5\n")
        with pytest.raises(DataError, match=r"columns\.rate\.decimal"):
            shardmill.convert(local.root, local.dataset, {"path_columns": ["rate"]})
        shardmill.convert(local.root, local.dataset)
        assert local.rows == [{"n": 1, "x": 1234.5, "rate": 1.125}]

    def test_a_key_in_other_json_files_does_not_hide_one(self, local):
        store_for(local.root).put(f"{local.root}/day=1/a.jsonl", b'{"n": 1}\n')
        store_for(local.root).put(f"{local.root}/day=2/a.jsonl", b'{"n": 2, "day": 2}\n')
        shardmill.convert(local.root, local.dataset)
        assert local.rows == [{"n": 1, "day": 1}, {"n": 2, "day": 2}]

    def test_a_further_one_is_a_new_column(self, local):
        local.put("day=1/a.csv", 1)
        local.build()
        local.put("day=2/hour=5/a.csv", 2)
        with pytest.raises(DataError, match=r"has the new column .hour.\. Set allow\.new_columns"):
            local.build()
        local.build(allow={"new_columns": True})
        assert local.rows == [{"n": 1, "day": 1, "hour": None}, {"n": 2, "day": 2, "hour": 5}]

    @pytest.mark.parametrize("settings", [{"path_columns": []}, {"select": ["n"]}, {"drop": ["day"]}])
    def test_the_spec_can_leave_them_out(self, local, settings):
        local.put("day=1/a.csv", 1)
        local.build(**settings)
        assert local.rows == [{"n": 1}]

    def test_leaving_them_out_stays_as_published(self, local):
        local.put("day=1/a.csv", 1)
        local.build(path_columns=[])
        local.put("day=2/a.csv", 2)
        local.build()
        local.build(request={"rebuild": True})
        assert local.rows == [{"n": 1}, {"n": 2}]

    def test_a_file_may_hold_the_column_too(self, local):
        local.put("n=7/a.csv", 7)
        assert local.build() == [7]

    def test_a_position_from_the_end_is_ambiguous(self, local):
        local.put("day=1/a.csv", 1)
        with pytest.raises(SpecError, match=r"-1 counts from the last column.*path_columns to \[day\]"):
            local.build(drop=[-1])
        local.build(drop=[-1], path_columns=["day"])
        assert local.rows == [{"n": 1}]

    def test_inspect_shows_them_and_repair_keeps_them(self, local):
        local.put("label=1/a.parquet", 5)
        assert "label" in run("inspect", local.root)
        shardmill.convert(local.root, to=local.dataset)
        shutil.rmtree(f"{local.dataset}/shards")
        shardmill.repair(local.dataset)
        assert local.rows == [{"n": 5, "label": 1}]


@pytest.mark.parametrize(
    ("glob", "numbers"),
    [("*.parquet", [1, 2]), ("*", [1, 2, 3]), ("**/day?.parquet", [1, 2, 4]), ("da*1.parquet", [1])],
)
def test_a_glob_takes_the_exports_that_it_fits_and_no_other_folder(lake, glob, numbers):
    names = ["day1.parquet/part-0.parquet", "day2.parquet", "day3/part-0.csv", "old/day4.parquet/a.csv"]
    for n, name in enumerate(names, 1):
        lake.put(name, n)
    lake.put("day1.parquet/_SUCCESS")
    lake.put("day3/_SUCCESS")
    assert lake.build(glob) == numbers


@pytest.mark.parametrize(
    ("log", "table"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        ("metadata/v2.metadata.json", "Iceberg"),
        ("metadata/00001-6f1c2a4e-0b7d-4c55-9e0a-3d2f8b7c6a10.gz.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_a_table_with_a_log_is_refused_however_it_is_reached(lake, log, table):
    lake.put(f"t/{log}")
    lake.put("t/data/day=1/old.parquet", 1)
    lake.put("plain/day=1/new.parquet", 2)
    lake.put("metadata/orders.metadata.json")
    refusal = f"^{lake.root}/t is .*{table}.*Export a snapshot"
    for source in ("t", "t/data", "t/**/*.parquet", "t/data/day=1/old.parquet"):
        with pytest.raises(DataError, match=refusal):
            shardmill.convert(f"{lake.root}/{source}", to=lake.dataset)
    assert table in run("inspect", f"{lake.root}/t", status=65)
    with pytest.raises(DataError, match=refusal):
        shardmill.convert(f"{lake.root}/**/*.parquet", to=lake.dataset)
    assert lake.numbers == [2]


class TestAnExportIsWholeOrWaits:
    @pytest.mark.parametrize("work", ["_temporary/0/task_1/part-1.csv", ".spark-staging-a1/day=2/part-1.csv"])
    def test_while_a_job_is_at_work(self, lake, work):
        lake.put("t/day=0/part-0.csv", 0, age=900)
        lake.put("t/_SUCCESS", age=800)
        lake.put("t/day=1/part-0.csv", 1)
        lake.put(f"t/{work}", 2)
        assert "has not finished their export" in run("convert", lake.root, "--to", lake.dataset)
        assert lake.build() == [0]
        lake.put("t/day=2/part-1.csv", 2)
        lake.delete(f"t/{work.partition('/')[0]}")
        assert lake.build() == [0, 1, 2]

    @pytest.mark.parametrize(
        "name",
        [
            "part-0000{}-c000.csv",
            "trips-00000000000{}.csv",
            "data_0_{}_0.csv",
            "00000{}_0",
            "t-0000{}-of-00002",
        ],
    )
    def test_numbered_parts_wait_for_each_other(self, lake, name):
        lake.put(name.format(0), 0, age=40)
        lake.put(name.format(1), 1, age=20)
        assert lake.build() is None
        lake.put(name.format(1), 1, age=35)
        assert lake.build() == [0, 1]

    @pytest.mark.parametrize("folder", ["", "day={}/"])
    def test_replace_waits_for_the_marker_while_spark_overwrites(self, lake, folder):
        settings = {"mode": "replace", "sense": {"marker": "_SUCCESS", "quiet_period": 0}}
        old, new = ([f"{folder.format(n)}part-{n}-{run}.csv" for n in (1, 2)] for run in "ab")
        for n, name in enumerate(old):
            lake.put(name, n)
        lake.put("_SUCCESS", age=90)
        assert lake.build(**settings) == [0, 1]
        for name in ("_SUCCESS", *old):
            lake.delete(name)
            assert not sense(lake.spec(**settings))
            assert lake.build(request={"at_once": True}, **settings) == [0, 1]
            assert lake.build(**settings) == [0, 1]
        for n, name in enumerate(new, 5):
            lake.put(name, n)
            assert lake.build(**settings) == [0, 1]
        lake.put("_SUCCESS", age=0)
        assert lake.build(**settings) == [5, 6]

    @pytest.mark.parametrize("sensing", [{}, {"marker": "_SUCCESS"}])
    def test_a_deletion_waits_for_the_quiet_period(self, lake, sensing, monkeypatch):
        for n in range(3):
            lake.put(f"{n}.csv", n)
        lake.put("_SUCCESS", age=90)
        spec = lake.spec(mode="replace", sense=sensing)
        driver.run(spec, Request())
        lake.delete("0.csv")
        assert (sense(spec).gone, sense(spec).deleting) == ((), (f"{lake.root}/0.csv",))
        later = time.time() + 31
        monkeypatch.setattr(time, "time", lambda: later)
        assert [source.uri for source in sense(spec).gone] == [f"{lake.root}/0.csv"]

    def test_the_command_keeps_the_rows_that_a_job_is_replacing(self, lake):
        lake.put("a/part-0.csv", 0)
        lake.put("b/part-0.csv", 1)
        at_once = {"mode": "replace", "request": {"at_once": True}}
        lake.build(**at_once)
        lake.delete("a")
        lake.put("a/_temporary/0/part-0.csv", 2)
        assert lake.build(**at_once) == [0, 1]
        lake.delete("a")
        assert lake.build(**at_once) == [1]


@pytest.mark.parametrize("folder", ["day=1", "day1.parquet"])
class TestARerun:
    @pytest.fixture(autouse=True)
    def _written_again(self, lake, folder):
        lake.put(f"{folder}/part-0-a.csv", 1)
        lake.put(f"{folder}/part-1-a.csv", 2)
        lake.build()
        lake.delete(folder)
        lake.put(f"{folder}/part-0-b.csv", 3)

    @pytest.mark.parametrize(("rerun", "numbers"), [("replace", [3, 9]), ("add", [1, 2, 3, 9])])
    def test_stops_alone_and_each_advice_works(self, lake, folder, rerun, numbers):
        lake.put(f"{folder.replace('1', '2')}/part-0-a.csv", 9)
        with pytest.raises(DataError, match=f"{folder} has new files.*rerun: replace.*rerun: add"):
            lake.build()
        assert lake.build() == [1, 2, 9]
        assert lake.build(rerun=rerun) == numbers

    def test_is_taken_once_the_old_rows_are_removed(self, lake, folder):
        with pytest.raises(DataError):
            lake.build()
        shardmill.remove(lake.dataset, f"{lake.root}/{folder}/*-a.csv")
        assert lake.build() == [3]

    def test_replaces_all_or_nothing(self, lake, folder):
        lake.put(f"{folder}/part-1-b.csv", "not a number")
        with pytest.raises(DataError, match=r"part-1-b\.csv"):
            lake.build(rerun="replace")
        assert lake.build(rerun="replace") == [1, 2]
        lake.put(f"{folder}/part-1-b.csv", 4)
        assert lake.build(rerun="replace") == [3, 4]


@pytest.mark.parametrize("name", ["t/part-{}.csv", "t/data_{}.csv"])
def test_a_rerun_with_fewer_files_of_the_same_names_leaves_no_old_rows(local, name):
    local.put(name.format(0), 1)
    local.put(name.format(1), 2)
    local.build()
    local.delete("t")
    local.put(name.format(0), 1, 2)
    assert local.build(rerun="replace") == [1, 2]


def test_a_table_that_is_written_again_with_other_partitions_is_replaced_as_advised(local):
    local.put("label=0/part-0-a.csv", 1)
    local.put("label=1/part-0-a.csv", 2)
    local.build()
    local.delete("label=0", "label=1")
    local.put("label=0/part-0-b.csv", 1, 2)
    with pytest.raises(DataError, match="whole table, set mode: replace"):
        local.build()
    local.build(mode="replace")
    assert local.rows == [{"n": 1, "label": 0}, {"n": 2, "label": 0}]


@pytest.mark.parametrize("rerun", [None, "replace"])
def test_a_partition_that_is_written_again_with_other_inner_ones_stops(local, rerun):
    local.put("day=1/hour=1/a.csv", 1)
    local.put("day=2/hour=1/a.csv", 2)
    local.build()
    local.delete("day=1", "day=2")
    local.put("day=1/hour=2/a.csv", 3)
    local.put("day=2/hour=1/b.csv", 4)
    with pytest.raises(DataError, match=r"(?s)day=1 has new files.*shardmill\.remove.*day=1/\*"):
        local.build(rerun=rerun)
    assert local.numbers == ([1, 4] if rerun else [1, 2])
    shardmill.remove(local.dataset, f"{local.root}/day=1/*")
    assert local.build(rerun="replace") == [3, 4]


def test_an_inbox_that_is_emptied_and_a_partition_that_grows_are_no_reruns(local):
    for n, name in enumerate(["a.csv", "b.csv", "part-0.csv", "part-1.csv"]):
        local.put(name, n)
        local.build()
        local.delete(name)
    for n in (4, 5):
        local.put(f"day=1/part-0-{n}.csv", n)
        local.build(drop=["day"])
    assert local.numbers == list(range(6))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
class TestACopy:
    @pytest.mark.parametrize("original", ["beside it", "published", "deleted"])
    def test_is_refused_by_name_until_it_is_allowed(self, lake, suffix, original):
        lake.put(f"m2.{suffix}", 1, 2)
        if original != "beside it":
            lake.build()
        if original == "deleted":
            lake.delete(f"m2.{suffix}")
        lake.put(f"m2 (1).{suffix}", 1, 2, age=200)
        lake.put(f"m3.{suffix}", 3, 4)
        with pytest.raises(DataError, match=rf"m2 \(1\)\.{suffix} is a copy of .*m2\.{suffix}.*allow.copies"):
            lake.build()
        assert lake.build() == [1, 2, 3, 4]
        assert lake.build(allow={"copies": True}) == [1, 1, 2, 2, 3, 4]

    def test_that_was_moved_is_taken_as_advised(self, local, suffix):
        local.put(f"a.{suffix}", 1)
        local.build()
        Path(f"{local.root}/a.{suffix}").rename(f"{local.root}/b.{suffix}")
        with pytest.raises(DataError, match="If it was moved, remove the old name"):
            local.build()
        shardmill.remove(local.dataset, f"{local.root}/a.{suffix}")
        assert local.build() == [1]

    def test_is_taken_once_the_original_is_overwritten(self, local, suffix):
        local.put(f"latest.{suffix}", 1)
        local.build()
        local.put(f"monday.{suffix}", 1)
        with pytest.raises(DataError):
            local.build()
        local.put(f"latest.{suffix}", 2)
        local.build()
        assert local.build() == [1, 2]

    def test_needs_rows_and_the_same_partition(self, local, suffix):
        for name in ("day=1/a", "day=2/a"):
            local.put(f"{name}.{suffix}", 1)
            local.put(f"{name}-empty.{suffix}")
            local.put(f"{name}-empty-too.{suffix}")
        assert local.build() == [1, 1]

    def test_is_none_if_it_replaces_the_original(self, local, suffix):
        local.put(f"a.{suffix}", 1)
        local.build(mode="replace")
        local.delete(f"a.{suffix}")
        local.put(f"b.{suffix}", 1)
        assert local.build(mode="replace") == [1]

    def test_does_not_get_in_by_a_race(self, local, suffix):
        for name in "ab":
            local.put(f"{name}.{suffix}", 1)
        first, second = (proven(f"{local.root}/{name}.{suffix}", local.dataset) for name in "ab")
        publish(first)
        with pytest.raises(DataError, match="is a copy of"):
            publish(second)
        assert local.numbers == [1]


@pytest.mark.parametrize("packed", ["a.csv.gz", "a.zip"])
@pytest.mark.parametrize("first", ["neither", "packed", "plain", "plain, since deleted"])
def test_the_same_text_in_another_packing_is_a_copy(local, packed, first):
    def pack(text):
        Path(local.root).mkdir(exist_ok=True)
        if packed.endswith(".gz"):
            Path(local.root, packed).write_bytes(gzip.compress(text))
        else:
            with zipfile.ZipFile(Path(local.root, packed), "w") as archive:
                archive.writestr("a.csv", text)

    at_once = {"request": {"at_once": True}}
    pack(b"n\n1\n")
    local.put("a.csv", 1)
    if first != "neither":
        local.build(packed if first == "packed" else "a.csv", **at_once)
    if first.endswith("deleted"):
        Path(local.root, "a.csv").unlink()
    with pytest.raises(DataError, match="is a copy of"):
        local.build(**at_once)
    assert local.numbers == [1]
    local.put("a.csv", 2) if first == "packed" else pack(b"n\n2\n")
    assert local.build(**at_once) == [1, 2]


def test_a_published_file_that_is_unpacked_in_place_is_a_copy(local):
    at_once, packed = {"request": {"at_once": True}}, Path(local.root, "a.csv.gz")
    packed.parent.mkdir(exist_ok=True)
    packed.write_bytes(gzip.compress(b"n\n1\n"))
    local.build(**at_once)
    packed.unlink()
    local.put("a.csv", 1)
    with pytest.raises(DataError, match="If it was moved or unpacked, remove the old name"):
        local.build(**at_once)
    shardmill.remove(local.dataset, str(packed))
    assert local.build(**at_once) == [1]


def test_files_of_one_size_are_not_compared_in_pairs(tmp_path, monkeypatch):
    for number in range(100, 160):
        (tmp_path / f"{number}.csv").write_text(f"n\n{number}\n")
    stat, looked_up = LocalStore.stat, []
    monkeypatch.setattr(LocalStore, "stat", lambda self, uri: looked_up.append(uri) or stat(self, uri))
    assert shardmill.convert(tmp_path / "*.csv", to=tmp_path / "dataset", workers=1).rows == 60
    assert 0 < looked_up.count(str(tmp_path / "100.csv")) < 20
