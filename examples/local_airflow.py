"""Real Airflow as four plain processes, on SQLite and loopback. The demo and the tests share it.

`airflow standalone` would do, but it serves logs on every interface and cannot restart one component.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
import psutil

# The `airflow` command. With Python's default threshold, a third of its start-up is garbage collection.
AIRFLOW = [
    *(sys.executable, "-P", "-c"),
    "import gc; gc.set_threshold(100_000); from airflow.__main__ import main; main()",
]
COMPONENTS = {
    "api-server": [],
    "scheduler": ["--skip-serve-logs"],
    "dag-processor": [],
    "triggerer": ["--skip-serve-logs"],
}
SETTINGS = {
    "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",  # the default asks DNS
    "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
    "AIRFLOW__API__HOST": "127.0.0.1",
    # The rest suits a small, busy machine.
    "AIRFLOW__CORE__PARALLELISM": "4",
    "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "240",
    "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
    "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
    "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",
    "AIRFLOW__DATABASE__CHECK_MIGRATIONS": "false",
}


class AirflowError(Exception):
    """Airflow did not start, stopped by itself, or refused a request."""


class LocalAirflow:
    """One Airflow home. `users` gives each user's role; `env` overrides any setting."""

    def __init__(
        self,
        home: Path,
        *,
        dags: Path | None = None,
        specs: Path | None = None,
        plugins: Path | None = None,
        env: Mapping[str, str] | None = None,
        users: Mapping[str, str] | None = None,
        port: int | None = None,
    ) -> None:
        self.home = home
        self.dags = dags or home / "dags"
        self.specs = specs or home / "include/datasets"
        self.plugins = plugins or home / "plugins"
        self.users = {"admin": "admin", **(users or {})}
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.processes: dict[str, psutil.Popen] = {}
        self._clients: dict[str, httpx.Client] = {}
        for folder in (home / "logs", self.dags, self.specs, self.plugins):
            folder.mkdir(parents=True, exist_ok=True)
        self.passwords = self._keep_passwords()
        self.env = {**self._environment(), **(env or {})}

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run `airflow ARGUMENTS` to its end. Both of its streams are in `stdout`."""
        return subprocess.run(
            [*AIRFLOW, *arguments],
            env=self.env,
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def migrate(self) -> None:
        if (result := self.command("db", "migrate")).returncode:
            raise AirflowError(f"airflow db migrate failed:\n{result.stdout[-3000:]}")

    def start(self, *components: str) -> None:
        """Start these components, or all on an up-to-date database, and wait until the API answers."""
        if not components:
            self.migrate()
        for name in components or COMPONENTS:
            with self.log_of(name).open("a") as log:
                self.processes[name] = psutil.Popen(
                    [*AIRFLOW, name, *COMPONENTS[name]],
                    env=self.env,
                    cwd=self.home,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        if "api-server" in self.processes:
            self.wait(self._answers, "the API server")

    def stop(self, *components: str, grace: float = 20) -> None:
        """End these components, or all, and whatever they started: politely, then by force."""
        roots = [self.processes.pop(name) for name in components or list(self.processes)]
        family = list(roots)
        for root in roots:
            with contextlib.suppress(psutil.NoSuchProcess):
                family += root.children(recursive=True)
                if grace:
                    root.terminate()
        psutil.wait_procs(roots, timeout=grace)
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(roots, timeout=10)

    def log_of(self, component: str) -> Path:
        return self.home / f"logs/{component}.log"

    def check(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise AirflowError(f"Airflow's {name} stopped:\n{self.log_of(name).read_text()[-3000:]}")

    def wait(self, condition: Callable[[], Any], what: str, seconds: float = 400) -> Any:
        """The first true value of `condition()`. It fails at once if a component stops."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            self.check()
            if time.monotonic() > deadline:
                raise AirflowError(f"Gave up waiting for {what}. The logs are in {self.home / 'logs'}.")
            time.sleep(0.5)
        return value

    def client(self, user: str = "admin") -> httpx.Client:
        """A logged-in client. Its paths start from the server's root."""
        if user not in self._clients:
            client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
            login = client.post("/auth/token", json={"username": user, "password": self.passwords[user]})
            client.headers["Authorization"] = f"Bearer {login.raise_for_status().json()['access_token']}"
            self._clients[user] = client
        return self._clients[user]

    def api(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        """The reply to a request under /api/v2, as the admin."""
        reply = self.client().request(method, f"/api/v2/{path}", json=body, params=query)
        if reply.is_error:
            raise AirflowError(f"{method} {path}: {reply.status_code} {reply.text}")
        return reply.json() if reply.content else None

    def has_dag(self, dag_id: str) -> bool:
        return self.client().get(f"/api/v2/dags/{dag_id}").is_success

    def switch_on(self, dag_id: str) -> None:
        """Unpause a DAG. Its watcher starts only once its file is parsed again, so ask for that too."""
        dag = self.api("PATCH", f"dags/{dag_id}", {"is_paused": False})
        uploads = {"dag_ids": dag_id, "name_pattern": f"{dag_id} uploads"}
        if "uploads" in json.dumps(self.api("GET", f"dags/{dag_id}/details")["asset_expression"]):
            self.wait(lambda: self.api("GET", "assets", **uploads)["assets"], "the DAG's Asset to be active")
            self.client().put(
                f"/api/v2/parseDagFile/{dag['file_token']}"
            )  # refused if it is already asked for

    def runs(self, dag_id: str) -> list[dict[str, Any]]:
        """The latest runs, oldest first."""
        return self.api("GET", f"dags/{dag_id}/dagRuns", order_by="-id", limit=100)["dag_runs"][::-1]

    def tasks(self, dag_id: str, run_id: str) -> dict[str, dict[str, Any]]:
        """A run's task instances, by task id."""
        reply = self.api("GET", f"dags/{dag_id}/dagRuns/{quote(run_id)}/taskInstances")
        return {task["task_id"]: task for task in reply["task_instances"]}

    def task_log(self, dag_id: str, run_id: str, task_id: str, logger: str = "") -> str:
        """The messages and errors of every attempt so far, the triggerer's included."""
        folder = self.home / f"logs/dag_id={dag_id}/run_id={run_id}/task_id={task_id}"
        # What follows the last line break is still being written.
        lines = [line for file in sorted(folder.rglob("*.log")) for line in file.read_text().split("\n")[:-1]]
        records = [record for record in map(json.loads, lines) if record.get("logger", "").startswith(logger)]
        return "\n".join(map(_message, records))

    def _answers(self) -> bool:
        """Only this Airflow's own server counts: another program may have taken the port."""
        if not self._listens():
            return False
        try:
            return httpx.get(f"{self.url}/api/v2/version", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def _listens(self) -> bool:
        server = self.processes["api-server"]
        with contextlib.suppress(psutil.NoSuchProcess):
            return any(
                connection.status == psutil.CONN_LISTEN and connection.laddr.port == self.port
                for process in (server, *server.children(recursive=True))
                for connection in process.net_connections()
            )
        return False

    def _keep_passwords(self) -> dict[str, str]:
        file = self.home / "simple_auth_manager_passwords.json.generated"
        file.touch(mode=0o600)
        passwords = {user: secrets.token_urlsafe(12) for user in self.users}
        passwords.update(json.loads(file.read_text() or "{}"))
        file.write_text(json.dumps(passwords))
        return passwords

    def _environment(self) -> dict[str, str]:
        """This process's, less the settings of any other Airflow."""
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW_")},
            **SETTINGS,
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "NO_PROXY": ",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")])),
            "AIRFLOW_HOME": str(self.home),
            # By default a request fails after five seconds of waiting for another process's write.
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{self.home.absolute()}/airflow.db?timeout=60",
            "AIRFLOW__CORE__DAGS_FOLDER": str(self.dags),
            "AIRFLOW__CORE__PLUGINS_FOLDER": str(self.plugins),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(map(":".join, self.users.items())),
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__SHARDMILL__SPECS_FOLDER": str(self.specs),
        }


def free_port(preferred: int = 0) -> int:
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(("127.0.0.1", preferred))
        except OSError:
            listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _message(record: dict[str, Any]) -> str:
    errors = [f"{error['exc_type']}: {error['exc_value']}" for error in record.get("error_detail") or ()]
    return "\n".join([str(record["event"]), *filter(None, [record.get("reason")]), *errors])
