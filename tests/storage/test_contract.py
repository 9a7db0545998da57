"""What every store must do.

SHARDMILL_TEST_GCS_ENDPOINT adds an emulator of your choice, or the real service with your own
credentials if it is https://storage.googleapis.com. SHARDMILL_TEST_GCS_BUCKET names a bucket there.
SHARDMILL_TEST_S3_BUCKET adds a bucket that boto3's own settings lead to.
Beyond loopback, pytest also needs --force-enable-socket.
"""

import os
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import google_crc32c
import numpy as np
import pytest
from gcp_storage_emulator.server import create_server

from examples.local_airflow import free_port
from shardmill.errors import NotFoundError, SourceChangedError
from shardmill.storage import Store, s3_objects, store_for, with_checksums
from tests.support.bucket import serve
from tests.support.s3 import SOUND

pytestmark = pytest.mark.cloud

ENDPOINT = os.environ.get("SHARDMILL_TEST_GCS_ENDPOINT")
OWN_S3 = os.environ.get("SHARDMILL_TEST_S3_BUCKET")
KINDS = ["local", "strict", "versioned", "emulator", *SOUND]
KINDS += ["endpoint"] * bool(ENDPOINT) + ["own_s3"] * bool(OWN_S3)
LARGE = 17 * 2**20
"""Too much for one request, in any bucket."""


@dataclass
class Place:
    kind: str
    store: Store
    root: str

    def __truediv__(self, name):
        return f"{self.root}/{name}"


@contextmanager
def local(folder):
    yield str(folder)


@contextmanager
def strict(_folder):
    with serve(page_size=3):
        yield "gs://contract/here"


@contextmanager
def versioned(_folder):
    with serve(versioning=True):
        yield "gs://contract/here"


@contextmanager
def emulator(_folder):
    port = free_port()
    with (
        create_server("127.0.0.1", port, in_memory=True, default_bucket="contract"),
        mock.patch.dict(os.environ, STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{port}"),
    ):
        yield "gs://contract/here"


@contextmanager
def endpoint(_folder):
    root = f"gs://{os.environ.get('SHARDMILL_TEST_GCS_BUCKET', 'shardmill-test')}/{uuid.uuid4().hex}"
    real = ENDPOINT.rstrip("/") == "https://storage.googleapis.com"
    with mock.patch.dict(os.environ, {} if real else {"STORAGE_EMULATOR_HOST": ENDPOINT}):
        yield root
        empty(root)


@contextmanager
def own_s3(_folder):
    yield (root := f"s3://{OWN_S3}/{uuid.uuid4().hex}")
    empty(root)


def empty(root):
    for entry in store_for(root).list(f"{root}/"):
        store_for(root).delete(entry.uri)


@pytest.fixture(params=KINDS)
def place(request, tmp_path, s3_server, monkeypatch):
    monkeypatch.setattr(s3_objects, "_PAGE", 3)
    if request.param in SOUND:
        root = f"{s3_server(request.param).new_bucket()}/here"
        yield Place(request.param, store_for(root), root)
        return
    with globals()[request.param](tmp_path) as root:
        yield Place(request.param, store_for(root), root)


@pytest.fixture
def exact(place, request):
    """A place for the tests of preconditions, which gcp-storage-emulator is known to fail."""
    if place.kind == "emulator":
        request.applymarker(pytest.mark.xfail(reason="it ignores preconditions and generations", strict=True))
    return place


@pytest.mark.parametrize("size", [0, 1, 1000, LARGE])
def test_bytes_come_back_as_written(place, size):
    data = random.Random(size).randbytes(size)
    place.store.put(place / "a/b.bin", data)
    entry = place.store.stat(place / "a/b.bin")
    assert place.store.read(place / "a/b.bin") == data
    assert (entry.uri, entry.size) == (place / "a/b.bin", size)
    assert entry.crc32c == (google_crc32c.value(data) if place.store.is_remote else None)
    assert place.store.is_remote == (place.kind != "local")
    assert abs(entry.modified - time.time()) < 600


def test_a_view_of_an_array_can_be_written(place):
    array = np.arange(200, dtype=np.uint8)
    assert place.store.create(place / "view", memoryview(array)[10:20])
    assert place.store.read(place / "view") == bytes(range(10, 20))


def test_a_range_is_what_a_slice_would_be(place):
    for name, data in {"ten": b"0123456789", "empty": b""}.items():
        place.store.put(place / name, data)
        generation = place.store.stat(place / name).generation
        for start in (0, 1, 9, 10, 11):
            for stop in (None, 0, 1, 5, 10, 99):
                assert place.store.read(place / name, start, stop, generation) == data[start:stop]


def test_what_is_absent_is_told_apart(place):
    place.store.put(place / "folder/file", b"x")
    assert place.store.stat(place / "nothing") is None
    assert place.store.stat(place / "folder") is None
    assert list(place.store.list(place / "nothing/")) == []
    with pytest.raises(NotFoundError, match="nothing does not exist"):
        place.store.read(place / "nothing")
    if place.store.is_remote and place.kind != "emulator":
        with pytest.raises(NotFoundError):
            place.store.read(place / "folder")


def test_a_listing_is_whole_and_in_order(place):
    names = ["a.csv", "a/b.csv", "a/c/d.csv", "a0", *(f"b/{n:02d}" for n in range(8)), "z"]
    for name in reversed(names):
        place.store.put(place / name, name.encode())
    listed = list(place.store.list(place / ""))
    assert with_checksums(listed) == [place.store.stat(place / name) for name in names]
    assert [entry.uri for entry in place.store.list(place / "a")] == [place / name for name in names[:4]]
    assert [entry.uri for entry in place.store.list(place / "a/")] == [place / name for name in names[1:3]]
    shallow = place.store.list(place / "a", deep=False)
    assert [entry.uri for entry in shallow] == [place / "a.csv", place / "a/", place / "a0"]


def test_names_are_taken_literally(place):
    names = sorted(["with space.csv", "50%25.csv", "a+b&c=d.csv", "what?#.csv", "día=1/[x].csv", "~*<'>.csv"])
    for name in names:
        assert place.store.create(place / name, name.encode())
    assert [place.store.read(entry.uri).decode() for entry in place.store.list(place / "")] == names


def test_deleting_twice_is_harmless(place):
    place.store.put(place / "a", b"x")
    place.store.delete(place / "a")
    place.store.delete(place / "a")
    assert place.store.stat(place / "a") is None


def test_writing_again_makes_a_new_generation(place):
    place.store.put(place / "a", b"old")
    before = place.store.stat(place / "a")
    place.store.put(place / "a", b"newer")
    assert place.store.stat(place / "a").generation != before.generation
    assert place.store.read(place / "a") == b"newer"


def assert_old_or_changed(place, generation):
    """A bucket with versioning still has the old bytes."""
    if place.kind == "versioned":
        assert place.store.read(place / "a", 0, 2, generation) == b"ol"
        return
    try:
        read = place.store.read(place / "a", 0, 2, generation)
    except SourceChangedError:
        return
    assert (place.kind, read) == ("endpoint", b"ol")


def test_a_pinned_read_never_gives_newer_bytes(exact):
    exact.store.put(exact / "a", b"old")
    generation = exact.store.stat(exact / "a").generation
    exact.store.put(exact / "a", b"newer")
    assert_old_or_changed(exact, generation)


def test_a_pinned_read_of_a_deleted_file_is_a_change_or_gives_its_bytes(place):
    place.store.put(place / "a", b"old")
    generation = place.store.stat(place / "a").generation
    place.store.delete(place / "a")
    assert_old_or_changed(place, generation)


@pytest.mark.parametrize("size", [5, 2**20, LARGE])
def test_create_keeps_what_is_there(exact, size):
    assert exact.store.create(exact / "a", b"a" * size)
    assert exact.store.create(exact / "a", b"a" * size)
    assert not exact.store.create(exact / "a", b"b" * size)
    assert exact.store.read(exact / "a") == b"a" * size


def test_one_of_many_creators_wins(exact):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: exact.store.create(exact / "a", b"%d" % n), range(8)))
    assert won.count(True) == 1
    assert exact.store.read(exact / "a") == b"%d" % won.index(True)


def test_an_update_sees_the_content_and_may_leave_it(place):
    place.store.update(place / "a", lambda old: None)
    assert place.store.stat(place / "a") is None
    place.store.update(place / "a", lambda old: b"first" if old is None else b"wrong")
    place.store.update(place / "a", lambda old: old + b", second")
    place.store.update(place / "a", lambda old: None)
    assert place.store.read(place / "a") == b"first, second"


def test_no_update_is_lost_in_a_race(exact):
    def add(letter):
        def change(old):
            time.sleep(0.5)
            return (old or b"") + letter

        exact.store.update(exact / "a", change)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add, [b"a", b"b", b"c"]))
    assert sorted(exact.store.read(exact / "a")) == list(b"abc")
