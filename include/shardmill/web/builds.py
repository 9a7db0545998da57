"""The last builds, and how each ended."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from shardmill.catalog.build_states import state_now, why_over
from shardmill.catalog.builds import Build
from shardmill.catalog.folder import Folder
from shardmill.documents.manifest import Manifest
from shardmill.storage import overlapped

_SHOWN = 10


@dataclass(frozen=True)
class PastBuild:
    id: str
    time: datetime
    uris: list[str]
    outcome: str
    """`published`; `ended` without a version; `finished`, if its version was not read; or else its state."""
    message: str
    manifest: Manifest | None


def past_builds(folder: Folder, manifests: Iterable[Manifest]) -> list[PastBuild]:
    """List the builds that last took a step, until gc removes them. `manifests` may be theirs."""
    made = {manifest.build: manifest for manifest in manifests}
    times = {
        found[1]: entry.modified
        for path, entry in folder.list("leases/").items()
        if (found := re.fullmatch(r"leases/([0-9a-f]{24})\.json", path))
    }

    def describe(name: str) -> PastBuild | None:
        build = Build(folder, name)
        lease, plan = build.lease(), build.find_plan()
        if lease is None or plan is None:
            return None
        outcome, message = str(state_now(build, lease)), lease.message
        if lease.state == "done":
            outcome = "published" if name in made else "ended" if message else "finished"
        elif outcome == "done":
            outcome, message = "ended", f"It was {lease.state}, and {why_over(build)}."
        uris = [cut.table.file.uri for cut in plan.cuts]
        return PastBuild(
            name, datetime.fromtimestamp(times[name], UTC), uris, outcome, message, made.get(name)
        )

    newest = sorted(times, key=times.__getitem__, reverse=True)[:_SHOWN]
    return list(filter(None, overlapped(describe, newest, folder.store.parallel_requests)))
