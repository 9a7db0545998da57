"""Takes uploads, converts them, and publishes a new version of the dataset.

With `schedule: on_upload` a run starts only when there is something to do. With any other schedule `sense`
waits in the triggerer, and the run ends quietly if nothing comes. `convert`, `rescan` and `reconvert` are
rounds of workers; the last two are usually skipped. With `unique` or a vocabulary, further rounds find
duplicates and give out ids, and `encode` converts. `publish` emits an Asset event with `dataset`, `manifest`,
`version` and `rows`. Until then readers see the last version, whole.

A run's note says what it did. `report_problems` is red for as long as something needs a person. To roll
back, remove a file or take one back, trigger the DAG that has this one's name and `.undo`.

### When a run fails

The failed task's log ends with what is wrong, where, and what to do.

| Failed task | Cause | What to do |
|---|---|---|
| `sense` | The source's folder is missing, or an upload is overdue | Check what writes the uploads |
| `sense`, `plan` | The spec does not suit the published data | Mend the spec, or trigger with **Rebuild** |
| `plan`, on a rebuild | A published source is gone | Put it back, or tick **Drop missing sources** |
| A round of workers | Workers kept failing | Mend the cause. The next run keeps finished work |
| `publish`, `report_refusals` | A gate blocked a file | Mend it, or answer under **Required Actions** |
| `plan`, `settle`, `report_refusals` | A file cannot be converted | Correct it, and it will be taken |
| `settle` | A rebuild would turn numbers into text | Mend the file, or declare the column's type |
| `publish`, `report_refusals` | A key would be in two splits | Mend the file, or trigger with **Resplit** |
| any | A source or the dataset changed meanwhile | Nothing: the next run plans again |

In `append` mode a file that is refused, or blocked by a gate on its values, holds back no other. It is not
tried again until it or the spec changes. Clearing any task is safe: a finished build is neither published nor
announced again.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from airflow.sdk import DAG, Asset, get_parsing_context

from shardmill.airflow.assets import upload_assets
from shardmill.airflow.links import APPROVAL, UNDO, DatasetPageLink
from shardmill.airflow.reporting import Notifier, report_problems_after
from shardmill.airflow.requests import request_params
from shardmill.airflow.sensor import UploadSensor
from shardmill.airflow.specs import ConfiguredSpec, configured_specs, specs_folder
from shardmill.airflow.task_log import task_defaults
from shardmill.airflow.tasks import plan_and_publish
from shardmill.build.sense import Request
from shardmill.errors import UsageError
from shardmill.spec.spec import ON_UPLOAD, Spec

_DESCRIPTION_LENGTH = 1000
"""A description shows in Airflow's list of DAGs, and a spec's sources or its error can be very long."""
_LONG_AGO = datetime(2025, 1, 1, tzinfo=UTC)
"""With a start in the past and no catch-up, a new DAG runs once at once, for the files already there."""


def dataset_dags(
    *, notifiers: Notifier | Sequence[Notifier] = (), default_args: Mapping[str, Any] | None = None
) -> list[DAG]:
    """Make the DAG `shardmill_NAME` for each NAME.yaml in the folder of specs. Call it in a DAG file.

    Each also gets `shardmill_NAME.undo`, and one with a gate that blocks gets `shardmill_NAME.approval`. The
    DAG of a broken spec only fails, with the reason.

    Args:
        notifiers: Airflow notifiers, or functions of a task's context. Each is called once for each refused
            file, blocked build, needed rebuild, missing source folder, overdue upload and broken spec. The
            context also has `problem`, `dataset` and `dataset_url`.
        default_args: Airflow's default arguments for every task, such as `owner`, `pool` or
            `on_failure_callback`. `retries` is 3 unless it is given here.

    Raises:
        UsageError: There is no folder of specs.
    """
    if not specs_folder().is_dir():
        raise UsageError(f"There is no folder of specs at {specs_folder()}. Set [shardmill] specs_folder.")
    running = get_parsing_context().dag_id  # every task parses this file again, and needs only its own DAG
    told, defaults = [notifiers] if callable(notifiers) else notifiers, task_defaults(default_args)
    dags = [
        dag
        for entry in configured_specs()
        if running is None or running.partition(".")[0] == entry.dag_id
        for dag in _dags_of(entry, told, defaults, running)
    ]
    for operator in (operator for dag in dags for operator in dag.tasks):
        operator.operator_extra_links = (*operator.operator_extra_links, DatasetPageLink())
    return dags


def _dags_of(
    entry: ConfiguredSpec, notifiers: Sequence[Notifier], defaults: dict[str, Any], running: str | None
) -> Iterator[DAG]:
    if (spec := entry.spec) is None:
        from shardmill.airflow.broken import broken_dag, postponing_dag

        description = str(entry.error)[:_DESCRIPTION_LENGTH]
        yield broken_dag(
            entry, notifiers, description=description, start_date=_LONG_AGO, default_args=defaults
        )
        yield postponing_dag(entry, defaults)
        return
    if running in (None, entry.dag_id):
        yield _dag(entry, spec, notifiers, defaults)
    if running in (None, entry.dag_id + APPROVAL) and spec.can_block:
        from shardmill.airflow.approval import approval_dag

        yield approval_dag(entry, spec, defaults)
    if running in (None, entry.dag_id + UNDO):
        from shardmill.airflow.undo import undo_dag

        yield undo_dag(entry, spec, notifiers, defaults)


def _dag(entry: ConfiguredSpec, spec: Spec, notifiers: Sequence[Notifier], defaults: dict[str, Any]) -> DAG:
    uploads = upload_assets(entry, spec)
    with DAG(
        entry.dag_id,
        description=f"{', '.join(spec.source)} to {spec.destination}"[:_DESCRIPTION_LENGTH],
        doc_md=__doc__,
        schedule=uploads[0] if spec.schedule == ON_UPLOAD else spec.schedule,
        start_date=_LONG_AGO,
        catchup=False,
        max_active_runs=1,
        default_args=defaults,
        params=request_params(),
        tags=["shardmill"],
    ) as dag:
        sense = UploadSensor(task_id="sense", spec=spec, inlets=uploads, doc_md=UploadSensor.__doc__)
        sense.doc_json = json.dumps(spec.recorded())  # for an API server that has no folder of specs
        first, last = plan_and_publish(spec, lambda: (spec, Request()), Asset(str(spec.destination)), uploads)
        sense >> first
        report_problems_after(last, entry.name, spec, notifiers)
    return dag
