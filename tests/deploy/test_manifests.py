"""What the services would refuse, or a worker could not do, in the manifests that are shipped or made."""

import os
from types import SimpleNamespace

import pytest
import yaml

from shardmill.airflow.runners.kubernetes_manifest import job_manifest
from shardmill.spec.runners import KubernetesRunner
from tests.support.machine import ROOT

pytestmark = pytest.mark.cloud


def pod(round_uri, **settings):
    runner = KubernetesRunner(kind="kubernetes", image="i", **settings)
    return job_manifest(runner, str(round_uri), SimpleNamespace(name="fit", workers=1))["spec"]["template"][
        "spec"
    ]


def test_the_cloud_run_job_suits_an_execution_of_one_task_and_runs_the_image_that_the_docs_push():
    execution = yaml.safe_load((ROOT / "deploy/cloud-run-job.yaml").read_text())["spec"]["template"]["spec"]
    assert execution.get("parallelism", 0) <= 1
    (container,) = execution["template"]["spec"]["containers"]
    assert f"docker push {container['image']}\n" in (ROOT / "docs/reference/cloud-run.md").read_text()


@pytest.mark.parametrize("own", [[], [{"name": "fast", "mountPath": "/tmp/"}]])
def test_a_pod_has_a_read_only_root_and_one_temporary_folder(own):
    spec = pod("gs://sets/a/round.json", volume_mounts=own, volumes=[{"name": "fast", "emptyDir": {}}])
    (worker,) = spec["containers"]
    (mount,) = worker["volumeMounts"]
    assert worker["securityContext"]["readOnlyRootFilesystem"]
    assert (mount["mountPath"].rstrip("/"), mount["name"] == "fast") == ("/tmp", bool(own))
    assert {"name": mount["name"], "emptyDir": {}} in spec["volumes"]
    assert spec["securityContext"]["runAsGroup"] == 65532


def test_pods_write_to_a_shared_folder_as_airflow_does(tmp_path):
    (written := tmp_path / "round.json").touch()
    if os.getuid() == 0:
        assert pod(written)["securityContext"]["runAsUser"] == 65532
        os.chown(written, 50000, 100)
    identity = pod(written)["securityContext"]
    expected = (os.getuid(), os.getgid()) if os.getuid() else (50000, 100)
    assert (identity["runAsUser"], identity["runAsGroup"]) == expected
