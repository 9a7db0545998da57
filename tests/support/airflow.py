"""Real Airflow in a temporary home.

    with Airflow(tmp_path, dags=ROOT / "dags", env={...}, users={"ann": "viewer"}) as airflow:
        airflow.add_spec("trips", source=..., destination=...)
        run = airflow.trigger("shardmill_trips")
        assert run.wait() == "success", run.logs()

Without `with`, nothing is started, and `dags_test` runs one DAG in one process.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

from cryptography.fernet import Fernet

from examples.local_airflow import LocalAirflow
from shardmill.build.stages import STAGES

QUICK = {
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
    "AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY": "1",
    "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",
    # A task's supervisor can take this long to notice that the task's process has ended.
    "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
    # Parsing is most of what an idle Airflow costs, so files are parsed once.
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
    # A killed triggerer's work passes to a new one after this long.
    "AIRFLOW__TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "15",
}
PRELOAD = """
import sys
if "scheduler" in sys.argv:
    import airflow.providers.google.cloud.hooks.gcs, {}
"""


class Airflow(LocalAirflow):
    _empty_database: ClassVar[Path | None] = None

    def __init__(self, home, *, env=None, **folders_and_users):
        super().__init__(Path(home), env={**QUICK, **(env or {})}, **folders_and_users)
        self._migrated = False

    def migrate(self):
        """Every SQLite home after a process's first starts from a copy of that one's empty database."""
        if self._migrated:
            return
        database, empty = self.home / "airflow.db", Airflow._empty_database
        if not self.env.get("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", "").startswith("sqlite"):
            super().migrate()
        elif empty and empty.exists():
            shutil.copy(empty, database)
            # Migrating is also what writes the airflow.cfg from which the components share their secrets.
            for name in ("API_AUTH__JWT_SECRET", "API__SECRET_KEY", "CORE__FERNET_KEY"):
                self.env[f"AIRFLOW__{name}"] = Fernet.generate_key().decode()
        else:
            super().migrate()
            Airflow._empty_database = shutil.copy(database, self.home / "empty.db")
        self._migrated = True

    def stop(self, *components, grace=0):
        """SIGKILL, unless given seconds of grace."""
        super().stop(*components, grace=grace)

    def restart(self, *components):
        self.stop(*components)
        self.start(*components)

    def add_spec(self, name, **settings):
        """Write a spec, with no schedule unless one is given."""
        (self.specs / f"{name}.yaml").write_text(json.dumps({"schedule": None, **settings}, default=str))

    def preload(self, *more):
        """Before starting: tasks fork with the steps and these modules imported, which saves seconds each."""
        modules = ("shardmill.airflow.datasets", "shardmill.build.driver", *more)
        modules += tuple({stage.function.partition(":")[0] for stage in STAGES})
        (self.plugins / "preload.py").write_text(PRELOAD.format(", ".join(modules)))
        self.env["AIRFLOW__CORE__LAZY_LOAD_PLUGINS"] = "false"

    def wait_for_dag(self, dag_id):
        self.wait(lambda: self.has_dag(dag_id), f"the DAG {dag_id}")

    def trigger(self, dag_id, **conf):
        self.wait_for_dag(dag_id)
        run = self.api("POST", f"dags/{dag_id}/dagRuns", {"logical_date": None, "conf": conf})
        return Run(self, dag_id, run["dag_run_id"])

    def dags_test(self, dag_id, **conf):
        """Run a DAG with `airflow dags test`. See `.returncode` and `.stdout`."""
        self.migrate()
        return self.command("dags", "test", dag_id, "--conf", json.dumps(conf, default=str))


@dataclass
class Run:
    airflow: Airflow
    dag_id: str
    id: str

    @property
    def path(self):
        """For `airflow.api`."""
        return f"dags/{self.dag_id}/dagRuns/{quote(self.id)}"

    def state(self):
        return self.airflow.api("GET", self.path)["state"]

    def note(self):
        return self.airflow.api("GET", self.path)["note"]

    def tasks(self):
        return self.airflow.tasks(self.dag_id, self.id)

    def states(self):
        return {name: task["state"] for name, task in self.tasks().items()}

    def wait(self, seconds=400):
        """Its final state."""
        self.airflow.wait(lambda: self.state() in ("success", "failed"), f"{self.dag_id} to end", seconds)
        return self.state()

    def wait_for_task(self, task_id, *states, seconds=400):
        def reached():
            ended = self.state() in ("success", "failed")
            state = self.states().get(task_id)
            assert state in states or not ended, f"the run ended with {task_id} {state}\n{self.logs()}"
            return state in states

        self.airflow.wait(reached, f"{task_id} to be {' or '.join(map(str, states))}", seconds)

    def mark(self, task_id, state):
        self.airflow.api("PATCH", f"{self.path}/taskInstances/{task_id}", {"new_state": state})

    def xcom(self, task_id, key="return_value"):
        return self.airflow.api("GET", f"{self.path}/taskInstances/{task_id}/xcomEntries/{key}")["value"]

    def log(self, task_id):
        return self.airflow.task_log(self.dag_id, self.id, task_id)

    def logs(self):
        """Every task's state and the end of its log, for an assertion's message."""
        return "\n".join(
            f"== {name}: {state}\n{self.log(name)[-2000:]}" for name, state in self.states().items()
        )
