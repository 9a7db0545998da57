"""A shard's index says where its rows are, and lives and dies with it."""

import gzip
import hashlib
import struct

import google_crc32c
import numpy as np
import pytest

import shardmill
from shardmill.errors import FormatError, ShardmillWarning
from tests.read.stored import LAYOUTS
from tests.support.datasets import in_order, upload


def numbered(first, count=6000):
    return "id,t\n" + "".join(f'{n},"a\n{n}"\n' for n in range(first, first + count))


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_index_is_as_the_format_says(tmp_path, layout, compression):
    data = in_order(tmp_path, numbered(0), output={"layout": layout, "compression": compression})
    (shard,) = data.manifest.shards
    plain = (tmp_path / "dataset" / shard.path).read_bytes()
    plain = gzip.decompress(plain) if compression == "gzip" else plain
    starts, at = {}, 0
    if layout == "csv":
        starts = {row: plain.index(b'\n%d,"' % row) + 1 for row in range(0, 6000, 16)}
    while layout != "csv" and at < len(plain):
        starts[len(starts) * (256 if layout == "blocks" else 1)] = at
        at += 16 + struct.unpack_from("<Q", plain, at)[0]

    marks = list(struct.iter_unpack("<qqI", (tmp_path / "dataset" / shard.index.path).read_bytes()))

    starts[6000] = len(plain)
    assert len(marks) > 3
    assert marks == [(row, starts[row], google_crc32c.value(plain[: starts[row]])) for row, *_ in marks]
    assert (marks[0][0], marks[-1][0]) == (0, 6000)


def test_the_index_of_packed_blocks_is_as_the_format_says(tmp_path):
    (shard,) = in_order(tmp_path, numbered(0)).manifest.shards
    stored, index = ((tmp_path / "dataset" / file.path).read_bytes() for file in (shard, shard.index))
    keys, end = [b"packed_rows", b"packed/id", b"packed/t"], 0

    assert index[:32] == struct.pack("<Q", 3) + b"".join(
        hashlib.blake2s(k, digest_size=8).digest() for k in keys
    )
    for key, (size, crc32c) in zip(keys * 2, struct.iter_unpack("<II", index[32:]), strict=True):
        assert key in stored[end : end + size][:50]
        assert crc32c == google_crc32c.value(stored[: (end := end + size)])
    assert end == len(stored) - 4


def test_indexes_follow_their_shards_through_a_datasets_life(tmp_path):
    uri, files = tmp_path / "dataset", [upload(tmp_path, numbered(6000 * n)) for n in range(3)]
    in_order(tmp_path, files)

    def check(*wanted):
        shardmill.gc(uri, keep=2, grace=0)
        shardmill.verify(uri, deep=True)
        data = shardmill.load(uri)
        assert all(shard.index for shard in data.manifest.shards)
        assert data.take(range(0, data.rows, 3000))["id"].tolist() == list(wanted)

    shardmill.compact(uri)
    shardmill.tag(uri, "all")
    shardmill.remove(uri, files[1])
    check(0, 3000, 12_000, 15_000)
    shardmill.rollback(uri, "all")
    check(*range(0, 18_000, 3000))
    shardmill.gc(uri, keep=1, grace=0)
    (shard,) = shardmill.load(uri).manifest.shards
    assert list((uri / "indexes").iterdir()) == [uri / shard.index.path]


@pytest.mark.parametrize("fate", ["lost", "damaged"])
def test_a_bad_index_costs_no_row_and_is_repaired_without_the_source(tmp_path, fate):
    uri, source = tmp_path / "dataset", upload(tmp_path, numbered(0))
    path = uri / in_order(tmp_path, source).manifest.shards[0].index.path
    whole, wanted = path.read_bytes(), list(shardmill.load(uri).batches(global_batch_size=500))
    path.unlink() if fate == "lost" else path.write_bytes(whole[::-1])
    source.unlink()

    with pytest.warns(ShardmillWarning, match="is lost or damaged.*shardmill repair"):
        np.testing.assert_equal(list(shardmill.load(uri).batches(global_batch_size=500)), wanted)
    with pytest.raises(FormatError, match=path.name):
        shardmill.verify(uri)
    assert len(shardmill.repair(uri, dry_run=True)) == len(shardmill.repair(uri)) == 1
    assert path.read_bytes() == whole
    assert shardmill.verify(uri).version == 1


def test_a_shard_that_is_lost_with_its_index_is_put_back_with_it(tmp_path):
    uri = tmp_path / "dataset"
    for file in in_order(tmp_path, numbered(0)).manifest.shards[0].files():
        (uri / file.path).unlink()

    assert len(shardmill.repair(uri)) == 2
    assert [shardmill.verify(uri, version, deep=True).rows for version in (1, 2)] == [6000, 6000]
