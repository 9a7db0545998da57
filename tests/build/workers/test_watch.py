"""Which workers count as lagging, and when a round counts as stalled."""

import os
import time

import pytest

from shardmill.build.workers import heartbeat
from shardmill.build.workers.watch import RoundState, Watch
from shardmill.format.parts import Progress, Round
from shardmill.storage.buckets import note_sent
from tests.support.builds import numbers, planned
from tests.support.datasets import upload

BEGAN = 3000
"""Seconds ago, like all times here."""


@pytest.fixture
def build(tmp_path):
    build = planned(upload(tmp_path, numbers(0, 2)), tmp_path / "d")
    os.utime(build.folder / build.lease_path, (0, time.time() - BEGAN))
    return build


def standing(build, *workers, **options):
    """A worker is None if it has stored nothing, or else (last beat, share of a core, finished)."""
    now = time.time()
    for index, (ago, share, finished) in ((index, one) for index, one in enumerate(workers) if one):
        path, busy = build.worker_path("convert", "progress", index), share * abs(BEGAN - ago)
        build.folder.put(
            path, Progress(started=now - BEGAN, updated=now - ago, cpu_seconds=busy, finished=finished)
        )
        os.utime(build.folder / path, (0, now - ago))
    work = Round(name="convert", workers=len(workers), units=9, bytes=9, largest_part_bytes=9)
    return Watch(build, work, stall_timeout=1800).poll(**options)


DONE, BUSY, SLOW, SILENT = (100, 0.9, True), (1, 0.8, False), (1, 0.1, False), (90, 0.9, False)


@pytest.mark.parametrize(
    ("workers", "expected"),
    [
        ([DONE, BUSY], RoundState()),
        ([DONE, SLOW], RoundState(lagging=(1,))),
        ([SILENT, DONE, None, SLOW], RoundState(lagging=(0, 2, 3))),
        ([DONE, SLOW, BUSY], RoundState()),
        ([(5, 0.9, True), SILENT], RoundState()),
        ([(100, 0.1, True), SLOW], RoundState()),
        ([SLOW, SILENT], RoundState()),
        ([DONE, None, None], RoundState()),
        ([DONE, DONE], RoundState(finished=True)),
    ],
    ids=[
        "a long part",
        "slow",
        "silent, slow and never begun",
        "one is still busy",
        "only just behind",
        "all are throttled",
        "none has finished",
        "most wait their turn",
        "all finished",
    ],
)
def test_lagging(build, workers, expected):
    assert standing(build, *workers) == expected


def test_a_round_stalls_though_a_worker_has_finished(build):
    assert "worker 1." in standing(build, (2000, 1, True), (1900, 1, False)).stalled


def test_an_earlier_runs_progress_does_not_count(build):
    assert "for 3,000 seconds" in standing(build, (BEGAN + 5, 1, True)).stalled


def test_a_runner_may_wait_longer_for_its_workers_to_start(build):
    assert standing(build, None, None, starting=4000) == RoundState()


def compute():
    began = time.process_time()
    while time.process_time() - began < 0.1:
        pass


@pytest.mark.parametrize(("work", "beats"), [(compute, True), (note_sent, True), (lambda: None, False)])
def test_only_a_worker_that_computes_or_sends_gives_a_sign(build, monkeypatch, work, beats):
    monkeypatch.setattr(heartbeat, "_LOCAL_BEAT_SECONDS", 0.3)
    monkeypatch.setattr(heartbeat, "_BUSY", 0.02 if work is compute else 0.5)  # pytest has threads of its own
    with heartbeat.Heartbeat(build, build.worker_path("convert", "progress", 0)):
        time.sleep(0.1)
        work()
        time.sleep(0.8)
        assert bool(build.progress("convert")) == beats
