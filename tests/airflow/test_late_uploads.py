"""A dataset's DAG takes a late upload in one run, though `history` makes it plan again."""

import pytest

from shardmill.errors import GateError
from tests.support.airflow import Airflow
from tests.support.datasets import convert, upload
from tests.support.history import DECLARED, events, expected, stored, text

DAG = """
# An Airflow DAG for each spec.
from shardmill.airflow import dataset_dags

dataset_dags(default_args={"retries": 0})
"""
RULES = {"visits": {"by": ["user"], "agg": "count", "over": 30}}


@pytest.mark.parametrize("blocked", [False, True])
def test_the_run_converts_the_files_that_a_late_upload_changes(tmp_path, blocked):
    early, late = events(1, 30, 0, 20), events(2, 30, 21, 40)
    settings = {"order_by": ["at"], "history": RULES, "columns": DECLARED}
    path = upload(tmp_path, text(early))
    if blocked:
        settings["gates"] = [{"column": "id", "min": 20_000}]
        with pytest.raises(GateError):
            convert(tmp_path, path, **settings)
    uri = convert(tmp_path, text(late), **settings).uri
    airflow = Airflow(tmp_path / "home")
    (airflow.dags / "datasets.py").write_text(DAG)
    airflow.add_spec(
        "late", source=tmp_path / "uploads", destination=uri, sense={"quiet_period": 0}, **settings
    )

    result = airflow.dags_test("shardmill_late", approve=blocked)

    assert result.returncode == 0, result.stdout[-5000:]
    assert stored(uri, RULES) == expected(early + late, ["at"], RULES)
