"""The operator of each runner, and the one table from a spec's `runner.kind` to it."""

import os

from shardmill.airflow.connections import Connections
from shardmill.airflow.runners.job_operator import JobOperator
from shardmill.airflow.runners.jobs import Jobs
from shardmill.airflow.runners.round_operator import RoundOperator
from shardmill.catalog.builds import Build
from shardmill.errors import SpecError
from shardmill.extras import naming_missing_extra
from shardmill.format.parts import Round
from shardmill.messages import quoted
from shardmill.spec.runners import CloudRunRunner, KubernetesRunner
from shardmill.storage import s3


def run_in_task(build: Build, name: str) -> None:
    """Run a round's workers as processes of the current task."""
    from shardmill.build.workers.local import run_locally

    os.environ.update(s3.environment(build.locations(), with_keys=True))  # each task has its own process
    run_locally(build, name)


def is_for_a_task(build: Build) -> bool:
    """Tell whether one task may convert a whole build, or it needs the workers of a cluster."""
    return build.plan.settings.runner.kind == "local" or build.plan.workers <= 1


class LocalRoundOperator(RoundOperator):
    """Runs the round's workers as processes of this task."""

    def run_workers(self, build: Build, work: Round) -> None:
        self.log.info("Running %d workers on %d units.", work.workers, work.units)
        run_in_task(build, self.round_name)


class KubernetesRoundOperator(JobOperator):
    """Runs one round of a build as an Indexed Job, and deletes the Job if the task is killed or marked."""

    ui_color = "#dce7fb"

    @staticmethod
    def connect(runner: KubernetesRunner, connections: Connections) -> Jobs:
        with naming_missing_extra():
            from shardmill.airflow.runners.kubernetes_jobs import KubernetesJobs

        return KubernetesJobs(runner)


class CloudRunRoundOperator(JobOperator):
    """Runs one round of a build as an execution, and cancels it if the task is killed or marked."""

    ui_color = "#e3f2e6"

    @staticmethod
    def connect(runner: CloudRunRunner, connections: Connections) -> Jobs:
        with naming_missing_extra():
            from shardmill.airflow.runners.cloud_run_jobs import CloudRunJobs

        return CloudRunJobs(runner, connections["gs"])


RUNNERS: dict[str, type[RoundOperator]] = {
    "local": LocalRoundOperator,
    "kubernetes": KubernetesRoundOperator,
    "cloud_run": CloudRunRoundOperator,
}


def operator_for(kind: str) -> type[RoundOperator]:
    """Look up a runner's operator. Raises for an unknown kind."""
    if kind not in RUNNERS:
        raise SpecError(f"There is no runner {quoted(kind)}. The runners are {', '.join(RUNNERS)}.")
    return RUNNERS[kind]
