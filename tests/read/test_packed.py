"""Reading packed blocks: only what is asked for, all of it checked, and the same rows by every path."""

from pathlib import Path

import numpy as np
import pytest

import shardmill
from shardmill.errors import FormatError, ShardmillError, SpecError
from shardmill.read import reader
from shardmill.storage.local import LocalStore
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
