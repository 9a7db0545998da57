"""A bucket under customer-managed keys lists no checksums, and every proof is still made."""

import google_crc32c
import pytest

from shardmill.build.sense import Request, changes, sense
from shardmill.catalog.folder import Folder
from shardmill.schema.specs import parse_spec
from shardmill.storage import store_for
from tests.promises.commands import manifest, run

pytestmark = pytest.mark.cloud

DATASET, TEXT = "gs://datasets/d", b"n,v\n1,a\n2,b\n"
SPEC = {"source": "gs://uploads/*.csv", "destination": DATASET}


@pytest.fixture(autouse=True)
def _customer_keys(bucket):
    bucket.configure(customer_keys=True)


def test_a_source_whose_bytes_arrive_altered_is_not_published(bucket):
    bucket.store("gs://uploads/a.csv", TEXT.replace(b"2", b"3"), google_crc32c.value(TEXT))
    assert "checksum" in run("convert", "gs://uploads/*.csv", "--to", DATASET, status=1)
    assert bucket.uris(f"{DATASET}/versions/") == []


def test_only_a_build_asks_for_a_checksum_and_only_of_new_files(bucket):
    bucket.put("gs://uploads/a.csv", TEXT)
    run("convert", "gs://uploads/*.csv", "--to", DATASET)
    bucket.put("gs://uploads/b.csv", TEXT + b"\n")
    bucket.forget_requests()
    assert sense(parse_spec(SPEC))
    assert bucket.requests("stat", r"/[ab]\.csv") == []
    run("plan", "gs://uploads/*.csv", "--to", DATASET)
    assert [request.uri for request in bucket.requests("stat", r"/[ab]\.csv")] == ["gs://uploads/b.csv"]


def test_a_file_never_gets_the_checksum_of_a_later_generation(bucket):
    generation = bucket.put("gs://uploads/a.csv", TEXT)
    bucket.fail(lambda: bucket.put("gs://uploads/a.csv", b"n\n9\n"), "stat", r"/a\.csv")
    (pinned,) = changes(parse_spec(SPEC), Request(), None).new
    assert (pinned.generation, pinned.crc32c) == (generation, None)


def test_verify_finds_damage_among_many_shards_and_downloads_none(bucket, tmp_path):
    bucket.put("gs://uploads/a.csv", b"n\n" + b"".join(b"%d\n" % n for n in range(320)))
    (spec := tmp_path / "spec.yaml").write_text(
        "{output: {shard_size: 1}, range_size: 1MB, statistics: false}"
    )
    run("convert", "gs://uploads/a.csv", "--to", DATASET, "--spec", spec)
    paths = [shard["path"] for shard in manifest(DATASET)["shards"]]
    bucket.put(f"{DATASET}/{paths[0]}", bucket.get(f"{DATASET}/{paths[0]}")[::-1])
    bucket.forget_requests()
    assert paths[0] in run("verify", DATASET, status=65)
    assert bucket.requests("list", "/shards/"), "too few shards for a listing to be used"
    assert bucket.requests("read", "/shards/") == []


def test_only_the_files_that_are_wanted_are_asked_for(bucket):
    for n in range(310):
        bucket.put(f"{DATASET}/shards/{n}", TEXT)
    entries = Folder(DATASET).entries([f"shards/{n}" for n in range(5, 320)])
    assert [entry.crc32c for entry in entries.values()] == [google_crc32c.value(TEXT)] * 305
    assert len(bucket.requests("stat")) == 305


def test_an_object_with_no_checksum_at_all_is_still_recognised_by_its_bytes(bucket):
    bucket.store("gs://data/a", TEXT, None)
    store = store_for("gs://data/a")
    assert (store.create("gs://data/a", TEXT), store.create("gs://data/a", b"other")) == (True, False)


def test_a_source_with_no_checksum_at_all_is_published_with_a_note(bucket):
    bucket.store("gs://uploads/a.csv", TEXT, None)
    assert "a.csv: the bucket gave no checksum" in run("convert", "gs://uploads/a.csv", "--to", DATASET)


def test_a_shard_with_no_checksum_at_all_is_read_before_it_is_published(bucket):
    bucket.put("gs://uploads/a.csv", TEXT)

    def damage():
        (shard,) = bucket.uris(f"{DATASET}/shards/")
        bucket.store(shard, bucket.get(shard)[::-1], None)

    bucket.fail(damage, "write", "settlement.json")
    assert "wrong checksum" in run("convert", "gs://uploads/a.csv", "--to", DATASET, status=1)
