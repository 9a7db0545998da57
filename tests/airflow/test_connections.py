"""Whose identity reaches S3 under Airflow, and what workers are told of it."""

import os
import sys
from unittest import mock

import pytest
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.execution_time.context import set_current_context

from shardmill.airflow.context import step_context
from shardmill.airflow.requests import plan_as_asked
from shardmill.airflow.runners.round_operator import RoundOperator
from shardmill.airflow.runners.services import with_store_settings
from shardmill.build.plan import plan
from shardmill.build.sense import Request
from shardmill.schema.specs import parse_spec
from shardmill.spec.spec import Spec
from shardmill.storage import store_for
from tests.support.builds import numbers
from tests.support.datasets import upload
from tests.support.s3 import REGION

pytestmark = pytest.mark.cloud


@pytest.fixture
def server(s3_server, monkeypatch):
    """The connection `lake` leads to it. The machine's own settings have it too, but with wrong keys."""
    server = s3_server("minio")
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", server.connection())
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the machine's")
    with mock.patch.dict(os.environ):
        yield server


def test_local_workers_take_the_identity_of_the_connection(server, tmp_path):
    root = server.new_bucket()
    for name, start in {"a": 0, "b": 5}.items():
        server.put(f"{root}/{name}.csv", numbers(start, start + 5).encode())
    places = {"source": f"{root}/*.csv", "destination": str(tmp_path / "d")}
    spec = parse_spec({**places, "aws_connection": "lake", "runner": {"workers": 2}})
    with step_context(spec.connections):
        build = plan(spec, Request())
    assert build.round("convert").workers == 2
    RoundOperator(task_id="convert", round_name="convert", build=build.uri, spec=lambda: spec).execute({})
    assert len(build.folder.list("shards/")) >= 2


def test_so_do_the_workers_that_plan_starts_for_very_many_files(server, tmp_path, monkeypatch):
    for name, value in {"MANY_FILES": 8, "_FILES_PER_BUCKET": 4, "_SURVEY_COST": 2**30}.items():
        monkeypatch.setattr(f"shardmill.build.plan.{name}", value)
    root = server.new_bucket()
    for n in range(8):
        server.put(f"{root}/{n}.csv", numbers(n, n + 1).encode())
    places = {"source": f"{root}/*.csv", "destination": f"{server.new_bucket()}/d"}
    spec = parse_spec({**places, "aws_connection": "lake", "runner": {"workers": 2}})
    with set_current_context({"params": {}}), step_context(spec.connections):
        build = plan_as_asked(spec, Request())
        assert any("/survey" in path for path in build.folder.list("builds/"))
    assert len(build.plan.cuts) == 8


def test_pods_are_told_the_endpoint_and_the_region_unless_the_spec_tells_them(server):
    def env_of_pods(location, **env):
        spec = parse_spec(
            {"aws_connection": "lake", "runner": {"kind": "kubernetes", "image": "i", "env": env}}
        )
        with step_context(spec.connections):
            return with_store_settings(spec.runner, ["/d", location]).env

    assert env_of_pods("gs://b/a") == {}
    assert env_of_pods("s3://b/a") == {"AWS_ENDPOINT_URL_S3": server.endpoint, "AWS_DEFAULT_REGION": REGION}
    own = {"AWS_ENDPOINT_URL": "http://127.0.0.1:9", "AWS_DEFAULT_REGION": "other"}
    assert env_of_pods("s3://b/a", **own) == own


def look(uri, **settings):
    with step_context(Spec(**settings).connections):
        return store_for(uri).stat(uri)


def test_only_the_default_connection_may_be_absent(s3_server):
    server = s3_server("minio")
    server.put(uri := f"{server.new_bucket()}/a", b"x")
    assert look(uri).size == 1
    with pytest.raises(AirflowFailException, match=r"no connection 'typo'.* aws_connection"):
        look(uri, aws_connection="typo")


def test_a_task_does_not_retry_on_a_server_that_ignores_conditions(s3_server, tmp_path):
    server = s3_server("garage")
    root = server.new_bucket()
    spec = parse_spec({"source": str(upload(tmp_path, numbers(0, 2))), "destination": f"{root}/d"})
    with pytest.raises(AirflowFailException, match="conditional writes"), step_context(spec.connections):
        plan(spec, Request(named=spec.source))
    assert server.keys(f"{root}/") == []


def test_the_missing_provider_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "airflow.providers.amazon.aws.hooks.base_aws", None)
    with pytest.raises(AirflowFailException, match="pip install apache-airflow-providers-amazon"):
        look("s3://b/a", aws_connection="lake")
