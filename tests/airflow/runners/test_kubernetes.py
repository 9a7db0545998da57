import json
import time

import pytest
from airflow.sdk.exceptions import AirflowFailException, TaskDeferred

from shardmill.errors import WorkerError
from shardmill.format.parts import Failure
from tests.support.containers import HOLD
from tests.support.kubernetes import ABSENT_IMAGE, NAMESPACE
from tests.support.machine import wait_for

pytestmark = [pytest.mark.cloud, pytest.mark.xdist_group("runners")]


@pytest.fixture
def rounds(rounds_on):
    return rounds_on("kubernetes")


def test_the_pods_are_as_the_spec_says(rounds):
    toleration = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
    mount = {"name": "key", "mountPath": "/key"}
    rounds.plan(5)
    rounds.containers.otherwise = HOLD
    rounds.start(
        image="registry.example/worker:1",
        resources={"requests": {"cpu": 2, "memory": "3Gi"}, "limits": {"memory": "3Gi"}},
        node_selector={"pool": "batch"},
        tolerations=[toleration],
        parallelism=2,
        labels={"team": "ml"},
        annotations={"sidecar.istio.io/inject": "false"},
        volumes=[{"name": "key", "secret": {"secretName": "google-key"}}],
        volume_mounts=[mount],
    )
    wait_for(rounds.containers.running, "a worker")
    (job,), pod = rounds.service.jobs(), rounds.service.pods()[0]
    spec, (worker,) = pod["spec"], pod["spec"]["containers"]
    assert [job["spec"][key] for key in ("completionMode", "completions", "parallelism")] == ["Indexed", 5, 2]
    assert worker["image"] == "registry.example/worker:1"
    assert worker["resources"] == {"requests": {"cpu": "2", "memory": "3Gi"}, "limits": {"memory": "3Gi"}}
    assert (worker["volumeMounts"][0], spec["volumes"][0]["secret"]["secretName"]) == (mount, "google-key")
    assert (spec["serviceAccountName"], spec["nodeSelector"]) == ("shardmill-worker", {"pool": "batch"})
    assert toleration in spec["tolerations"]
    assert pod["metadata"]["labels"]["team"] == "ml"
    assert pod["metadata"]["annotations"]["sidecar.istio.io/inject"] == "false"


def test_an_eviction_uses_no_retry_and_is_not_taken_for_a_job_that_cannot_start(rounds):
    rounds.plan(1)
    rounds.containers.script(0, HOLD)
    deferral = rounds.start(retries=0)
    wait_for(lambda: rounds.service.jobs()[0]["status"].get("ready"), "the worker")
    time.sleep(2)  # so that the Job is older than the start_timeout below
    rounds.service.evict(0)
    wait_for(lambda: not rounds.service.jobs()[0]["status"].get("ready"), "the eviction")
    with pytest.raises(TaskDeferred):
        rounds.operator(start_timeout=2).conclude({}, **deferral.kwargs)
    rounds.finish(deferral)
    assert [container.status() for container in rounds.containers.started] == [143, 0]


def test_a_worker_that_stored_no_error_is_explained_by_its_pod(rounds):
    rounds.plan(2)
    rounds.containers.script(0, "echo Cannot write gs://datasets/x: 403 >&2; exit 1")
    rounds.containers.script(1, "kill -9 $$")
    with pytest.raises(WorkerError, match=r"0 exited with 1: Cannot write.*\n.*137: It ran out of memory"):
        rounds.run(retries=0)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [({"image": ABSENT_IMAGE}, "ImagePullBackOff"), ({"service_account": "typo"}, 'serviceaccount "typo"')],
)
def test_a_job_that_cannot_start_is_explained_and_deleted(rounds, mistake, cause):
    rounds.plan(1)
    deferral = rounds.start(**mistake)
    jobs = rounds.trigger(deferral)._service
    wait_for(lambda: cause in jobs.poll(deferral.kwargs["job"]).summary, "the cause")
    deferral.trigger.runner["start_timeout"] = 1
    with pytest.raises(WorkerError, match=f"No worker is running.*{cause}"):
        rounds.finish(deferral, start_timeout=1)
    assert rounds.service.jobs() == []


def test_a_pod_that_finds_no_node_ends_the_job_though_another_has_finished(rounds):
    rounds.plan(2)
    rounds.service.unschedulable.add(1)
    deferral = rounds.start()
    wait_for(lambda: rounds.service.jobs()[0]["status"].get("succeeded"), "the first worker")
    deferral.trigger.runner["start_timeout"] = 2
    with pytest.raises(WorkerError, match=r"1 of 2 workers are done. No worker is running. Unschedulable"):
        rounds.finish(deferral, start_timeout=2)


def test_a_failures_reason_outlives_its_pod(rounds):
    rounds.plan(2)
    rounds.containers.otherwise = "exit 1"
    deferral = rounds.start(retries=0)
    said = Failure(index=0, exit_status=1, message="Cannot write a shard.")
    rounds.build.folder.put(rounds.build.worker_path("convert", "failures", 0), said)
    wait_for(lambda: '"Failed"' in json.dumps(rounds.service.jobs()[0]["status"]), "the Job to fail")
    rounds.service.forget_pods()
    with pytest.raises(
        WorkerError, match=r"0 exited with 1: Cannot write a shard.\nWorker 1 failed. Its pod is gone"
    ):
        rounds.finish(deferral)


def test_by_default_only_as_many_pods_run_at_once_as_suit_a_new_bucket(rounds):
    rounds.plan(1000)
    rounds.start(service_account="absent")  # so that no pod is made
    assert rounds.service.jobs()[0]["spec"]["parallelism"] == 64


def test_settings_that_the_cluster_refuses_are_not_retried(rounds):
    rounds.plan(1)
    with pytest.raises(AirflowFailException, match=r"(?s)tolerations.*Check the spec's runner"):
        rounds.operator(tolerations=[{"key": "a", "operator": "Perhaps"}]).execute({})


def test_a_namespace_without_the_role_is_explained(rounds):
    rounds.plan(1)
    with pytest.raises(WorkerError, match=r'(?s)cannot create resource "jobs".*deploy/kubernetes.yaml'):
        rounds.operator(namespace="default").execute({})


@pytest.mark.parametrize("action", ["get secrets", "create pods", "create pods --subresource=exec"])
def test_the_role_grants_no_more_than_is_needed(control_plane, action):
    answer = control_plane.kubectl("auth", "can-i", *action.split(), "-n", NAMESPACE, user="airflow")
    assert answer.stdout.strip() == "no"
