"""A dataset with a whole history, stored by the release, can be read, added to and cared for."""

import json

import pytest

import shardmill
from tests.promises import histories, snapshots
from tests.promises.commands import attempt, lines, manifest, rows_by_split, run
from tests.promises.histories import BLOCKED_DAY, HISTORIES, SHARES, as_csv, cells, dataset_uri, upload_uri
from tests.promises.recordings import RELEASE, broken, recorded

NEWEST = 10
HELD = [*cells(1), *cells(3), *cells(4, rows=20)]
"""The rows of the newest version. Day 2 was removed, day 5 rolled back and day 6 refused."""


@pytest.fixture(params=HISTORIES)
def name(request):
    return request.param


@pytest.fixture
def dataset(bucket, name):
    """Whatever a test does to it, it keeps its layout and its split hash."""
    snapshots.restore(RELEASE / "histories.tar.xz", bucket)
    yield dataset_uri(name)
    stored = [json.loads(bucket.get(uri)) for uri in bucket.uris(f"{dataset_uri(name)}/versions/")]
    kept = [one for one in stored if not one.get("expired")]
    assert len({(one["layout"], one["splitting"]["hash"]) for one in kept}) == 1


def split_of(key, shares):
    """The hash as the release's docs/format.md gave it."""
    state = 0xCBF29CE484222325
    for name in sorted(key):
        for byte in key[name].strip(" \t\r\n").encode() + b"\xff":
            state = (state ^ byte) * 0x100000001B3 % 2**64
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        state = (state ^ state >> 33) * factor % 2**64
    fraction, total = ((state ^ state >> 33) >> 11) / 2**53, 0.0
    for split in sorted(shares):
        total += shares[split]
        if fraction < total:
            break
    return split


def assert_holds(name, uploaded):
    """The newest version has just these rows, each in the split of its key."""
    key = HISTORIES[name].get("split_by", histories.FIRST_COLUMNS)
    expected = [
        (int(row["id"]), row["user"], float(row["price"]), split_of({c: row.get(c, "") for c in key}, SHARES))
        for row in uploaded
    ]
    found = rows_by_split(dataset_uri(name)).items()
    stored = [(row["id"], row["user"], row["price"], split) for split, rows in found for row in rows]
    assert sorted(stored) == sorted(expected)


def assert_unchanged(name, *versions):
    for version in versions:
        assert (
            broken(recorded("histories")[name]["versions"][str(version)], histories.read(name, version)) == []
        )
        run("verify", dataset_uri(name), "--deep", "--version", version)


def test_every_kept_version_reads_as_it_did(dataset, name):
    assert broken(recorded("histories")[name]["list"], lines("versions", dataset, "--json")) == []
    assert_unchanged(name, 1, 4, 7, 8, 9, NEWEST)
    assert_holds(name, HELD)
    run("show", dataset, "--version", 2, status=2)  # it has expired


@pytest.mark.parametrize(("asked", "version"), [("first", 1), ("prod", 4), (None, NEWEST)])
def test_training_reads_it(dataset, name, asked, version):
    data, then = shardmill.load(dataset, asked), recorded("histories")[name]["versions"][str(version)]
    assert data.version == version
    for split, rows in {**then["rows"], "sample": then["sample"]}.items():
        (batch,) = data.batches(split, columns=["id", "width"])
        found = zip(batch["id"].tolist(), batch["width"].tolist(), strict=True)
        assert sorted(found) == sorted((row["id"], row["width"] or -1) for row in rows)


@pytest.mark.parametrize("name", ["rows"])
def test_an_upload_is_split_by_the_released_hash(dataset, name, bucket):
    """Keys that look like numbers are hashed as the text that they are."""
    spellings = ["{}.0", "00{}", "+{}", "u{}"]
    new = [row | {"user": spellings[n % 4].format(n)} for n, row in enumerate(cells(8, rows=60))]
    bucket.put(upload_uri(name, 8), as_csv(new))
    run("convert", upload_uri(name, 8), "--to", dataset)
    assert_holds(name, HELD + new)
    assert json.loads(run("stats", dataset, "--json"))["rows"] == len(HELD + new)
    run("verify", dataset, "--deep")


@pytest.mark.parametrize("name", ["blocks", "csv"])
def test_with_numbers_in_its_key_it_takes_an_upload_once_it_is_resplit(name, bucket):
    snapshots.restore(RELEASE / "histories.tar.xz", bucket)
    dataset, new = dataset_uri(name), upload_uri(name, 8)
    for day in (6, BLOCKED_DAY):
        bucket.delete(upload_uri(name, day))
    bucket.put(new, as_csv(cells(8)))
    assert "--resplit" in run("convert", new, "--to", dataset, status=65)
    assert manifest(dataset)["version"] == NEWEST

    run("convert", "--to", dataset, "--resplit")
    bucket.put(upload_uri(name, 9), as_csv(cells(9)))
    run("convert", "--to", dataset)
    stored = [row["id"] for rows in rows_by_split(dataset).values() for row in rows]
    assert sorted(stored) == [int(row["id"]) for row in (*HELD, *cells(8), *cells(9))]


def test_a_lost_shard_is_repaired(dataset, name, bucket):
    bucket.delete(f"{dataset}/{manifest(dataset)['shards'][-1]['path']}")
    run("repair", dataset)
    assert_holds(name, HELD)


@pytest.mark.parametrize("name", ["rows"])
def test_an_overwritten_file_leaves_a_compacted_shard(dataset, name, bucket):
    bucket.put(upload_uri(name, 3), as_csv(cells(3, rows=5)))
    run("convert", upload_uri(name, 3), "--to", dataset)
    assert_holds(name, [*cells(1), *cells(3, rows=5), *cells(4, rows=20)])


@pytest.mark.parametrize("name", ["rows"])
def test_the_upload_that_was_blocked_is_judged_again_and_approved(dataset, name):
    run("gc", dataset, "--keep", 3, "--grace", 0)
    assert "max is 1000" in attempt("convert", upload_uri(name, BLOCKED_DAY), "--to", dataset)[1]
    run("approve", dataset)
    assert manifest(dataset)["approved"]
    assert_holds(name, HELD + cells(BLOCKED_DAY))
    run("verify", dataset, "--deep")


def test_what_was_removed_rolled_back_or_refused_stays_out(dataset, name, bucket):
    bucket.delete(upload_uri(name, BLOCKED_DAY))
    assert "TBD" in run("show", dataset)
    run("convert", "--to", dataset)
    assert manifest(dataset)["version"] == NEWEST


def test_a_rebuild_keeps_the_released_hash(dataset, name, bucket):
    """With no `split_by`, the release takes the key afresh from the columns that are there now."""
    for day in (6, BLOCKED_DAY):
        bucket.delete(upload_uri(name, day))
    run("convert", "--to", dataset, "--rebuild")
    assert manifest(dataset)["operation"] == "rebuild"
    assert_holds(name, HELD)


def test_it_is_compacted_cleaned_and_rolled_back(dataset, name, bucket):
    before = manifest(dataset)["shards"]
    run("compact", dataset)
    run("gc", dataset, "--keep", 1, "--grace", 0)
    assert len(manifest(dataset)["shards"]) < len(before)
    assert not any(f"{dataset}/{shard['path']}" in bucket.uris() for shard in before)
    assert_holds(name, HELD)
    run("verify", dataset, "--deep")
    assert_unchanged(name, 1, 4)
    run("rollback", dataset, "prod")
    assert_holds(name, [*cells(1), *cells(2), *cells(3)])
