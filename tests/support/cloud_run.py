"""A fake of Cloud Run's Admin API v2 on loopback. It has the job that deploy/cloud-run-job.yaml defines,
and runs each task as a process."""

import json
import re
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import yaml

from tests.support.containers import Containers, Loop
from tests.support.machine import ROOT

DEFINITION = yaml.safe_load((ROOT / "deploy/cloud-run-job.yaml").read_text())
TASK = DEFINITION["spec"]["template"]["spec"]["template"]["spec"]
PROJECT, REGION = "test-project", "europe-west1"
JOB = f"projects/{PROJECT}/locations/{REGION}/jobs/{DEFINITION['metadata']['name']}"
PAGE = 2


class Refused(Exception):
    pass


@dataclass
class Task:
    index: int
    state: str = "pending"
    retried: int = 0
    result: dict = field(default_factory=dict)
    container: object = None
    deadline: float = 0


class Execution:
    def __init__(self, overrides):
        (container,) = overrides["containerOverrides"]
        self.name = f"{JOB}/executions/run-{uuid.uuid4().hex[:5]}"
        self.args, self.env = (
            container["args"],
            {one["name"]: one["value"] for one in container.get("env", ())},
        )
        self.timeout = float(overrides.get("timeout", "600s").removesuffix("s"))
        self.tasks = [Task(index) for index in range(overrides["taskCount"])]
        self.cancelled = False
        if not 1 <= len(self.tasks) <= 10_000 or self.timeout > 7 * 24 * 3600:
            raise Refused(400, "The task count or the timeout is out of range.")

    def count(self, *states):
        return sum(task.state in states for task in self.tasks)

    def step(self, containers):
        for task in self.tasks:
            if task.state == "pending" and self.cancelled:
                task.state = "cancelled"
            elif task.state == "pending":
                env = {**self.env, "CLOUD_RUN_TASK_INDEX": str(task.index)}
                task.container = containers.start(
                    task.index, TASK["containers"][0]["command"] + self.args, env
                )
                task.state, task.deadline = "running", time.monotonic() + self.timeout
            elif task.state == "running" and task.container.poll() is not None:
                self.ended(task, task.container.returncode)
            elif task.state == "running" and (self.cancelled or time.monotonic() > task.deadline):
                task.container.terminate()

    def ended(self, task, code):
        late = time.monotonic() > task.deadline
        message = "The configured timeout was reached." if late else "The container exited with an error."
        how = {"exitCode": code} if code > 0 else {"termSignal": -code}
        task.result = {"status": {"code": 10, "message": message}, **how} if code else {"status": {}}
        if code == 0 or self.cancelled:
            task.state = "cancelled" if code else "succeeded"
        elif task.retried < TASK["maxRetries"]:  # whatever the exit status
            task.state, task.retried = "pending", task.retried + 1
        else:
            task.state = "failed"

    def resource(self):
        active, completed = self.count("pending", "running"), {"state": "CONDITION_RECONCILING"}
        if self.cancelled:
            reason = "CANCELLING" if active else "CANCELLED"
            completed |= {"executionReason": reason, "message": "Cancelled by user."}
        elif self.count("failed") and not active:
            completed["message"] = "A task failed."
        if not active:
            good = self.count("succeeded") == len(self.tasks)
            completed["state"] = "CONDITION_SUCCEEDED" if good else "CONDITION_FAILED"
        return {
            "name": self.name,
            "taskCount": len(self.tasks),
            "template": {"containers": [{"args": self.args}]},
            "conditions": [{"type": "Completed", **completed}],
            **{
                f"{state}Count": self.count(state)
                for state in ("running", "succeeded", "failed", "cancelled")
            },
            "retriedCount": sum(task.retried > 0 for task in self.tasks),
            "logUri": f"logs-of-{self.name.rpartition('/')[2]}",
            **({} if active else {"completionTime": "2026-01-01T00:00:00Z"}),
        }

    def operation(self):
        metadata = {"@type": "type.googleapis.com/google.cloud.run.v2.Execution", **self.resource()}
        return {"name": f"projects/{PROJECT}/locations/{REGION}/operations/1", "metadata": metadata}


class CloudRun(Loop):
    def __init__(self, folder, url):
        self.url, self.containers, self.lock = url, Containers(folder), threading.Lock()
        self.executions = {}
        self.faults = []
        """(pattern of "METHOD path", an HTTP status or "lost"); each spoils one request."""

    def connection(self):
        """Airflow's, as JSON."""
        extra = {"is_anonymous": True, "project": PROJECT, "cloud_run_endpoint": self.url}
        return json.dumps({"conn_type": "google_cloud_platform", "extra": extra})

    def reset(self):
        with self.lock:
            self.executions.clear()
            self.faults.clear()
            self.containers.reset()

    def step(self):
        with self.lock:
            for execution in self.executions.values():
                execution.step(self.containers)

    def answer(self, method, name, query, body):
        if (method, name) == ("POST", f"{JOB}:run"):
            execution = Execution(body["overrides"])
            self.executions[execution.name] = execution
            return execution.operation()
        if (method, name) == ("GET", f"{JOB}/executions"):
            return paged("executions", [one.resource() for one in reversed(self.executions.values())], query)
        name, action = re.fullmatch(r"(.*?)(/tasks|:cancel|)", name).groups()
        if not (execution := self.executions.get(name)):
            raise Refused(404, f"Resource '{name}' does not exist.")
        if action == "/tasks":
            tasks = [{"index": task.index, "lastAttemptResult": task.result} for task in execution.tasks]
            return paged("tasks", tasks, query)
        if action == ":cancel":
            if not execution.count("pending", "running"):
                raise Refused(400, "The execution cannot be cancelled because it is not running.")
            execution.cancelled = True
            return execution.operation()
        return execution.resource()


def paged(key, items, query):
    first = int(query.get("pageToken", 0))
    more = {"nextPageToken": str(first + PAGE)} if first + PAGE < len(items) else {}
    return {key: items[first : first + PAGE], **more}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def serve(self):
        service, url = self.server.service, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with service.lock:
            due = [fault for fault in service.faults if re.search(fault[0], f"{self.command} {url.path}")]
            fault = service.faults.pop(service.faults.index(due[0]))[1] if due else None
            try:
                if isinstance(fault, int):
                    raise Refused(fault, "Injected failure.")
                name, query = url.path.removeprefix("/v2/"), dict(parse_qsl(url.query))
                status, reply = 200, service.answer(self.command, name, query, body)
            except Refused as refusal:
                status, message = refusal.args
                reply = {"error": {"code": status, "message": message}}
        if fault != "lost":
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = serve


@contextmanager
def admin_api(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.service = CloudRun(folder, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            with server.service:
                yield server.service
        finally:
            server.shutdown()
