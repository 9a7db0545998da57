"""The folder of specs, and the DAGs that are made of it, with no scheduler."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.airflow import Airflow
from tests.support.machine import ROOT

PARSE = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
bag = DagBag()
dags = {
    name: {"tags": sorted(dag.tags), "description": dag.description, "doc": dag.doc_md,
           "tasks": {task.task_id: type(task).__name__ for task in dag.topological_sort()},
           "params": {name: dag.params.get_param(name).description for name in dag.params}}
    for name, dag in bag.dags.items()
}
print(json.dumps({"dags": dags, "errors": bag.import_errors, "modules": list(sys.modules)}))
"""
BROKEN = {
    "not_yaml.yaml": ("source: [", "not valid YAML"),
    "binary.yaml": ("\0", "not valid YAML"),
    "a_list.yaml": ("[1]", "a_list.yaml"),
    "empty.yaml": ("", "needs both source and destination"),
    "cron.yaml": ("{source: a, destination: cron, schedule: often}", "'often' is not cron"),
    "twin.yaml": ("{source: a, destination: demo}", "already that of demo.yaml"),
    "scheme.yaml": ("{source: a, destination: 'az://b/c'}", "az://b/c"),
    "bucket.yaml": ("{source: a, destination: 'gs://[b/c'}", "bucket.yaml"),
    "demo.yml": ("{source: a, destination: other}", "demo.yml: rename"),
    "convert.yaml": ("{source: a, destination: convert}", "convert.yaml: rename"),
    "two words.yaml": ("{source: a, destination: two}", "two words.yaml: rename"),
}

pytestmark = pytest.mark.xdist_group("specs")


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    airflow = Airflow(tmp_path_factory.mktemp("airflow"))
    # That example's operator imports Kubernetes by itself.
    shutil.copytree(
        ROOT / "dags", airflow.dags, ignore=shutil.ignore_patterns("train_pod.*"), dirs_exist_ok=True
    )
    airflow.add_spec("demo", source="a", destination="demo")
    airflow.add_spec("pods", source="a", destination="pods", runner={"kind": "kubernetes", "image": "i"})
    airflow.add_spec(
        "jobs", source="a", destination="jobs", runner={"kind": "cloud_run", "project": "p", "region": "r"}
    )
    for name, (text, _) in BROKEN.items():
        (airflow.specs / name).write_text(text)
    for ignored in (".hidden.yaml", "labels.csv"):
        (airflow.specs / ignored).touch()
    result = subprocess.run([sys.executable, "-c", PARSE], env=airflow.env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_each_broken_spec_has_a_dag_that_gives_its_reason(parsed):
    assert parsed["errors"] == {}
    reasons = [dag["description"] for dag in parsed["dags"].values() if "broken spec" in dag["tags"]]
    assert len(reasons) == len(BROKEN)
    for name, (_, expected) in BROKEN.items():
        assert [reason for reason in reasons if f"/{name}" in reason and expected in reason], name


@pytest.mark.parametrize("name", ["demo", "pods", "jobs"])
def test_the_steps_and_the_rounds_are_tasks(parsed, name):
    tasks = parsed["dags"][f"shardmill_{name}"]["tasks"]
    survey = "" if name == "demo" else "plan_survey survey "
    assert " ".join(tasks) == (
        f"sense {survey}plan convert reconcile rescan settle reconvert validate publish "
        "report_refusals report_problems"
    )
    assert {tasks[round_name] for round_name in ("convert", "rescan", "reconvert")} == {"RoundOperator"}


def test_every_dag_has_a_runbook_and_every_param_a_description(parsed):
    assert {"shardmill_convert", "shardmill_maintenance", "train_demo"} < set(parsed["dags"])
    for name, dag in parsed["dags"].items():
        assert dag["doc"], name
        assert all(dag["params"].values()), name


def test_parsing_imports_nothing_heavy(parsed):
    assert {"tensorflow", "keras", "numba", "google.cloud.storage", "kubernetes"}.isdisjoint(
        parsed["modules"]
    )
