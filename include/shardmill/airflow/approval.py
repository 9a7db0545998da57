"""Asks a person about each build that a gate blocked, and carries out the answer. Never trigger it by hand.

The dataset's DAG starts one run here for each blocked upload, and goes on with the others meanwhile.
`decide` waits under **Required Actions**, and holds no worker. **Approve** publishes exactly that build, and
announces the version. **Discard** keeps its uploads out of the dataset; the dataset's `.undo` DAG can
take them back. Either way the manifest records who decided.

A question is withdrawn, within an hour, once one of its uploads is mended or deleted. An answer that comes
too late does nothing, and fails the run. So does an approval under which other gates would now fail, and the
next run of the dataset's DAG then asks about those. Keep this DAG switched on, or nobody is asked.
"""

from collections.abc import Mapping
from typing import Any

from airflow.sdk import DAG, Asset, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from shardmill.airflow.assets import upload_assets
from shardmill.airflow.context import step_context, this_run
from shardmill.airflow.decision import APPROVE, DISCARD, DecisionOperator, asked_about
from shardmill.airflow.links import APPROVAL
from shardmill.airflow.specs import ConfiguredSpec
from shardmill.airflow.task_log import report
from shardmill.airflow.tasks import build_and_publish
from shardmill.catalog.builds import Build
from shardmill.errors import DataError
from shardmill.spec.spec import Spec

_MOST_QUESTIONS = 1000
"""Each is a run that waits. One that Airflow keeps queued would be shown to nobody."""


def approval_dag(entry: ConfiguredSpec, spec: Spec, default_args: Mapping[str, Any]) -> DAG:
    """Make the DAG in which a dataset's blocked builds wait.

    They cannot wait in the dataset's own DAG, whose one run at a time would hold back every later upload.
    """
    with DAG(
        f"{entry.dag_id}{APPROVAL}",
        description=f"Approve or discard the blocked builds of {entry.name}.",
        doc_md=__doc__,
        schedule=None,
        is_paused_upon_creation=False,
        max_active_runs=_MOST_QUESTIONS,
        default_args=dict(default_args),
        tags=["shardmill"],
    ) as dag:

        @task
        def discard(answer: Any) -> None:
            """Keeps the build's uploads out of the dataset."""
            from shardmill.maintenance.discard import discard

            with step_context(spec.connections):
                manifest = discard(_chosen(spec, answer, DISCARD), by=answer["by"], run=this_run())
            report([*manifest.notes, f"Version {manifest.version} records that {answer['by']} decided so."])

        @task
        def plan(answer: Any) -> str:
            """Finds the approved build, or plans its files again on the newest version."""
            with step_context(spec.connections):
                return _approved(spec, answer).uri

        answer = DecisionOperator(
            task_id="decide", name=entry.name, spec=spec, doc_md=DecisionOperator.__doc__
        )
        discard(answer.output)
        build, outlet, inlets = plan(answer.output), Asset(str(spec.destination)), upload_assets(entry, spec)
        build_and_publish(build, spec, outlet, inlets, replan=lambda: _approved(spec, {"choice": APPROVE}))
    return dag


def _approved(spec: Spec, answer: Mapping[str, str] | None) -> Build:
    from shardmill.build.approval import to_approve

    return to_approve(_chosen(spec, answer, APPROVE))


def _chosen(spec: Spec, answer: Mapping[str, str] | None, choice: str) -> Build:
    """Give the build that the person was shown, or skip the task if they did not choose this."""
    if not answer or answer["choice"] != choice:
        raise AirflowSkipException(f"{choice} was not chosen.")
    if waiting := asked_about(spec, get_current_context()["run_id"]):
        return waiting.build
    raise DataError(
        "Nothing was done, because this build no longer waits as it was shown. It has been decided, one of "
        "its uploads has changed, or other gates fail now. The dataset's page shows what waits."
    )
