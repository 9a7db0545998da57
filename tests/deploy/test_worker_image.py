"""The worker image's steps, run without a container engine: in a folder, with a bare environment."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shardmill.build.plan import plan
from shardmill.build.sense import Request
from shardmill.schema.specs import parse_spec
from tests.support.bucket import serve
from tests.support.machine import ROOT, program

pytestmark = [pytest.mark.cloud, pytest.mark.xdist_group("worker image")]

DOCKERFILE = (ROOT / "deploy/worker.Dockerfile").read_text()


def instructions(*stages):
    bodies = dict(re.findall(r"^FROM \S+ AS (\w+)\n(.*?)(?=^FROM)", DOCKERFILE, re.DOTALL | re.MULTILINE))
    return [step for stage in stages for step in re.findall(r"^([A-Z]+) (.*)", bodies[stage], re.MULTILINE)]


def copy(sources, target):
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for source in sources:
        assert source.partition("/")[0] in allowed, f".dockerignore keeps {source} from the builder"
        if (ROOT / source).is_dir():
            shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            Path(target).mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / source, target)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The environment of a container. uv stands in for the `tools` stage, and installs from its cache."""
    root = tmp_path_factory.mktemp("image")
    (tools := root / "tools").mkdir()
    (tools / "uv").symlink_to(program("uv"))
    (tools / "python3").symlink_to(Path(sys.executable).resolve())
    env, folder = {"PATH": f"{tools}:{os.defpath}"}, root
    uv = {name: value for name, value in os.environ.items() if re.match("UV_|XDG_|HOME$", name)}
    for keyword, text in instructions("base", "build"):
        text = re.sub(r"(?<![\w.])/(opt|build)\b", rf"{root}/\1", text).replace("$PATH", env["PATH"])
        if keyword == "ENV":
            env |= dict(pair.split("=", 1) for pair in text.split())
        elif keyword == "WORKDIR":
            folder = text
        elif keyword == "COPY":
            copy(text.split()[:-1], text.split()[-1])
        else:
            assert keyword == "RUN"
            subprocess.run(text, shell=True, check=True, cwd=folder, env={**uv, "UV_OFFLINE": "1", **env})
    shutil.rmtree(root / "build")
    for file in root.glob("opt/**/shardmill/**/*.py"):
        os.utime(file, (0, 0))  # as some builders leave them
    subprocess.run(["chmod", "-R", "a-w", root / "opt"], check=True)
    yield {**env, "HOME": "/nonexistent"}
    subprocess.run(["chmod", "-R", "u+w", root / "opt"], check=True)
    shutil.rmtree(root / "opt")


def run(image, *command, **env):
    """Bound by file permissions even where the tests run as root."""
    bound = [program("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    return subprocess.run([*bound, *command], env={**image, **env}, cwd="/", capture_output=True, text=True)


def test_a_worker_converts_on_a_read_only_file_system_without_compiling(image):
    assert "Permission denied" in run(image, "touch", f"{image['NUMBA_CACHE_DIR']}/probe").stderr
    with serve() as bucket:
        bucket.put("gs://uploads/a.csv", b"n,x,when,word\n1,0.5,2024-01-02,a\n2,1.5,2024-01-03,b\n")
        build = plan(parse_spec({"source": "gs://uploads/a.csv", "destination": "gs://sets/a"}), Request())
        env = {**bucket.env(), "JOB_COMPLETION_INDEX": "0", "NUMBA_DEBUG_CACHE": "1"}
        worker = run(image, "shardmill", "worker", build.round_uri("convert"), **env)
        assert worker.returncode == 0, worker.stderr
        assert build.progress("convert").units == 1
    assert "data loaded" in worker.stdout
    assert "Compiling" not in worker.stdout + worker.stderr


def test_the_image_holds_neither_airflow_nor_tensorflow(image):
    for heavy in ("airflow", "tensorflow"):
        assert "ModuleNotFoundError" in run(image, "python", "-c", f"import {heavy}").stderr


def test_the_image_runs_as_the_user_that_pods_ask_for():
    from shardmill.airflow.runners.kubernetes_manifest import WORKER_USER

    assert re.findall(r"^USER (\d+)", DOCKERFILE, re.MULTILINE) == [str(WORKER_USER)]
