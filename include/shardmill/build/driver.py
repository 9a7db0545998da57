"""A whole build in one call, with local workers. A DAG runs the same steps as tasks."""

import getpass
from collections.abc import Callable
from dataclasses import replace

from shardmill.build.approval import to_approve
from shardmill.build.plan import plan
from shardmill.build.publish import Outcome, publish
from shardmill.build.publishing.rebase import StaleBuildError
from shardmill.build.sense import Request
from shardmill.build.stages import STAGES, Step
from shardmill.build.workers.local import run_locally
from shardmill.catalog.builds import PROOF, Build, ReplanError
from shardmill.catalog.refusals import RefusedError
from shardmill.errors import ConflictError
from shardmill.format.plans import Plan
from shardmill.kernels import expecting, usual_kernels
from shardmill.spec.runners import LocalRunner
from shardmill.spec.spec import Spec

ATTEMPTS = 20
"""Each lost race means that another build was published, so only a crowd of writers uses these up."""


def run(spec: Spec, request: Request, run_round: Callable[[Build, str], None] = run_locally) -> Outcome:
    """Plan, prove and publish a build.

    It plans again whenever another version overtakes the build, or a file that is refused late spoils the
    work on the others. Finished units are kept.
    """
    outcome = Outcome()
    STAGES[0].load()  # so that its kernels are among the usual ones, and are compiled beside those of `plan`
    for attempt in range(1, ATTEMPTS + 1):
        with expecting(usual_kernels()):
            build = plan(spec, request, run_round, in_one_process=True)
        if build is None:
            break
        try:
            prove(build, run_round)
            outcome = publish(build)
            break
        except ConflictError:
            if attempt == ATTEMPTS:
                raise
        except RefusedError as error:
            if attempt == ATTEMPTS or not _can_go_on(build.plan, {one.uri for one in error.refused}):
                raise
            request = replace(request, refused=(*request.refused, *build.plan.refused, *error.refused))
    refused = {refusal.uri: refusal for refusal in (*request.refused, *outcome.refused)}
    return replace(outcome, refused=tuple(refused.values()))


def _can_go_on(planned: Plan, refused: set[str]) -> bool:
    """Tell whether a build had other uploads, which can be published without those with these URIs."""
    uploads = {file.uri for file in planned.files if file.id not in planned.again}
    return not planned.takes_all and bool(uploads & refused and uploads - refused)


def approve(build: Build, run_round: Callable[[Build, str], None] = run_locally) -> Outcome:
    """Publish a blocked build. If its ids or keys have been overtaken, its sources are converted again."""
    for attempt in range(1, ATTEMPTS + 1):
        fresh = to_approve(build, LocalRunner())
        try:
            if fresh.plan.recipe.counting and not fresh.folder.store.stat(fresh.folder / fresh.path(PROOF)):
                prove(fresh, run_round)
            build = fresh
            return publish(build, approve=True, by=_user())
        except (StaleBuildError, ReplanError):
            if attempt == ATTEMPTS or build.plan.rebuild:
                raise
    return Outcome()


def _user() -> str | None:
    """Give the login name. A container's user may have none."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None


def prove(build: Build, run_round: Callable[[Build, str], None], before: Step | None = None) -> None:
    """Take a planned build through every stage that it needs before publishing, or `before` one step."""
    for stage in STAGES[: STAGES.index(before) if before else None]:
        if isinstance(stage, Step):
            stage.run(build)
        elif stage.when.of_plan(build.plan):
            run_round(build, stage.name)
