"""A dataset's DAG has a runner's workers sample very many files, under `airflow dags test`."""

import pytest

from tests.support.airflow import Airflow
from tests.support.builds import numbers
from tests.support.datasets import Converted, upload

pytestmark = [pytest.mark.cloud, pytest.mark.xdist_group("runners")]

FEW_ARE_MANY = """
# An Airflow DAG for each spec.
from shardmill.airflow import dataset_dags
from shardmill.airflow.runners.round_operator import RoundOperator
from shardmill.build import plan

plan.MANY_FILES, plan._FILES_PER_BUCKET, plan._SURVEY_COST = 8, 4, 2**30

# `airflow dags test` resumes a deferred task without its arguments.
defer, conclude, kept = RoundOperator.defer, RoundOperator.conclude, {}
RoundOperator.defer = lambda self, **given: kept.update(given["kwargs"]) or defer(self, **given)
RoundOperator.conclude = lambda self, context, **given: conclude(self, context, **kept | given)

dataset_dags(default_args={"retries": 0})
"""


def test_workers_survey_very_many_files_before_plan(tmp_path, admin_api, runners, request):
    admin_api.reset()
    request.addfinalizer(admin_api.reset)
    airflow = Airflow(tmp_path / "home", env={"AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": admin_api.connection()})
    (airflow.dags / "datasets.py").write_text(FEW_ARE_MANY)
    places = {"source": tmp_path / "uploads", "destination": tmp_path / "dataset"}
    airflow.add_spec(
        "many", **places, sense={"quiet_period": 0}, runner=runners["cloud_run"] | {"workers": 2}
    )
    for n in range(8):
        upload(tmp_path, numbers(2 * n, 2 * n + 2))

    result = airflow.dags_test("shardmill_many")

    assert result.returncode == 0, result.stdout[-5000:]
    assert sorted(Converted.at(tmp_path / "dataset").column("n")) == list(range(16))
    rounds = [one.args[-1].rpartition("/")[2] for one in admin_api.containers.started]
    assert rounds == ["survey.json"] * 2 + ["convert.json"] * 2
