"""Starting, watching and cancelling executions. A job is called by its execution's resource name."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import requests
from airflow.providers.google.cloud.hooks.cloud_run import CloudRunHook
from airflow.sdk.exceptions import AirflowNotFoundException
from google.api_core.exceptions import BadRequest, GoogleAPICallError, NotFound
from google.auth.exceptions import GoogleAuthError
from google.cloud.run_v2 import Condition, ExecutionsClient, JobsClient, TasksClient

from shardmill.airflow.runners.jobs import DELETED, PERMANENT_STATUSES, Exit, JobStatus, Work
from shardmill.errors import SpecError, WorkerError
from shardmill.spec.runners import CLOUD_RUN_LONGEST, CloudRunRunner

_RECENT = 200
"""How many executions to search for one that is running a round. They are listed newest first."""
_REQUEST_SECONDS = 60
_START_SECONDS = 600
"""The part of a worker's timeout that does not depend on its work."""
_SLOWEST_RATE = 1_000_000
"""Bytes of source a second. It is far under a worker's rate, since a gzip source can unpack to 20 times its
size, and a timeout is only there to end a worker that hangs."""
_ADVICE = {
    403: "Airflow needs roles/run.jobsExecutorWithOverrides and roles/run.viewer on the job.",
    404: "Create the job from deploy/cloud-run-job.yaml, or check the runner's project, region and job.",
}


class CloudRunJobs:
    """Implements `Jobs` with the executions of one existing Cloud Run job."""

    def __init__(self, runner: CloudRunRunner, google_connection: str) -> None:
        self.runner = runner
        self.parent = f"projects/{runner.project}/locations/{runner.region}/jobs/{runner.job}"
        try:
            hook = CloudRunHook(gcp_conn_id=google_connection)
        except AirflowNotFoundException:
            raise SpecError(f"Airflow has no Google Cloud connection {google_connection!r}.") from None
        with _explained(f"reach {self.parent}"):
            options = hook.get_client_options(hook.extras.get("cloud_run_endpoint"))
            self.jobs, self.executions, self.tasks = (
                client(credentials=hook.get_credentials(), client_options=options, transport="rest")
                for client in (JobsClient, ExecutionsClient, TasksClient)
            )
        self._setbacks = (0, 0)

    def start(self, round_uri: str, work: Work) -> str:
        with _explained(f"run {self.parent}"):
            executions = self.executions.list_executions(parent=self.parent, timeout=_REQUEST_SECONDS)
            for execution in islice(executions, _RECENT):
                containers = execution.template.containers
                if not _ending(execution) and any(round_uri in one.args for one in containers):
                    return str(execution.name)
            request = {"name": self.parent, "overrides": _overrides(self.runner, round_uri, work)}
            return str(self.jobs.run_job(request, timeout=_REQUEST_SECONDS).metadata.name)

    def poll(self, job: str) -> JobStatus:
        with _explained(f"read {job}"):
            try:
                execution = self.executions.get_execution(name=job, timeout=_REQUEST_SECONDS)
            except NotFound:
                return DELETED
        done = f"{execution.succeeded_count} of {execution.task_count} workers are done"
        if execution.task_count and execution.succeeded_count == execution.task_count:
            return JobStatus(f"{done}.")
        if _ending(execution):
            return JobStatus(
                f"{_completed(execution).message} {done}. Logs: {execution.log_uri}".strip(), failed=True
            )
        if self._has_permanent_failure(execution):
            return JobStatus(f"A worker cannot succeed. Logs: {execution.log_uri}", active=True, failed=True)
        return JobStatus(f"{done}, and {execution.running_count} are running.", active=True)

    def exits(self, job: str) -> list[Exit]:
        with _explained(f"list the tasks of {job}"), suppress(NotFound):
            tasks = self.tasks.list_tasks({"parent": job, "page_size": 1000}, timeout=_REQUEST_SECONDS)
            return [_exit(task) for task in tasks if _failed(task.last_attempt_result)]
        return []

    def stop(self, job: str) -> None:
        with _explained(f"cancel {job}"), suppress(NotFound, BadRequest):  # it has already ended
            self.executions.cancel_execution(name=job, timeout=_REQUEST_SECONDS)

    def _has_permanent_failure(self, execution: Any) -> bool:
        """Tell whether a worker has failed in a way that no retry mends.

        Cloud Run retries whatever the exit status, and lets the other tasks run on. Tasks are listed only
        when the counts of retries and failures have changed.
        """
        setbacks = (execution.retried_count, execution.failed_count)
        if setbacks != self._setbacks and any(
            end.status in PERMANENT_STATUSES for end in self.exits(execution.name)
        ):
            return True
        self._setbacks = setbacks
        return False


def _overrides(runner: CloudRunRunner, round_uri: str, work: Work) -> dict[str, Any]:
    """List what an execution changes about the job. Image, account, memory and retries stay the job's."""
    fitted = min(_START_SECONDS + work.largest_part_bytes // _SLOWEST_RATE, CLOUD_RUN_LONGEST)
    env = [{"name": name, "value": value} for name, value in runner.env.items()]
    return {
        "container_overrides": [{"args": ["worker", round_uri], "env": env}],
        "task_count": work.workers,
        "timeout": {"seconds": runner.timeout or fitted},
    }


def _completed(execution: Any) -> Any:
    return next((fact for fact in execution.conditions if fact.type_ == "Completed"), Condition())


def _ending(execution: Any) -> bool:
    completed = _completed(execution)
    return (
        execution.completion_time is not None
        or completed.state == Condition.State.CONDITION_FAILED
        or completed.execution_reason == Condition.ExecutionReason.CANCELLING
    )


def _failed(attempt: Any) -> bool:
    return bool(attempt.exit_code or attempt.status.code)


def _exit(task: Any) -> Exit:
    attempt = task.last_attempt_result
    status = attempt.exit_code or (128 + attempt.term_signal if attempt.term_signal else 1)
    return Exit(task.index, status, f"{attempt.status.message} Log: {task.log_uri}")


@contextmanager
def _explained(action: str) -> Iterator[None]:
    """Turn the client's errors into ours, with the action that failed and what to do."""
    try:
        yield
    except GoogleAPICallError as error:
        raise WorkerError(
            f"Cannot {action}: {error.message}\n{_ADVICE.get(error.code, '')}".strip()
        ) from None
    except GoogleAuthError as error:
        kind = type(error).__name__
        raise WorkerError(
            f"Cannot {action}: the Google connection has no usable identity ({kind})."
        ) from None
    except requests.RequestException as error:
        raise WorkerError(f"Cannot {action}: the connection failed ({type(error).__name__}).") from None
