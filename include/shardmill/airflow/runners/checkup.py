"""Running the doctor's worker on a spec's runner."""

import os
import time

from shardmill.airflow.runners.jobs import Jobs
from shardmill.airflow.runners.services import connect, with_store_settings
from shardmill.errors import WorkerError
from shardmill.maintenance.doctor.examination import worker_needs
from shardmill.maintenance.doctor.worker import PATIENCE_SECONDS, Checkup, check_up, run_here
from shardmill.spec.runners import KubernetesRunner, LocalRunner
from shardmill.spec.spec import Spec
from shardmill.storage import s3

_PAUSE_SECONDS = 1
_SETTINGS = {
    "kubernetes": "Check runner.image, runner.service_account, runner.resources and runner.node_selector.",
    "cloud_run": "Check the image and the service account of the job that runner.job names.",
}


def run_on_runner(spec: Spec, uri: str, checkup: Checkup) -> None:
    """Run it as the spec's DAG would run a worker, wait for it, and remove its job."""
    runner, locations = spec.runner, [uri, *spec.source]
    if isinstance(runner, LocalRunner):
        if runner.workers == 1:  # which runs inside its task
            check_up(uri)
        else:
            os.environ.update(s3.environment(locations, with_keys=True))
            run_here(uri, checkup)
        return
    patience = PATIENCE_SECONDS
    if isinstance(runner, KubernetesRunner):
        runner, patience = runner.but(retries=0), min(patience, runner.start_timeout)
    service = connect(with_store_settings(runner, locations), spec.connections)
    job = service.start(uri, checkup)
    try:
        if trouble := _trouble(service, job, patience):
            raise WorkerError(f"{trouble} {_SETTINGS[runner.kind]} {worker_needs(uri)}")
    finally:
        service.stop(job)


def _trouble(service: Jobs, job: str, patience: float) -> str | None:
    """Wait for the job to succeed, or else say why it did not. Its first failure is enough."""
    deadline = time.monotonic() + patience
    while True:
        status = service.poll(job)
        if status.decided and not status.failed:
            return None
        for end in service.exits(job):
            return f"It exited with {end.status}: {end.message}" if end.status else end.message
        if status.failed or status.misconfigured:
            return status.summary
        if time.monotonic() > deadline:
            return f"It did not end within {patience:,} seconds. {status.summary}"
        time.sleep(_PAUSE_SECONDS)
