"""Whole conversions from and to the loopback bucket, with workers as processes."""

import gzip

import pytest

from shardmill.build import driver
from shardmill.build.sense import Request
from shardmill.errors import ProofError, SourceChangedError
from shardmill.schema.specs import parse_spec
from tests.support.datasets import Converted, shardmill

pytestmark = pytest.mark.cloud

SOURCE, DATASET = "gs://uploads/in box/trips.csv", "gs://datasets/trips"


def table(word="old", rows=2000):
    return [{"id": n, "note": f"{word} {n}\nand a second line"} for n in range(rows)]


def text(rows):
    return ("id,note\n" + "".join('{id},"{note}"\n'.format(**row) for row in rows)).encode()


def convert(workers=1, **settings):
    spec = {
        "source": "gs://uploads/*/*.csv",
        "destination": DATASET,
        "range_size": 8192,
        "output": {"shard_size": "32KiB"},
        "runner": {"workers": workers},
    }
    outcome = driver.run(parse_spec(spec | settings), Request())
    outcome.check()
    return outcome.manifest


def published():
    return sorted(Converted.at(DATASET).rows(), key=lambda row: row["id"])


def test_each_worker_downloads_only_its_own_part(bucket):
    bucket.configure(page_size=2)
    generation = bucket.put(SOURCE, text(table()))
    manifest = convert(workers=3)
    parts = [request.uri for request in bucket.requests("read", "/convert/parts/") if request.status == 200]
    assert len(set(parts)) == 3
    assert {request.query.get("generation") for request in bucket.requests("read", "uploads")} == {generation}
    assert bucket.requests("read", r"\.tfrecord") == []
    assert [(source.uri, source.generation) for source in manifest.sources] == [(SOURCE, generation)]
    assert published() == table()
    shardmill("verify", DATASET, "--deep")


def test_a_storm_of_passing_faults_changes_nothing(bucket):
    bucket.put(SOURCE, text(table()))
    for after, fault in enumerate([408, 429, 500, 503, "cut", "lost"]):
        for operation in ("read", "write", "list"):
            bucket.fail(fault, operation, after=3 * after)
    for pattern in (r"\.tfrecord", "receipts/", "versions/", r"latest\.json"):
        bucket.fail("lost", "write", pattern)
    bucket.fail("corrupt", "write", r"\.tfrecord")
    bucket.configure(one_write_a_second=True)
    assert convert().version == 1
    assert bucket.uris(f"{DATASET}/versions/") == [f"{DATASET}/versions/000001.json"]
    assert published() == table()


@pytest.mark.parametrize("versioning", [False, True])
def test_a_source_overwritten_midway_never_gives_a_mix(bucket, versioning):
    bucket.configure(versioning=versioning)
    bucket.put(SOURCE, text(table(rows=20_000)))
    bucket.fail(lambda: bucket.put(SOURCE, text(table("new", 20_000))), "write", r"\.tfrecord")
    with pytest.raises(SourceChangedError, match=r"trips\.csv changed"):
        convert()
    assert bucket.uris(f"{DATASET}/versions/") == []
    convert()
    assert published() == table("new", 20_000)


def test_a_gzip_encoded_object_gives_all_its_rows(bucket):
    bucket.put(SOURCE, gzip.compress(text(table())), encoding="gzip")
    convert()
    assert published() == table()


def test_a_source_that_does_not_match_its_checksum_is_not_published(bucket):
    bucket.store(SOURCE, text(table()), crc32c=1)
    with pytest.raises(ProofError, match="checksum"):
        convert()
    assert bucket.uris(f"{DATASET}/versions/") == []


def test_a_denied_write_is_told_without_a_traceback_and_may_be_retried(bucket):
    bucket.put(SOURCE, text(table()))
    bucket.fail(403, "write", r"\.tfrecord", times=None)
    assert "roles/storage.objectUser" in shardmill("convert", SOURCE, "--to", DATASET, status=1).stderr
    bucket.heal()
    shardmill("convert", SOURCE, "--to", DATASET)
    assert published() == table()
