"""Publish: commit a proven build as the next version, on top of whatever is newest by then."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardmill.build.copies import copies_among, reason_for
from shardmill.build.publishing.gating import check_approvable, gated
from shardmill.build.publishing.next_version import NextVersion
from shardmill.build.publishing.rebase import StaleBuildError, is_stale, rebased
from shardmill.catalog import refusals, version_statistics, versions
from shardmill.catalog.builds import PROOF, Build, open_builds
from shardmill.catalog.refusals import give_up_if_spoiled, refusal_error
from shardmill.errors import ConflictError, DataError, GateError, ProofError, ShardmillError
from shardmill.format.manifest import AirflowRun, Manifest
from shardmill.format.plans import Refusal
from shardmill.format.receipts import Proven, Settlement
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
        proven = folder.find(build.path(PROOF), Proven)
        settlement = build.settlement()
        if proven is None or settlement is None:
            raise ProofError(f"{build.uri} has not passed validation. Convert again.")
        commit = _Commit(build, settlement, proven, approve, by, run)
        manifest = versions.commit(folder, commit.on_top_of, new_vocabulary=build.plan.new_vocabulary)
    build.renew("publish", "done")
    build.delete_unpacked()
    if build.plan.settings.gates or build.plan.rebuild:
        _release_superseded(build)
    return _outcome(build, manifest or commit.earlier, again=manifest is None)


def refused_by(build: Build) -> tuple[Refusal, ...]:
    """List the files that a build refused, as far as they are still refused."""
    uris = {cut.table.file.uri for cut in build.plan.cuts} | {refusal.uri for refusal in build.plan.refused}
    return tuple(refusal for refusal in refusals.refusals(build.folder) if refusal.uri in uris)


def _outcome(build: Build, manifest: Manifest | None, *, again: bool) -> Outcome:
    uri = build.folder / versions.version_path(manifest.version) if manifest else None
    return Outcome(manifest, uri, refused_by(build), again)


def _committed(build: Build, newest: Manifest | None) -> Manifest | None:
    return newest and versions.made_by(build.folder, build.id, build.plan.base, newest)


class _Commit:
    def __init__(
        self,
        build: Build,
        settlement: Settlement,
        proven: Proven,
        approve: bool,
        by: str | None,
        run: AirflowRun | None,
    ) -> None:
        self._build, self._proven, self._approve, self._by = build, proven, approve, by
        self._next = NextVersion(build, settlement, proven, run)
        self.earlier: Manifest | None = None
        """The version that an earlier run of this build committed."""

    def on_top_of(self, previous: Manifest | None) -> Manifest | None:
        build = self._build
        new: Sequence[Source] = self._proven.sources
        if previous and previous.version != build.plan.base:
            self.earlier = _committed(build, previous)
            if self.earlier:
                return None
            new = self._rebased(previous)
            if not new and self._proven.sources:
                return None
        if copies := self._copies(new, previous):
            new = self._without_refused(new, copies)
        if self._approve:
            check_approvable(build, self._proven, new)
        manifest, kept = self._next.of(previous, new)
        manifest = gated(build, self._proven, manifest, previous, new, approve=self._approve)
        manifest = manifest.but(statistics=None, figures=None)
        if build.plan.settings.statistics:
            of_new = version_statistics.of_uploads(build, manifest, new)
            manifest = version_statistics.with_statistics(build, manifest, kept, of_new)
        return manifest.but(decided_by=self._by) if self._approve else manifest

    def _rebased(self, winner: Manifest) -> list[Source]:
        try:
            new = rebased(self._build, self._next.shape, self._proven.sources, winner)
        except ConflictError:
            if not self._approve:
                raise
            raise DataError(
                f"Build {self._build.id} cannot be approved: version {winner.version} has changed what it "
                "was built on. Convert again."
            ) from None
        if (new or not self._proven.sources) and is_stale(self._build, winner):
            raise StaleBuildError(
                f"Version {winner.version} changed the vocabularies or the sources meanwhile. Run again."
            )
        return new

    def _copies(self, new: Sequence[Source], previous: Manifest | None) -> dict[str, DataError]:
        """Find the copies that planning could not: their originals came meanwhile, or did not leave."""
        plan = self._build.plan
        files = (source.file_only() for source in new if source.has_good_rows)
        originals = copies_among(files, plan.settings, previous, plan.dropped)
        return {
            file.id: reason_for(file, original, self._build.folder.uri)
            for file, original in originals.items()
        }

    def _without_refused(self, new: Sequence[Source], reasons: Mapping[str, str | DataError]) -> list[Source]:
        """Record the refusals, and raise unless the build can go on without these sources."""
        plan = self._build.plan
        refused = [
            Refusal.of(source, plan.spec, reasons[source.key]) for source in new if source.key in reasons
        ]
        accepted = [source for source in new if source.key not in reasons]
        # The vocabularies or keys have taken in the refused sources, so the others need a new build.
        can_go_on = not (plan.rebuild or plan.recipe.counting)
        give_up_if_spoiled(self._build.folder, plan, refused, len(accepted) * can_go_on)
        return accepted


def _release_superseded(build: Build) -> None:
    """End each blocked build whose files this one has all published."""
    uris = {cut.table.file.uri for cut in build.plan.cuts}
    for other, lease in open_builds(build.folder):
        plan = other.find_plan() if lease.state == "blocked" else None
        if plan and uris.issuperset(cut.table.file.uri for cut in plan.cuts):
            other.renew("publish", "done", "Superseded.")
