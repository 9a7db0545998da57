"""Writes what a task did, or why it failed, to its log and to its run's note."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from airflow.sdk import Context, get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from shardmill.airflow.context import front_end
from shardmill.airflow.formatting import short_lines
from shardmill.airflow.run_notes import FAILURE, SUMMARY
from shardmill.catalog.refusals import RefusedError
from shardmill.errors import DataError, GateError, ShardmillError, WorkerError
from shardmill.messages import escaped, few, short_name
from shardmill.remedies import with_remedies

log = logging.getLogger(__name__)

_RETRIES = 3
"""A step that is run again keeps all finished work, so retries are cheap."""


def task_defaults(given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Make a DAG's `default_args`. The given ones win, and their callbacks are kept."""
    defaults = {"retries": _RETRIES, **(given or {})}
    for name in ("on_failure_callback", "on_retry_callback"):
        theirs = defaults.get(name) or []
        defaults[name] = [*(theirs if isinstance(theirs, list | tuple) else [theirs]), log_reason]
    return defaults


def log_reason(context: Context) -> None:
    """End a failed task's log with the reason, and note it. Airflow calls this after the traceback."""
    error, wording = context.get("exception"), front_end(context)
    if not isinstance(error, AirflowFailException | ShardmillError):
        return
    log.info("::endgroup::")  # or the UI would fold the reason away, under Post Execute
    log_lines([error.worded(wording) if isinstance(error, ShardmillError) else str(error)], logging.ERROR)
    if isinstance(cause := error if isinstance(error, ShardmillError) else error.__context__, ShardmillError):
        ti = context["ti"]
        reason = with_remedies(_without_cells(cause, ti.task_id), cause.remedies, wording)
        ti.xcom_push(FAILURE, [f"{ti.task_id} failed: {escaped(reason)}"])


def _without_cells(error: ShardmillError, task_id: str) -> str:
    """Give an error's message, unless it can quote cells. A note would keep those once the file is gone."""
    if isinstance(error, RefusedError):
        what = f"Refused {few([short_name(one.uri) for one in error.refused], 3)}."
    elif isinstance(error, GateError):
        what = "A gate blocked the build."
    elif isinstance(error, DataError):
        what = "The files cannot be taken as they are."
    elif isinstance(error, WorkerError):
        what = "Workers failed."
    else:
        return str(error)
    return f"{what} The log of {task_id} says why."


def log_lines(texts: Iterable[str], level: int = logging.INFO) -> None:
    """Log texts in short lines."""
    for text in texts:
        for line in short_lines(escaped(text)):
            # The UI folds the log from a line that holds this mark, which a cell could.
            log.log(level, "%s", line.replace("::group::", ":: group ::"))


def report(lines: Iterable[str]) -> None:
    """Say what this task did, in its log and in the note that its run gets when it ends."""
    log_lines(said := list(lines))
    get_current_context()["ti"].xcom_push(SUMMARY, said)


def skipped(reason: str) -> AirflowSkipException:
    """Note why this task does nothing, and give the exception that skips it."""
    report([reason])
    return AirflowSkipException(reason)
