"""Writes what a task did, or why it failed, to its log and to its run's note."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from airflow.sdk import Context, get_current_context
from airflow.sdk.exceptions import AirflowFailException

from shardmill.airflow.formatting import short_lines
from shardmill.airflow.run_notes import SUMMARY
from shardmill.errors import ShardmillError
from shardmill.messages import escaped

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
    """End a failed task's log with the reason. Airflow calls this after it has written the traceback."""
    error = context.get("exception")
    if isinstance(error, AirflowFailException | ShardmillError):
        log.info("::endgroup::")  # or the UI would fold the reason away, under Post Execute
        log_lines(
            [error.worded("airflow") if isinstance(error, ShardmillError) else str(error)], logging.ERROR
        )


def log_lines(texts: Iterable[str], level: int = logging.INFO) -> None:
    """Log texts in short lines."""
    for text in texts:
        for line in short_lines(escaped(text)):
            # The UI folds the log from a line that holds this mark, which a cell could.
            log.log(level, "%s", line.replace("::group::", ":: group ::"))


def add_to_note(lines: Iterable[str], context: Context | None = None) -> None:
    """Give this task's part of the note that its run gets when it ends."""
    (context or get_current_context())["ti"].xcom_push(SUMMARY, list(lines))
