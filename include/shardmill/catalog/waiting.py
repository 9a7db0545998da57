"""The blocked builds that wait for a person, and the uploads that are set aside meanwhile."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from shardmill.catalog.build_states import state_now, uploads_of
from shardmill.catalog.builds import Build, open_builds
from shardmill.catalog.folder import Folder
from shardmill.catalog.leases import LEASE_SECONDS, GateBlock, State
from shardmill.catalog.versions import newest_number
from shardmill.format.lookups import LookupTable
from shardmill.format.plans import spec_digest
from shardmill.format.sources import SourceFile
from shardmill.messages import few, short_name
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

    @cached_property
    def blamed(self) -> list[SourceFile]:
        """The files that fail a gate, or all of them if they fail together. Of a rebuild, only the former."""
        uris = {uri for gate in self.block.gates for uri in gate.files}
        named = [file for file in self.files if file.uri in uris]
        return named if named or self.build.plan.rebuild else self.files

    @property
    def about(self) -> str:
        """Name what was blocked, for a title."""
        names = few([short_name(file.uri) for file in self.blamed], 2)
        if self.build.plan.rebuild:
            return f"a rebuild, for {names}" if names else "a rebuild"
        return names or "a change"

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


def set_aside(
    folder: Folder,
    spec: Spec,
    *,
    rebuild: bool = False,
    has_changed: Callable[[str, LookupTable], bool] | None = None,
) -> set[tuple[str, str]]:
    """Give the URIs and generations of the files that wait for a fault of their own, in `append` mode.

    They are judged again once the spec changes, or a lookup's table that they failed on `has_changed`.
    A rebuild takes none of them.
    """
    if spec.mode != "append" or not spec.gates:
        return set()
    rebuild = rebuild and newest_number(folder) > 0

    def may_pass(waiting: Waiting) -> bool:
        plan = waiting.build.plan
        added = {field.column.name for field in plan.recipe.fields if not field.from_source}
        if has_changed and any(g.check == "max_unmatched" or g.column in added for g in waiting.block.gates):
            return any(has_changed(name, table) for name, table in plan.lookups.items())
        return False

    return {
        (file.uri, file.generation)
        for waiting in waiting_builds(folder)
        if any(gate.files or gate.column for gate in waiting.block.gates) and not waiting.build.plan.rebuild
        if rebuild or (waiting.was_judged_under(spec) and not may_pass(waiting))
        for file in waiting.files
    }
