"""The end of a run: the commit, its Asset event, and only then the failure for refused files."""

import logging
from typing import Any

from airflow.sdk import Asset, AssetAlias, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from shardmill.airflow.assets import Announcement
from shardmill.airflow.context import step_context, this_run
from shardmill.catalog.builds import Build
from shardmill.formats.receipts import Settlement

log = logging.getLogger(__name__)


def publish_and_report(build: Any, connection: str, outlet: Asset | AssetAlias) -> None:
    @task(outlets=[outlet], multiple_outputs=False)
    def publish(build: str) -> dict[str, Any]:
        """Checks the gates, commits the version, and announces it with an Asset event."""
        with step_context(connection):
            return _publish(Build.at(build), outlet)

    @task
    def report_refusals(published: Any) -> None:
        """Fails the run if a file was refused. A failed task emits no event, so this is not `publish`."""
        if published["refused"]:
            with step_context(connection):
                _raise_refusals(Build.at(published["build"]))

    report_refusals(publish(build))


def _publish(build: Build, outlet: Asset | AssetAlias) -> dict[str, Any]:
    from shardmill.steps.publish import publish

    context = get_current_context()
    outcome = publish(build, approve=bool(context["params"].get("approve")), run=this_run())
    if (manifest := outcome.manifest) is None or outcome.uri is None:
        outcome.check()
        raise AirflowSkipException("There was nothing to publish.")
    log.info("Published %s: %d rows, %d rejected.", outcome.uri, manifest.rows, manifest.rejected_rows)
    for remark in (*manifest.notes, *(gate.message for gate in manifest.gates if not gate.passed)):
        log.warning("%s", remark)
    extra = Announcement(build.folder.uri, outcome.uri, manifest.version, manifest.rows).extra()
    if isinstance(outlet, AssetAlias):
        context["outlet_events"][outlet].add(Asset(build.folder.uri), extra)
    else:
        context["outlet_events"][outlet].extra = extra
    return {**extra, "build": build.uri, "refused": len(outcome.refused)}


def _raise_refusals(build: Build) -> None:
    """The reasons quote cells, which stay out of Airflow's database."""
    from shardmill.steps.plan import refusal_error
    from shardmill.steps.settle import SETTLEMENT

    raise refusal_error(build.folder.get(build.path(SETTLEMENT), Settlement).refused)
