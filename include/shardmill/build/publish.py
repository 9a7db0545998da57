"""Publish: commit a proven build as the next version, on top of whatever is newest by then."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from shardmill.build.copies import copies_among, reason_for
from shardmill.build.publishing.gating import check_approvable, gated
from shardmill.build.publishing.next_version import NextVersion
from shardmill.catalog import refusals, version_statistics, versions
from shardmill.catalog.builds import Build, open_builds
from shardmill.catalog.refusals import give_up_if_spoiled, refusal_error
from shardmill.errors import GateError, ProofError, ShardmillError
from shardmill.format.manifest import AirflowRun, Manifest
from shardmill.format.plans import Refusal
from shardmill.format.sources import Source
from shardmill.remedies import SHOW

_BLOCKS_SHOWN = 10


@dataclass(frozen=True)
class Outcome:
    manifest: Manifest | None = None
    """None if nothing was published."""
    uri: str | None = None
    """Where that manifest is stored."""
    refused: tuple[Refusal, ...] = ()
    again: bool = False
    """Whether an earlier run of the same build committed the version."""
    blocked: tuple[GateError, ...] = ()
    """One for each decision that uploads of the build wait for."""

    def check(self) -> None:
        """Raise if a source was refused or blocked, though the others may be published."""
        errors: list[ShardmillError] = [*self.blocked[:_BLOCKS_SHOWN]]
        if len(self.blocked) > _BLOCKS_SHOWN:
            errors.append(GateError(f"… and {len(self.blocked) - _BLOCKS_SHOWN:,} more wait.", SHOW))
        errors += [refusal_error(self.refused)] if self.refused else []
        if len(errors) > 1:
            raise GateError("\n".join(map(str, errors)), *(one for error in errors for one in error.remedies))
        if errors:
            raise errors[0]


def publish(
    build: Build, *, approve: bool = False, by: str | None = None, run: AirflowRun | None = None
) -> Outcome:
    """Commit the build. `approve` overrides the gates that blocked it, and `by` is who decided that.

    Called again after its commit, it gives the same version, and never makes another.
    """
    folder, lease = build.folder, build.lease()
    if lease and lease.state == "done":
        return _outcome(build, _committed(build, versions.latest(folder)), again=True)
    with build.step("publish"):
        upcoming = NextVersion.find(build, run)
        if upcoming is None:
            raise ProofError(f"{build.uri} has not passed validation. Convert again.")
        change = partial(_on_top_of, upcoming=upcoming, approve=approve, by=by)
        manifest = versions.commit(folder, change, new_vocabulary=build.plan.new_vocabulary)
    build.renew("publish", "done")
    build.delete_unpacked()
    if build.plan.settings.gates or build.plan.rebuild:
        _release_superseded(build)
    return _outcome(build, manifest or _committed(build, versions.latest(folder)), again=manifest is None)


def refused_by(build: Build) -> tuple[Refusal, ...]:
    """List the files that a build refused, as far as they are still refused."""
    uris = {cut.table.file.uri for cut in build.plan.cuts} | {refusal.uri for refusal in build.plan.refused}
    return tuple(refusal for refusal in refusals.refusals(build.folder) if refusal.uri in uris)


def _outcome(build: Build, manifest: Manifest | None, *, again: bool) -> Outcome:
    uri = build.folder / versions.version_path(manifest.version) if manifest else None
    return Outcome(manifest, uri, refused_by(build), again)


def _committed(build: Build, newest: Manifest | None) -> Manifest | None:
    return newest and versions.made_by(build.folder, build.id, build.plan.base, newest)


def _on_top_of(
    previous: Manifest | None, upcoming: NextVersion, *, approve: bool, by: str | None
) -> Manifest | None:
    """Make the version that follows `previous`. None if that has all that the build would add."""
    build, proven = upcoming.build, upcoming.proven
    if _committed(build, previous):
        return None
    new = upcoming.sources_after(previous)
    if proven.sources and not new:
        return None
    new = _without_copies(build, new, previous)
    if approve:
        check_approvable(upcoming, new)
    manifest, kept = upcoming.of(previous, new)
    manifest = gated(upcoming, manifest, previous, new, approve=approve).but(statistics=None, figures=None)
    if build.plan.settings.statistics:
        of_new = version_statistics.of_uploads(build, manifest, new)
        manifest = version_statistics.with_statistics(build, manifest, kept, of_new)
        manifest = manifest.but(notes=(*manifest.notes, *upcoming.notes_on_values(of_new)))
    return manifest.but(decided_by=by) if approve else manifest


def _without_copies(build: Build, new: Sequence[Source], previous: Manifest | None) -> list[Source]:
    """Refuse the copies that planning could not find: their originals came meanwhile, or did not leave."""
    plan, files = build.plan, (source.file_only() for source in new if source.has_good_rows)
    originals = copies_among(files, plan.settings, previous, plan.dropped)
    refused = [
        Refusal.of(copy, plan.spec, reason_for(copy, one, build.folder.uri))
        for copy, one in originals.items()
    ]
    accepted = [source for source in new if not originals or source.file_only() not in originals]
    # The vocabularies or keys have taken in the refused sources, so the others need a new build.
    can_go_on = not (plan.rebuild or plan.recipe.counting)
    give_up_if_spoiled(build.folder, plan, refused, len(accepted) * can_go_on)
    return accepted


def _release_superseded(build: Build) -> None:
    """End each blocked build whose files this one has all published."""
    uris = {cut.table.file.uri for cut in build.plan.cuts}
    for other, lease in open_builds(build.folder):
        plan = other.find_plan() if lease.state == "blocked" else None
        if plan and uris.issuperset(cut.table.file.uri for cut in plan.cuts):
            other.renew("publish", "done", "Superseded.")
