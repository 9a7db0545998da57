"""The datasets that the page shows. An API server often has no DAG files, and so no folder of specs."""

import json
from pathlib import Path

from airflow.models import DagModel
from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.session import create_session
from pydantic import ValidationError
from sqlalchemy import select

from shardmill.airflow.specs import BROKEN, ConfiguredSpec, configured_specs
from shardmill.spec.spec import Spec


def served_specs() -> list[ConfiguredSpec]:
    """List the specs in this server's folder, and any others as their DAGs record them, in order of name."""
    entries = configured_specs()
    others = select(DagModel.dag_id, DagModel.fileloc).where(
        DagModel.tags.any(name="shardmill"),
        DagModel.is_stale.is_(False),
        DagModel.dag_id.not_in([entry.dag_id for entry in entries]),
    )
    with create_session() as session:
        dags = session.execute(others).all()
    recorded = (_recorded(dag_id, Path(file or "")) for dag_id, file in dags)
    return sorted([*entries, *filter(None, recorded)], key=lambda entry: entry.name)


def is_paused(dag_id: str) -> bool:
    with create_session() as session:
        return bool(session.scalar(select(DagModel.is_paused).where(DagModel.dag_id == dag_id)))


def _recorded(dag_id: str, path: Path) -> ConfiguredSpec | None:
    """Read the spec that a DAG was made from. None if it is no dataset's DAG."""
    if (dag := SerializedDagModel.get_dag(dag_id)) is None:
        return None
    name = dag_id.removeprefix("shardmill_")
    if BROKEN in dag.tags:
        return ConfiguredSpec(name, dag_id, path, error=dag.description)
    if not (recorded := dag.has_task("sense") and dag.get_task("sense").doc_json):
        return None
    try:
        return ConfiguredSpec(name, dag_id, path, Spec.model_validate(json.loads(recorded)))
    except ValidationError:
        error = "Its DAG comes from another release of shardmill. Install that one on the API server too."
        return ConfiguredSpec(name, dag_id, path, error=error)
