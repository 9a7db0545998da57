"""A whole build in one call, with local workers. A DAG runs the same steps as tasks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shardmill.build.approval import hold, to_approve, without
from shardmill.build.plan import plan
from shardmill.build.publish import Outcome, publish, refused_by
from shardmill.build.publishing.gating import SomeBlockedError
from shardmill.build.publishing.rebase import StaleBuildError
from shardmill.build.sense import Request
from shardmill.build.stages import STAGES, Step
from shardmill.build.workers.local import run_locally
from shardmill.catalog.builds import BlockedError, Build
from shardmill.catalog.refusals import RefusedError
from shardmill.errors import ConflictError, GateError
from shardmill.format.manifest import AirflowRun
from shardmill.format.plans import Plan
from shardmill.kernels import expecting, usual_kernels
from shardmill.spec.runners import LocalRunner, Runner
from shardmill.spec.spec import Spec

ATTEMPTS = 20
"""Each lost race means that another build was published, so only a crowd of writers uses these up."""


def run(spec: Spec, request: Request, run_round: Callable[[Build, str], None] = run_locally) -> Outcome:
    """Plan, prove and publish a build.

    It plans again whenever another version overtakes the build, or a file that is refused late spoils the
    work on the others. Finished units are kept.
    """
    outcome, blocked = Outcome(), list[GateError]()
    STAGES[0].load()  # so that its kernels are among the usual ones, and are compiled beside those of `plan`
    for attempt in range(1, ATTEMPTS + 1):
        with expecting(usual_kernels()):
            build = plan(spec, request, run_round, in_one_process=True)
        if build is None:
            break
        try:
            prove(build, run_round)
            outcome = publish_passing(build, run_round, request.runner, blocked=blocked)
            break
        except ConflictError:
            if attempt == ATTEMPTS:
                raise
        except RefusedError as error:
            if attempt == ATTEMPTS or not _can_go_on(build.plan, {one.uri for one in error.refused}):
                raise
            request = replace(request, refused=(*request.refused, *build.plan.refused, *error.refused))
    refused = {refusal.uri: refusal for refusal in (*request.refused, *outcome.refused)}
    return replace(outcome, refused=tuple(refused.values()), blocked=tuple(blocked))


def publish_passing(
    build: Build,
    run_round: Callable[[Build, str], None],
    runner: Runner | None = None,
    *,
    blocked: list[GateError],
    run: AirflowRun | None = None,
    goes_on: Callable[[Build], bool] = lambda _: True,
) -> Outcome:
    """Publish a proven build, without the uploads that gates block. Their errors are added to `blocked`.

    The others are planned and proven again, so that a waiting file has no say in their types, ids, duplicates
    or history. Finished units are kept. Unless that build `goes_on`, it is left to the next run.
    """
    refused = refused_by(build)
    try:
        return publish(build, run=run)
    except SomeBlockedError as error:
        groups = error.held
    except BlockedError as error:
        if not blocked:
            raise
        blocked.append(error)
        return Outcome(refused=refused)
    blocked += hold(build, groups)
    build.renew("publish", "done", "Planned again, without the uploads that wait.")
    held = {key for group in groups for key in group.keys}
    if not (rest := _proven(partial(without, build, held, runner), run_round, goes_on)):
        return Outcome(refused=refused)
    outcome = publish_passing(rest, run_round, runner, blocked=blocked, run=run, goes_on=goes_on)
    return replace(outcome, refused=tuple(dict.fromkeys((*refused, *outcome.refused))))


def _proven(
    planned: Callable[[], Build | None],
    run_round: Callable[[Build, str], None],
    goes_on: Callable[[Build], bool],
) -> Build | None:
    """Plan and prove a build, again while its stages find that it needs another plan."""
    for attempt in range(1, ATTEMPTS + 1):
        if (build := planned()) and not goes_on(build):
            build.renew("convert", "stopped", "It is left to the next run.")
            break
        try:
            if build and not (build.is_proven() and (lease := build.lease()) and lease.blocked):
                prove(build, run_round)
            return build
        except ConflictError:
            if attempt == ATTEMPTS:
                raise
    return None


def _can_go_on(planned: Plan, refused: set[str]) -> bool:
    """Tell whether a build had other uploads, which can be published without those with these URIs."""
    uploads = {file.uri for file in planned.files if file.id not in planned.again}
    return not planned.takes_all and bool(uploads & refused and uploads - refused)


def approve(
    build: Build,
    run_round: Callable[[Build, str], None] = run_locally,
    *,
    by: str | None = None,
    run: AirflowRun | None = None,
) -> Outcome:
    """Publish a blocked build. If its ids, keys or history have been overtaken, it is converted again."""
    for attempt in range(1, ATTEMPTS + 1):
        build = _proven(partial(to_approve, build, LocalRunner()), run_round, lambda _: True) or build
        try:
            return publish(build, approve=True, by=by, run=run)
        except StaleBuildError:
            if attempt == ATTEMPTS or build.plan.rebuild:
                raise
    return Outcome()


def prove(build: Build, run_round: Callable[[Build, str], None], before: Step | None = None) -> None:
    """Take a planned build through every stage that it needs before publishing, or `before` one step."""
    for stage in STAGES[: STAGES.index(before) if before else None]:
        if isinstance(stage, Step):
            stage.run(build)
        elif stage.when.of_plan(build.plan):
            run_round(build, stage.name)
