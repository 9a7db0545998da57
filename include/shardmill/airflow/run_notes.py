"""A listener that puts what a run did into its note, which Airflow shows at the top of the run.

A task cannot write a note. So tasks leave lines in XComs, and the scheduler joins them when the run ends.
"""

from collections.abc import Sequence
from typing import Any

from airflow.listeners import hookimpl

from shardmill.airflow.formatting import as_code, as_code_block, short_lines
from shardmill.airflow.links import APPROVAL
from shardmill.messages import clipped, escaped

SUMMARY, FAILURE, PROBLEMS = "summary", "failure", "problems"
"""The keys of the XComs: what a task did, why it failed, and the cause and title of each problem."""
_PROBLEMS_SHOWN = 3
_LONGEST_HEADLINE = 160
_LONGEST_NOTE = 1000
"""The size of the database's column."""


@hookimpl
def on_dag_run_success(dag_run: Any, msg: str) -> None:
    _write_notes(dag_run)


@hookimpl
def on_dag_run_failed(dag_run: Any, msg: str) -> None:
    _write_notes(dag_run)


def note_of(alerts: Sequence[str], done: Sequence[str]) -> str:
    """Write the Markdown of a note, without the last lines if there is no room for them.

    The UI shows only a note's first line until it is opened, so that is a headline.
    """
    first = " ".join([*alerts[:1], *done[:1]]).replace("\n", " ")
    headline = as_code(clipped(escaped(first), _LONGEST_HEADLINE))
    shown = [clipped(line, 200) for line in short_lines(escaped("\n".join([*alerts, *done])))]
    while len(note := f"{headline}\n\n{as_code_block(shown)}") > _LONGEST_NOTE:
        shown = [*shown[:-2], "… The tasks' logs have the rest."]
    return note


def _write_notes(run: Any) -> None:
    """Write the note of a run that has ended. After a decision, also that of the dataset's latest run."""
    if not run.dag_id.startswith(("shardmill_", "shardmill.")):
        return
    from airflow.models import DagRun
    from sqlalchemy import select
    from sqlalchemy.orm import object_session

    session = object_session(run)
    if session is None or all(tag.name != "shardmill" for tag in run.dag_model.tags):
        return
    session.flush()  # so that a query sees this run's state
    _write_note(run, session)
    if run.dag_id.endswith(APPROVAL):
        of_dataset = select(DagRun).where(DagRun.dag_id == run.dag_id.removesuffix(APPROVAL))
        ended = of_dataset.where(DagRun.state.in_(["success", "failed"])).order_by(DagRun.run_after.desc())
        if latest := session.scalar(ended.limit(1)):
            _write_note(latest, session)


def _write_note(run: Any, session: Any) -> None:
    from airflow.models import DagRun
    from airflow.models.xcom import XComModel
    from sqlalchemy import select

    if run.dag_run_note and run.dag_run_note.user_id:  # a person's note stays
        return

    def left(key: str) -> dict[str, list[Any]]:
        own = select(XComModel.task_id, XComModel.value).filter_by(dag_run_id=run.id, key=key)
        rows = session.execute(own.order_by(XComModel.timestamp))
        # Another XCom backend may store a reference in place of the list.
        return {task_id: value for task_id, value in rows if isinstance(value, list)}

    reported, reasons = left(PROBLEMS), left(FAILURE)
    problems = dict(pair for pairs in reported.values() for pair in pairs)
    answered = select(DagRun.run_id).filter_by(dag_id=run.dag_id + APPROVAL, state="success")
    decided = set(session.scalars(answered.where(DagRun.run_id.in_(problems)))) if problems else set()
    standing = [f"Needs a person: {title}" for cause, title in problems.items() if cause not in decided]
    settled = [f"Decided since: {title}" for cause, title in problems.items() if cause in decided]
    failures = [
        "\n".join(reasons.get(one.task_id) or [f"{one.task_id} failed. Its log has the reason."])
        for one in run.get_task_instances(state=["failed"], session=session)
        if one.task_id not in reported
    ]
    alerts = [*(standing + settled)[:_PROBLEMS_SHOWN], *failures]
    done = [str(line) for lines in left(SUMMARY).values() for line in lines]
    if not (alerts or done):
        done = ["There was nothing to do." if run.state == "success" else "It was stopped."]
    run.note = note_of(alerts, done)
