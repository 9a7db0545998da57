"""Rolls the dataset back, removes files from it, or takes files back. Trigger it, and fill in one field.

Triggering changes nothing. `confirm` shows what would happen under **Required Actions**, and waits for a day
without a worker, while uploads go on. If another version is published before you confirm, nothing is done:
trigger it again. Where uploads come too often for that, pause the dataset's DAG meanwhile.

Each change is a new version, which names who confirmed it. No file is deleted, so it can be undone in turn.
A version with other rows is announced with an Asset event. Files that are taken back are converted by the
next run of the dataset's DAG, as new uploads are.

Only those who may also edit the dataset's DAG can trigger this one, or confirm.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import HITLOperator
from airflow.sdk import DAG, AssetAlias, Context, Param, get_current_context, task

from shardmill.airflow.context import step_context, this_run
from shardmill.airflow.links import UNDO, dataset_url
from shardmill.airflow.publishing import announce
from shardmill.airflow.reporting import Notifier, report_each
from shardmill.airflow.requests import start_run
from shardmill.airflow.specs import ConfiguredSpec
from shardmill.airflow.task_log import report, skipped
from shardmill.build.sense import destination
from shardmill.catalog import versions
from shardmill.catalog.history import Confirmation
from shardmill.errors import FormatError, GateError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.maintenance.problems import problems
from shardmill.messages import escaped
from shardmill.spec.spec import ON_UPLOAD, Spec

CANCEL = "Cancel"
_ANNOUNCED = "announced"


def undo_dag(
    entry: ConfiguredSpec, spec: Spec, notifiers: Sequence[Notifier], default_args: Mapping[str, Any]
) -> DAG:
    """Make the DAG in which changes wait to be confirmed. In the dataset's own they would hold uploads up."""
    outlet = AssetAlias(entry.dag_id + UNDO)  # an Asset would get an event from every run
    with DAG(
        entry.dag_id + UNDO,
        description=f"Roll {entry.name} back, remove files, or take files back. It asks before it does.",
        doc_md=__doc__,
        schedule=None,
        is_paused_upon_creation=False,
        max_active_runs=100,
        default_args=dict(default_args),
        params={
            "rollback": _field("Roll back to", "A version's number or tag.", "string"),
            "remove": _field("Remove files", "Their names, paths or globs, one a line.", "array"),
            "retake": _field(
                "Take files back", "Files that were removed, rolled back or discarded.", "array"
            ),
        },
        tags=["shardmill"],
    ) as dag:

        @task(outlets=[outlet])
        def publish(answer: Any) -> None:
            """Publishes the change that was confirmed, unless the dataset has changed since it was shown."""
            context = get_current_context()
            if context["task_state_store"].get(_ANNOUNCED):
                raise skipped(f"Version {answer['version']} has already been published and announced.")
            with step_context(spec.connections):
                try:
                    manifest = _published(context, spec, answer)
                except GateError:  # on rows that a removal brings back
                    report_each(problems(spec, ["blocked"]), entry.name, spec, notifiers)
                    raise
            if not manifest.changes_no_row:
                announce(outlet, destination(spec), manifest)
            if manifest.operation == "retake" and spec.schedule != ON_UPLOAD:
                start_run(entry.dag_id, f"retake__{manifest.version}")
            context["task_state_store"].set(_ANNOUNCED, True)

        confirm = ConfirmOperator(
            task_id="confirm", name=entry.name, spec=spec, doc_md=ConfirmOperator.__doc__
        )
        publish(confirm.output)
    return dag


def _field(title: str, description: str, kind: str) -> Param:
    return Param(None, type=[kind, "null"], title=title, description=description)


def _published(context: Context, spec: Spec, answer: Mapping[str, Any]) -> Manifest:
    from shardmill.airflow.undo_changes import change_asked_for
    from shardmill.api.summary import summary_lines

    folder, manifest = destination(spec), None
    confirmation = Confirmation(answer["version"], answer["by"], this_run())
    with suppress(FormatError):  # a rollback can pass a lost manifest
        manifest = versions.find(folder, confirmation.version)
    if not (manifest and manifest.airflow_run == confirmation.run):  # or an earlier try has published it
        confirmation.check(versions.newest_number(folder))
        change = change_asked_for(spec, context["params"])
        if change.choice != answer["choice"]:
            raise UsageError("Nothing was done: the tag has moved to another version. Ask for it again.")
        manifest = change.publish(confirmation)
    headline, *details = summary_lines(folder, manifest)
    report([f"{manifest.made_by.capitalize()}, confirmed by {confirmation.by}. {headline}", *details])
    return manifest


class ConfirmOperator(HITLOperator):
    """Shows what the run would change, and waits for a person to confirm it."""

    template_fields = ()  # the question quotes names, which are no templates

    def __init__(self, *, name: str, spec: Spec, **kwargs: Any) -> None:
        super().__init__(
            subject=name,
            options=[CANCEL],
            response_timeout=timedelta(days=1),
            execution_timeout=None,
            **kwargs,
        )
        self.name = name
        self.spec = spec

    def execute(self, context: Context) -> None:
        from shardmill.airflow.undo_changes import change_asked_for

        with step_context(self.spec.connections):
            change = change_asked_for(self.spec, context["params"])
        self.subject = escaped(f"{self.name}: {change.title}?", one_line=True)
        self.body = "\n\n".join([*change.effects, f"[Open the dataset's page]({dataset_url(self.name)})"])
        # A task that is cleared keeps its first question. So the answer itself says which version was shown.
        self.options = [change.choice, CANCEL]
        super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        if "error" in event:
            raise skipped("Nobody confirmed it within a day. Nothing was changed.")
        [choice], by = event["chosen_options"], event["responded_by_user"]["name"]
        if choice == CANCEL:
            raise skipped(f"Cancelled by {by}. Nothing was changed.")
        return {"version": int(choice.split()[-1]), "by": by, "choice": choice}
