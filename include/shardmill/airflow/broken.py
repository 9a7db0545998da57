"""The DAGs of a broken spec. An import error in their place would hide the DAG file's other DAGs."""

import logging
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, Context, CronTriggerTimetable, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, TaskAwaitingInput

from shardmill.airflow.context import step_context
from shardmill.airflow.formatting import as_code_block, short_lines
from shardmill.airflow.links import APPROVAL
from shardmill.airflow.reporting import Notifier, notify
from shardmill.airflow.specs import BROKEN, ConfiguredSpec
from shardmill.documents import digest
from shardmill.errors import SpecError
from shardmill.maintenance.problems import Problem

log = logging.getLogger(__name__)

_RECHECK = timedelta(minutes=1)


def broken_dag(entry: ConfiguredSpec, notifiers: Sequence[Notifier], **arguments: Any) -> DAG:
    """Make a DAG that fails once an hour with the spec's error, and tells each notifier of it once."""
    with DAG(
        entry.dag_id,
        doc_md=f"No upload is taken until the spec is corrected.\n\n{_reason(entry)}",
        schedule=CronTriggerTimetable("@hourly", timezone="UTC"),
        catchup=False,
        max_active_runs=1,
        tags=["shardmill", BROKEN],
        **arguments,
    ) as dag:

        @task
        def read_spec() -> None:
            with step_context({}):
                _tell(get_current_context(), entry, notifiers)
                raise SpecError(f"The spec is broken, so no upload is taken.\n{entry.error}")

        read_spec()
    return dag


def _tell(context: Context, entry: ConfiguredSpec, notifiers: Sequence[Notifier]) -> None:
    """Call each notifier that no earlier run has called. No dataset's folder is known, so XComs record it."""
    ti, cause = context["ti"], digest(str(entry.error), str(entry.path.lstat().st_mtime))
    problem = Problem(BROKEN, f"{entry.path.name} is broken, so no upload is taken.", str(entry.error), cause)
    for index, notifier in enumerate(notifiers):
        key = f"told {index} of {cause}"
        if ti.xcom_pull(task_ids=ti.task_id, key=key, include_prior_dates=True):
            continue
        try:
            notify(notifier, context, entry.name, problem)
        except Exception:
            log.exception("Could not tell notifier %d. The next run tries again.", index)
        else:
            ti.xcom_push(key, True)


def postponing_dag(entry: ConfiguredSpec, default_args: Mapping[str, Any]) -> DAG:
    """Make a stand-in for the DAG of approvals. Airflow hides the questions of a DAG that is gone."""
    with DAG(
        entry.dag_id + APPROVAL,
        description=f"Keeps the questions about {entry.name} while its spec is broken.",
        doc_md=f"An answer is carried out once the spec is corrected.\n\n{_reason(entry)}",
        schedule=None,
        is_paused_upon_creation=False,
        default_args=dict(default_args),
        tags=["shardmill"],
    ) as dag:

        @task
        def wait_for_parsing() -> None:
            """Keeps the run open if a worker reads the corrected spec before the scheduler has its tasks."""
            raise AirflowFailException(entry.error)

        decide = PostponingOperator(
            task_id="decide", subject=entry.name, options=["Wait"], execution_timeout=None
        )
        decide >> wait_for_parsing()
    return dag


class PostponingOperator(HITLOperator):
    """Keeps an open question, or its answer, until the real operator takes this one's place again."""

    def execute(self, context: Context) -> None:
        raise AirflowFailException("Nothing can be asked until the spec is corrected.")

    def execute_complete(self, context: Context, event: Any, answer: Any = None) -> None:
        if "error" in (answer := answer or event):
            raise TaskAwaitingInput(method_name="execute_complete", timeout=_RECHECK)
        self.log.info("The answer is carried out once the spec is corrected.")
        self.defer(
            trigger=TimeDeltaTrigger(_RECHECK), method_name="execute_complete", kwargs={"answer": answer}
        )


def _reason(entry: ConfiguredSpec) -> str:
    return as_code_block(short_lines(str(entry.error)))
