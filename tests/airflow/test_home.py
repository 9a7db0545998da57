"""An empty Airflow home after `shardmill init`, whose DAGs run one at a time with `airflow dags test`."""

import os

import pytest

from shardmill.catalog import versions
from tests.support.airflow import Airflow
from tests.support.datasets import Converted, convert, shardmill


@pytest.fixture
def home(tmp_path):
    shardmill("init", "home", cwd=tmp_path)
    airflow = Airflow(tmp_path / "home")
    for setting in ("SHARDMILL__SPECS_FOLDER", "CORE__DAGS_FOLDER", "CORE__PLUGINS_FOLDER"):
        del airflow.env[f"AIRFLOW__{setting}"]
    return airflow


def test_what_init_writes_converts_an_upload(home):
    upload = home.home / "uploads/example/a.csv"
    upload.write_text("id\n" + "".join(f"{n}\n" for n in range(100)))
    os.utime(upload, (0, 0))  # long quiet

    result = home.dags_test("shardmill_example")

    assert result.returncode == 0, result.stdout[-5000:]
    assert sorted(Converted.at(home.home / "datasets/example").column("id")) == list(range(100))


def test_init_overwrites_nothing(tmp_path):
    shardmill("init", tmp_path)
    (spec := tmp_path / "include/datasets/example.yaml").write_text("mine")
    assert f"Kept  {spec}" in shardmill("init", tmp_path).stdout
    assert spec.read_text() == "mine"


def test_init_explains_a_folder_that_is_a_file(tmp_path):
    (tmp_path / "file").touch()
    assert str(tmp_path / "file") in shardmill("init", tmp_path / "file", status=1).stderr


def test_maintenance_compacts_and_collects_but_leaves_a_damaged_dataset_alone(home, tmp_path):
    for name in ("whole", "damaged"):
        home.add_spec(name, source="unused", destination=tmp_path / name)
        for n in range(3):
            made = convert(tmp_path, f"id\n{n}\n", destination=tmp_path / name)
    (tmp_path / "damaged" / made.manifest.shards[0].path).write_bytes(b"cut")
    before = made.folder.list("")

    result = home.dags_test("shardmill_maintenance", keep=1, grace=0, deep=True)

    assert result.returncode == 1
    assert f"{made.manifest.shards[0].path} has 3 bytes" in result.stdout
    assert made.folder.list("") == before
    whole = Converted.at(tmp_path / "whole")
    assert sorted(whole.column("id")) == [0, 1, 2]
    assert list(whole.folder.list("shards/")) == [whole.manifest.shards[0].path]
    assert versions.find(whole.folder, 3) is None
    assert whole.manifest.airflow_run.dag_id == "shardmill_maintenance"


def test_the_check_repairs_and_says_what_maintenance_would_do(home, tmp_path):
    (home.specs / "example.yaml").unlink()
    home.add_spec("small", source="unused", destination=tmp_path / "dataset")
    for n in range(3):
        made = convert(tmp_path, f"id\n{n}\n")
    (tmp_path / "dataset" / made.manifest.shards[0].path).unlink()

    result = home.dags_test("shardmill_maintenance.check", keep=1, grace=0, repair=True)

    assert result.returncode == 0, result.stdout[-5000:]
    for said in ("Repaired:", "Would merge 3 small shards into 1", "Would expire versions 1, 2, 3,"):
        assert said in result.stdout
    assert (len(Converted.at(made.uri).manifest.shards), versions.find(made.folder, 1).rows) == (3, 1)
