"""Reaching the place where a spec's workers run."""

import os
from collections.abc import Iterable

from shardmill.airflow.connections import Connections
from shardmill.airflow.runners.jobs import Jobs
from shardmill.catalog.builds import Build
from shardmill.extras import naming_missing_extra
from shardmill.spec.runners import CloudRunRunner, KubernetesRunner
from shardmill.storage import s3

RemoteRunner = KubernetesRunner | CloudRunRunner


def run_in_task(build: Build, name: str) -> None:
    """Run a round's workers as processes of the current task, which reach S3 with the task's connection."""
    from shardmill.build.workers.local import run_locally

    os.environ.update(s3.environment(build.locations(), with_keys=True))  # each task has its own process
    run_locally(build, name)


def connect(runner: RemoteRunner, connections: Connections) -> Jobs:
    """Make a client for a runner's service. Its library is slow to import, and parsing a DAG needs none."""
    with naming_missing_extra():
        if isinstance(runner, KubernetesRunner):
            from shardmill.airflow.runners.kubernetes_jobs import KubernetesJobs

            return KubernetesJobs(runner)
        from shardmill.airflow.runners.cloud_run_jobs import CloudRunJobs

        return CloudRunJobs(runner, connections["gs"])


def with_store_settings(runner: RemoteRunner, locations: Iterable[str]) -> RemoteRunner:
    """Tell workers on other machines where these locations' store is, unless the spec does. Pass no key."""
    settings = s3.environment(locations, with_keys=False)
    if "AWS_ENDPOINT_URL" in runner.env:
        settings.pop("AWS_ENDPOINT_URL_S3", None)  # which boto3 would prefer
    return runner.but(env=settings | runner.env)
