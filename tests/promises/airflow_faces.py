"""Descriptions of what shardmill offers to DAG files, and of what Airflow's database remembers of it."""

import json
import os
import pkgutil
from unittest import mock

from tests.promises.faces import accepted, signature
from tests.promises.recordings import members

_FUNCTIONS = (
    "shardmill.airflow.assets:Announcement",
    "shardmill.airflow.assets:Announcement.newest",
    "shardmill.airflow.assets:dataset_asset",
    "shardmill.airflow.convert:convert_dag",
    "shardmill.airflow.datasets:dataset_dags",
    "shardmill.airflow.maintenance:maintenance_dag",
)
_RUNNERS = {
    "local": {"kind": "local"},
    "pods": {"kind": "kubernetes", "image": "worker"},
    "jobs": {"kind": "cloud_run", "project": "p", "region": "r"},
}
# A deferred task comes back through a method of its operator, which the database names.
_RESUMED_BY = {"sense": "look", "convert": "conclude", "rescan": "conclude", "repair": "conclude"}


def functions():
    return {name: signature(pkgutil.resolve_name(name)) for name in _FUNCTIONS}


def dags(home):
    """The DAGs of an Airflow home with a spec for each runner, and a broken one."""
    specs = home / "include/datasets"
    specs.mkdir(parents=True)
    for name, runner in _RUNNERS.items():
        spec = {"source": f"gs://uploads/{name}", "destination": f"gs://datasets/{name}", "runner": runner}
        (specs / f"{name}.yaml").write_text(json.dumps(spec | {"schedule": "*/5 * * * *"}))
    (specs / "broken.yaml").write_text("source: [")
    *_, asset_of, convert_dag, dataset_dags, maintenance_dag = map(pkgutil.resolve_name, _FUNCTIONS)
    with mock.patch.dict(os.environ, AIRFLOW__CORE__DAGS_FOLDER=str(home / "dags")):
        found = {dag.dag_id: _dag(dag) for dag in (*dataset_dags(), convert_dag(), maintenance_dag())}
    elsewhere = {"AIRFLOW__SHARDMILL__SPECS_FOLDER": str(specs)}
    with mock.patch.dict(os.environ, elsewhere):
        asset = asset_of("local")
    return {"dags": found, "asset": [asset.name, asset.uri]}


def _dag(dag):
    params = {name: dag.params.get_param(name) for name in dag.params}
    return {
        "schedule": getattr(dag.timetable, "expression", None),
        "max_active_runs": dag.max_active_runs,
        "starts paused": dag.is_paused_upon_creation,
        "tags": members(dag.tags),
        "required": [name for name, param in params.items() if not _has_default(param)],
        "params": {
            name: accepted(param.schema | ({"default": param.value} if _has_default(param) else {}))
            for name, param in params.items()
        },
        "tasks": {task.task_id: _task(task) for task in dag.tasks},
    }


def _has_default(param):
    return isinstance(param.value, str | int | float | list | dict | None)


def _task(task):
    method = _RESUMED_BY.get(task.task_id, "")
    return {
        "after": members(task.get_flat_relative_ids(upstream=True)),
        "outlets": members(outlet.name for outlet in task.outlets),
        "links": members(link.name for link in task.operator_extra_links),
        "resumes": {method: signature(getattr(task, method))} if hasattr(task, method) else {},
    }


def plugin():
    """The page's routes with their parameters, and its place in Airflow's menu."""
    made = pkgutil.resolve_name("shardmill.web.plugin:ShardmillPlugin")()
    routes = {}
    for mounted in made.fastapi_apps:
        for path, methods in mounted["app"].openapi()["paths"].items():
            for method, route in methods.items():
                parameters = route.get("parameters", [])
                routes[f"{method} {mounted['url_prefix']}{path}"] = {
                    "parameters": {one["name"]: accepted(one["schema"]) for one in parameters},
                    "required": [one["name"] for one in parameters if one["required"]],
                }
    views = {view["url_route"]: view["href"] for view in made.external_views}
    return {"name": made.name, "routes": routes, "views": views}


def waiting_triggers():
    """The class paths and arguments that the release leaves in Airflow's database. Only it can run this."""
    from shardmill.airflow.rounds import RoundTrigger
    from shardmill.airflow.sensor import UploadTrigger
    from shardmill.catalog.specs import parse_spec

    spec = {"source": "gs://uploads/a", "destination": "gs://datasets/a", "sense": {"interval": 0.01}}
    runners = [parse_spec({"runner": _RUNNERS[name]}).runner for name in ("pods", "jobs")]
    return [
        UploadTrigger(parse_spec(spec).recorded(), 0.0).serialize(),
        *(
            RoundTrigger(r.model_dump(mode="json"), "google_cloud_default", "a-job").serialize()
            for r in runners
        ),
    ]
