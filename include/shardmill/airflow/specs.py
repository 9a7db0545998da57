"""The folder of specs that this Airflow serves."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from airflow.sdk import DAG, Asset, conf
from airflow.sdk.exceptions import AirflowTimetableInvalid

from shardmill.documents import digest
from shardmill.errors import ShardmillError, SpecError, UsageError
from shardmill.messages import suggestion
from shardmill.schema.specs import load_spec
from shardmill.spec.spec import ON_UPLOAD, Spec

RESERVED = ("convert", "maintenance")
"""These names' DAG ids belong to shardmill's own DAGs."""
BROKEN: Final = "broken spec"
"""The tag of a broken spec's DAG."""
_DAG_FILE = "unusual_prefix_"
"""How Airflow starts the name of a DAG file's module."""


@dataclass(frozen=True)
class ConfiguredSpec:
    """One spec file. It has either a `spec`, with a source and a destination, or an `error`."""

    name: str
    dag_id: str
    path: Path
    spec: Spec | None = None
    error: str | None = None


def specs_folder() -> Path:
    """Find the specs: beside or in the running DAG file's bundle, or else beside `dags_folder`."""
    folder = Path(conf.get("shardmill", "specs_folder", fallback="") or "include/datasets").expanduser()
    dags = Path(conf.get_mandatory_value("core", "dags_folder")).expanduser()
    places = (base / folder for bundle in _bundles() for base in (bundle.parent, bundle))
    return next(filter(Path.is_dir, places), dags.parent / folder)


def _bundles() -> list[Path]:
    """Give the folders that may be the bundle of the DAG file that this process is running, nearest first.

    Airflow tells a DAG file nothing of its bundle, but puts that on Python's path.
    """
    names = [name for name in sys.modules.copy() if name.startswith(_DAG_FILE)]
    file = sys.modules[names[-1]].__file__ if names else None
    return [folder for folder in Path(file).parents if str(folder) in sys.path] if file else []


def configured_specs() -> list[ConfiguredSpec]:
    """Read every spec file, in order of name. Names and DAG ids are unique, even those of broken files."""
    found: dict[str, ConfiguredSpec] = {}
    for path in sorted(specs_folder().glob("[!.]*")):
        if path.suffix in (".yaml", ".yml"):
            entry = _read(path, found)
            found[entry.name] = entry
    return list(found.values())


def spec_named(name: str) -> Spec:
    """Read the spec of this name. Raises if there is none, or it is broken."""
    entries = {entry.name: entry for entry in configured_specs()}
    if name not in entries:
        raise UsageError(f"There is no {name}.yaml in {specs_folder()}.{suggestion(name, list(entries))}")
    if (spec := entries[name].spec) is None:
        raise SpecError(str(entries[name].error))
    return spec


def _read(path: Path, earlier: dict[str, ConfiguredSpec]) -> ConfiguredSpec:
    name = path.stem
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,200}", name) or name in (*RESERVED, *earlier):
        name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:100]}_{digest(bytes(path))[:6]}"
        error = (
            f"{path}: rename this file. A dataset's name has only letters, digits, _ and -, "
            f"is not {' or '.join(RESERVED)}, and is not another spec's."
        )
        return ConfiguredSpec(name, f"shardmill_{name}", path, error=error)
    try:
        spec = load_spec(path)
        _check(spec, path, earlier.values())
    except ShardmillError as fault:
        error = str(fault) if str(path) in str(fault) else f"{path}: {fault}"
        return ConfiguredSpec(name, f"shardmill_{name}", path, error=error)
    return ConfiguredSpec(name, f"shardmill_{name}", path, spec)


def _check(spec: Spec, path: Path, earlier: Iterable[ConfiguredSpec]) -> None:
    """Check what a DAG needs of a spec, beyond what `shardmill convert` does."""
    if not spec.source or not spec.destination:
        raise SpecError(f"{path}: a DAG needs both source and destination.")
    for other in earlier:
        if other.spec and other.spec.destination == spec.destination:
            raise SpecError(f"{path}: its destination is already that of {other.path.name}.")
    try:
        Asset(spec.destination)
    except ValueError as error:
        raise SpecError(f"{path}: destination cannot name an Asset: {error}") from None
    if spec.schedule == ON_UPLOAD:
        return
    try:
        DAG("schedule", schedule=spec.schedule, max_active_runs=1).timetable.validate()
    except AirflowTimetableInvalid:
        raise SpecError(
            f"{path}: schedule: {spec.schedule!r} is not cron, {ON_UPLOAD}, a preset like @hourly, or null."
        ) from None
