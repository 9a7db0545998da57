"""Several workers on one machine, forked by the command and spawned for everyone else."""

import resource
import signal
import subprocess
from contextlib import contextmanager
from functools import partial
from itertools import accumulate

import psutil
import pytest

from shardmill.build.workers import local
from shardmill.build.workers.local import run_locally
from shardmill.catalog.folder import Folder
from shardmill.errors import WorkerError
from shardmill.rounds import parts
from tests.support.builds import assert_whole, numbers, planned
from tests.support.datasets import shardmill, upload
from tests.support.machine import program, wait_for

ROWS = 40_000


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "spec.yaml").write_text("output: {shard_size: 9000}\nrunner: {workers: 2}")
    source = upload(tmp_path, numbers(0, ROWS))
    return ["convert", source, "--to", tmp_path / "d", "--spec", tmp_path / "spec.yaml"]


@pytest.mark.parametrize(
    ("stop", "message"),
    [
        (lambda command: command.terminate(), "Stopped. Finished work is kept"),
        (lambda command: command.send_signal(signal.SIGINT), "Stopped. Finished work is kept"),
    ],
    ids=["a stopped command", "Ctrl-C"],
)
def test_a_run_that_is_cut_short_leaves_no_worker_and_the_next_goes_on(tmp_path, arguments, stop, message):
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    options = {"stderr": subprocess.PIPE, "text": True, "preexec_fn": interruptible}
    with psutil.Popen([program("shardmill"), *arguments], **options) as command:
        wait_for(lambda: Folder(tmp_path / "d").list("receipts/"), "a receipt", every=0.005)
        workers = command.children()
        stop(command)
        assert command.stderr.read().count(message) == 1
    assert [worker.is_running() for worker in workers] == [False, False]
    shardmill(*arguments)
    assert_whole(tmp_path / "d", list(range(ROWS)))


@pytest.mark.parametrize(
    ("harm", "message"),
    [(signal.SIGKILL, "ended with status -9. Another goes on"), (signal.SIGSTOP, "is far behind the others")],
    ids=["killed", "frozen"],
)
def test_the_units_of_a_lost_worker_are_done_by_another(tmp_path, arguments, harm, message):
    (tmp_path / "spec.yaml").write_text("output: {shard_size: 9000}\nrunner: {workers: 2, stall_timeout: 15}")
    with psutil.Popen([program("shardmill"), *arguments], stderr=subprocess.PIPE, text=True) as command:
        wait_for(lambda: Folder(tmp_path / "d").list("receipts/"), "a receipt", every=0.005)
        (worker := command.children()[0]).send_signal(harm)
        assert message in command.stderr.read()
    assert (command.returncode, worker.is_running()) == (0, False)
    assert_whole(tmp_path / "d", list(range(ROWS)))


def scripted(script):
    """Start a shell script in place of each worker."""

    @contextmanager
    def start(_uri, _index, _errors):
        with subprocess.Popen(["sh", "-c", script]) as process:
            try:
                yield process.poll
            finally:
                process.kill()

    return start


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("exec sleep 600", r"No worker has made progress.*worker 0, worker 1.*runner\.stall_timeout"),
        ("kill -9 $$", "ended with status -9. Run again to go on."),
    ],
    ids=["silent", "killed every time"],
)
def test_a_round_that_gets_nowhere_ends_with_its_reason(tmp_path, monkeypatch, script, message):
    settings = {"output": {"shard_size": 999}, "runner": {"stall_timeout": 1}}
    build = planned(upload(tmp_path, numbers(0, 90)), tmp_path / "d", {"workers": 2}, **settings)
    monkeypatch.setattr(local, "spawned", scripted(script))
    with pytest.raises(WorkerError, match=message):
        run_locally(build, "convert", scripted(script))
    assert build.lease().state == "failed"


def test_no_more_workers_run_at_once_than_fit_in_memory(tmp_path, monkeypatch):
    build = planned(
        upload(tmp_path, numbers(0, 900)), tmp_path / "d", {"workers": 5}, output={"shard_size": 999}
    )
    start = scripted(f"echo + >>{tmp_path}/log; sleep 0.2; echo - >>{tmp_path}/log")
    monkeypatch.setattr(local, "spawned", start)
    monkeypatch.setattr(parts, "usable_memory", lambda: 2**30)
    run_locally(build, "convert", start)
    running = list(accumulate(int(f"{sign}1") for sign in (tmp_path / "log").read_text().split()))
    assert (len(running), max(running)) == (10, 2)


def test_a_forked_workers_error_is_told_once(tmp_path, arguments):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    (tmp_path / "spec.yaml").write_text("output: {shard_size: 500000}\nrunner: {workers: 2}")
    failed = shardmill(*arguments, status=1, preexec_fn=no_room)
    assert failed.stderr.count(f"Cannot write {tmp_path}/d/shards/") == 1


def test_a_spawned_workers_error_is_raised(tmp_path):
    source = upload(tmp_path, numbers(0, 90))
    build = planned(source, tmp_path / "d", {"workers": 2}, output={"shard_size": 999})
    (tmp_path / "d/shards").touch()
    with pytest.raises(WorkerError, match=f"^Cannot write {tmp_path}/d/shards/"):
        run_locally(build, "convert")
