"""A listener that puts what a run did into its note, which Airflow shows at the top of the run.

A task cannot write a note. So tasks leave lines in an XCom, and the scheduler joins them when the run ends.
"""

from typing import Any

from airflow.listeners import hookimpl

from shardmill.airflow.formatting import as_code, as_code_block, short_lines
from shardmill.messages import clipped, escaped

SUMMARY = "summary"
NEEDS_A_PERSON = "Needs a person:"
_LONGEST_HEADLINE = 160
_LONGEST_NOTE = 1000
"""The size of the database's column."""


@hookimpl
def on_dag_run_success(dag_run: Any, msg: str) -> None:
    _write_note(dag_run)


@hookimpl
def on_dag_run_failed(dag_run: Any, msg: str) -> None:
    _write_note(dag_run)


def note_of(lines: list[str]) -> str:
    """Write the Markdown of a note, without the last lines if there is no room for them.

    The UI shows only a note's first line until it is opened, so that is a headline.
    """
    needs = next((line for line in lines[1:] if line.startswith(NEEDS_A_PERSON)), "")
    headline = as_code(clipped(escaped(f"{needs} {lines[0]}".strip(), one_line=True), _LONGEST_HEADLINE))
    shown = [clipped(line, 200) for line in short_lines(escaped("\n".join(lines)))]
    while len(note := f"{headline}\n\n{as_code_block(shown)}") > _LONGEST_NOTE:
        shown = [*shown[:-2], "… The tasks' logs have the rest."]
    return note


def _write_note(run: Any) -> None:
    if not run.dag_id.startswith("shardmill_"):
        return
    from airflow.models.xcom import XComModel
    from sqlalchemy import select
    from sqlalchemy.orm import object_session

    session = object_session(run)
    if session is None or (run.dag_run_note and run.dag_run_note.user_id):  # a person's note stays
        return
    own = select(XComModel.value).where(XComModel.dag_run_id == run.id, XComModel.key == SUMMARY)
    values = session.scalars(own.order_by(XComModel.timestamp))
    # Another XCom backend may store a reference in place of the list.
    if lines := [str(line) for value in values if isinstance(value, list) for line in value]:
        run.note = note_of(lines)
