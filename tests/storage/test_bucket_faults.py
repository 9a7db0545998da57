import gzip
import pickle
import random
import time
import traceback
import tracemalloc
from types import SimpleNamespace

import pytest

from shardmill.errors import StorageError
from shardmill.storage import buckets, store_for
from shardmill.storage.buckets import last_sent
from tests.support.bucket import serve

pytestmark = pytest.mark.cloud

URI = "gs://data/folder/file"
SMALL, LARGE = b"0123456789" * 10, random.Random(0).randbytes(9 * 2**20)
SIZES = pytest.mark.parametrize("data", [SMALL, LARGE], ids=["one request", "resumable"])


@pytest.fixture
def store(bucket):
    return store_for(URI)


@pytest.fixture
def long_pauses(monkeypatch):
    """Gives the retries a clock that only their pauses move, each by over half of a store's patience."""
    pauses = []
    clock = SimpleNamespace(time=time.time, sleep=pauses.append, monotonic=lambda: 100 * len(pauses))
    monkeypatch.setattr(buckets, "time", clock)


@pytest.mark.parametrize("fault", [408, 429, 500, 502, 503, 504, "cut", "lost"])
def test_every_operation_outlasts_a_passing_fault(bucket, store, fault):
    for operation in ("write", "stat", "list", "read", "delete"):
        bucket.fail(fault, operation)
    store.put(URI, SMALL)
    assert [store.stat(URI)] == list(store.list("gs://data/"))
    assert store.read(URI, 5, 50) == SMALL[5:50]
    store.delete(URI)
    assert bucket.uris() == []
    assert len(bucket.requests()) == 10


def test_a_listing_goes_on_from_the_page_that_failed(bucket, store):
    bucket.configure(page_size=2)
    uris = [f"gs://data/{n}" for n in range(7)]
    for uri in [*uris, "gs://data/3/"]:
        bucket.put(uri, b"")
    bucket.fail("cut", "list", after=2)
    assert [entry.uri for entry in store.list("gs://data/")] == uris
    assert len(bucket.requests("list")) == 5


@SIZES
def test_an_upload_whose_reply_was_lost_is_not_a_conflict(bucket, store, data):
    bucket.fail("lost", "write")
    assert store.create(URI, data)
    assert bucket.requests("write")[-1].status == (412 if data is SMALL else 200)
    assert bucket.get(URI) == data


def test_a_slow_link_may_take_longer_than_the_timeout(bucket, store):
    """The body takes four seconds, of which the kernel's buffers hide less than one."""
    bucket.configure(uplink=6e6)
    store.silence, data = 2, LARGE * 3
    assert store.create(URI, data)
    assert bucket.get(URI) == data
    assert [request.status for request in bucket.requests()] == [200, 200]
    assert last_sent() > time.time() - 60


@pytest.mark.usefixtures("long_pauses")
@pytest.mark.parametrize("data", [LARGE[: 5 * 2**20], LARGE], ids=["one request", "resumable"])
@pytest.mark.parametrize("write", ["create", "put", "update"])
def test_an_upload_goes_on_from_each_cut_for_as_long_as_it_makes_progress(bucket, store, data, write):
    bucket.configure(cut_uploads_after=2**20 + 1000)
    getattr(store, write)(URI, (lambda _: data) if write == "update" else data)
    assert bucket.get(URI) == data
    assert sum(request.sent for request in bucket.requests("write")) < 1.3 * len(data)


@pytest.mark.usefixtures("long_pauses")
def test_an_upload_that_never_gets_further_is_given_up(bucket, store):
    bucket.configure(cut_uploads_after=2**17)
    with pytest.raises(StorageError, match="even after retries: the connection failed"):
        store.put(URI, LARGE)


@pytest.mark.parametrize("status", [404, 410])
def test_an_upload_whose_session_is_gone_starts_a_new_one(bucket, store, status):
    bucket.fail(status, "write")
    assert store.create(URI, LARGE)
    assert bucket.get(URI) == LARGE


@pytest.mark.parametrize("fault", ["short", "empty"])
def test_a_reply_that_ends_early_is_asked_for_again(bucket, store, fault):
    for operation in ("write", "stat", "list", "read"):
        bucket.fail(fault, operation)
    assert store.create(URI, SMALL)
    assert store.stat(URI).size == len(SMALL)
    assert [entry.uri for entry in store.list("gs://data/")] == [URI]
    assert store.read(URI) == SMALL


@pytest.mark.usefixtures("long_pauses")
def test_throttling_is_waited_out_for_longer_than_an_outage(bucket, store):
    for status in (429, 500):
        bucket.fail(status, "stat", times=3)
        if status == 429:
            assert store.stat(URI) is None
        else:
            with pytest.raises(StorageError, match="even after retries"):
                store.stat(URI)


def test_a_lost_reply_does_not_hide_a_lost_race(bucket, store):
    bucket.put(URI, b"theirs")
    bucket.fail("lost", "write")
    assert not store.create(URI, b"ours")


def test_an_update_whose_reply_was_lost_is_made_once(bucket, store):
    bucket.put(URI, b"x")
    bucket.fail("lost", "write")
    store.update(URI, lambda old: old + b"+")
    assert bucket.get(URI) == b"x+"


@pytest.mark.parametrize("operation", ["read", "write"])
def test_an_update_starts_again_when_another_writer_comes_between(bucket, store, operation):
    bucket.put(URI, b"first")
    bucket.fail(lambda: bucket.put(URI, b"theirs"), operation)
    store.update(URI, lambda old: old + b"+")
    assert bucket.get(URI) == b"theirs+"


@SIZES
def test_bytes_damaged_on_the_way_up_are_never_stored(bucket, store, data):
    bucket.fail("corrupt", "write")
    assert store.create(URI, data)
    assert 400 in [request.status for request in bucket.requests("write")]
    assert bucket.get(URI) == data


def test_bytes_damaged_on_the_way_down_are_fetched_again(bucket, store):
    bucket.put(URI, SMALL)
    bucket.fail("corrupt", "read")
    assert store.read(URI) == SMALL


def test_writes_to_one_name_wait_their_turn(bucket, store):
    bucket.configure(one_write_a_second=True)
    bucket.put(URI, b"1")
    store.put(URI, b"2")
    assert bucket.get(URI) == b"2"
    assert len(bucket.requests("write")) < 15  # it backed off


def test_a_versioned_bucket_keeps_serving_the_pinned_generation(bucket, store):
    bucket.configure(versioning=True)
    generation = bucket.put(URI, b"old")
    bucket.put(URI, b"new")
    assert store.read(URI, 1, 3, generation) == b"ld"


def test_a_gzip_encoded_object_is_read_as_it_is_stored(bucket, store):
    packed = gzip.compress(SMALL * 100)
    bucket.put(URI, packed, encoding="gzip")
    assert store.stat(URI).size == len(packed)
    assert store.read(URI) == packed
    assert store.read(URI, 0, 10) + store.read(URI, 10) == packed


@pytest.mark.parametrize(("encoding", "start"), [("gzip", 0), ("gzip", 3), (None, 3)])
def test_a_reply_that_was_unpacked_or_ignored_the_range_is_refused(bucket, store, encoding, start):
    bucket.put(URI, gzip.compress(SMALL), encoding=encoding)
    bucket.fail("proxy", "read")
    with pytest.raises(StorageError, match="unpacked or as another range"):
        store.read(URI, start, 20)


def test_a_denied_write_fails_at_once_and_names_the_role(bucket, store):
    bucket.fail(403, "write", times=None)
    with pytest.raises(StorageError, match=f"Cannot write {URI}: .*403 .Injected.*storage.objectUser"):
        store.create(URI, SMALL)
    assert len(bucket.requests()) == 1


def test_a_bucket_that_does_not_exist_is_not_taken_for_an_empty_one(store):
    with pytest.raises(StorageError, match="bucket does not exist"):
        list(store.list("gs://no-such-bucket/"))
    with pytest.raises(StorageError, match="bucket does not exist"):
        store.update("gs://no-such-bucket/a", lambda old: b"x")


@pytest.mark.parametrize("fault", [403, 503, "cut"])
def test_giving_up_does_not_show_the_uploads_secret_url(bucket, store, fault):
    store.patience = 0.5
    bucket.fail(fault, "write", times=None)
    with pytest.raises(StorageError, match=f"Cannot write {URI}") as caught:
        store.put(URI, LARGE)
    session = bucket.requests("write")[1].query["upload_id"]
    assert session not in "".join(traceback.format_exception(caught.value))


def test_a_large_upload_is_not_copied():
    data = bytes(120 * 2**20)
    with serve(process=True):
        store = store_for(URI)
        store.stat(URI)
        tracemalloc.start()
        try:
            assert store.create(URI, memoryview(data))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert store.stat(URI).size == len(data)
    assert peak < 2**20 * 8


def test_a_store_can_be_sent_to_another_process(bucket, store):
    store.put(URI, SMALL)
    assert pickle.loads(pickle.dumps(store)).read(URI) == SMALL
