"""Waiting for an upload without holding a worker slot."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException
from airflow.triggers.base import BaseTrigger, TriggerEvent

from shardmill.airflow.context import step_context
from shardmill.airflow.notifications import Notifications
from shardmill.airflow.reporting import listed
from shardmill.airflow.requests import asks_for_more
from shardmill.airflow.task_log import log_lines, skipped
from shardmill.airflow.work import describe
from shardmill.build.sense import sense
from shardmill.maintenance.problems import problems, spec_change, unreported
from shardmill.spec.spec import ON_UPLOAD, Spec


class UploadSensor(BaseOperator):
    """Succeeds once a build has something to do, and is skipped if nothing comes within `sense.wait`.

    With nothing to build, it fails for a problem that nobody has been told of.

    Only this task's own listing decides. The trigger merely says when it is worth listing again, so
    a triggerer that cannot see the uploads makes a run slower but never wrong.
    """

    ui_color = "#e6f1f2"

    def __init__(self, *, spec: Spec, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec = spec

    def execute(self, context: Context) -> dict[str, int] | None:
        if asks_for_more(context):
            self.log.info("This run needs no new upload.")
            return None
        wait = 0 if self.spec.schedule == ON_UPLOAD else self.spec.sense.wait
        return self.look(context, deadline=time.time() + wait)

    def look(self, context: Context, deadline: float, event: Any = None) -> dict[str, int]:
        """List the uploads, and succeed, fail, skip or wait again. Airflow's database holds this name."""
        with step_context(self.spec.connections):
            changes = sense(self.spec)
            if changes or spec_change(self.spec).makes_version:
                self.log.info("%s", describe(changes))
                if self.spec.can_block:  # forget a block that has ended, so that it is asked about again
                    unreported(self.spec, problems(self.spec))
                return {"new": len(changes.new), "gone": len(changes.gone)}
            current = problems(self.spec)
            if new := unreported(self.spec, current):
                raise AirflowFailException(listed(new))
        if time.time() < deadline:
            trigger = UploadTrigger(self.spec.recorded(), deadline)
            self.defer(trigger=trigger, method_name="look", kwargs={"deadline": deadline})
        log_lines([listed(current)], logging.WARNING)
        raise skipped(f"Nothing new in {', '.join(self.spec.source)}.")


class UploadTrigger(BaseTrigger):
    """Fires when a listing shows a change or fails, or at the deadline (seconds since 1970)."""

    def __init__(self, spec: dict[str, Any], deadline: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.spec = spec
        self.deadline = deadline

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.UploadTrigger", {"spec": self.spec, "deadline": self.deadline}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        yield TriggerEvent(await self._watch(Spec.model_validate(self.spec)))

    async def _watch(self, spec: Spec) -> str:
        with Notifications(spec.sense.subscription, spec.google_connection) as notifications:
            while (left := self.deadline - time.time()) > 0:
                await notifications.wait(min(left, spec.sense.interval))
                try:
                    if await asyncio.to_thread(_may_have_work, spec):
                        return "changed"
                except Exception:  # the task lists again, and its retries apply
                    self.log.exception("The triggerer could not list the uploads.")
                    return "failed"
        return "deadline"


def _may_have_work(spec: Spec) -> bool:
    """Tell whether there is an upload, or whether a waiting run should now report one as overdue."""
    with step_context(spec.connections):
        return bool(sense(spec) or (spec.sense.expect_every and unreported(spec, problems(spec))))
