import pytest

from shardmill.errors import SpecError, WorkerError
from shardmill.schema.specs import parse_spec
from tests.support.containers import HOLD

pytestmark = [pytest.mark.cloud, pytest.mark.xdist_group("runners")]


@pytest.fixture
def rounds(rounds_on):
    return rounds_on("cloud_run")


@pytest.mark.parametrize(("part", "seconds"), [(1, 600), (5 * 10**9, 5600), (5 * 10**12, 7 * 24 * 3600)])
def test_the_timeout_is_fitted_to_the_largest_part(rounds, part, seconds):
    rounds.plan(1, largest_part_bytes=part)
    rounds.start()
    assert [execution.timeout for execution in rounds.service.executions.values()] == [seconds]


def test_a_worker_that_times_out_is_named(rounds):
    rounds.plan(1)
    rounds.containers.otherwise = HOLD
    with pytest.raises(WorkerError, match="Worker 0 exited with 143: The configured timeout was reached"):
        rounds.run(timeout=1)


def test_more_tasks_than_cloud_run_allows_are_refused_in_the_spec(runners):
    with pytest.raises(SpecError, match="10000"):
        parse_spec({"runner": {**runners["cloud_run"], "workers": 10_001}})


def test_an_execution_whose_reply_was_lost_is_found_among_others(rounds):
    rounds.plan(1)
    rounds.containers.otherwise = HOLD
    rounds.service.faults.append((":run", "lost"))
    with pytest.raises(WorkerError, match="connection failed"):
        rounds.operator().execute({})
    (ours,) = rounds.service.executions
    for other in "abc":
        overrides = {"containerOverrides": [{"args": ["worker", other]}], "taskCount": 1}
        with rounds.service.lock:
            rounds.service.answer(
                "POST", ours.partition("/executions")[0] + ":run", {}, {"overrides": overrides}
            )
    assert rounds.start().kwargs["job"] == ours


def test_a_passing_outage_of_the_api_fails_nothing(rounds):
    rounds.plan(1)
    deferral = rounds.start()
    rounds.service.faults.append(("GET", 503))
    rounds.finish(deferral)
    assert (rounds.service.faults, rounds.containers.attempts(0)) == ([], 1)


def test_a_missing_job_and_a_missing_role_are_explained(rounds):
    rounds.plan(1)
    with pytest.raises(WorkerError, match=r"(?s)jobs/typo.*deploy/cloud-run-job.yaml"):
        rounds.operator(job="typo").execute({})
    rounds.service.faults.append((":run", 403))
    with pytest.raises(WorkerError, match=r"roles/run\.jobsExecutorWithOverrides"):
        rounds.operator().execute({})
