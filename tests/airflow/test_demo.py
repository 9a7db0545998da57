"""examples/demo.py, as `make demo` and `make up` run it, in a copy of the project."""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.support.machine import ROOT


@pytest.fixture
def project(tmp_path):
    for folder in ("dags", "plugins", "examples", "include/datasets"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    yield tmp_path
    assert processes_in(tmp_path) == []


def processes_in(folder):
    return [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(str(folder))]


def demo(project, *arguments):
    command = [sys.executable, "examples/demo.py", *arguments]
    return subprocess.run(command, cwd=project, capture_output=True, text=True)


def test_it_starts_afresh_and_publishes_and_trains(project):
    (stale := project / ".local/demo/uploads/old.csv").parent.mkdir(parents=True)
    stale.write_text("other\n1\n")

    result = demo(project)

    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads((project / ".local/demo/dataset/latest.json").read_text())["rows"] == 20_000
    assert re.search(r"publish +success.*train +success.*loss", result.stdout, re.DOTALL)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("none.csv", "no file at none.csv"),
        (".local/demo/a.csv", "empties"),
        ("my data.tsv", "my data.tsv, byte 8"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_started_or_deleted(project, path, message):
    (kept := project / ".local/demo/a.csv").parent.mkdir(parents=True)
    kept.write_text("a\n1\n")
    (project / "my data.tsv").write_text("a\tb\n1\t2\n3\t4\t5\n6\t7\n")
    result = demo(project, "--csv", path)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert kept.exists()


def test_up_prints_a_login_that_works_and_stops_on_a_signal(project):
    command = [sys.executable, "examples/demo.py", "--up"]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            "Another program listens" in demo(project, "--up", "--port", str(taken.getsockname()[1])).stderr
        )
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as up:
        try:
            [url] = next(filter(None, (re.findall(r"http://\S+", line) for line in up.stdout)))
            login = {"username": "admin", "password": next(up.stdout).split()[-1]}
            assert httpx.post(f"{url}/auth/token", json=login, timeout=120).is_success
            assert "already running" in demo(project).stderr
        finally:
            up.send_signal(signal.SIGTERM)
            up.communicate()
