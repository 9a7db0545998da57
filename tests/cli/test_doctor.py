"""`shardmill doctor`, with local workers."""

import json
import os
from unittest import mock

import pytest
from gcp_storage_emulator.server import create_server

from examples.local_airflow import free_port
from shardmill.catalog.folder import Folder
from shardmill.cli import doctor as doctor_command
from shardmill.maintenance.doctor import examination, worker
from shardmill.maintenance.gc import collect
from tests.support.builds import numbers
from tests.support.commands import command
from tests.support.datasets import convert, upload

IN_BUCKETS = {"source": "gs://uploads/*.csv", "destination": "gs://datasets/d"}


@pytest.fixture
def doctor(tmp_path):
    def doctor(status=0, **spec):
        (tmp_path / "spec.yaml").write_text(json.dumps(spec, default=str))
        return command("doctor", tmp_path / "spec.yaml", status=status)

    return doctor


@pytest.fixture
def quick_worker(monkeypatch):
    """The worker runs in this process, which saves its imports."""
    monkeypatch.setattr(doctor_command, "_run_worker", lambda _spec, uri, _checkup: worker.check_up(uri))


def failures(told):
    return {line[9:].rpartition(": Cannot")[0] for line in told.splitlines() if line.startswith("FAILED")}


def test_a_sound_setup_passes_and_nothing_is_left(tmp_path, doctor):
    upload(tmp_path, numbers(0, 3))
    told = doctor(source="uploads/*.csv", destination="datasets/deep/d")
    assert [line[:2] for line in told.splitlines()[:-1]] == ["ok"] * 17
    assert sorted(path.name for path in tmp_path.iterdir()) == ["spec.yaml", "uploads"]


@pytest.mark.usefixtures("quick_worker")
@pytest.mark.parametrize(
    ("operation", "pattern", "after", "failed", "role"),
    [
        ("list", "uploads", 0, {"List"}, "grant roles/storage.objectViewer"),
        ("read", "uploads", 0, {"Read", "Worker: read"}, "grant roles/storage.objectViewer"),
        ("read", "uploads", 1, {"Worker: read"}, "the worker's own identity"),
        ("write", "datasets", 0, {"Write"}, "grant roles/storage.objectUser"),
        ("write", "doctor/1", 0, {"Worker: write"}, "grant roles/storage.objectUser"),
        (
            "delete",
            "datasets",
            0,
            {"Delete", "Worker: delete"},
            "Delete what is left in gs://datasets/d/builds/",
        ),
    ],
)
def test_each_denial_is_named_with_its_role(bucket, doctor, operation, pattern, after, failed, role):
    bucket.put("gs://uploads/a.csv", b"n\n1\n")
    bucket.fail(403, operation, pattern, times=None, after=after)
    told = doctor(65, **IN_BUCKETS)
    assert (failures(told), role in told) == (failed, True)
    assert operation == "delete" or bucket.uris("gs://datasets/") == []


@pytest.mark.usefixtures("quick_worker", "bucket")
@pytest.mark.parametrize(
    ("spec", "status", "advice"),
    [
        ({"source": "gs://no-such-bucket/a"}, 65, "Correct source"),
        ({"source": "gs://uploads/typo/*.csv"}, 65, "correct source"),
        ({"source": "typo/*.csv"}, 65, "correct source"),
        ({"lookups": {"shop": {"source": "typo.csv", "key": ["n"]}}}, 65, "typo.csv has no file"),
        ({"source": "*.csv"}, 0, "Upload one"),
        ({"destination": "gs://no-such-bucket/a"}, 65, "Correct destination"),
        ({"destination": "spec.yaml/d"}, 65, "Correct destination"),
        ({"destination": None}, 65, "Set destination"),
    ],
)
def test_a_wrong_location_names_its_setting(doctor, spec, status, advice):
    assert advice in doctor(status, **{"source": "spec.yaml", "destination": "d"} | spec)


@pytest.mark.usefixtures("quick_worker")
def test_a_store_that_ignores_preconditions_fails(doctor):
    port = free_port()
    with (
        create_server("127.0.0.1", port, in_memory=True, default_bucket="datasets"),
        mock.patch.dict(os.environ, STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{port}"),
    ):
        assert "FAILED   Create only" in doctor(65, source="spec.yaml", destination="gs://datasets/d")


def test_a_worker_of_another_release_fails(doctor, monkeypatch):
    monkeypatch.setattr(examination, "__version__", "9.9")
    assert "and this is 9.9. Build the worker image" in doctor(65, source="spec.yaml", destination="d")


@pytest.mark.usefixtures("quick_worker")
def test_gc_deletes_what_a_killed_doctor_left(tmp_path, doctor):
    folder = convert(tmp_path, numbers(0, 2)).folder
    with mock.patch.object(examination, "_clean_up", return_value=[]):
        doctor(source="uploads", destination="dataset")
    assert len([path for path in Folder(folder.uri).list("builds/") if "doctor" in path]) >= 2
    collect(folder, keep=1, grace=0)
    assert folder.list("builds/") == {}
