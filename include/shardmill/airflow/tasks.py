"""The stages of a build, as tasks. Each hands the build's URI to the next, and nothing else."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

from airflow.sdk import Asset, AssetAlias, Context, TriggerRule, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from shardmill.airflow.context import FindConnections, step_context
from shardmill.airflow.publishing import publish_and_report
from shardmill.airflow.requests import approves, start_run, survey_as_asked
from shardmill.airflow.runners.chosen import ChosenRoundOperator
from shardmill.airflow.runners.table import operator_for
from shardmill.airflow.task_log import skipped
from shardmill.build.sense import Request
from shardmill.build.stages import STAGES, SURVEY, Step
from shardmill.catalog.builds import Build, ReplanError
from shardmill.spec.spec import Spec

log = logging.getLogger(__name__)

AFTER_ROUND = TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS
"""A round with no work is skipped. What follows it runs if the step before the round did."""
Replan = Callable[[], Build | None]


def build_and_publish(
    build: Any,
    spec: Spec | Callable[[], Spec],
    outlet: Asset | AssetAlias,
    inlets: Sequence[Asset] = (),
    *,
    replan: Replan,
) -> Any:
    """Add the tasks from a planned build to a version, and give the last.

    They use the spec's runner and connections. A stage has a task only if the spec may need it, or if the
    spec is a function that chooses one while a task runs. `replan` plans the run's build again.
    """
    connections = _connections(spec)
    last_round = None
    for stage in STAGES:
        if not (callable(spec) or stage.when.of_spec(spec)):
            continue
        added = (
            _step(stage, build, connections, replan)
            if isinstance(stage, Step)
            else _round(stage.name, build, spec)
        )
        if last_round:  # it hands on no URI, so nothing else makes the next task wait for it
            last_round >> added
        build, last_round = (added, None) if isinstance(stage, Step) else (build, added)
    return publish_and_report(build, connections, outlet, inlets)


def survey_before(
    plan: Any, spec: Spec | Callable[[], Spec], asked: Callable[[], tuple[Spec, Request]]
) -> Any:
    """Add the survey round before a `plan` task, and give the first task of them all.

    The local runner needs no tasks for it, since `plan` starts those workers. `asked` says what a run builds.
    """
    if not callable(spec) and spec.runner.kind == "local":
        return plan

    @task
    def plan_survey() -> str:
        """Deals very many files to workers, which sample them for `plan`."""
        with suppress(AirflowFailException), step_context(_connections(spec)):  # `plan` reports it
            if build := survey_as_asked(*asked()):
                return build.uri
        return ""

    first = plan_survey()
    first >> plan
    _round(SURVEY.name, first, spec) >> plan
    return first


def planned(build: Build | None) -> str:
    """End a `plan` task: return the build's URI, or skip the run if there is no build."""
    if build is None:
        raise skipped("There is nothing new to convert.")
    log.info("Build %s, from %d files.", build.uri, len(build.plan.cuts))
    return build.uri


def _step(stage: Step, build: Any, connections: FindConnections, replan: Replan) -> Any:
    """Add the task that runs one step."""

    @task(task_id=stage.name, doc_md=stage.description, trigger_rule=AFTER_ROUND)
    def step(build: str) -> str:
        with step_context(connections):
            return build if _approving(get_current_context(), build) else _run(stage, build, replan)

    return step(build)


def _run(stage: Step, uri: str, replan: Replan) -> str:
    """Run a step, and give the build that goes on: a new one, if published sources must come along.

    A run cannot go back to its earlier tasks. So this one does their work, unless that belongs on another
    runner, for which a new run is started. Only this run has the answer to an approval.
    """
    build, context = Build.open_at(uri), get_current_context()
    try:
        stage.run(build)
    except ReplanError as error:
        if build.plan.settings.runner.kind != "local" and not approves(context):
            start_run(context["ti"].dag_id, f"again__{build.id}", context["dag_run"].conf)
            raise skipped(f"{error} That run has been started.") from None
    else:
        return uri
    from shardmill.build.driver import prove
    from shardmill.build.workers.local import run_locally

    build = Build.at(planned(replan()))
    prove(build, run_locally, before=stage)
    return _run(stage, build.uri, replan)


def _connections(spec: Spec | Callable[[], Spec]) -> FindConnections:
    return (lambda: spec().connections) if callable(spec) else spec.connections


def _round(name: str, build: Any, spec: Spec | Callable[[], Spec]) -> Any:
    """Add the task that runs one round's workers, on the spec's runner."""
    skip = partial(_skip_if_needless, _connections(spec))
    shared = {
        "task_id": name,
        "build": build,
        "round_name": name,
        "pre_execute": skip,
        "trigger_rule": AFTER_ROUND,
    }
    if callable(spec):
        return ChosenRoundOperator(chosen=spec, doc_md=ChosenRoundOperator.__doc__, **shared)
    operator = operator_for(spec.runner.kind)
    return operator(runner=spec.runner, connections=spec.connections, doc_md=operator.__doc__, **shared)


def _approving(context: Context, uri: str) -> bool:
    """Tell whether this run approves a build that is proven, and so goes straight to `publish`."""
    return approves(context) and Build.at(uri).is_proven()


def _skip_if_needless(connections: FindConnections, context: Context) -> None:
    if not (build := cast(Any, context["task"]).build):
        raise AirflowSkipException("There are too few files for workers to sample.")
    with step_context(connections):
        if _approving(context, build):
            raise AirflowSkipException("The approved build is already converted.")
