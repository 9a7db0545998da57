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
from shardmill.airflow.run_notes import NEEDS_A_PERSON
from shardmill.airflow.task_log import add_to_note, log_reason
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
    states = ti.get_task_states(ti.dag_id, run_ids=[ti.run_id]).get(ti.run_id, {})
    failed = [task_id for task_id, state in states.items() if state == "failed"]
    lines = [f"{task_id} failed. Its log ends with the reason." for task_id in failed]
    try:
        with step_context(spec.connections):
            current = problems(spec)
            new = unreported(spec, current)
    except (AirflowFailException, ShardmillError):
        if not failed:
            raise
        current, new = [], []  # the task that failed has most likely said the same
    if lines := [*lines, *(f"{NEEDS_A_PERSON} {problem.title}" for problem in current[:_PROBLEMS_SHOWN])]:
        add_to_note(lines, context)
    with step_context(spec.connections):
        errors = [error for problem in new for error in _tell(context, name, spec, problem, notifiers)]
    if errors:
        raise errors[0]
    if not current:
        raise AirflowSkipException("No problem stands.")
    if not failed:
        raise AirflowFailException(listed(current))


def _tell(
    context: Context, name: str, spec: Spec, problem: Problem, notifiers: Sequence[Notifier]
) -> list[Exception]:
    """Tell each recipient that has not been told. One that fails holds back no other, and is tried again."""
    folder, errors = destination(spec), []
    extra = {"problem": problem, "exception": str(problem), "dataset": name, "dataset_url": dataset_url(name)}
    recipients = {
        f"notifier {index}": partial(_notify, notifier, {**context, **extra})
        for index, notifier in enumerate(notifiers)
    }
    if problem.kind == "blocked":
        recipients = {
            "approval": partial(start_run, context["ti"].dag_id + APPROVAL, problem.cause),
            **recipients,
        }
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


def _notify(notifier: Notifier, context: dict[str, Any]) -> None:
    """Call a copy, since a notifier renders its templates in place, and would repeat its first message."""
    from airflow.sdk import BaseNotifier

    fresh = copy.copy(notifier) if isinstance(notifier, BaseNotifier) else notifier
    fresh(cast(Context, dict(context)))
