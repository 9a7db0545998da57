"""How a build stands now. Its lease says how it was left; a state also ends when its cause does."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardmill.catalog import versions
from shardmill.catalog.builds import PROOF, Build
from shardmill.catalog.leases import Lease, State
from shardmill.catalog.sources import surely_changed, surely_unchanged
from shardmill.documents import digest
from shardmill.format.manifest import Manifest
from shardmill.format.plans import Basis, spec_digest
from shardmill.format.receipts import Proven
from shardmill.format.recipe import Recipe
from shardmill.format.source_lists import SourceList
from shardmill.format.sources import SourceFile

_SHAPE = ("layout", "compression", "block_rows", "columns", "inputs", "vectors", "splitting")


def state_now(build: Build, lease: Lease) -> State:
    """Give the lease's state, unless the build's process has died or nothing is left for it to publish."""
    state = lease.state
    if state == "running" and lease.process and lease.process.has_ended:
        state = "blocked" if lease.blocked else "stopped"
    return "done" if state not in ("running", "done") and why_over(build) else state


def why_over(build: Build) -> str | None:
    """Say why a build that is not running can never be published. None if it still can."""
    plan = build.find_plan()
    if plan is None:
        return "its files have been cleaned up"
    files = uploads_of(build)
    if gone := surely_changed(files):
        return f"{gone[0].uri} has been overwritten or deleted since"
    if back := surely_unchanged(plan.missing):
        return f"{back[0].uri}, which it leaves out, is there again"
    newest = versions.find_readable(build.folder, versions.newest_number(build.folder))
    if newest is None or newest.version <= plan.base:
        return None
    then, now = plan.basis, basis_of(newest, plan.files, plan.recipe)
    uploads = {file.id for file in files if file.id not in plan.again}
    # A file that was excluded before the build was planned is one that it takes again.
    decided = {*now.namesakes, *(set(now.excluded) - set(then.excluded))}
    if uploads and uploads <= decided and not plan.rebuild:
        return "another build has published its uploads"
    if plan.takes_all and now.sources != then.sources:
        return f"version {newest.version} has other sources than those that it was built on"
    return None


def basis_of(manifest: Manifest | None, files: Sequence[SourceFile], recipe: Recipe) -> Basis:
    """Sum up what a build of these files relies on in a version."""
    sources = manifest.source_list if manifest else SourceList(())
    claimants = sources.read() if recipe.counting or recipe.unique else ()
    claims = sorted(
        (s.key, s.claims and (s.rank, s.claims.key, s.claims.lost_to), s.events and s.events.files_digest)
        for s in claimants
    )
    excluded = {(one.uri, one.generation) for one in manifest.excluded} if manifest else set()
    return Basis(
        shape=digest(repr(manifest and shape_of(dict(manifest)))),
        sources=sources.key_sum(),
        vocabularies=digest(repr(manifest.vocabularies if manifest else {})),
        claims=digest(repr(claims)),
        namesakes=tuple(source.key for source in sources.named([file.uri for file in files])),
        excluded=tuple(file.id for file in files if (file.uri, file.generation) in excluded),
        tables=tuple(table.id for table in manifest.lookups.values()) if manifest else (),
    )


def shape_of(fields: Mapping[str, Any]) -> list[Any]:
    """Pick the fields of a manifest in which a build must agree with the version that it follows."""
    return [spec_digest(fields["spec"]), *(fields[name] for name in _SHAPE)]


def uploads_of(build: Build) -> Sequence[SourceFile]:
    """List the files that a build would publish: those that it has proven, or else those that it planned."""
    proven = build.folder.find(build.path(PROOF), Proven)
    return proven.sources if proven else build.plan.files
