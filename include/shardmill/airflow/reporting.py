"""The last task of a dataset's DAG, which brings each problem to a person, once."""

import copy
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from airflow.sdk import Context, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from shardmill.airflow.context import step_context
from shardmill.airflow.links import APPROVAL, dataset_url
from shardmill.airflow.requests import start_run
from shardmill.airflow.run_notes import PROBLEMS
from shardmill.airflow.task_log import log_reason
from shardmill.build.sense import destination
from shardmill.catalog import reported
from shardmill.errors import ShardmillError
from shardmill.maintenance.problems import Problem, problems, unreported
from shardmill.spec.spec import Spec

log = logging.getLogger(__name__)

Notifier = Callable[[Context], object]
_PROBLEMS_SHOWN = 10


def report_problems_after(last: Any, name: str, spec: Spec, notifiers: Sequence[Notifier]) -> None:
    """Add the task `report_problems`. It runs however the others end, and does not decide the run's state."""

    # It is red in every run while a problem stands, which must not call the failure callbacks each time.
    @task(on_failure_callback=log_reason, email_on_failure=False)
    def report_problems() -> None:
        """Calls the notifiers and asks for approvals. It fails while anything needs a person."""
        _report(get_current_context(), name, spec, notifiers)

    last >> report_problems().as_teardown()


def listed(found: Sequence[Problem]) -> str:
    """Write problems for the end of a log."""
    more = [f"… and {len(found) - _PROBLEMS_SHOWN:,} more."] if len(found) > _PROBLEMS_SHOWN else []
    return "\n".join([*map(str, found[:_PROBLEMS_SHOWN]), *more])


def _report(context: Context, name: str, spec: Spec, notifiers: Sequence[Notifier]) -> None:
    ti = context["ti"]
    try:
        with step_context(spec.connections):
            current = problems(spec)
            new = unreported(spec, current)
    except (AirflowFailException, ShardmillError):
        if "failed" not in ti.get_task_states(ti.dag_id, run_ids=[ti.run_id]).get(ti.run_id, {}).values():
            raise
        raise AirflowSkipException("The task that failed has most likely met the same fault.") from None
    if not current:
        raise AirflowSkipException("No problem stands.")
    ti.xcom_push(PROBLEMS, [[problem.cause, problem.title] for problem in current[:_PROBLEMS_SHOWN]])
    with step_context(spec.connections):
        report_each(new, name, spec, notifiers)
    raise AirflowFailException(listed(current))


def report_each(found: Sequence[Problem], name: str, spec: Spec, notifiers: Sequence[Notifier]) -> None:
    """Call the notifiers for these problems, and ask about those that are blocked builds."""
    context = get_current_context()
    if errors := [error for problem in found for error in _tell(context, name, spec, problem, notifiers)]:
        raise errors[0]


def _tell(
    context: Context, name: str, spec: Spec, problem: Problem, notifiers: Sequence[Notifier]
) -> list[Exception]:
    """Tell each recipient that has not been told. One that fails holds back no other, and is tried again."""
    folder, errors = destination(spec), []
    recipients = {
        f"notifier {index}": partial(notify, notifier, context, name, problem)
        for index, notifier in enumerate(notifiers)
    }
    if problem.kind == "blocked":
        ask = partial(start_run, f"shardmill_{name}{APPROVAL}", problem.cause)
        recipients = {"approval": ask, **recipients}
    known = reported.reported(folder)
    for recipient, tell in recipients.items():
        if known and recipient in known.causes.get(problem.cause, ()):
            continue
        try:
            tell()
        except Exception as error:
            log.exception("Could not tell %s of this: %s", recipient, problem.title)
            errors.append(error)
        else:
            reported.record(folder, problem.cause, recipient)
    if not errors:
        reported.record(folder, problem.cause, reported.ALL)
        log.info("Reported: %s", problem.title)
    return errors


def notify(notifier: Notifier, context: Context, name: str, problem: Problem) -> None:
    """Call a copy, since a notifier renders its templates in place, and would repeat its first message."""
    from airflow.sdk import BaseNotifier

    fresh = copy.copy(notifier) if isinstance(notifier, BaseNotifier) else notifier
    extra = {"problem": problem, "exception": str(problem), "dataset": name, "dataset_url": dataset_url(name)}
    fresh(cast(Context, {**context, **extra}))
