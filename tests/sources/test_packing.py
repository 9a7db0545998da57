"""gzip, Zstandard and zip: small files are streamed, and a large one is unpacked once and then shared."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from backports import zstd

from shardmill import remove
from shardmill.build.publish import publish
from shardmill.build.validate import validate
from shardmill.build.workers.local import run_locally
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError
from shardmill.maintenance.gc import collect
from shardmill.sources.packing import compressions, copies
from tests.support.advice import proposals
from tests.support.builds import converted, numbers, planned
from tests.support.datasets import Converted, convert, in_order, shardmill, upload
from tests.support.faults import crashing, intercepted
from tests.support.formats import PACKERS, json_lines, zipped

TEXT = numbers(0, 20_000).encode()
SMALL_SHARDS = {"layout": "rows", "shard_size": "60KB"}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(copies, "PIECE_SIZE", 100_000)


@pytest.mark.parametrize("name", PACKERS)
def test_a_few_shards_are_streamed_with_no_note(tmp_path, name):
    dataset = in_order(tmp_path, PACKERS[name](TEXT), output={"layout": "rows", "shard_size": "500KB"})
    assert (dataset.column("n"), dataset.notes) == (list(range(20_000)), "")
    assert (dataset.manifest.sources[0].ranges, len(dataset.manifest.shards) > 1) == (1, True)


@pytest.mark.parametrize("name", [*PACKERS, "utf-16"])
def test_a_large_file_gives_the_shards_of_the_plain_one(tmp_path, name):
    packed = PACKERS[name](TEXT) if name in PACKERS else TEXT.decode().encode(name)
    settings = {"output": SMALL_SHARDS, "csv": {} if name in PACKERS else {"encoding": name}}
    dataset, plain = (
        convert(tmp_path, packed, **settings),
        convert(tmp_path / "plain", TEXT, output=SMALL_SHARDS),
    )
    assert [shard.crc32c for shard in dataset.manifest.shards] == [
        shard.crc32c for shard in plain.manifest.shards
    ]
    assert np.ptp(dataset.column("n")[:100]) > 15_000
    assert (dataset.notes, dataset.folder.list("unpacked/")) == ("", {})


def test_workers_share_a_large_file_in_a_bucket(tmp_path, bucket, monkeypatch):
    monkeypatch.undo()  # workers are other processes
    rows = [{"n": n} for n in range(20_000)]
    bucket.put("gs://uploads/a.gz", gzip.compress(json_lines(rows)))
    settings = {"destination": "gs://datasets/d", "output": SMALL_SHARDS, "runner": {"workers": 2}}
    dataset = convert(tmp_path, "gs://uploads/a.gz", **settings)
    assert sorted(dataset.column("n")) == list(range(20_000))
    assert dataset.manifest.sources[0].crc32c == dataset.folder.store.stat("gs://uploads/a.gz").crc32c
    assert not bucket.uris("gs://datasets/d/unpacked")


def test_a_stopped_build_keeps_its_copy_and_its_finished_units(tmp_path):
    source, uri, written = upload(tmp_path, gzip.compress(TEXT)), str(tmp_path / "dataset"), []
    build = planned(source, uri, output=SMALL_SHARDS)
    with crashing(uri, 30) as crashed:
        run_locally(build, "convert")
    done = len(build.folder.list("receipts/"))
    assert crashed
    assert 0 < done < build.plan.cuts[0].units
    with intercepted(uri, written.append):
        build = converted(planned(source, uri, output=SMALL_SHARDS))
    assert not [one for one in written if "/unpacked/" in one]
    assert len({one for one in written if "/receipts/" in one}) == build.plan.cuts[0].units - done


@pytest.mark.parametrize("harm", ["deleted before", "altered before", "deleted meanwhile"])
def test_a_harmed_copy_is_made_again(tmp_path, harm):
    source, uri = upload(tmp_path, gzip.compress(TEXT)), tmp_path / "dataset"
    build = planned(source, uri, output=SMALL_SHARDS)
    piece = sorted(uri.glob("unpacked/*-000001"))[0]
    piece.unlink() if "deleted" in harm else piece.write_bytes(piece.read_bytes().replace(b"7", b"8"))
    build = planned(source, uri, output=SMALL_SHARDS) if "before" in harm else build
    validate(converted(build))
    publish(build)
    assert sorted(Converted.at(uri).column("n")) == list(range(20_000))


def test_gc_deletes_the_copy_of_an_abandoned_build_and_spares_that_of_a_live_one(tmp_path):
    folder = Folder(convert(tmp_path, numbers(0, 1), output=SMALL_SHARDS).uri)
    build = planned(upload(tmp_path, gzip.compress(TEXT)), folder.uri, output=SMALL_SHARDS)
    collect(folder, keep=1, grace=0)
    assert folder.list("unpacked/")
    folder.delete(build.lease_path)
    collect(folder, keep=1, grace=0)
    assert not folder.list("unpacked/")


def test_plan_counts_the_units_and_writes_nothing(tmp_path):
    (tmp_path / "spec.yaml").write_text("output: {shard_size: 60KB}")
    arguments = ("--to", tmp_path / "d", "--spec", tmp_path / "spec.yaml")
    packed, plain = (
        shardmill("plan", upload(tmp_path, data), *arguments).stdout for data in (gzip.compress(TEXT), TEXT)
    )
    assert [
        line for line in plain.splitlines() if line.startswith(("Units", "Rows")) and line not in packed
    ] == []
    assert not (tmp_path / "d").exists()


def test_many_large_files_each_get_a_worker_and_one_note(tmp_path):
    files = [gzip.compress(numbers(n, n + 500).encode()) for n in range(0, 4500, 500)]
    dataset = convert(tmp_path, files, output={"layout": "rows", "shard_size": 4000})
    assert sorted(dataset.column("n")) == list(range(4500))
    assert dataset.manifest.notes == (
        "9 large packed files are each streamed by one worker, so their rows are "
        "shuffled only within each shard.",
    )


@pytest.mark.parametrize("shard_size", ["60KB", "128MB"])
@pytest.mark.parametrize("name", PACKERS)
def test_a_file_that_is_cut_short_publishes_nothing(tmp_path, name, shard_size):
    with pytest.raises(DataError, match="data is damaged or cut short"):
        convert(tmp_path, PACKERS[name](TEXT + TEXT[4:] * 9)[:-50], output={"shard_size": shard_size})
    assert not list(tmp_path.glob("dataset/unpacked/*"))


def test_a_member_that_does_not_have_its_checksum_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"zip data is damaged.*CRC"):
        convert(tmp_path, zipped({"a": TEXT}, zipfile.ZIP_STORED).replace(b"value 777\n", b"value 778\n"))


def test_zstandard_in_several_frames(tmp_path):
    skipped = b"\x50\x2a\x4d\x18\x04\0\0\0abcd"
    frames = (skipped + PACKERS["zstd"](part) for part in (TEXT[:1001], TEXT[1001:]))
    assert in_order(tmp_path, b"".join(frames)).column("n") == list(range(20_000))


@pytest.mark.parametrize("bits", [28, 31])
def test_zstandard_with_a_long_window_is_read_if_the_memory_holds_it(tmp_path, monkeypatch, bits):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: bits})
    packed = packer.compress(TEXT) + packer.flush()  # as from a pipe, so the size is not known
    monkeypatch.setattr(compressions, "usable_memory", lambda: 2 ** (bits + 1) - 1)
    with pytest.raises(DataError, match=r"window of over .* MiB.*without zstd's option --long"):
        in_order(tmp_path / "small", packed)
    monkeypatch.setattr(compressions, "usable_memory", lambda: 2 ** (bits + 1))
    assert in_order(tmp_path / "large", packed).column("n") == list(range(20_000))


@pytest.mark.parametrize("name", PACKERS)
def test_the_limit_on_the_unpacked_size(tmp_path, name):
    with pytest.raises(DataError, match=r"unpacks to more than 100,000 bytes.*limits\.unpacked_size"):
        convert(tmp_path, PACKERS[name](TEXT), limits={"unpacked_size": 100_000})
    assert convert(tmp_path, PACKERS[name](TEXT), limits={"unpacked_size": len(TEXT)}).manifest.rows == 20_000


def test_a_file_that_unpacks_to_gigabytes_is_refused_before_any_work(tmp_path):
    frame = pa.compress(b"1,2\n" * 2**24, "zstd", asbytes=True)
    with pytest.raises(DataError, match=r"limits\.unpacked_size"):
        convert(tmp_path, frame * 50)
    assert not (tmp_path / "dataset/builds").exists()


@pytest.mark.parametrize("shard_size", ["60KB", "128MB"])
def test_members_are_one_table_and_never_paths(tmp_path, shard_size):
    members = {
        "../../escaped.csv": numbers(0, 9000) + "End\n",
        f"{tmp_path}/absolute.csv": numbers(9000, 9001) + "End",
        "folder/": "",
        "folder/empty.csv": "",
        "folder/last.csv": numbers(9001, 20_000) + "End\n",
        "__MACOSX/._last.csv": b"\0\5\x16\7",
        "README.txt": "About the data",
    }
    dataset = in_order(tmp_path, zipped(members), csv={"skip_footer": 1}, output={"shard_size": shard_size})
    assert dataset.column("n") == list(range(20_000))
    assert 'left out the members "README.txt"' in dataset.notes
    assert not [
        *tmp_path.parent.rglob("escaped.csv"),
        *tmp_path.rglob("absolute.csv"),
        *Path().glob("escaped.csv"),
    ]


def test_members_with_other_headers_must_be_chosen(tmp_path):
    kaggle = zipped({"train.csv": "id,y\n1,0", "test.csv": "id\n2\n"})
    with pytest.raises(DataError, match=r'"test\.csv" and "train\.csv" have different headers') as stop:
        convert(tmp_path, kaggle)
    assert convert(tmp_path / "advised", kaggle, **proposals(str(stop.value))[0]).rows() == [
        {"id": 1, "y": 0}
    ]
    assert 'It has "train.csv", "test.csv".' in str(stop.value)
    assert convert(tmp_path, kaggle, zip_members="train*").rows() == [{"id": 1, "y": 0}]
    with pytest.raises(DataError, match=r'no member.*It has "train\.csv", "test\.csv"'):
        convert(tmp_path / "none", kaggle, zip_members="eval*")


@pytest.mark.parametrize("shard_size", ["60KB", "128MB"])
def test_members_whose_headers_differ_only_in_spelling_are_one_table(tmp_path, shard_size):
    header, lines = TEXT.decode().splitlines()[0], TEXT.decode().splitlines()[1:]
    quoted = '"' + header.replace(",", '","') + '"'
    forms = [("\ufeff" + header, "\n"), (header, "\r\n"), (quoted, "\r"), ("\ufeff" + quoted, "\r\n")]
    members = {
        f"{place}.csv": end.join([top, *lines[5000 * place : 5000 * (place + 1)], ""])
        for place, (top, end) in enumerate(forms)
    }
    dataset = in_order(tmp_path, zipped(members), output={"shard_size": shard_size})
    assert dataset.column("n") == list(range(20_000))


def test_members_of_json_lines_with_no_last_line_end(tmp_path):
    content = zipped({"a": '{"n": 1}', "b": '{"n": 2, "more": 3}'}, zipfile.ZIP_BZIP2)
    assert in_order(tmp_path, content).rows() == [{"n": 1, "more": None}, {"n": 2, "more": 3}]


def test_what_cannot_be_opened_is_refused_by_name(tmp_path):
    locked = bytearray(zipped({"a.csv": "n\n1\n"}))
    locked[locked.index(b"PK\x01\x02") + 8] |= 1
    for content, message in {
        bytes(locked): '"a.csv" is encrypted',
        zipped({"a.gz": gzip.compress(TEXT)}): "compressed twice",
        zipped({}): "It has no files",
    }.items():
        with pytest.raises(DataError, match=message):
            convert(tmp_path, content)


def test_a_key_that_only_the_unpacked_copy_shows_is_judged_as_in_the_plain_file(tmp_path):
    rows = [{"id": n, "text": "x" * 1000} | ({"late": 1} if n > 2500 else {}) for n in range(2600)]
    files, output = [json_lines(rows[:3]), PACKERS["gzip"](json_lines(rows))], {"shard_size": "400KB"}
    together = convert(tmp_path / "together", files, output=output)
    assert together.column("late").count(1) == 99
    convert(tmp_path, files[0], output=output)
    with pytest.raises(DataError, match="new_columns"):
        convert(tmp_path, files[1], output=output)


def test_duplicates_do_not_come_back_from_other_members(tmp_path):
    files = [zipped({"train.csv": f"id,v\n1,{n}\n", "test.csv": f"id,v\n10{n},{n}\n"}) for n in range(3)]
    first = convert(tmp_path, files[:2], unique=["id"], zip_members=["train.csv"])
    convert(tmp_path, files[2], unique=["id"], zip_members=["test.csv"])
    with pytest.raises(DataError, match="zip_members"):
        remove(first.uri, first.manifest.sources[0].uri)


def test_a_later_members_byte_order_mark_is_not_part_of_its_first_cell(tmp_path):
    archive = zipped({"a.csv": "1,2\n3,4\n", "b.csv": "\ufeff5,6\n"})
    assert in_order(tmp_path, archive, csv={"header": False}).column("column_1") == [1, 3, 5]
