"""Waiting for a job in the triggerer, which holds no worker slot."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import cached_property
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from pydantic import TypeAdapter

from shardmill.airflow.connections import Connections, connected
from shardmill.airflow.runners.jobs import Jobs, JobStatus
from shardmill.airflow.runners.services import RemoteRunner, connect
from shardmill.airflow.runners.supervision import Supervision, Verdict
from shardmill.catalog.builds import Build
from shardmill.errors import ShardmillError

_MOST_FAILED_POLLS = 10
"""After this many in a row the trigger fires, and the task polls for itself."""

# Seconds between checks. The pause grows with the job's age, so that a short job is noticed soon after it
# ends, and a long one costs few requests.
_SHORTEST_PAUSE = 1
_LONGEST_PAUSE = 20
_PAUSE_PER_SECOND_WAITED = 0.05
_PAUSE_PER_FAILED_POLL = 3

_GOING_ON = ("deferred", "scheduled", "queued", "running", "up_for_retry")
"""The states of a task that is waiting for its job, or is about to look at it."""


class JobTrigger(BaseTrigger):
    """Fires once a round's outcome is known or it needs a backup. Stops its jobs if the task is ended."""

    def __init__(
        self, runner: dict[str, Any], connections: Connections, job: str, round_uri: str, backup: str | None
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.runner = runner
        self.connections = connections
        self.job = job
        self.round_uri = round_uri
        self.backup = backup

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"runner": self.runner, "connections": self.connections, "job": self.job}
        return f"{__name__}.JobTrigger", arguments | {"round_uri": self.round_uri, "backup": self.backup}

    @cached_property
    def _runner(self) -> RemoteRunner:
        return TypeAdapter[RemoteRunner](RemoteRunner).validate_python(self.runner)

    @cached_property
    def _service(self) -> Jobs:
        return connect(self._runner, self.connections)

    @cached_property
    def _supervision(self) -> Supervision:
        with connected(self.connections):  # the build's folder keeps it
            build = Build.at(self.round_uri)
        return Supervision(self._service, self._runner, build, self.round_uri)

    async def run(self) -> AsyncIterator[TriggerEvent]:
        began, failed_polls, logged = time.monotonic(), 0, ""
        while failed_polls < _MOST_FAILED_POLLS:
            try:
                verdict = await asyncio.to_thread(lambda: self._supervision.poll(self.job, self.backup))
                failed_polls = 0
            except ShardmillError as error:
                verdict = Verdict(JobStatus(str(error), active=True))
                failed_polls += 1
            if verdict.status.decided or verdict.lagging:
                break
            if verdict.status.summary != logged:
                logged = verdict.status.summary
                self.log.info("%s: %s", self.job, logged)
            await asyncio.sleep(_pause(time.monotonic() - began, failed_polls))
        yield TriggerEvent(self.job)

    async def on_kill(self) -> None:
        """Stop the jobs. Airflow also calls this when another triggerer has taken the trigger over."""
        if await asyncio.to_thread(self._task_state) in _GOING_ON:
            self.log.info("The task goes on without this triggerer, so %s is left running.", self.job)
            return
        await asyncio.to_thread(self._stop)

    def _stop(self) -> None:
        for job in filter(None, (self.job, self.backup)):
            self._service.stop(job)

    def _task_state(self) -> str | None:
        """Ask Airflow. If that raises, nothing is stopped, and a job that nobody awaits publishes nothing."""
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        if (task := self.task_instance) is None:
            return None
        states = RuntimeTaskInstance.get_task_states(
            task.dag_id, task_ids=[task.task_id], run_ids=[task.run_id]
        )
        state: str | None = states.get(task.run_id, {}).get(task.task_id)
        return state


def _pause(waited: float, failed_polls: int) -> float:
    usual = min(_SHORTEST_PAUSE + waited * _PAUSE_PER_SECOND_WAITED, _LONGEST_PAUSE)
    return usual + failed_polls * _PAUSE_PER_FAILED_POLL
