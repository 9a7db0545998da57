"""Finding the builds that died, and deleting their files without waiting for gc's grace."""

from collections.abc import Iterator, Mapping
from functools import partial

from shardmill.catalog.build_states import state_now
from shardmill.catalog.builds import Build
from shardmill.catalog.folder import Folder
from shardmill.maintenance.bookkeeping import Fault
from shardmill.maintenance.sweep import (
    BUILD,
    DATA,
    LEASE,
    RECEIPT,
    UNPACKED,
    leases,
    owner,
    sources_of,
    sweep,
)
from shardmill.storage import Entry
from shardmill.storage.local import UNFINISHED_WRITE

DEAD_AFTER = 3600
"""Seconds of silence. That is twice as long as a cluster may take to start a worker by default.

A build that is abandoned by mistake harms no version: it stops, and the next run converts its files again.
"""


def dead_builds(folder: Folder) -> Iterator[Fault]:
    """Find the builds that will not publish: they failed, were stopped or killed, or lost their uploads."""
    listed = folder.list("")
    found = leases(folder, listed)
    for build, lease, silence in found:
        state = state_now(build, lease)
        if lease.state == "done" or state == "blocked" or (state == "running" and silence < DEAD_AFTER):
            continue
        how = {"running": f"has been silent for {silence / 3600:,.1f} hours", "failed": "failed"}
        yield _abandoned(build, how.get(state, "was stopped" if state == "stopped" else "is over"), listed)
    # A build that met a full disk could not record its end, and gave up its lease.
    planned = {name for path in listed if (name := owner(path, BUILD))}
    for name in sorted(planned - {build.id for build, _, _ in found}):
        yield _abandoned(Build(folder, name), "failed", listed)


def _abandoned(build: Build, how: str, listed: Mapping[str, Entry]) -> Fault:
    remedy = "It is abandoned, and the files that only it needed are deleted."
    return Fault(f"Build {build.id} {how}.", remedy, partial(_delete, build, listed))


def _delete(build: Build, listed: Mapping[str, Entry]) -> None:
    owners = {build.id, *sources_of(build)}
    own = [
        path
        for path in listed
        if owner(path, BUILD, LEASE, RECEIPT, DATA, UNPACKED) in owners or UNFINISHED_WRITE.search(f"/{path}")
    ]
    build.folder.delete(build.lease_path)
    sweep(build.folder, build.folder.list("") | dict(listed), own)
