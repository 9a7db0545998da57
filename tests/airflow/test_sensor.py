"""What starts a build when there is no new upload."""

from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.sdk.execution_time.context import set_current_context

from shardmill.airflow.sensor import UploadSensor
from shardmill.schema.specs import parse_spec
from tests.support.datasets import convert, shardmill, upload

DEFAULT = {"columns": {"fare": {"default": -1}}}


@pytest.fixture
def source(tmp_path):
    convert(tmp_path, path := upload(tmp_path, "id,fare\n1,2.5\n"))
    return path


def sense(tmp_path, source, settings):
    places = {"source": str(source), "destination": str(tmp_path / "dataset")}
    spec = parse_spec({**places, "sense": {"wait": 0}, **settings})
    context = {"params": {}, "ti": SimpleNamespace(xcom_push=lambda key, value: None)}
    with set_current_context(context):
        return UploadSensor(task_id="sense", spec=spec).execute(context)


@pytest.mark.parametrize("settings", [{}, {"bad_rows": {"max": 5}}])
def test_a_change_that_needs_an_upload_starts_no_build(tmp_path, source, settings):
    with pytest.raises(AirflowSkipException):
        sense(tmp_path, source, settings)


def test_a_change_that_needs_a_rebuild_fails_the_run(tmp_path, source):
    with pytest.raises(AirflowFailException, match="trigger with Rebuild ticked"):
        sense(tmp_path, source, {"output": {"layout": "csv"}})


def test_a_new_default_starts_one_build_and_does_not_undo_a_rollback(tmp_path, source):
    assert sense(tmp_path, source, DEFAULT) == {"new": 0, "gone": 0}
    assert convert(tmp_path, source, **DEFAULT).manifest.version == 2
    with pytest.raises(AirflowSkipException):
        sense(tmp_path, source, DEFAULT)

    shardmill("rollback", tmp_path / "dataset", 1)
    with pytest.raises(AirflowSkipException):
        sense(tmp_path, source, DEFAULT)
