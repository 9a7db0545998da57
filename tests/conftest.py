import atexit
import os
import shutil
import tempfile
from importlib import import_module
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from tests.support.bucket import bucket  # noqa: F401
from tests.support.folding import tiny_pages  # noqa: F401
from tests.support.machine import missing
from tests.support.s3 import s3_server, s3_servers  # noqa: F401

# The clouds' clients must never look for a metadata server, in this process or in one that it starts.
os.environ.update(NO_GCE_CHECK="true", GCE_METADATA_HOST="127.0.0.1:9", GCE_METADATA_IP="127.0.0.1:9")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["AIRFLOW_HOME"] = tempfile.mkdtemp(prefix="shardmill-airflow-")  # or importing Airflow writes to ~
atexit.register(shutil.rmtree, os.environ["AIRFLOW_HOME"], ignore_errors=True)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def torch():
    for name in ("torch", "torchdata"):
        if find_spec(name) is None:
            missing(name)
    return import_module("torch")


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    """Where a dataset goes: in a folder, and in the strict loopback bucket. `on_s3_too` adds servers."""
    if request.param == "folder":
        return str(tmp_path / "dataset")
    if request.param != "bucket":
        return f"{request.getfixturevalue('s3_server')(request.param).new_bucket()}/d"
    request.getfixturevalue("bucket")
    return "gs://datasets/d"
