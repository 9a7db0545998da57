"""The blocked builds that wait for a person, and the uploads that are set aside meanwhile."""

import time
from dataclasses import dataclass
from functools import cached_property

from shardmill.catalog.build_states import state_now, uploads_of
from shardmill.catalog.builds import Build, open_builds
from shardmill.catalog.folder import Folder
from shardmill.catalog.leases import LEASE_SECONDS, GateBlock, State
from shardmill.catalog.versions import newest_number
from shardmill.format.plans import spec_digest
from shardmill.format.sources import SourceFile
from shardmill.spec.spec import Spec


@dataclass(frozen=True)
class Waiting:
    """A build that a gate has blocked, and that can still be approved."""

    build: Build
    block: GateBlock
    state: State
    """`running` while it is being approved, or judged again."""

    @cached_property
    def files(self) -> list[SourceFile]:
        return [file.file_only() for file in uploads_of(self.build)]

    def was_judged_under(self, spec: Spec) -> bool:
        """Tell whether converting its files under this spec would end in the same block."""
        plan, now = self.build.plan, spec.recorded()
        same_rows = spec_digest(plan.spec) == spec_digest(now)
        return same_rows and plan.spec.get("gates") == now.get("gates") and not plan.rebuild


def waiting_builds(folder: Folder) -> list[Waiting]:
    """List the builds that wait, the one that was blocked last first."""
    found = []
    for build, lease in open_builds(folder):
        if lease.blocked and lease.state in LEASE_SECONDS:
            state = state_now(build, lease)
            if time.time() - lease.renewed < LEASE_SECONDS.get(state, -1) and build.find_plan():
                found.append(Waiting(build, lease.blocked, state))
    return sorted(found, key=lambda waiting: -waiting.block.last)


def to_decide(folder: Folder) -> list[Waiting]:
    """List the builds to ask a person about. One whose files were all blocked again later is left out."""
    found: list[Waiting] = []
    for waiting in waiting_builds(folder):
        if not any(set(waiting.files) <= set(later.files) for later in found):
            found.append(waiting)
    return found


def set_aside(folder: Folder, spec: Spec, *, rebuild: bool = False) -> set[tuple[str, str]]:
    """Give the URIs and generations of the files that a gate on a column has blocked, in `append` mode.

    They stay out of later builds, which they would block too, or in which their faults would be diluted.
    A change to the spec has them judged again, but not in a rebuild, among all the published rows.
    """
    if spec.mode != "append" or not any(gate.column for gate in spec.gates):
        return set()
    rebuild = rebuild and newest_number(folder) > 0
    return {
        (file.uri, file.generation)
        for waiting in waiting_builds(folder)
        if any(gate.column for gate in waiting.block.gates) and not waiting.build.plan.rebuild
        if rebuild or waiting.was_judged_under(spec)
        for file in waiting.files
    }
