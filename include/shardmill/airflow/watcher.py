"""`schedule: on_upload`: an Asset watcher that starts a run when the listing shows something to do."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from typing import Any

from airflow.triggers.base import BaseEventTrigger, TriggerEvent

from shardmill.airflow.context import step_context
from shardmill.airflow.notifications import Notifications
from shardmill.airflow.work import Work, work_of
from shardmill.spec.spec import Spec

_STATE_KEY = "shardmill"
_SOON = 30.0
"""The longest pause while a run or an unfinished file is awaited, since no notification marks their end."""
_EVENT_LOST_AFTER = 60.0
"""Airflow drops an event while the DAG is paused. Events for which it has not yet made a run become one."""
_FIRST_RETRY, _LONGEST_RETRY = 300.0, 6 * 3600.0
"""Seconds before work that a run left undone starts another. The wait doubles each time."""
_FAILED_POLLS = 3
"""After so many in a row a run is started, whose task polls for itself and tells a person what is wrong."""


@dataclass(frozen=True)
class Fired:
    """The watcher's last event. The Asset's state store keeps it through restarts."""

    keys: list[str]
    runs: int
    """How many runs the DAG had then."""
    at: float
    repeats: int = 0
    """How many runs have already left the same work undone."""


def next_event(work: Work, last: Fired | None, runs: int, now: float) -> Fired | None:
    """Decide whether to start a run for some work, at a time when none is queued or running."""
    if not work.keys:
        return None
    if last is None:
        return Fired(work.keys, runs, now)
    if runs == last.runs:
        return Fired(work.keys, runs, now, last.repeats) if now - last.at >= _EVENT_LOST_AFTER else None
    if not set(work.keys) <= set(last.keys):
        return Fired(work.keys, runs, now)
    due = now - last.at >= min(_FIRST_RETRY * 2 ** min(last.repeats, 20), _LONGEST_RETRY)
    return Fired(work.keys, runs, now, last.repeats + 1) if due and work.retry_may_help else None


class UploadWatcher(BaseEventTrigger):
    """Fires whenever a run has something to do and none is under way. Airflow's database holds this name.

    It compares states and counts no events, so nothing is missed in a burst, a pause or a restart.
    """

    def __init__(self, dag_id: str, spec: str) -> None:
        """`spec` is a recorded spec as JSON. Airflow hashes the arguments, and a text always hashes alike."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.dag_id = dag_id
        self.spec = spec
        self._failed_polls = 0

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.UploadWatcher", {"dag_id": self.dag_id, "spec": self.spec}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        spec, store = Spec.model_validate(json.loads(self.spec)), self.asset_state_store
        assert store is not None
        # The store's async methods are missing in Airflow 3.3.1, which Cloud Composer has.
        stored: Any = await asyncio.to_thread(store.get, _STATE_KEY)
        last = Fired(**stored) if stored else None
        with Notifications(spec.sense.subscription, spec.google_connection) as notifications:
            while True:
                work = await asyncio.to_thread(self._poll, spec)
                if work and work.keys:
                    runs = await asyncio.to_thread(self._count_runs)
                    if fired := next_event(work, last, runs, time.time()):
                        last = fired
                        await asyncio.to_thread(store.set, _STATE_KEY, asdict(fired))
                        yield TriggerEvent(work.reason)
                elif work and last:
                    last = None
                    await asyncio.to_thread(store.delete, _STATE_KEY)
                settled = work and not work.keys and not work.unfinished
                await notifications.wait(spec.sense.interval if settled else min(spec.sense.interval, _SOON))

    def _poll(self, spec: Spec) -> Work | None:
        """Find the work. None while a run is under way, which may be doing it, or if that is not known."""
        try:
            runs = self._count_runs()
            if self._count_runs("queued", "running"):
                return None
            with step_context(spec.connections):
                work = work_of(spec)
            self._failed_polls = 0
            return work if self._count_runs() == runs else None
        except Exception:
            self.log.exception("The triggerer could not list the uploads of %s.", self.dag_id)
            self._failed_polls += 1
            failing = self._failed_polls >= _FAILED_POLLS
            return Work(["unreadable"], "The triggerer cannot list the uploads.") if failing else None

    def _count_runs(self, *states: str) -> int:
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        return RuntimeTaskInstance.get_dr_count(self.dag_id, states=list(states) or None)
