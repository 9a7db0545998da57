"""Both services, and a way to take an operator through its life in this process."""

import asyncio
import importlib
import time
from dataclasses import dataclass

import pytest
from airflow.sdk.exceptions import TaskDeferred

from shardmill.airflow.runners.round_operator import RoundOperator
from shardmill.build.plan import plan
from shardmill.build.sense import Request
from shardmill.catalog.builds import Build
from shardmill.format.parts import Round
from shardmill.schema.specs import parse_spec
from tests.support import cloud_run, kubernetes

SOURCE = "gs://uploads/trips.csv"
RUNNERS = {
    "kubernetes": {
        "image": "worker",
        "namespace": kubernetes.NAMESPACE,
        "service_account": "shardmill-worker",
    },
    "cloud_run": {"project": cloud_run.PROJECT, "region": cloud_run.REGION},
}


@pytest.fixture(scope="package")
def control_plane(tmp_path_factory):
    with kubernetes.control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def admin_api(tmp_path_factory):
    with cloud_run.admin_api(tmp_path_factory.mktemp("cloud_run")) as service:
        yield service


@pytest.fixture(scope="package")
def runners():
    """The least that a spec says about each."""
    return {kind: {"kind": kind, **settings} for kind, settings in RUNNERS.items()}


@dataclass
class Rounds:
    """A build whose round a test makes up, for workers that are scripts."""

    runner: dict
    service: object
    build: Build

    @property
    def containers(self):
        return self.service.containers

    def plan(self, workers, largest_part_bytes=1):
        work = Round(name="convert", workers=workers, units=9, bytes=9, largest_part_bytes=largest_part_bytes)
        self.build.folder.put(self.build.path("convert.json"), work)
        self.containers.otherwise = "exit 0"

    def operator(self, round_name="convert", google_connection="google_cloud_default", **settings):
        spec = parse_spec({"runner": {**self.runner, **settings}, "google_connection": google_connection})
        return RoundOperator(
            task_id=round_name, build=self.build.uri, round_name=round_name, spec=lambda: spec
        )

    def start(self, **settings):
        """What the task defers with."""
        with pytest.raises(TaskDeferred) as deferral:
            self.operator(**settings).execute({})
        return deferral.value

    def trigger(self, deferral):
        """As a triggerer makes it."""
        path, arguments = deferral.trigger.serialize()
        module, _, name = path.rpartition(".")
        return getattr(importlib.import_module(module), name)(**arguments)

    def finish(self, deferral, **settings):
        event = asyncio.run(asyncio.wait_for(anext(self.trigger(deferral).run()), 200))
        resume = getattr(self.operator(**settings), deferral.method_name)
        resume({}, event=event.payload, **deferral.kwargs)

    def finish_with_a_backup(self, deferral, **settings):
        with pytest.raises(TaskDeferred) as again:
            self.finish(deferral, **settings)
        self.finish(again.value, **settings)

    def run(self, **settings):
        self.finish(self.start(**settings), **settings)


@pytest.fixture
def rounds_on(request, bucket, admin_api, runners, monkeypatch):
    def rounds_on(kind):
        service = request.getfixturevalue("control_plane") if kind == "kubernetes" else admin_api
        if kind == "kubernetes":
            monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", service.connection())
        request.addfinalizer(service.reset)
        bucket.put(SOURCE, b"n\n1\n")
        spec = parse_spec({"source": SOURCE, "destination": f"gs://datasets/{time.time_ns()}"})
        return Rounds(runners[kind], service, plan(spec, Request()))

    monkeypatch.setenv("AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT", admin_api.connection())
    return rounds_on
