"""docker-compose.yaml, without a container engine: its commands and settings run as plain processes."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from examples.local_airflow import COMPONENTS, free_port
from tests.support.airflow import Airflow
from tests.support.machine import ROOT, program, wait_for

pytestmark = pytest.mark.cloud


@pytest.fixture(scope="module")
def services():
    command = [program("docker-compose"), "config", "--format", "json"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert printed.stderr == ""
    return json.loads(printed.stdout.replace("$$", "$"))["services"]


def test_every_path_that_it_names_exists(services):
    mounts = [mount for service in services.values() for mount in service["volumes"]]
    paths = {Path(mount["source"]) for mount in mounts if mount["type"] == "bind"}
    for build in filter(None, (service.get("build") for service in services.values())):
        dockerfile = Path(build["context"], build["dockerfile"])
        copies = re.findall(r"^COPY (.*) \S+$", dockerfile.read_text(), re.MULTILINE)
        copied = {name for copy in copies for name in copy.split()}
        allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
        assert {name.partition("/")[0] for name in copied} <= set(allowed)
        paths |= {Path(build["context"], name) for name in copied}
    assert {ROOT / "dags", ROOT / "plugins", ROOT / "include/shardmill"} <= paths
    assert [path for path in paths if not path.exists()] == []


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_no_secret_is_fixed(services):
    settings = {name for service in services.values() for name in service.get("environment", ())}
    secret = {name for name in settings if re.search("PASSWORD|SECRET|KEY|SQL_ALCHEMY_CONN", name)}
    assert secret == {"POSTGRES_PASSWORD_FILE", "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_CMD"}


def test_the_services_publish_an_upload_on_postgres(services, tmp_path):
    ports = {"postgres": free_port(), "bucket": free_port(), "api-server": free_port()}
    here = moved(services, tmp_path, ports)
    for mount in here["scheduler"]["volumes"]:
        if mount["type"] == "bind":
            shutil.copytree(mount["source"], mount["target"])
        else:
            Path(mount["target"]).mkdir()
    password = tmp_path / "secrets/postgres"
    airflow = Airflow(
        here["scheduler"]["environment"]["AIRFLOW_HOME"],
        specs=tmp_path / "include/datasets",
        plugins=tmp_path / "plugins",
        env={**here["scheduler"]["environment"], "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "true"},
        port=ports["api-server"],
    )
    del airflow.env["AIRFLOW__SHARDMILL__SPECS_FOLDER"]  # the compose file relies on the default
    del airflow.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"]  # which would override the compose file's command
    airflow.add_spec("trips", source="gs://shardmill/uploads/*.csv", destination="gs://shardmill/trips")
    airflow.preload()

    subprocess.run(here["password"]["command"], env=airflow.env, check=True)
    first = password.read_text()
    subprocess.run(here["password"]["command"], env=airflow.env, check=True)
    assert password.read_text() == first and len(first) > 32  # noqa: PT018

    with ExitStack() as stack:
        start_postgres(stack, here["postgres"], ports["postgres"])
        bucket = start_bucket(stack, here["bucket"], airflow.env)
        upload = {"uploadType": "media", "name": "uploads/a.csv"}
        bucket.post("/upload/storage/v1/b/shardmill/o", params=upload, content="id,fare\n1,2.5\n2,4\n")
        subprocess.run(here["migrate"]["command"], env=airflow.env, check=True, capture_output=True)
        stack.callback(airflow.stop)
        for name, flags in COMPONENTS.items():
            assert here[name]["command"] == ["airflow", name, *flags]
            assert here[name]["environment"] == here["scheduler"]["environment"]
        airflow.start(*COMPONENTS)
        airflow.wait_for_dag("shardmill_trips")
        airflow.api("PATCH", "dags/shardmill_trips", {"is_paused": False})
        run = airflow.trigger("shardmill_trips")

        assert run.wait() == "success", run.logs()
        latest = bucket.get("/download/storage/v1/b/shardmill/o/trips%2Flatest.json", params={"alt": "media"})
        assert latest.json()["rows"] == 2
        assert not (airflow.home / "airflow.db").exists()


def moved(services, root, ports):
    """The services with their folder under `root`, and their hosts and ports on loopback."""
    text = json.dumps(services).replace("/opt/shardmill", str(root))
    for host, port in {"postgres": 5432, "bucket": 9023, "api-server": 8080}.items():
        text = re.sub(rf"({host}|127\.0\.0\.1):{port}", f"127.0.0.1:{ports[host]}", text)
    here = '"--host", "bucket", "--port", "9023"'
    assert here in text
    return json.loads(text.replace(here, f'"--host", "127.0.0.1", "--port", "{ports["bucket"]}"'))


def start_postgres(stack, service, port):
    """What the postgres image does with its environment. Postgres will not run as root."""
    settings, folder = service["environment"], Path(stack.enter_context(tempfile.TemporaryDirectory()))
    password = shutil.copy(settings["POSTGRES_PASSWORD_FILE"], folder)
    as_user = {"cwd": folder, "user": "nobody" if os.geteuid() == 0 else None}
    if as_user["user"]:
        shutil.chown(folder, "nobody")
    user = f"--username={settings['POSTGRES_USER']}"
    initdb = [
        program("initdb"),
        "data",
        user,
        f"--pwfile={password}",
        "--auth=scram-sha-256",
        "-E",
        "UTF8",
        "-N",
    ]
    subprocess.run(initdb, check=True, capture_output=True, **as_user)
    options = ["-D", "data", "-p", str(port), "-h", "127.0.0.1", "-k", "", "-F"]
    stack.enter_context(server := subprocess.Popen([program("postgres"), *options], **as_user))
    stack.callback(server.terminate)
    env = {"PGPORT": str(port), "PGHOST": "127.0.0.1", "PGPASSWORD": Path(password).read_text().strip()}
    _, probe, *arguments = service["healthcheck"]["test"]
    wait_for(lambda: subprocess.run([program(probe), *arguments], env=env).returncode == 0, "Postgres")
    subprocess.run([program("createdb"), user, settings["POSTGRES_DB"]], env=env, check=True)


def start_bucket(stack, service, env):
    stack.enter_context(server := subprocess.Popen(service["command"], env=env))
    stack.callback(server.kill)
    transport = httpx.HTTPTransport(retries=9)  # of the connection, for about two minutes
    client = stack.enter_context(httpx.Client(base_url=env["STORAGE_EMULATOR_HOST"], transport=transport))
    wait_for(lambda: client.get("/storage/v1/b/shardmill").is_success, "the bucket")
    return client
