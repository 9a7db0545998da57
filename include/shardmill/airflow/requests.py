"""The Params by which a person asks a run for more than taking new uploads, and what they lead to."""

from dataclasses import replace
from typing import Any

from airflow.sdk import Context, Param, get_current_context

from shardmill.airflow.links import APPROVAL
from shardmill.airflow.runners.services import run_in_task
from shardmill.build.sense import Request, destination
from shardmill.catalog.approvals import blocked_build
from shardmill.catalog.builds import Build
from shardmill.errors import UsageError
from shardmill.spec.spec import Spec

_SWITCHES = {
    "rebuild": ("Rebuild", "Convert the published sources again under today's settings, into one version."),
    "drop_missing": (
        "Drop missing sources",
        "In a rebuild, leave out the rows of sources that are gone, where it would stop.",
    ),
    "resplit": ("Resplit", "Rebuild, and divide all rows into splits anew by the value of their key."),
    "new_vocabulary": (
        "New vocabulary",
        "Rebuild, and start every vocabulary afresh. Trained embeddings no longer fit.",
    ),
    "retake": (
        "Retake",
        "Take all the source's files that were removed, rolled back or discarded. To choose some, use the "
        "dataset's .undo DAG.",
    ),
    "approve": ("Approve", "Publish the build that a gate blocked."),
}


def request_params(**shared: Any) -> dict[str, Param]:
    """Make the Params. `shared` are arguments for them all, such as their section."""
    switches = {
        name: Param(False, type="boolean", title=title, description=description, **shared)
        for name, (title, description) in _SWITCHES.items()
    }
    description = "Its id, from the gate's message. By default, the last that was blocked before now."
    build = Param(None, type=["string", "null"], title="Build to approve", description=description, **shared)
    return {**switches, "build": build}


def asks_for_more(context: Context) -> bool:
    """Tell whether any of these Params is set."""
    return any(context["params"].get(name) for name in (*_SWITCHES, "build"))


def approves(context: Context) -> bool:
    """Tell whether this run publishes a blocked build."""
    return bool(context["params"].get("approve")) or context["ti"].dag_id.endswith(APPROVAL)


def start_run(dag_id: str, run_id: str, conf: dict[str, Any] | None = None) -> None:
    """Start a run. One that has this id already, such as a question that was withdrawn, starts again.

    `TriggerDagRunOperator` sends the same message, but ends its task with it, and so can start only one run.
    """
    from airflow.sdk.execution_time.comms import TriggerDagRun
    from airflow.sdk.execution_time.task_runner import SUPERVISOR_COMMS

    SUPERVISOR_COMMS.send(TriggerDagRun(dag_id=dag_id, run_id=run_id, conf=conf, reset_dag_run=True))


def plan_as_asked(spec: Spec, request: Request) -> Build | None:
    """Plan a build as the run's Params ask, or find the blocked one that the run approves."""
    from shardmill.build.approval import to_approve
    from shardmill.build.plan import plan

    context = get_current_context()
    ticked = [title for name, (title, _) in _SWITCHES.items() if context["params"].get(name)]
    build_id = (context["params"].get("build") or "").strip()
    if context["params"].get("approve"):
        if ticked[1:]:
            raise UsageError(
                f"Approve publishes a build as it was blocked, so it cannot be combined with {ticked[0]}. "
                "Nothing was done. Trigger a run for each."
            )
        # Planning again could take in a later upload, which nobody has seen or approved. So could the
        # build that is blocked now, since this run may have waited behind another.
        triggered_at = context["dag_run"].run_after.timestamp()
        return to_approve(blocked_build(destination(spec), build_id, triggered_at))
    if build_id:
        raise UsageError("Build to approve does nothing unless Approve is ticked. Nothing was done.")
    return plan(spec, _as_asked(request), run_in_task if spec.runner.kind == "local" else None)


def survey_as_asked(spec: Spec, request: Request) -> Build | None:
    """Store the survey round that the run's build needs, unless `plan_as_asked` runs that itself."""
    from shardmill.build.plan import plan_survey

    if spec.runner.kind == "local" or approves(get_current_context()):
        return None
    return plan_survey(spec, _as_asked(request))


def _as_asked(request: Request) -> Request:
    params = get_current_context()["params"]
    ticked: dict[str, Any] = {name: bool(params.get(name)) for name in _SWITCHES if name != "approve"}
    ticked["rebuild"] |= ticked["resplit"] or ticked["new_vocabulary"]
    if ticked["drop_missing"] and not ticked["rebuild"]:
        raise UsageError("Drop missing sources does nothing unless Rebuild is ticked. Nothing was done.")
    return replace(request, **ticked)
