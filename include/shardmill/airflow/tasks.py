"""The stages of a build, as tasks. Each hands the build's URI to the next, and nothing else."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

from airflow.sdk import Asset, AssetAlias, Context, TriggerRule, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from shardmill.airflow.context import step_context
from shardmill.airflow.publishing import publish_and_report
from shardmill.airflow.requests import approves, plan_as_asked, start_run, survey_as_asked
from shardmill.airflow.runners.round_operator import RoundOperator
from shardmill.airflow.runners.services import run_in_task
from shardmill.airflow.task_log import skipped
from shardmill.build.sense import Request
from shardmill.build.stages import STAGES, SURVEY, Step
from shardmill.catalog.builds import Build, ReplanError
from shardmill.spec.spec import Spec

log = logging.getLogger(__name__)

_AFTER_ROUND = TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS
"""A round with no work is skipped. What follows it runs if the step before the round did."""
Replan = Callable[[], Build | None]
ChooseSpec = Callable[[], Spec]
"""Gives the spec whose runner and connections a task uses. The form knows it only while a task runs."""


def plan_and_publish(
    spec: Spec | ChooseSpec,
    asked: Callable[[], tuple[Spec, Request]],
    outlet: Asset | AssetAlias,
    inlets: Sequence[Asset] = (),
    *,
    if_nothing_new: Callable[[], None] = lambda: None,
) -> tuple[Any, Any]:
    """Add the tasks from `plan` to a version, and give the first and the last. `asked` says what to build."""
    chosen = _chooser(spec)

    @task
    def plan_survey() -> str:
        """Deals very many files to workers, which sample them for `plan`."""
        with suppress(AirflowFailException), step_context(chosen().connections):  # `plan` reports it
            if build := survey_as_asked(*asked()):
                return build.uri
        return ""

    @task(trigger_rule=_AFTER_ROUND)
    def plan() -> str:
        """Pins the new files, settles how to read them, and cuts them into ranges."""
        with step_context(chosen().connections):
            if (build := plan_as_asked(*asked())) is None:
                if_nothing_new()
            return _uri_of(build)

    first = build = plan()
    if callable(spec) or spec.runner.kind != "local":  # `plan` itself starts a local survey's workers
        first = plan_survey()
        first >> build
        _round(SURVEY.name, first, chosen) >> build
    return first, build_and_publish(build, spec, outlet, inlets, replan=lambda: plan_as_asked(*asked()))


def build_and_publish(
    build: Any,
    spec: Spec | ChooseSpec,
    outlet: Asset | AssetAlias,
    inlets: Sequence[Asset] = (),
    *,
    replan: Replan,
) -> Any:
    """Add the tasks from a planned build to a version, and give the last.

    A stage has a task only if the spec may need it, or is not known yet. `replan` plans the build again.
    """
    chosen, last_round = _chooser(spec), None
    for stage in STAGES:
        if not (callable(spec) or stage.when.of_spec(spec)):
            continue
        added = (
            _step(stage, build, chosen, replan)
            if isinstance(stage, Step)
            else _round(stage.name, build, chosen)
        )
        if last_round:  # it hands on no URI, so nothing else makes the next task wait for it
            last_round >> added
        build, last_round = (added, None) if isinstance(stage, Step) else (build, added)
    return publish_and_report(build, chosen, outlet, inlets)


def _chooser(spec: Spec | ChooseSpec) -> ChooseSpec:
    return spec if callable(spec) else lambda: spec


def _uri_of(build: Build | None) -> str:
    """Give a planned build's URI, or skip the run if there is no build."""
    if build is None:
        raise skipped("There is nothing new to convert.")
    log.info("Build %s, from %d files.", build.uri, len(build.plan.cuts))
    return build.uri


def _step(stage: Step, build: Any, spec: ChooseSpec, replan: Replan) -> Any:
    """Add the task that runs one step."""

    @task(task_id=stage.name, doc_md=stage.description, trigger_rule=_AFTER_ROUND)
    def step(build: str) -> str:
        with step_context(spec().connections):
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

    build = Build.at(_uri_of(replan()))
    prove(build, run_in_task, before=stage)
    return _run(stage, build.uri, replan)


def _round(name: str, build: Any, spec: ChooseSpec) -> Any:
    """Add the task that runs one round's workers."""
    return RoundOperator(
        task_id=name,
        build=build,
        round_name=name,
        spec=spec,
        pre_execute=partial(_skip_if_needless, spec),
        trigger_rule=_AFTER_ROUND,
        doc_md=RoundOperator.__doc__,
    )


def _approving(context: Context, uri: str) -> bool:
    """Tell whether this run approves a build that is proven, and so goes straight to `publish`."""
    return approves(context) and Build.at(uri).is_proven()


def _skip_if_needless(spec: ChooseSpec, context: Context) -> None:
    if not (build := cast(Any, context["task"]).build):
        raise AirflowSkipException("There are too few files for workers to sample.")
    with step_context(spec().connections):
        if _approving(context, build):
            raise AirflowSkipException("The approved build is already converted.")
