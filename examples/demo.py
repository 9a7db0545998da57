"""`make demo` and `make up`: this project's DAGs in real Airflow, with all state under .local/."""

import argparse
import contextlib
import fcntl
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from demo_data import write_trips
from local_airflow import AirflowError, LocalAirflow, free_port

from shardmill.build.plan import draft
from shardmill.build.sense import Request
from shardmill.catalog.folder import Folder
from shardmill.catalog.versions import latest
from shardmill.errors import ShardmillError
from shardmill.schema.specs import load_spec
from shardmill.spec.spec import Spec

ROOT = Path(__file__).resolve().parents[1]
LOCAL = ROOT / ".local"
DEMO = LOCAL / "demo"
UPLOADS, DATASET = DEMO / "uploads", DEMO / "dataset"
SPEC = ROOT / "include/datasets/demo.yaml"
CONVERT, TRAIN = "shardmill_demo", "train_demo"
ENDED = ("success", "failed", "skipped")


class DemoError(Exception):
    pass


def demo(csv: Path | None) -> None:
    upload = start_afresh(csv)
    print(f"Dropped {upload.relative_to(ROOT)} ({upload.stat().st_size:,} bytes) into the watched folder.")
    with running(DEMO / "airflow", AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL="600") as airflow:
        switch_on(airflow)
        follow(airflow, CONVERT)
        if not ((manifest := latest(Folder(DATASET))) and manifest.rows):
            raise DemoError(f"{csv} has no rows, so there is nothing to train on.")
        airflow.api("PATCH", f"dags/{CONVERT}", {"is_paused": True})
        run = follow(airflow, TRAIN)
        print(f"\n{airflow.task_log(TRAIN, run, 'train', logger='task.stdout')}\n")
    subprocess.run([sys.executable, "-m", "shardmill", "show", DATASET], check=True)
    print(f"\nIts rows:  .venv/bin/shardmill cat {DATASET.relative_to(ROOT)} | head")
    print("Its page:  make up")


def up(port: int | None) -> None:
    if port and free_port(port) != port:
        raise DemoError(f"Another program listens on port {port}. Choose another with `make up PORT=8081`.")
    switched_on = LOCAL / "airflow/demo-switched-on"
    UPLOADS.mkdir(parents=True, exist_ok=True)
    with running(LOCAL / "airflow", port=port or free_port(8080)) as airflow:
        if SPEC.exists() and not switched_on.exists():  # afterwards, what is paused is the user's choice
            switch_on(airflow)
            switched_on.touch()
        print(
            f"\nAirflow is at {airflow.url}\nLog in as admin, with the password {airflow.passwords['admin']}"
        )
        print(f"Drop CSV files into {UPLOADS.relative_to(ROOT)}, or add a spec to include/datasets.")
        print("A new spec's DAG appears within a minute, paused. Switch it on in the list of DAGs.")
        print("Press Ctrl-C to stop.")
        with contextlib.suppress(KeyboardInterrupt):
            airflow.wait(lambda: False, "Ctrl-C", seconds=float("inf"))


def start_afresh(csv: Path | None) -> Path:
    """Empty the demo's folder, and put one upload in it."""
    if (spec := load_spec(SPEC)).destination != str(DATASET.resolve()):
        raise DemoError(
            f"The demo needs include/datasets/demo.yaml to write to {DATASET}, not {spec.destination}."
        )
    if csv:
        try_out(csv, spec)
    shutil.rmtree(DEMO, ignore_errors=True)
    UPLOADS.mkdir(parents=True)
    if csv:
        return shutil.copyfile(csv, UPLOADS / (csv.name.lstrip("._") or "upload.csv"))
    write_trips(UPLOADS / "trips.csv")
    return UPLOADS / "trips.csv"


def try_out(csv: Path, spec: Spec) -> None:
    """Planning reads only samples, and finds most faults sooner than Airflow starts."""
    if not csv.is_file():
        raise DemoError(f"There is no file at {csv}.")
    if csv.resolve().is_relative_to(DEMO.resolve()):
        raise DemoError(f"The demo empties {DEMO} first. Copy {csv.name} out of it, and name the copy.")
    if refused := draft(spec, Request(named=(str(csv),)), None).plan.refused:
        raise DemoError(f"{refused[0].reason}\nThe demo's settings are in {SPEC.relative_to(ROOT)}.")


@contextlib.contextmanager
def running(home: Path, port: int | None = None, **settings: str) -> Iterator[LocalAirflow]:
    print("Starting Airflow, which takes about half a minute.")
    folders = {"dags": ROOT / "dags", "plugins": ROOT / "plugins", "specs": SPEC.parent}
    with LocalAirflow(home, **folders, env=settings, port=port) as airflow:
        try:
            yield airflow
        finally:
            print("Stopping Airflow.")


def switch_on(airflow: LocalAirflow) -> None:
    """The demo's two DAGs. Training goes first, since a paused DAG misses Asset events."""
    for dag_id in (TRAIN, CONVERT):
        airflow.wait(lambda dag_id=dag_id: parsed(airflow, dag_id), f"the DAG {dag_id}")
        airflow.switch_on(dag_id)


def parsed(airflow: LocalAirflow, dag_id: str) -> bool:
    for error in airflow.api("GET", "importErrors")["import_errors"]:
        if error["filename"] in ("shardmill_datasets.py", "train_demo.py"):
            raise DemoError(f"dags/{error['filename']} cannot be loaded:\n{error['stack_trace']}")
    return airflow.has_dag(dag_id)


def follow(airflow: LocalAirflow, dag_id: str) -> str:
    """Print each task of the DAG's first run as it ends. Returns the run's id."""
    run = airflow.wait(lambda: airflow.runs(dag_id), f"a run of {dag_id}")[0]["dag_run_id"]
    print(f"\n{dag_id}")
    shown: set[str] = set()

    def show_ended() -> bool:
        tasks = airflow.tasks(dag_id, run)
        for name, task in sorted(tasks.items(), key=lambda item: item[1]["end_date"] or ""):
            if task["state"] in (*ENDED, "up_for_retry") and name not in shown:
                shown.add(name)
                print(f"  {name:<16} {task['state'].replace('up_for_retry', 'failed')}")
                if task["state"] in ("failed", "up_for_retry"):
                    raise DemoError(reason(airflow.task_log(dag_id, run, name)))
        return bool(tasks) and shown == set(tasks)

    airflow.wait(show_ended, f"{dag_id} to end", seconds=float("inf"))
    return run


def reason(log: str) -> str:
    """shardmill's own words if it gave any, and otherwise the end of the log."""
    explained = re.search(r"^AirflowFailException: (.*?)(?=^::|\Z)", log, re.DOTALL | re.MULTILINE)
    return explained[1].strip() if explained else log[-2000:]


@contextlib.contextmanager
def alone() -> Iterator[None]:
    LOCAL.mkdir(exist_ok=True)
    with (LOCAL / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DemoError("`make up` or `make demo` is already running here. Stop it first.") from None
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--csv", type=lambda path: Path(path).expanduser(), help="your own file to convert")
    choice.add_argument("--up", action="store_true", help="leave Airflow running")
    parser.add_argument("--port", type=int, help="with --up; by default 8080, or any other that is free")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # each must stop Airflow too
        signal.signal(ending, signal.default_int_handler)
    try:
        with alone():
            up(arguments.port) if arguments.up else demo(arguments.csv)
    except (DemoError, AirflowError, ShardmillError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
