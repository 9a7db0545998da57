"""The dataset DAG under real Airflow, with real workers that read from and write to the loopback bucket."""

import io
import json
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass

import pandas as pd
import pytest
from playwright.sync_api import expect

from shardmill.build import driver
from shardmill.build.sense import Request
from shardmill.schema.specs import parse_spec
from tests.support.airflow import Airflow
from tests.support.browser import chromium, fresh_page, visit
from tests.support.bucket import serve
from tests.support.containers import HOLD
from tests.support.datasets import Converted
from tests.support.machine import ROOT, wait_for
from tests.support.vocabularies import assert_ids_mean_their_values, users, values_of

pytestmark = [pytest.mark.cloud, pytest.mark.xdist_group("runners")]

SECRET = "hush-4f9a"
USERS = "gs://uploads/users.csv"
AGES = "user,age\nc,30\na,41\nz,52\n"
ROWS = 3000
CSV = "id,fare,note\n" + "".join(f'{n},{n % 90}.5,"line {n}\n{n},0.5,next"\n' for n in range(ROWS))
SPEC = {
    "source": "gs://uploads/trips.csv",
    "splits": {"train": 0.8, "eval": 0.2},
    "range_size": 4096,
    "output": {"shard_size": "48KiB"},
}


@dataclass
class Cloud:
    airflow: Airflow
    bucket: object
    services: dict
    local_rows: dict
    s3_root: str


def rows_of(name, root="gs://datasets"):
    dataset = Converted.at(f"{root}/{name}")
    return {split: sorted(dataset.rows(split), key=lambda row: row["id"]) for split in SPEC["splits"]}


def add_s3_spec(airflow, server, runner):
    """Only Airflow's connection names the server. The pods' keys are in a file, as a mounted Secret's are."""
    root, keys = server.new_bucket(), airflow.home / "keys"
    server.put(f"{root}/trips.csv", CSV.encode())
    keys.write_text(f"[default]\naws_access_key_id={server.key}\naws_secret_access_key={server.secret}\n")
    runner = {**runner, "workers": 2, "env": {"AWS_SHARED_CREDENTIALS_FILE": keys}}
    airflow.add_spec("s3", **SPEC | {"source": f"{root}/*.csv"}, destination=f"{root}/d", runner=runner)
    return root


@pytest.fixture(scope="module")
def cloud(tmp_path_factory, control_plane, admin_api, runners, s3_servers):
    with serve() as bucket:
        bucket.put(SPEC["source"], CSV.encode())
        numbered = "".join(f"{n or 'n'},{line}\n" for n, line in enumerate(users("abcbcc").splitlines()))
        bucket.put(USERS, (numbered + numbered.splitlines(keepends=True)[1] * 5).encode())
        bucket.put("gs://uploads/ages.csv", AGES.encode())
        driver.run(parse_spec({**SPEC, "destination": "gs://datasets/local"}), Request())
        local_rows = rows_of("local")
        assert sum(map(len, local_rows.values())) == ROWS
        env = {
            "AIRFLOW_CONN_KUBERNETES_DEFAULT": control_plane.connection(),
            "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": admin_api.connection(),
            "AIRFLOW_CONN_AWS_DEFAULT": s3_servers("minio").connection(),
        }
        airflow = Airflow(tmp_path_factory.mktemp("airflow"), env=env)
        for name in ("datasets", "convert", "doctor"):
            shutil.copy(ROOT / f"dags/shardmill_{name}.py", airflow.dags)
        for kind, runner in runners.items():
            runner = {**runner, "workers": 2, "env": {**bucket.env(), "API_TOKEN": SECRET}}
            runner |= {"retries": 0} if kind == "kubernetes" else {}
            for name in (kind, "marked", "formed") if kind == "kubernetes" else (kind,):
                airflow.add_spec(name, **SPEC, destination=f"gs://datasets/{name}", runner=runner)
            counted = {"destination": f"gs://datasets/ids_{kind}", "columns": {"user": {"vocabulary": {}}}}
            counted["lookups"] = {"own": {"source": "gs://uploads/ages.csv", "key": ["user"]}}
            airflow.add_spec(f"ids_{kind}", source=USERS, unique=["n"], **counted, runner=runner)
        s3_root = add_s3_spec(airflow, s3_servers("minio"), runners["kubernetes"])
        airflow.preload(
            "shardmill.airflow.runners.kubernetes_jobs", "shardmill.airflow.runners.cloud_run_jobs"
        )
        with airflow:
            services = {"kubernetes": control_plane, "cloud_run": admin_api}
            yield Cloud(airflow, bucket, services, local_rows, s3_root)


@pytest.fixture(autouse=True)
def _idle_services(cloud):
    yield
    for service in cloud.services.values():
        service.reset()


def assert_done_like_a_local_run(cloud, name, run):
    assert run.wait() == "success", run.logs()
    assert rows_of(name) == cloud.local_rows
    assert list(cloud.services[name].containers.disk.iterdir()) == []
    kept = [cloud.bucket.get(uri) for uri in cloud.bucket.uris()]
    kept += [log.read_bytes() for log in (cloud.airflow.home / "logs").rglob("*.log")]
    for secret in (SECRET, cloud.services["kubernetes"].tokens["airflow"]):
        assert not any(secret.encode() in content for content in kept)


def wait_until_watched(run, job=""):
    run.wait_for_task("convert", "deferred")
    seen = f"{job}: 0 of 2 workers are done, and 2 are running"
    wait_for(lambda: seen in run.log("convert"), "the trigger to see the workers", 400)


def wait_until_released(run):
    """Airflow spends a try if a trigger fires before the scheduler hears that the task's process ended."""
    heard = rf"task_id=convert, run_id={re.escape(run.id)},.* state=deferred,"
    log = run.airflow.log_of("scheduler")
    wait_for(lambda: re.search(heard, log.read_text()), "the scheduler to see the task deferred", 400)


def test_on_kubernetes_a_failed_job_is_explained_and_replaced_and_outlives_a_restart(cloud, tmp_path):
    cluster, first, second = cloud.services["kubernetes"], tmp_path / "first", tmp_path / "second"
    cloud.bucket.fail(403, "write", r"datasets/kubernetes/.*\.tfrecord")
    gated = [f'until [ -e {gate} ]; do sleep 0.2; done; exec "$@"' for gate in (first, second)]
    for index in (0, 1):
        cluster.containers.script(index, *gated)
    run = cloud.airflow.trigger("shardmill_kubernetes")
    wait_until_released(run)
    first.touch()
    wait_for(lambda: len(cluster.containers.started) == 4, "the second Job", 400)
    wait_until_watched(run, cluster.jobs()[0]["metadata"]["uid"])
    assert "exited with 1: Cannot write gs://datasets/kubernetes/" in run.log("convert")

    cloud.airflow.restart("triggerer", "scheduler")
    second.touch()
    run.wait_for_task("convert", "success")
    assert run.tasks()["convert"]["try_number"] == 2
    assert sum(one.args[-1].endswith("convert.json") for one in cluster.containers.started) == 4
    assert_done_like_a_local_run(cloud, "kubernetes", run)


def test_the_doctors_dag_uses_the_specs_connection_and_runner(cloud):
    before = cloud.bucket.uris()
    run = cloud.airflow.trigger("shardmill_doctor", dataset="cloud_run")
    assert run.wait() == "success", run.logs()
    assert {name for name, state in run.states().items() if state != "skipped"} == {"cloud_run"}
    assert "Worker: delete" in run.log("cloud_run")
    assert (len(cloud.services["cloud_run"].containers.started), cloud.bucket.uris()) == (1, before)


def test_s3_gives_the_same_rows_and_its_secret_stays_in_the_connection(cloud, s3_server):
    server, run = s3_server("minio"), cloud.airflow.trigger("shardmill_s3")
    assert run.wait() == "success", run.logs()
    assert rows_of("d", cloud.s3_root) == cloud.local_rows
    cluster = cloud.services["kubernetes"]
    assert len(cluster.containers.started) == 2
    kept = [server.get(f"{cloud.s3_root}/{key}") for key in server.keys(f"{cloud.s3_root}/d/")]
    kept += [json.dumps(cluster.jobs()).encode(), (cloud.airflow.home / "airflow.db").read_bytes()]
    kept += [log.read_bytes() for log in cloud.airflow.home.rglob("*.log")]
    assert not any(server.secret.encode() in content for content in kept)


def test_cloud_run_gives_the_same_rows(cloud):
    assert_done_like_a_local_run(cloud, "cloud_run", cloud.airflow.trigger("shardmill_cloud_run"))


@pytest.mark.parametrize("kind", ["kubernetes", "cloud_run"])
def test_workers_look_up_find_duplicates_and_fit_a_vocabulary(cloud, kind):
    run = cloud.airflow.trigger(f"shardmill_ids_{kind}")
    assert run.wait() == "success", run.logs()
    rounds = [one.args[-1].rpartition("/")[2] for one in cloud.services[kind].containers.started]
    assert rounds == [
        f"{name}.json" for name in ("convert", "deduplicate", "recount", "fit", "assign_ids", "encode")
    ]
    assert values_of(f"gs://datasets/ids_{kind}") == ["c", "b", "a"]
    assert_ids_mean_their_values(f"gs://datasets/ids_{kind}")
    tables = (pd.read_csv(io.BytesIO(cloud.bucket.get(uri))) for uri in (USERS, "gs://uploads/ages.csv"))
    expected = pd.merge(*tables, how="left").drop_duplicates().set_index("n")["age"].dropna().to_dict()
    rows = Converted.at(f"gs://datasets/ids_{kind}").rows()
    assert {row["n"]: row["own_age"] for row in rows if row["own_age"]} == expected


def hand_over(airflow):
    """Give the triggers to another triggerer, as Airflow does. It never beats again, so they come back."""
    with closing(sqlite3.connect(airflow.home / "airflow.db", timeout=60)) as database, database:
        other = database.execute(
            "INSERT INTO job (job_type, state, latest_heartbeat) "
            "VALUES ('TriggererJob', 'running', datetime())"
        )
        database.execute("UPDATE trigger SET triggerer_id = ?", [other.lastrowid])


def test_a_hand_over_leaves_the_workers_running_and_marking_the_task_failed_stops_them(cloud):
    """What Airflow tells the trigger. test_rounds.py has what the trigger then does on each service."""
    containers = cloud.services["kubernetes"].containers
    containers.otherwise = HOLD
    run = cloud.airflow.trigger("shardmill_marked")
    wait_until_watched(run)
    hand_over(cloud.airflow)
    wait_for(lambda: "is left running" in run.log("convert"), "the triggerer to give the trigger up")
    # A triggerer that takes a trigger back may start its log afresh.
    wait_for(
        lambda: "2 are running" in run.log("convert").rpartition("is left running")[2], "it to come back"
    )
    assert len(containers.running()) == 2
    run.mark("convert", "failed")
    wait_for(lambda: not containers.running(), "the workers to stop")
    assert len(containers.started) == 2
    assert cloud.services["kubernetes"].jobs() == []


def test_the_form_runs_on_a_specs_cluster_and_the_page_follows_its_workers(cloud, tmp_path):
    airflow, containers, gate = cloud.airflow, cloud.services["kubernetes"].containers, tmp_path / "gate"
    containers.script(1, f'until [ -e {gate} ]; do sleep 0.2; done; exec "$@"')
    with chromium() as browser, fresh_page(browser) as page:
        visit(page, airflow, "/shardmill/datasets/formed")
        places = {"source": SPEC["source"], "destination": "gs://datasets/formed"}
        run = airflow.trigger("shardmill_convert", spec="formed", **places)
        run.wait_for_task("convert", "deferred")
        expect(page.locator(".notice")).to_contain_text(
            re.compile(r"Step 1 of 2: Converting\s+· [1-9].* on 2 workers")
        )
        gate.touch()
        assert run.wait() == "success", run.logs()
        expect(page.locator("#builds")).to_contain_text("Published as version 1")
    assert len(containers.started) >= 2
    assert rows_of("formed") == cloud.local_rows
