"""What both services must do alike."""

import asyncio

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException, TaskDeferred

from shardmill.build.publish import publish
from shardmill.build.reconcile import reconcile
from shardmill.build.settle import settle
from shardmill.build.validate import validate
from shardmill.build.workers import watch
from shardmill.errors import WorkerError
from shardmill.format.parts import Failure
from tests.support.builds import assert_whole, numbers, planned
from tests.support.containers import HOLD
from tests.support.machine import wait_for

pytestmark = [pytest.mark.cloud, pytest.mark.xdist_group("runners")]


@pytest.fixture(params=["kubernetes", "cloud_run"])
def rounds(request, rounds_on):
    return rounds_on(request.param)


def held(rounds, workers=2):
    """A started round whose workers are running."""
    rounds.plan(workers)
    rounds.containers.otherwise = HOLD
    deferral = rounds.start()
    wait_for(lambda: len(rounds.containers.running()) == workers, "the workers")
    return deferral


def no_retries(rounds):
    """Kubernetes waits ten seconds before a retry."""
    return {"retries": 0} if rounds.runner["kind"] == "kubernetes" else {}


def test_a_round_with_no_work_is_skipped(rounds):
    with pytest.raises(AirflowSkipException):
        rounds.operator("reconvert").execute({})


def test_each_index_runs_once_with_the_rounds_uri_and_the_specs_variables(rounds):
    rounds.plan(3)
    deferral = rounds.start(env={"TOKEN": "hush $(HOME) $$"})
    rounds.finish(deferral)
    started = rounds.containers.started
    assert sorted(container.index for container in started) == [0, 1, 2]
    assert {tuple(one.args[4:]) for one in started} == {
        ("shardmill", "worker", rounds.build.round_uri("convert"))
    }
    assert {container.env["TOKEN"] for container in started} == {"hush $(HOME) $$"}
    assert "hush" not in repr(deferral.trigger.serialize())


def test_a_task_that_starts_again_joins_the_running_job(rounds):
    first = held(rounds)
    assert rounds.start().kwargs == first.kwargs
    assert len(rounds.containers.started) == 2


def test_an_earlier_success_does_not_count_for_a_later_run(rounds):
    rounds.plan(1)
    rounds.run()
    rounds.run()
    assert rounds.containers.attempts(0) == 2


def test_only_the_worker_that_failed_is_retried(rounds):
    rounds.plan(2)
    rounds.containers.script(1, "exit 1")
    rounds.run()
    assert [rounds.containers.attempts(index) for index in (0, 1)] == [1, 2]


def test_exit_65_stops_the_others_and_fails_the_task_for_good_in_the_workers_words(rounds):
    rounds.plan(3)
    rounds.containers.otherwise = HOLD
    rounds.containers.script(2, "exit 65")
    said = Failure(index=2, exit_status=65, message='trips.csv, byte 812: "n/a" is not a float32.')
    rounds.build.folder.put(rounds.build.worker_path("convert", "failures", 2), said)
    with pytest.raises(
        AirflowFailException, match=r"failed: .*\nWorker 2 exited with 65: trips.csv, byte 812"
    ):
        rounds.run()
    assert rounds.build.lease().state == "failed"
    wait_for(lambda: not rounds.containers.running(), "the other workers to stop")


def test_a_job_that_failed_is_replaced_on_retry(rounds):
    settings = no_retries(rounds)
    rounds.plan(7)
    rounds.containers.otherwise = "exit 3"
    rounds.containers.script(0, "exit 0")
    stale = Failure(index=1, exit_status=65, message="From an earlier job.")
    rounds.build.folder.put(rounds.build.worker_path("convert", "failures", 1), stale)
    with pytest.raises(
        WorkerError, match=r"(?s)1 of 7 .*Worker 1 exited with 3.*Worker 5 .*1 more"
    ) as caught:
        rounds.run(**settings)
    assert "earlier job" not in str(caught.value)
    rounds.containers.otherwise = "exit 0"
    rounds.run(**settings)


def test_a_source_that_changed_ends_the_run_without_retries(rounds, bucket):
    rounds.plan(1)
    rounds.containers.otherwise = "exit 1"
    bucket.put(rounds.build.plan.cuts[0].table.file.uri, b"n\n2\n")
    with pytest.raises(AirflowFailException, match=r"(?s)trips.csv changed.*plans again"):
        rounds.run(**no_retries(rounds))


def test_marking_a_deferred_task_stops_its_job_and_no_later_one(rounds):
    first = held(rounds)
    asyncio.run(rounds.trigger(first).on_kill())
    wait_for(lambda: not rounds.containers.running(), "the workers to stop")
    second = held(rounds)
    asyncio.run(rounds.trigger(first).on_kill())
    with pytest.raises(WorkerError, match=r"deleted|Cancelled"):
        rounds.finish(first)
    with pytest.raises(TaskDeferred):
        rounds.operator().conclude({}, **second.kwargs)


def test_a_round_with_no_progress_is_stopped_and_says_why(rounds):
    settings = {"stall_timeout": 2} | ({"start_timeout": 5} if rounds.runner["kind"] == "kubernetes" else {})
    rounds.plan(2)
    rounds.containers.script(1, HOLD)
    with pytest.raises(
        WorkerError, match=r"(?s)No worker has made progress.*stall_timeout.*of 2 workers are done"
    ):
        rounds.run(**settings)
    wait_for(lambda: not rounds.containers.running(), "the worker to stop")


def test_the_units_of_a_worker_that_hangs_are_done_by_another(rounds, bucket, monkeypatch):
    monkeypatch.setattr(watch, "_LAG_SECONDS", 1)
    bucket.put(source := "gs://uploads/more.csv", numbers(0, 90).encode())
    rounds.build = planned(source, "gs://datasets/more", {"workers": 2}, output={"shard_size": 999})
    rounds.containers.script(1, HOLD)
    rounds.finish_with_a_backup(rounds.start(env=bucket.env()), env=bucket.env())
    assert sorted(container.index for container in rounds.containers.started) == [0, 0, 1]
    wait_for(lambda: not rounds.containers.running(), "the worker that hangs to be stopped")
    for step in (reconcile, settle, validate, publish):
        step(rounds.build)
    assert_whole("gs://datasets/more", list(range(90)))


def test_a_task_killed_while_it_starts_the_job_leaves_none_running(rounds, bucket):
    held(rounds)
    operator = rounds.operator()
    bucket.fail(operator.on_kill, "read", "convert.json")
    with pytest.raises(WorkerError, match="killed"):
        operator.execute({})
    wait_for(lambda: not rounds.containers.running(), "the workers to stop")


def test_a_connection_that_does_not_exist_is_named(rounds):
    rounds.plan(1)
    setting = "connection" if rounds.runner["kind"] == "kubernetes" else "google_connection"
    operator = rounds.operator(**{setting: "nowhere"})
    with pytest.raises(AirflowFailException, match="'nowhere'"):
        operator.execute({})
