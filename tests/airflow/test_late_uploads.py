"""A dataset's DAG takes a late upload in one run, though `history` makes it plan again."""

from tests.support.airflow import Airflow
from tests.support.datasets import convert, upload
from tests.support.history import DECLARED, events, expected, stored, text

DAG = """
# An Airflow DAG for each spec.
from shardmill.airflow import dataset_dags

dataset_dags(default_args={"retries": 0})
"""
RULES = {"visits": {"by": ["user"], "agg": "count", "over": 30}}


def test_the_run_converts_the_files_that_a_late_upload_changes(tmp_path):
    early, late = events(1, 30, 0, 20), events(2, 30, 21, 40)
    settings = {"order_by": ["at"], "history": RULES, "columns": DECLARED}
    uri = convert(tmp_path, text(late), **settings).uri
    upload(tmp_path, text(early))
    airflow = Airflow(tmp_path / "home")
    (airflow.dags / "datasets.py").write_text(DAG)
    airflow.add_spec(
        "late", source=tmp_path / "uploads", destination=uri, sense={"quiet_period": 0}, **settings
    )

    result = airflow.dags_test("shardmill_late")

    assert result.returncode == 0, result.stdout[-5000:]
    assert stored(uri, RULES) == expected(early + late, ["at"], RULES)
