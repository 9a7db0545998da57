import threading

import pytest

from shardmill.build.converting.uploader import Uploader
from shardmill.errors import StorageError


def test_shards_go_up_side_by_side_and_their_receipt_follows_them_all():
    both_running, written = threading.Barrier(2, timeout=60), []
    with Uploader(2) as uploader:
        for _ in range(2):
            uploader.start(lambda: written.append(both_running.wait()), 1)
        assert uploader.then(lambda: sorted(written)).result() == [0, 1]


def test_no_receipt_is_written_after_a_shard_that_failed():
    def fail():
        raise StorageError("no room")

    written = []
    with Uploader(2) as uploader:
        uploader.start(fail, 1)
        uploader.start(lambda: written.append("shard"), 1)
        with pytest.raises(StorageError):
            uploader.then(lambda: written.append("receipt")).result()
        with pytest.raises(StorageError):
            uploader.make_room(0)
    assert "receipt" not in written


def test_making_room_waits_for_the_oldest_writes_only():
    older, newer, written = threading.Event(), threading.Event(), []
    with Uploader(2) as uploader:
        uploader.start(lambda: older.wait(60) and written.append("older"), 10)
        uploader.start(lambda: newer.wait(60) and written.append("newer"), 10)
        threading.Timer(0.05, older.set).start()
        uploader.make_room(10)
        assert written == ["older"]
        newer.set()
