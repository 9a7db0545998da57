"""The stages of a build, as tasks. Each hands the build's URI to the next, and nothing else."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from airflow.sdk import Asset, AssetAlias, Context, TriggerRule, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from shardmill.airflow.context import FindConnections, step_context
from shardmill.airflow.publishing import publish_and_report
from shardmill.airflow.requests import approves
from shardmill.airflow.runners.chosen import ChosenRoundOperator
from shardmill.airflow.runners.table import operator_for
from shardmill.build.stages import STAGES, Step
from shardmill.catalog.builds import PROOF, Build
from shardmill.spec.spec import Spec

log = logging.getLogger(__name__)

_AFTER_ROUND = TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS
"""A round with no work is skipped. What follows it runs if the step before the round did."""


def build_and_publish(
    build: Any, spec: Spec | Callable[[], Spec], outlet: Asset | AssetAlias, inlets: Sequence[Asset] = ()
) -> Any:
    """Add the tasks from a planned build to a version, and give the last.

    They use the spec's runner and connections. A stage has a task only if the spec may need it, or if the
    spec is a function that chooses one while a task runs.
    """
    connections = _connections(spec)
    last_round = None
    for stage in STAGES:
        if not (callable(spec) or stage.when.of_spec(spec)):
            continue
        added = (
            _step(stage, build, connections) if isinstance(stage, Step) else _round(stage.name, build, spec)
        )
        if last_round:  # it hands on no URI, so nothing else makes the next task wait for it
            last_round >> added
        build, last_round = (added, None) if isinstance(stage, Step) else (build, added)
    return publish_and_report(build, connections, outlet, inlets)


def planned(build: Build | None) -> str:
    """End a `plan` task: return the build's URI, or skip the run if there is no build."""
    if build is None:
        raise AirflowSkipException("There is nothing new to convert.")
    log.info("Build %s, from %d files.", build.uri, len(build.plan.cuts))
    return build.uri


def _step(stage: Step, build: Any, connections: FindConnections) -> Any:
    """Add the task that runs one step."""

    @task(task_id=stage.name, doc_md=stage.description, trigger_rule=_AFTER_ROUND)
    def step(build: str) -> str:
        with step_context(connections):
            if not _approving(get_current_context(), build):
                stage.run(Build.open_at(build))
        return build

    return step(build)


def _connections(spec: Spec | Callable[[], Spec]) -> FindConnections:
    return (lambda: spec().connections) if callable(spec) else spec.connections


def _round(name: str, build: Any, spec: Spec | Callable[[], Spec]) -> Any:
    """Add the task that runs one round's workers, on the spec's runner."""
    skip = partial(_skip_if_approving, _connections(spec))
    shared = {
        "task_id": name,
        "build": build,
        "round_name": name,
        "pre_execute": skip,
        "trigger_rule": _AFTER_ROUND,
    }
    if callable(spec):
        return ChosenRoundOperator(chosen=spec, doc_md=ChosenRoundOperator.__doc__, **shared)
    operator = operator_for(spec.runner.kind)
    return operator(runner=spec.runner, connections=spec.connections, doc_md=operator.__doc__, **shared)


def _approving(context: Context, uri: str) -> bool:
    """Tell whether this run approves a build that is proven, and so goes straight to `publish`."""
    if not approves(context):
        return False
    build = Build.at(uri)
    return not build.plan.recipe.counting or bool(build.folder.store.stat(build.folder / build.path(PROOF)))


def _skip_if_approving(connections: FindConnections, context: Context) -> None:
    with step_context(connections):
        if _approving(context, cast(Any, context["task"]).build):
            raise AirflowSkipException("The approved build is already converted.")
