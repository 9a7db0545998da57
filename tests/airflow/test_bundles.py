"""Specs that lie in a DAG's bundle, and an API server that has neither."""

import json
import shutil
import subprocess
import sys

from tests.support.airflow import Airflow
from tests.support.machine import ROOT

PARSE_AND_SERVE = """
import json, sys
from airflow.__main__ import main
from shardmill.web.specs import served_specs

sys.argv[1:] = ["dags", "reserialize"]
main()
for name in [name for name in sys.modules if name.startswith("unusual_prefix_")]:
    del sys.modules[name]  # an API server has run no DAG file
print(json.dumps({entry.name: entry.error or entry.spec.destination for entry in served_specs()}))
"""


def test_each_bundle_has_its_own_specs_and_the_page_needs_none_of_their_files(tmp_path):
    airflow = Airflow(tmp_path / "airflow")
    del airflow.env["AIRFLOW__SHARDMILL__SPECS_FOLDER"]
    roots = {"above": tmp_path / "above/dags", "inside": tmp_path / "inside"}
    for name in roots:
        (specs := tmp_path / name / "include/datasets").mkdir(parents=True)
        (specs / f"{name}.yaml").write_text(f"{{source: /uploads, destination: /sets/{name}}}")
        (tmp_path / name / "dags/nested").mkdir(parents=True)
        shutil.copy(ROOT / "dags/shardmill_datasets.py", tmp_path / name / "dags/nested")
    (specs / "broken.yaml").write_text("source: [")
    shutil.copy(ROOT / "dags/shardmill_convert.py", tmp_path / "inside/dags")
    local = "airflow.dag_processing.bundles.local.LocalDagBundle"
    bundles = [{"name": name, "classpath": local, "kwargs": {"path": str(at)}} for name, at in roots.items()]
    airflow.env["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = json.dumps(bundles)
    airflow.migrate()
    done = subprocess.run([sys.executable, "-c", PARSE_AND_SERVE], env=airflow.env, capture_output=True)
    assert done.returncode == 0, done.stderr
    served = json.loads(done.stdout.splitlines()[-1])
    assert "not valid YAML" in served.pop("broken")
    assert served == {"above": "/sets/above", "inside": "/sets/inside"}
