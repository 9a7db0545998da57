"""Starting, watching and deleting Jobs. A job is called `NAME/UID`, since a later Job reuses the name."""

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from http import HTTPStatus
from typing import Any

import urllib3
from airflow.providers.cncf.kubernetes.hooks.kubernetes import KubernetesHook
from airflow.sdk.exceptions import AirflowNotFoundException
from kubernetes.client import ApiException, BatchV1Api, CoreV1Api
from kubernetes.config import ConfigException

from shardmill.airflow.runners.jobs import DELETED, Exit, JobStatus, Work
from shardmill.airflow.runners.kubernetes_manifest import job_manifest
from shardmill.errors import SpecError, WorkerError
from shardmill.spec.runners import KubernetesRunner

_CONFIGURING = threading.Lock()  # the hook passes its settings through a global
_REPLACE_SECONDS = 120
"""How long to wait for a finished Job to go away, so that a new one can take its name."""
_REPLACE_PAUSE = 0.5
_INDEX = "batch.kubernetes.io/job-completion-index"
_ENDED = "status.phase!=Running,status.phase!=Pending"
_BOUNDED = {"_request_timeout": 60}
"""By default the client waits for ever for a reply."""
_MISCONFIGURED = re.compile(r"ErrImagePull|ImagePullBackOff|InvalidImageName|CreateContainer|is forbidden")
_POD_GONE = "Its pod is gone and it stored no reason, as when a node is lost or it runs out of memory."


class KubernetesJobs:
    """Implements `Jobs` on a cluster that an Airflow connection leads to."""

    def __init__(self, runner: KubernetesRunner) -> None:
        self.runner, self.namespace = runner, runner.namespace
        try:
            with _CONFIGURING:
                client = KubernetesHook(conn_id=runner.connection).get_conn()
        except (AirflowNotFoundException, ConfigException) as error:
            raise SpecError(
                f"The connection {runner.connection!r} leads to no cluster: {error}\n"
                "Add one of type Kubernetes, or name another in the spec's runner.connection."
            ) from None
        self.batch, self.core = BatchV1Api(client), CoreV1Api(client)

    def start(self, round_uri: str, work: Work) -> str:
        manifest = job_manifest(self.runner, round_uri, work)
        name, deadline = manifest["metadata"]["name"], time.monotonic() + _REPLACE_SECONDS
        with self._explained(f"start the Job {name}"):
            while time.monotonic() < deadline:
                with _ignoring(HTTPStatus.CONFLICT):
                    return _job_name(self.batch.create_namespaced_job(self.namespace, manifest, **_BOUNDED))
                if found := self._read(name):
                    if not self._status(found).decided:
                        return _job_name(found)
                    self.stop(_job_name(found))
                time.sleep(_REPLACE_PAUSE)
        raise WorkerError(f"The old Job {name} does not go away. Check its finalizers.")

    def poll(self, job: str) -> JobStatus:
        with self._explained(f"read the Job {job}"):
            found = self._read(job.partition("/")[0])
            return self._status(found) if found and _job_name(found) == job else DELETED

    def exits(self, job: str) -> list[Exit]:
        with self._explained(f"list the pods of {job}"):
            pods = self._pods(job, _ENDED)
            found = self._read(job.partition("/")[0])
        last = {_index(pod): pod for pod in sorted(pods, key=lambda pod: pod.metadata.creation_timestamp)}
        failed = _indexes(found.status.failed_indexes) if found and _job_name(found) == job else []
        gone = [Exit(index, None, _POD_GONE) for index in failed if index not in last]
        return [*(_exit(pod) for pod in last.values() if pod.status.phase == "Failed"), *gone]

    def stop(self, job: str) -> None:
        name, _, uid = job.partition("/")
        options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
        with self._explained(f"delete the Job {job}"), _ignoring(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            self.batch.delete_namespaced_job(name, self.namespace, body=options, **_BOUNDED)

    def _read(self, name: str) -> Any:
        with _ignoring(HTTPStatus.NOT_FOUND):
            return self.batch.read_namespaced_job(name, self.namespace, **_BOUNDED)
        return None

    def _pods(self, job: str, fields: str, limit: int | None = None) -> Any:
        owner = f"batch.kubernetes.io/controller-uid={job.partition('/')[2]}"
        return self.core.list_namespaced_pod(
            self.namespace, label_selector=owner, field_selector=fields, limit=limit, **_BOUNDED
        ).items

    def _status(self, job: Any) -> JobStatus:
        status = job.status
        holding = {fact.type: fact for fact in status.conditions or () if fact.status == "True"}
        done = f"{status.succeeded or 0} of {job.spec.completions} workers are done"
        if "Complete" in holding:
            return JobStatus(f"{done}.")
        if end := holding.get("Failed") or holding.get("FailureTarget"):
            return JobStatus(f"{end.message}. {done}.", failed=True)
        if job.metadata.deletion_timestamp:
            return DELETED
        if status.ready:
            return JobStatus(f"{done}, and {status.ready} are running.", active=True)
        # Kubernetes would wait for ever for an image, an account or a node that does not exist.
        obstacle, since = self._obstacle(job)
        summary = f"{done}. No worker is running. {obstacle}".strip()
        if since and self._is_overdue(since) and all(map(self._is_overdue, self._ends(job))):
            return JobStatus(f"{summary}\nFix that, or raise runner.start_timeout.", active=True, failed=True)
        return JobStatus(summary, active=True, misconfigured=bool(_MISCONFIGURED.search(obstacle)))

    def _is_overdue(self, since: datetime) -> bool:
        return time.time() - since.timestamp() > self.runner.start_timeout

    def _ends(self, job: Any) -> Iterator[datetime]:
        """Give the times at which the Job's pods ended. Until then, another may have waited for room."""
        for pod in self._pods(_job_name(job), _ENDED):
            ends = (one.state.terminated for one in pod.status.container_statuses or ())
            yield from (end.finished_at for end in ends if end and end.finished_at)

    def _obstacle(self, job: Any) -> tuple[str, datetime | None]:
        """Find what keeps pods from running, and since when. The pause after an eviction is no obstacle."""
        for pod in self._pods(_job_name(job), "status.phase=Pending", limit=1):
            waits = [container.state.waiting for container in pod.status.container_statuses or ()]
            causes = [cause for cause in [*waits, *(pod.status.conditions or ())] if cause and cause.message]
            return (
                f"{causes[0].reason}: {causes[0].message}" if causes else "",
                pod.metadata.creation_timestamp,
            )
        refusals = f"involvedObject.uid={job.metadata.uid},reason=FailedCreate"
        events = self.core.list_namespaced_event(self.namespace, field_selector=refusals, **_BOUNDED).items
        return (events[-1].message, job.metadata.creation_timestamp) if events else ("", None)

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        """Turn the client's errors into ours, with the action that failed and what to do."""
        what = f"Cannot {action} in the namespace {self.namespace}"
        try:
            yield
        except ApiException as error:
            told = f"{what}: {_message(error)}"
            if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
                raise SpecError(f"{told}\nCheck the spec's runner.") from None
            if error.status == HTTPStatus.FORBIDDEN:
                told += "\nAirflow needs the Role in deploy/kubernetes.yaml."
            raise WorkerError(told) from None
        except urllib3.exceptions.HTTPError as error:
            raise WorkerError(f"{what}: the cluster does not answer ({error}).") from None


@contextmanager
def _ignoring(*statuses: int) -> Iterator[None]:
    """Go on after the block if the API answers with one of these."""
    try:
        yield
    except ApiException as error:
        if error.status not in statuses:
            raise


def _message(error: Any) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(error.body)["message"])
    return f"{error.status} {error.reason}"


def _job_name(job: Any) -> str:
    return f"{job.metadata.name}/{job.metadata.uid}"


def _index(pod: Any) -> int:
    return int(pod.metadata.annotations[_INDEX])


def _indexes(text: str | None) -> list[int]:
    """Read a set of indexes as a Job's status spells it, such as `1,3-5`."""
    runs = (run.split("-") for run in (text or "").split(",") if run)
    return [index for run in runs for index in range(int(run[0]), int(run[-1]) + 1)]


def _exit(pod: Any) -> Exit:
    states = [one.state for one in pod.status.container_statuses or () if one.name == "worker"]
    if not states or not (end := states[0].terminated):
        return Exit(_index(pod), 1, f"{pod.status.reason}: {pod.status.message}")
    if end.reason == "OOMKilled":
        advice = "Raise the memory in runner.resources, or lower output.shard_size."
        return Exit(_index(pod), end.exit_code, f"It ran out of memory. {advice}")
    return Exit(_index(pod), end.exit_code, f"{end.message or end.reason}".strip())
