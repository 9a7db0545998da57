"""The end of a run: the commit, its Asset event, and only then the failure for refused files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk import Asset, AssetAlias, Context, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from shardmill.airflow.assets import Announcement, location_uri
from shardmill.airflow.context import step_context, this_run
from shardmill.airflow.links import APPROVAL
from shardmill.airflow.requests import approves
from shardmill.airflow.runners.services import run_in_task
from shardmill.airflow.task_log import report, skipped
from shardmill.catalog.builds import ANNOUNCED, Build
from shardmill.catalog.folder import Folder
from shardmill.catalog.history import history
from shardmill.catalog.versions import version_path
from shardmill.catalog.waiting import to_decide
from shardmill.errors import DataError, GateError
from shardmill.format.manifest import Manifest
from shardmill.spec.spec import Spec

if TYPE_CHECKING:
    from shardmill.build.publish import Outcome

_FILES_FOR_LINEAGE = 100
"""Airflow collects no more than this many from one task."""


def publish_and_report(
    build: Any, spec: Callable[[], Spec], outlet: Asset | AssetAlias, inlets: Sequence[Asset]
) -> Any:
    """Add the tasks `publish` and `report_refusals`, and give the second."""

    @task(inlets=list(inlets), outlets=[outlet], multiple_outputs=False)
    def publish(build: str) -> dict[str, Any]:
        """Checks the gates, commits the version, and announces it with an Asset event."""
        with step_context(spec().connections):
            return _publish(Build.at(build), outlet)

    @task
    def report_refusals(published: Any, build: str) -> None:
        """Fails the run for refused and blocked files. A failed `publish` would emit no event."""
        with step_context(spec().connections):
            _conclude(Build.at(published["build"]), Build.at(build))

    return report_refusals(publish(build), build)


def _publish(build: Build, outlet: Asset | AssetAlias) -> dict[str, Any]:
    from shardmill.api.summary import summary_lines

    context = get_current_context()
    outcome = _outcome(context, build)
    if (manifest := outcome.manifest) is None:
        outcome.check()
        raise skipped("There was nothing to publish.")
    build = Build(build.folder, str(manifest.build))  # another, if it had to be planned again
    if outcome.again:
        _check_unannounced(build, manifest)
    report(summary_lines(build.folder, manifest))
    if manifest.changes_no_row:  # a task that is skipped emits no event
        outcome.check()
        raise AirflowSkipException(f"Version {manifest.version} changes no row, so it is not announced.")
    extra = announce(outlet, build.folder, manifest)
    _tell_lineage(context, build)
    return {**extra, "splits": manifest.split_rows(), "build": build.uri, "refused": len(outcome.refused)}


def announce(outlet: Asset | AssetAlias, folder: Folder, manifest: Manifest) -> dict[str, Any]:
    """Make the running task's Asset event announce a version, and give the event's `extra`."""
    uri, event = folder / version_path(manifest.version), get_current_context()["outlet_events"][outlet]
    extra = Announcement(folder.uri, uri, manifest.version, manifest.rows).extra()
    if isinstance(outlet, AssetAlias):
        event.add(Asset(folder.uri), extra)
    else:
        event.extra = extra
    return extra


def _outcome(context: Context, build: Build) -> "Outcome":
    from shardmill.build.driver import approve, publish_passing

    if build.plan.settings.can_block:  # an earlier try may have committed a build in this one's place
        later = takewhile(lambda one: one.version > build.plan.base, history(build.folder))
        build = next(
            (Build(build.folder, v.build) for v in later if v.build and v.airflow_run == this_run()), build
        )
    if approves(context):
        return approve(build, run_in_task, by=_approver(context, build), run=this_run())
    blocked = list[GateError]()
    outcome = publish_passing(build, run_in_task, blocked=blocked, run=this_run(), goes_on=_is_for_a_task)
    return replace(outcome, blocked=tuple(blocked))


def _is_for_a_task(build: Build) -> bool:
    """Tell whether one task may convert a whole build, or it needs the workers of a cluster."""
    return build.plan.settings.runner.kind == "local" or build.plan.workers <= 1


def _approver(context: Context, build: Build) -> str | None:
    """Name the person who approved. Raises if they answered a question about other gates than fail now."""
    if not context["ti"].dag_id.endswith(APPROVAL):
        return context["dag_run"].triggering_user_name
    lease = build.lease()
    if lease and lease.blocked and lease.blocked.request != context["run_id"]:
        raise DataError(
            f"Other gates fail than were approved, so nothing was published.\n{lease.blocked.message}",
            *lease.blocked.remedies,
        )
    return str(context["ti"].xcom_pull(task_ids="decide")["by"])


def _tell_lineage(context: Context, build: Build) -> None:
    """Name the very files that were read, and the dataset, to any lineage tool that is installed."""
    from airflow.sdk.lineage import get_hook_lineage_collector

    collector, operator = get_hook_lineage_collector(), cast(Any, context["task"])
    for cut in build.plan.cuts[:_FILES_FOR_LINEAGE]:
        collector.add_input_asset(operator, uri=location_uri(cut.table.file.uri))
    collector.add_output_asset(operator, uri=location_uri(build.folder.uri))


def _check_unannounced(build: Build, manifest: Manifest) -> None:
    """Skip a version that is old news, as when `publish` is cleared. A retry after a crash goes on."""
    if build.folder.store.stat(build.folder / build.path(ANNOUNCED)):
        raise skipped(f"Version {manifest.version} has already been published and announced.")
    for newer in takewhile(lambda one: one.version > manifest.version, history(build.folder)):
        if not newer.changes_no_row:
            raise skipped(
                f"Version {manifest.version} is published, and version {newer.version} has replaced it."
            )


def _conclude(published: Build, planned: Build) -> None:
    """Record the announcement, and fail for the files that were left out. No XCom holds their cells."""
    from shardmill.build.publish import Outcome, refused_by

    published.check_can_go_on()
    published.folder.store.put(published.folder / published.path(ANNOUNCED), b"{}")
    held = set(planned.plan.files) - set(published.plan.files)
    blocks = (
        one.block for one in (to_decide(planned.folder) if held else ()) if held.intersection(one.files)
    )
    blocked = tuple(GateError(block.message, *block.remedies) for block in blocks)
    Outcome(refused=refused_by(planned), blocked=blocked).check()
