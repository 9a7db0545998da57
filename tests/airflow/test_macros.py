"""The repository's plugin hands the announced version to the example DAG's pod, under a real scheduler."""

import json

from tests.support.airflow import Airflow, Run
from tests.support.machine import ROOT

# No cluster is there, so the task stops once its templates are rendered, and writes down what the pod gets.
STOP_BEFORE_THE_POD = """
import json, os
from airflow.sdk.exceptions import AirflowSkipException

def write_down(context):
    task = context["task"]
    with open(os.environ["POD_FILE"], "w") as file:
        json.dump([task.arguments, {one.name: one.value for one in task.env_vars}], file)
    raise AirflowSkipException

train._pre_execute_hook = write_down
"""


def test_a_pod_gets_the_announced_version_or_else_the_latest(tmp_path):
    dataset, pod = str(tmp_path / "my data"), tmp_path / "pod.json"
    airflow = Airflow(tmp_path / "home", plugins=ROOT / "plugins", env={"POD_FILE": str(pod)})
    airflow.add_spec("demo", source=tmp_path / "uploads", destination=dataset)
    (airflow.dags / "pod.py").write_text((ROOT / "dags/train_pod.py").read_text() + STOP_BEFORE_THE_POD)
    with airflow:
        airflow.wait_for_dag("train_pod")
        assert airflow.api("GET", "dags/train_pod")["is_paused"]
        airflow.api("PATCH", "dags/train_pod", {"is_paused": False})
        (asset,) = airflow.api("GET", "assets")["assets"]
        extra = {"dataset": dataset, "manifest": f"{dataset}/versions/000007.json", "version": 7, "rows": 1}
        airflow.api("POST", "assets/events", {"asset_id": asset["id"], "extra": extra})
        airflow.wait(lambda: airflow.runs("train_pod"), "a run")
        run = Run(airflow, "train_pod", airflow.runs("train_pod")[0]["dag_run_id"])
        assert run.wait() == "success", run.logs()
        assert json.loads(pod.read_text()) == [[dataset, "--version", "7"], {"MANIFEST": extra["manifest"]}]

        assert airflow.trigger("train_pod").wait() == "success"
        latest = [[dataset, "--version", "latest"], {"MANIFEST": f"{dataset}/latest.json"}]
        assert json.loads(pod.read_text()) == latest
