"""Which build an approval is for. It must be the one that the person was shown, and no later one."""

import time

from shardmill.catalog import versions
from shardmill.catalog.build_states import state_now, uploads_of, why_over
from shardmill.catalog.builds import Build, open_builds
from shardmill.catalog.folder import Folder
from shardmill.catalog.leases import GateBlock, Lease
from shardmill.errors import DataError, UsageError
from shardmill.messages import few
from shardmill.remedies import SHOW, Remedy

_Blocked = tuple[Build, Lease, GateBlock]


def blocked_builds(folder: Folder, build_id: str | None = None, asked_at: float | None = None) -> list[Build]:
    """Find the blocked build with this id, or else those that were blocked last, together, before `asked_at`.

    `asked_at` is when the person asked, in seconds since 1970; by default, now.
    """
    ever_blocked = [(build, lease, lease.blocked) for build, lease in open_builds(folder) if lease.blocked]
    if build_id:
        chosen = [_with_id(folder, ever_blocked, build_id)]
    else:
        chosen = _blocked_last(folder, ever_blocked, asked_at or time.time())
    return [_approvable(folder, entry, ever_blocked) for entry in chosen]


def blocked_build(folder: Folder, build_id: str | None = None, asked_at: float | None = None) -> Build:
    """Do the same for a caller that can publish only one build."""
    first, *others = blocked_builds(folder, build_id, asked_at)
    if others:
        raise UsageError(
            "The last run blocked several uploads, which are decided apart. Name the build to approve.",
            *(Remedy("approve", folder.uri, (one.id,)) for one in (first, *others[:9])),
            SHOW,
        )
    return first


def _approvable(folder: Folder, entry: _Blocked, ever_blocked: list[_Blocked]) -> Build:
    build, lease, block = entry
    if lease.state == "done":
        others = [other.id for other, held, _ in ever_blocked if state_now(other, held) == "blocked"]
        advice = f" These are still blocked: {few(others, 5)}." if others else ""
        raise UsageError(
            f"Build {build.id} has been published or superseded, so there is nothing to approve.{advice}",
            *(Remedy("approve", folder.uri, (other,)) for other in others[:1]),
        )
    if reason := why_over(build):
        # An approval may have been interrupted after its commit, of this build or of one in its place.
        for twin, _, shown in ever_blocked:
            if shown.request == block.request and _is_published(twin):
                return twin
        raise withdrawn(build, reason)
    return build


def withdrawn(build: Build, reason: str) -> DataError:
    """End a blocked build that can no longer be approved, and give the error that says why."""
    build.renew("publish", "done", "Discarded.")
    removes = (plan := build.find_plan()) and plan.removes
    advice = "Run the same remove again" if removes else "Convert again to take the uploads as they are"
    return DataError(f"Build {build.id} cannot be approved: {reason}. {advice}.")


def _is_published(build: Build) -> bool:
    plan, newest = build.find_plan(), versions.latest(build.folder)
    return bool(plan and newest and versions.made_by(build.folder, build.id, plan.base, newest))


def _with_id(folder: Folder, ever_blocked: list[_Blocked], build_id: str) -> _Blocked:
    for entry in ever_blocked:
        if entry[0].id == build_id:
            return entry
    raise UsageError(f"{folder.uri} has no blocked build {build_id}.", SHOW)


def _blocked_last(folder: Folder, ever_blocked: list[_Blocked], asked_at: float) -> list[_Blocked]:
    def shown_at(entry: _Blocked) -> float:
        block = entry[2]
        return block.last if block.last <= asked_at else block.first

    # A build that has ended still counts, or the approval would pass to an earlier one.
    earlier = [entry for entry in ever_blocked if entry[2].first <= asked_at]
    if not earlier:
        raise UsageError(f"No build of {folder.uri} was blocked, so there is nothing to approve.")
    last = max(earlier, key=shown_at)
    # An interrupted approval leaves two builds with one request, of which one is taken.
    together = {
        block.request: (build, lease, block)
        for build, lease, block in earlier
        if block.last == last[2].last and state_now(build, lease) == "blocked"
    }
    chosen = list(together.values())[::-1] or [last]
    later = [entry for entry in ever_blocked if entry[2].first > asked_at]
    for build, _, _ in chosen:
        if later and build.find_plan():
            _check_not_superseded(build, later)
    return chosen


def _check_not_superseded(chosen: Build, later: list[_Blocked]) -> None:
    uris = {file.uri for file in uploads_of(chosen)}
    for build, lease, block in later:
        if state_now(build, lease) != "done" and any(file.uri in uris for file in uploads_of(build)):
            raise DataError(
                f"Build {chosen.id} has been superseded since this approval was asked for, so nothing was "
                f"approved. Build {build.id} was blocked after it:\n{block.message}",
                *block.remedies,
            )
