"""A whole build in one call, with local workers. A DAG runs the same steps as tasks."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from shardmill.build.approval import hold, to_approve, without
from shardmill.build.plan import plan
from shardmill.build.publish import Outcome, publish, refused_by
from shardmill.build.publishing.gating import SomeBlockedError
from shardmill.build.sense import Request, destination
from shardmill.build.stages import STAGES, Step
from shardmill.build.workers.local import run_locally
from shardmill.catalog.builds import BlockedError, Build
from shardmill.catalog.refusals import RefusedError, refusals
from shardmill.catalog.versions import newest_number
from shardmill.catalog.waiting import to_decide
from shardmill.errors import ConflictError, GateError
from shardmill.format.manifest import AirflowRun
from shardmill.format.plans import Plan
from shardmill.kernels import expecting, usual_kernels
from shardmill.spec.runners import LocalRunner, Runner
from shardmill.spec.spec import Spec

T = TypeVar("T")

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
            if not (blocked or newest_number(folder := destination(spec))):  # nothing to give, so say why
                blocked += (GateError(one.block.message, *one.block.remedies) for one in to_decide(folder))
                outcome = Outcome(refused=tuple(refusals(folder)))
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

    def the_others() -> Build | None:
        rest = without(build, held, runner)
        if rest and not goes_on(rest):
            rest.renew("convert", "stopped", "It is left to the next run.")
            return None
        return rest and _proven(rest, run_round)

    if not (rest := _until_no_conflict(the_others)):
        return Outcome(refused=refused)
    outcome = publish_passing(rest, run_round, runner, blocked=blocked, run=run, goes_on=goes_on)
    return replace(outcome, refused=tuple(dict.fromkeys((*refused, *outcome.refused))))


def _proven(build: Build, run_round: Callable[[Build, str], None]) -> Build:
    """Prove a build, unless it has waited with its proof."""
    if not (build.is_proven() and (lease := build.lease()) and lease.blocked):
        prove(build, run_round)
    return build


def _until_no_conflict(attempt: Callable[[], T]) -> T:
    """Try again while another version gets in first, or a stage finds that another plan is needed."""
    for _ in range(ATTEMPTS - 1):
        with suppress(ConflictError):
            return attempt()
    return attempt()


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
    """Publish a blocked build. If its types, ids, keys or history are overtaken, it is converted again."""

    def attempt() -> Outcome:
        return publish(_proven(to_approve(build, LocalRunner()), run_round), approve=True, by=by, run=run)

    return _until_no_conflict(attempt)


def prove(build: Build, run_round: Callable[[Build, str], None], before: Step | None = None) -> None:
    """Take a planned build through every stage that it needs before publishing, or `before` one step."""
    for stage in STAGES[: STAGES.index(before) if before else None]:
        if isinstance(stage, Step):
            stage.run(build)
        elif stage.when.of_plan(build.plan):
            run_round(build, stage.name)
