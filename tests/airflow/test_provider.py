"""What installing shardmill registers with Airflow."""

import json
import subprocess
import sys

from tests.support.airflow import Airflow

ASK = """
import json
from airflow import plugins_manager
from airflow.configuration import conf
from airflow.providers_manager import ProvidersManager
from airflow.sdk import plugins_manager as in_tasks
print(json.dumps({
    "views": [view["name"] for view in plugins_manager._get_ui_plugins()[0]],
    "plugins": [plugin.name for plugin in in_tasks._get_plugins()[0]],
    "errors": plugins_manager.get_import_errors() | in_tasks._get_plugins()[1],
    "links": [name for name in ProvidersManager().providers["shardmill"].data["extra-links"]],
    "specs": conf.get("shardmill", "specs_folder"),
}))
"""


def test_the_page_its_link_and_its_setting_are_there_once(tmp_path):
    airflow = Airflow(tmp_path)
    del airflow.env["AIRFLOW__SHARDMILL__SPECS_FOLDER"]
    output = subprocess.check_output([sys.executable, "-c", ASK], env=airflow.env)
    assert json.loads(output.splitlines()[-1]) == {
        "views": ["Datasets"],
        "plugins": ["shardmill"],
        "errors": {},
        "links": ["shardmill.airflow.links.DatasetPageLink"],
        "specs": "include/datasets",
    }
