"""Checks that each dataset could be built, before anything is spent. Trigger it after setting one up.

Each task uses its spec's connection and runner. It lists and reads the source, tries create-only writes,
checksums and deletion in the destination, and starts one worker to check its release and its access. It
publishes nothing, and deletes what it wrote.

A task's log has a line for each check. One that failed names the role or the setting to change.
"""

from functools import partial

from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from shardmill.airflow.context import step_context
from shardmill.airflow.specs import ConfiguredSpec, configured_specs
from shardmill.airflow.task_log import log_lines, report, task_defaults
from shardmill.errors import SpecError
from shardmill.messages import count

_DAG_ID, _SPARE_DAG_ID = "shardmill_doctor", "shardmill.doctor"
"""A dataset that is called doctor keeps its DAG's id."""


def doctor_dag() -> DAG:
    """Make the DAG `shardmill_doctor`, which runs the doctor for every spec. Call it in a DAG file."""
    entries = configured_specs()
    names = [entry.name for entry in entries]
    dataset = Param(
        None,
        type=["string", "null"],
        enum=[None, *names],
        title="Dataset",
        description="Check only this one. By default, all.",
    )
    with DAG(
        _SPARE_DAG_ID if any(entry.dag_id == _DAG_ID for entry in entries) else _DAG_ID,
        description="Check every dataset's access and workers.",
        doc_md=__doc__,
        schedule=None,
        default_args=task_defaults({"retries": 0}),
        params={"dataset": dataset},
        tags=["shardmill"],
    ) as dag:
        for entry in entries:
            _add_task(entry)
    return dag


def _add_task(entry: ConfiguredSpec) -> None:
    @task(task_id=entry.name)
    def check() -> None:
        """Checks one dataset's source, destination and runner."""
        from shardmill.airflow.runners.checkup import run_on_runner
        from shardmill.maintenance.doctor.checks import Finding
        from shardmill.maintenance.doctor.examination import examine

        if get_current_context()["params"]["dataset"] not in (None, entry.name):
            raise AirflowSkipException("Another dataset was asked for.")
        findings = []

        def record(finding: Finding) -> None:
            findings.append(finding)
            log_lines([str(finding)])

        with step_context(entry.spec.connections if entry.spec else {}):
            if entry.spec is None:
                raise SpecError(str(entry.error))
            examine(entry.spec, partial(run_on_runner, entry.spec), record)
        warnings = (str(finding) for finding in findings if finding.state == "warning")
        report([f"{entry.name}: {count(len(findings), 'check')} passed.", *warnings])

    check()
