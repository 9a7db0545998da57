"""Verifies each dataset, merges its small shards, and deletes what old versions no longer need.

It starts paused, since `gc` deletes, and **triggering it switches its schedule on** unless you untick
Unpause. To see what it would do, trigger `shardmill_maintenance.check` instead, which has no schedule.
Tagged versions, the newest **keep** and whatever a running build needs always stay. It emits no Asset event,
since no row changes. One dataset's failure does not hold back another.

If `verify` fails, its log names the missing or damaged file, and nothing of that dataset is merged or
deleted. Trigger `shardmill_maintenance.check` with **Repair** ticked, or restore the file from a backup. If
`compact` or `gc` fails, every kept version is still whole, and the next run starts over.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from airflow.sdk import DAG, Param, TaskGroup, get_current_context, task

from shardmill.airflow.context import step_context, this_run
from shardmill.airflow.runners.services import run_in_task
from shardmill.airflow.specs import configured_specs
from shardmill.airflow.task_log import log_lines, report, skipped, task_defaults
from shardmill.catalog.folder import Folder
from shardmill.catalog.versions import newest_number, resolve
from shardmill.maintenance.gc import DEFAULT_GRACE, collect
from shardmill.messages import count, few
from shardmill.spec.spec import Spec

_CHECK_DOC = """Verifies each dataset, and says what `shardmill_maintenance` would merge and delete.

It has no schedule, so triggering it switches nothing on. It changes nothing unless **Repair** is ticked,
which first mends lost or damaged files, converting their sources again on this Airflow's own workers.
"""


def maintenance_dag(
    schedule: str | None = "@weekly", keep: int = 10, *, default_args: Mapping[str, Any] | None = None
) -> DAG:
    """Make the DAG `shardmill_maintenance`, which runs verify, compact and gc for every spec.

    Call it in a DAG file. The DAG starts paused, since gc deletes. The file also gets the DAG
    `shardmill_maintenance.check`, for dry runs and repairs.

    Args:
        schedule: A cron expression, a preset such as `@daily`, or None to run only when triggered.
        keep: How many recent versions stay. It is the default of the Param, and so what scheduled runs use.
        default_args: Airflow's default arguments for every task.
    """
    specs = {entry.name: entry.spec for entry in configured_specs() if entry.spec}
    shared: dict[str, Any] = {
        "max_active_runs": 1,
        "default_args": task_defaults(default_args),
        "tags": ["shardmill"],
    }
    repair = Param(False, type="boolean", title="Repair", description="First repair what is lost or damaged.")
    with DAG(
        "shardmill_maintenance.check",
        description="Verify or repair every dataset, and see what maintenance would do.",
        doc_md=_CHECK_DOC,
        schedule=None,
        params={**_params(keep), "repair": repair},
        **shared,
    ):
        for name, spec in specs.items():
            _add_check(name, spec)
    dry_run = Param(
        False, type="boolean", title="Dry run", description="Say what would be done. Change nothing."
    )
    with DAG(
        "shardmill_maintenance",
        description="Verify, compact and clean up every dataset.",
        doc_md=__doc__,
        schedule=schedule,
        is_paused_upon_creation=True,
        params={**_params(keep), "dry_run": dry_run},
        **shared,
    ) as dag:
        for name, spec in specs.items():
            with TaskGroup(name):
                _add_tasks(name, spec)
    return dag


def _params(keep: int) -> dict[str, Param]:
    return {
        "deep": Param(False, type="boolean", title="Deep", description="Also read every record."),
        "keep": Param(
            keep, type="integer", minimum=1, title="Keep", description="How many recent versions stay."
        ),
        "grace": Param(
            DEFAULT_GRACE,
            type="number",
            minimum=0,
            title="Grace",
            description="All that was written or current within this many seconds stays.",
        ),
    }


def _add_tasks(name: str, spec: Spec) -> None:
    """Add one dataset's three tasks."""

    @task
    def verify() -> None:
        """Checks the latest version's files against their sizes and checksums."""
        with _dataset(name, spec) as (folder, params):
            _report(name, _verify(folder, params))

    @task
    def compact() -> None:
        """Merges small shards, as a new version with the same rows."""
        with _dataset(name, spec) as (folder, params):
            _report(name, _compact(folder, dry_run=params["dry_run"]))

    @task
    def gc() -> None:
        """Expires old versions, and deletes the files that only they need."""
        with _dataset(name, spec) as (folder, params):
            _report(name, _collect(folder, params, dry_run=params["dry_run"]))

    verify() >> compact() >> gc()


def _add_check(name: str, spec: Spec) -> None:
    @task(task_id=name)
    def check() -> None:
        """Verifies one dataset, and says what maintenance would do to it."""
        from shardmill.api.maintenance import repair_and_report

        with _dataset(name, spec) as (folder, params):
            options = {"deep": params["deep"], "dry_run": not params["repair"]}
            repairs = repair_and_report(folder.uri, lambda line: log_lines([line]), run_in_task, **options)
            _report(
                name,
                *[f"{'Repaired' if params['repair'] else 'Would repair'}: {one.problem}" for one in repairs],
                _verify(folder, params),
                _compact(folder, dry_run=True),
                _collect(folder, params, dry_run=True),
            )

    check()


def _report(name: str, *sentences: str) -> None:
    report(f"{name}: {sentence}" for sentence in sentences)


def _verify(folder: Folder, params: Mapping[str, Any]) -> str:
    from shardmill.maintenance.verify import verify

    return f"Version {verify(folder, deep=params['deep']).version} is whole."


def _compact(folder: Folder, *, dry_run: bool) -> str:
    from shardmill.maintenance.compact import compact, planned_merges

    if dry_run and (groups := planned_merges(resolve(folder))):
        return f"Would merge {sum(map(len, groups))} small shards into {len(groups)}."
    if not dry_run and (manifest := compact(folder, run=this_run())):
        return f"Published version {manifest.version}, of {count(len(manifest.shards), 'shard')}."
    return "There are no small shards to merge."


def _collect(folder: Folder, params: Mapping[str, Any], *, dry_run: bool) -> str:
    done = collect(folder, keep=params["keep"], grace=params["grace"], dry_run=dry_run, run=this_run())
    expire, delete = ("Would expire", "delete") if dry_run else ("Expired", "deleted")
    versions = f"versions {few(list(map(str, done.expired)), 5)}" if done.expired else "no version"
    return f"{expire} {versions}, and {delete} {count(len(done.files), 'file')}. {done.warning or ''}".strip()


@contextmanager
def _dataset(name: str, spec: Spec) -> Iterator[tuple[Folder, dict[str, Any]]]:
    """Give a task the dataset's folder and the run's Params. Skips it if there is no version yet."""
    with step_context(spec.connections):
        folder = Folder(str(spec.destination))
        if not newest_number(folder):
            raise skipped(f"{name} has no version yet.")
        yield folder, get_current_context()["params"]
