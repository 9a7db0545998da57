"""Asks a person about each build that a gate blocked, and carries out the answer. Never trigger it by hand.

The dataset's DAG starts one run here for each blocked upload, and goes on with the others meanwhile.
`decide` waits under **Required Actions**, and holds no worker. **Approve** publishes exactly that build, and
announces the version. **Discard** keeps its uploads out of the dataset; the dataset's `.undo` DAG can
take them back. Either way the manifest records who decided.

A question is withdrawn, within an hour, once one of its uploads is mended or deleted. An answer that comes
too late does nothing, and fails the run. So does an approval under which other gates would now fail, and the
next run of the dataset's DAG then asks about those. Keep this DAG switched on, or nobody is asked.
"""

import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, Asset, Context, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException, TaskAwaitingInput

from shardmill.airflow.assets import upload_assets
from shardmill.airflow.context import step_context, this_run
from shardmill.airflow.formatting import files_section, section, short_lines
from shardmill.airflow.links import APPROVAL, dataset_url
from shardmill.airflow.specs import ConfiguredSpec
from shardmill.airflow.task_log import report, skipped
from shardmill.airflow.tasks import build_and_publish
from shardmill.build.sense import destination
from shardmill.catalog.builds import Build
from shardmill.catalog.versions import latest
from shardmill.catalog.waiting import Waiting, to_decide, waiting_builds
from shardmill.errors import DataError
from shardmill.messages import count, escaped, quoted
from shardmill.spec.spec import Spec

APPROVE, DISCARD = "Approve", "Discard"

# Seconds between checks of whether the question still stands. Each costs a task, so they grow with its age.
_SHORTEST_WAIT, _LONGEST_WAIT = 60, 3600
_WAIT_PER_SECOND_OF_AGE = 0.25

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


class DecisionOperator(HITLOperator):
    """Asks about the blocked build that the run's id names, and holds no worker while it waits.

    The question is withdrawn once an upload is mended or deleted, or the build is decided elsewhere.
    """

    template_fields = ()  # the question quotes names and cells, which are no templates

    def __init__(self, *, name: str, spec: Spec, **kwargs: Any) -> None:
        super().__init__(
            subject=name,
            options=[APPROVE, DISCARD],
            response_timeout=timedelta(seconds=_SHORTEST_WAIT),
            execution_timeout=None,
            **kwargs,
        )
        self.name = name
        self.spec = spec

    def execute(self, context: Context) -> None:
        with step_context(self.spec.connections):
            waiting = self._still_asked(context)
            self.subject, self.body = question(self.name, waiting)
        super().execute(context)

    def execute_complete(self, context: Context, event: Any, answer: Any = None) -> dict[str, str]:
        event = answer or event  # one that was given while the spec was broken
        if event.get("error_type") == "timeout":
            with step_context(self.spec.connections):
                age = time.time() - self._still_asked(context).block.first
            seconds = min(max(age * _WAIT_PER_SECOND_OF_AGE, _SHORTEST_WAIT), _LONGEST_WAIT)
            raise TaskAwaitingInput(method_name="execute_complete", timeout=timedelta(seconds=seconds))
        answer = super().execute_complete(context, event)
        return {"choice": answer["chosen_options"][0], "by": answer["responded_by_user"]["name"]}

    def _still_asked(self, context: Context) -> Waiting:
        for waiting in to_decide(destination(self.spec)):
            if waiting.block.request == context["run_id"]:
                return waiting
        raise skipped(
            "Withdrawn: the build was decided elsewhere, its uploads changed, or a later one has them."
        )


def asked_about(spec: Spec, request: str) -> Waiting | None:
    """Find the build that a question was about, if it still has the uploads and failed gates it showed."""
    return next((one for one in waiting_builds(destination(spec)) if one.block.request == request), None)


def question(name: str, waiting: Waiting) -> tuple[str, str]:
    """Write the subject of the required action, and its body as Markdown."""
    from shardmill.build.approval import wider_types

    plan, newest = waiting.build.plan, latest(waiting.build.folder)
    published = {source.key: source.uri for source in newest.read_sources()} if newest else {}
    uploads = [
        file for file in (waiting.blamed if plan.rebuild else waiting.files) if file.id not in published
    ]
    findings = [escaped(line, one_line=True) for gate in waiting.block.gates for line in gate.lines]
    again = sum(file.id in published for file in waiting.files)
    wider = wider_types(waiting.build, newest) if newest else {}
    discards = f"keeps {'this upload' if len(uploads) == 1 else 'these uploads'} out of the dataset"
    parts = [
        *section("Failed gates", short_lines("\n".join(findings))),
        *files_section(count(len(uploads), "upload"), {one.uri: count(one.bytes, "byte") for one in uploads}),
        *([f"It converts {count(again, 'published file')} again."] if again else []),
        *section(
            "Approving it rebuilds the dataset, and may change these types",
            [f"{quoted(column)} to {type_}" for column, type_ in wider.items()],
        ),
        *section("It drops the rows of", [published[key] for key in plan.dropped if key in published]),
        f"**{APPROVE}** publishes exactly this, as build `{waiting.build.id}`. **{DISCARD}** "
        f"{discards if uploads else 'leaves the dataset as it is'}, and deletes no file. Correcting a file "
        "withdraws this question.",
        f"[Open the dataset's page]({dataset_url(name)})",
    ]
    return escaped(f"{name}: a gate blocked {waiting.about}", one_line=True), "\n\n".join(parts)
