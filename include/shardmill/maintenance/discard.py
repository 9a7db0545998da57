"""Discard: give up a blocked build, and keep its uploads out of the dataset."""

from shardmill.catalog import versions
from shardmill.catalog.build_states import uploads_of
from shardmill.catalog.builds import Build
from shardmill.catalog.label_tables import with_label_tables
from shardmill.errors import UsageError
from shardmill.format.manifest import AirflowRun, Exclusion, Manifest
from shardmill.messages import few
from shardmill.schema.recipes import Schema
from shardmill.spec.spec import Spec


def discard(build: Build, *, by: str, run: AirflowRun | None = None) -> Manifest:
    """Publish a version with the same rows, which excludes the build's uploads and says who decided.

    An upload that is overwritten afterwards is a new one. A dataset with no version gets an empty one.
    """
    files, lease = uploads_of(build), build.lease()
    if build.plan.rebuild and lease and lease.blocked:  # its other uploads can be taken without a rebuild
        blamed = {uri for gate in lease.blocked.gates for uri in gate.files}
        files = [file for file in files if file.uri in blamed]

    def change(previous: Manifest | None) -> Manifest:
        if previous and versions.made_by(build.folder, build.id, build.plan.base, previous):
            raise UsageError(f"Build {build.id} has been published meanwhile, so nothing was discarded.")
        stamp = versions.stamp(previous, "remove") | {"decided_by": by, "airflow_run": run}
        before = previous or _empty(build)
        known = {(source.uri, source.generation) for source in before.read_sources()}
        known |= {(one.uri, one.generation) for one in before.excluded}
        uploads = [file for file in files if (file.uri, file.generation) not in known]
        excluded = (Exclusion(uri=one.uri, generation=one.generation, reason="removed") for one in uploads)
        names = f": {few([file.uri for file in uploads], 5)}" if uploads else ""
        return before.but(
            **stamp | {"notes": (f"Discarded the blocked build {build.id}{names}.",)},
            excluded=(*before.excluded, *excluded),
            # Or the next run would at once make the same change: drop replaced sources, or set a default.
            rolled_back=before.rolled_back or not build.plan.files or build.plan.settings.mode == "replace",
        )

    manifest = versions.commit(build.folder, change)
    assert manifest
    build.renew("publish", "done", f"Discarded by {by}.")
    return manifest


def _empty(build: Build) -> Manifest:
    """Make a first version like that of an upload with no rows, which binds no column."""
    output = build.plan.recipe.output
    manifest = Manifest(
        **versions.stamp(None, "remove"),
        layout=output.layout,
        compression=output.compression,
        block_rows=output.block_rows,
        columns=(),
        splitting=Schema(Spec(output=output), None).recipe((), ()).splitting,
        spec=build.plan.spec,
        resolved=build.plan.resolved,
        sources=(),
        shards=(),
    )
    return with_label_tables(build, manifest)
