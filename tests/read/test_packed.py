"""Reading packed blocks: only what is asked for, all of it checked, and the same rows by every path."""

import tracemalloc
from pathlib import Path

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import shardmill
from shardmill.errors import FormatError, ShardmillError, SpecError
from shardmill.read import reader
from shardmill.read.files import Files
from shardmill.spec.columns import Column
from shardmill.storage.local import LocalStore
from tests.read.stored import Stored
from tests.support.datasets import upload

ROWS, WIDTH = 20_000, 12
VALUES = np.random.default_rng(0).integers(2**40, size=(ROWS, WIDTH))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    lines = [",".join(f"c{n}" for n in range(WIDTH)), *(",".join(map(str, row)) for row in VALUES.tolist())]
    return upload(tmp_path_factory.mktemp("wide"), "\n".join(lines) + "\n")


@pytest.fixture
def data(source, tmp_path):
    shardmill.convert(source, to=tmp_path / "wide", workers=1)
    return shardmill.load(tmp_path / "wide")


@pytest.fixture
def reads(monkeypatch):
    """The size of every read of a shard."""
    sizes, real, real_ranges = [], LocalStore.read, LocalStore.read_ranges

    def read(self, uri, *arguments):
        found = real(self, uri, *arguments)
        sizes.extend([len(found)] * uri.endswith(".tfrecord"))
        return found

    def read_ranges(self, uri, ranges):
        sizes.extend(stop - start for start, stop in ranges)
        return real_ranges(self, uri, ranges)

    monkeypatch.setattr(LocalStore, "read", read)
    monkeypatch.setattr(LocalStore, "read_ranges", read_ranges)
    return sizes


def column(data, name, **options):
    return np.concatenate([batch[name] for batch in data.batches(columns=[name], batch_size=500, **options)])


def test_one_column_is_fetched_alone_and_all_together(data, reads):
    assert column(data, "c3", shuffle=False).tolist() == VALUES[:, 3].tolist()
    assert data.to_arrow(columns="c4")["c4"].to_pylist() == VALUES[:, 4].tolist()
    assert 2 * 5 * ROWS < sum(reads) < 2 * 5.1 * ROWS

    reads.clear()
    list(data.batches(shuffle=True))
    assert len(reads) == 1


@pytest.mark.parametrize(("options", "requests"), [({}, 2), ({"epochs": 3}, 2), ({"cache": True}, 1)])
def test_blocks_are_kept_for_a_loop_or_with_a_cache_for_good(data, reads, monkeypatch, options, requests):
    monkeypatch.setattr(reader, "_READ_WHOLE_BYTES", 0)
    batches = data.batches(shuffle=True, batch_size=5000, **options)

    assert len([*batches, *batches]) == 2 * len(batches)
    assert len(reads) == requests


def test_labels_that_are_kept_do_not_keep_their_features_in_memory(source, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_READ_WHOLE_BYTES", 0)
    spec = {"vectors": {"v": {"columns": ["c{1..11}"], "type": "int64"}}, "label": "c0"}
    batches = shardmill.convert(source, to=tmp_path, spec=spec, workers=1).batches()
    list(batches)  # so that loading kernels is not measured

    tracemalloc.start()
    try:
        labels = [label for _, label in batches]
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()

    assert sorted(np.concatenate(labels)) == sorted(VALUES[:, 0])
    assert held < VALUES.nbytes


@pytest.mark.parametrize("label", [None, "c0"])
def test_large_batches_of_a_vector(source, tmp_path, read, label):
    spec = {"vectors": {"v": {"columns": ["c{1..11}"], "type": "int64"}}}
    shardmill.convert(source, to=tmp_path, spec=spec, workers=1)

    batches = read(shardmill.load(tmp_path), columns=["v"], label=label, batch_size=6000, shuffle=False)

    np.testing.assert_equal(
        np.concatenate([(one[0] if label else one)["v"] for one in batches]), VALUES[:, 1:]
    )


def test_columns_are_fetched_without_pread_which_windows_lacks(data, monkeypatch):
    monkeypatch.delattr("os.pread")

    assert data.to_arrow(columns="c4")["c4"].to_pylist() == VALUES[:, 4].tolist()


def test_damage_is_found_in_the_columns_that_are_read(data):
    path = Path(data.uri, data.manifest.shards[0].path)
    stored = bytearray(path.read_bytes())
    stored[stored.rindex(b"packed/c3") + 100] ^= 1
    path.write_bytes(stored)

    assert column(data, "c9", shuffle=False).tolist() == VALUES[:, 9].tolist()
    with pytest.raises(FormatError, match=f"{path.name} is damaged"):
        column(data, "c3", shuffle=False)
    with pytest.raises(FormatError, match=f"{path.name} is damaged"):
        data.to_arrow(columns="c3")


def test_a_damaged_index_with_a_repaired_checksum_gives_an_error_or_no_wrong_number(data):
    (shard,) = data.manifest.shards
    path, refused = Path(data.uri, shard.index.path), 0
    whole = path.read_bytes()
    for at in (0, 7, *range(8 * (WIDTH + 2), 8 * (2 * WIDTH + 4), 3)):
        path.write_bytes(stored := whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        shards = (shard.but(index=shard.index.but(crc32c=google_crc32c.value(stored))),)
        try:
            found = column(
                shardmill.Dataset(Files(data.uri), data.manifest.but(shards=shards)), "c3", shuffle=False
            )
        except FormatError:
            refused += 1
        else:
            assert found.tolist() == VALUES[:, 3].tolist()
    assert refused > 5


@pytest.mark.parametrize("block_rows", [100, 4096])
def test_lanes_give_the_same_batches_however_much_they_hold(source, tmp_path, monkeypatch, reads, block_rows):
    shardmill.convert(source, to=tmp_path, spec={"output": {"block_rows": block_rows}}, workers=1)

    def batches():
        return [column(shardmill.load(tmp_path), "c1", shuffle=True, shard=(n, 3)).tolist() for n in range(3)]

    decoded = batches()
    monkeypatch.setattr(reader, "_READ_WHOLE_BYTES", 0)
    monkeypatch.setattr(reader, "_PACKED_STRETCH_ROWS", 2000)
    assert batches() == decoded
    monkeypatch.setattr(reader, "_PACKED_WHOLE_BYTES", 0)
    assert batches() == decoded
    assert sorted(np.concatenate(decoded).tolist()) == sorted(VALUES[:, 1].tolist())


def test_plain_blocks_stay_until_packing_is_asked_for(tmp_path):
    def converted(name, output, **options):
        source = upload(tmp_path, f"a\n{name}\n", name)
        shardmill.convert(source, to=tmp_path / "data", spec={"output": output}, workers=1, **options)
        manifest = shardmill.load(tmp_path / "data").manifest
        return manifest.compression, manifest.block_rows

    assert converted("a.csv", {"compression": "none"}) == ("none", 256)
    assert converted("b.csv", {"layout": "blocks"}) == ("none", 256)
    with pytest.raises(ShardmillError, match=r"output\.compression"):
        converted("b.csv", {"compression": "packed"})
    assert converted("b.csv", {"compression": "packed"}, rebuild=True) == ("packed", 4096)
    assert converted("c.csv", {}) == ("packed", 4096)
    assert converted("c.csv", {"layout": "rows"}, rebuild=True) == ("none", 256)
    with pytest.raises(SpecError, match="packed needs layout: blocks"):
        converted("c.csv", {"layout": "csv", "compression": "packed"}, rebuild=True)


@pytest.mark.parametrize("batch_size", [100, 4096])
@pytest.mark.parametrize(("type_", "width"), [("int32", 21), ("int64", 3), ("float32", 70)])
def test_lanes_unpack_vectors_with_gaps_into_their_rows(tmp_path, monkeypatch, type_, width, batch_size):
    monkeypatch.setattr(reader, "_READ_WHOLE_BYTES", 0)
    random = np.random.default_rng(0)
    values = random.integers(-(2 ** (1 + np.arange(width) % 23)), 2, size=(20_000, width))
    values[:, 1] = random.choice([-(2**23), 5, 2**23], len(values))  # which gets a dictionary
    gaps, names = random.random(values.shape) < np.arange(width) % 2 / 10, [f"x{n}" for n in range(width)]
    columns = {name: pa.array(values[:, n], mask=gaps[:, n]) for n, name in enumerate(names)}
    pyarrow.csv.write_csv(pa.table({"row": np.arange(len(values)), **columns}), tmp_path / "x.csv")
    spec = {"vectors": {"x": {"columns": names, "type": type_}}, "statistics": False}
    shardmill.convert(tmp_path / "x.csv", to=tmp_path / "data", spec=spec, workers=1)

    batches = shardmill.load(tmp_path / "data").batches(label="row", batch_size=batch_size, masks=True)

    features, rows = zip(*batches, strict=True)
    found = {name: np.concatenate([batch[name] for batch in features]) for name in ("x", "x_present")}
    rows = np.concatenate(rows)
    np.testing.assert_equal(np.sort(rows), np.arange(len(values)))
    np.testing.assert_equal(found, {"x": (values * ~gaps)[rows], "x_present": ~gaps[rows]})


def test_large_batches_of_text_have_every_value_and_default(tmp_path, read):
    texts = ["", "a", "a\0", "12345678", "1234567\7", "1234567", "é" * 9, None]
    names = [f"t{n}" for n in range(8)]
    columns = [Column(name=name, type="string", default="?" * n) for n, name in enumerate(names)]
    records = [{name: texts[(row * n) % 8] for n, name in enumerate(names)} for row in range(9000)]
    for row, record in enumerate(records):
        record["t0"] = f"row {row}"

    batches = read(Stored(tmp_path, columns, "packed").add(records).publish(), batch_size=8192, shuffle=False)

    for column in columns:
        wanted = [column.default if one[column.name] is None else one[column.name] for one in records]
        assert [text.decode() for batch in batches for text in batch[column.name]] == wanted
