"""How a dataset stands now: what its builds are doing, how the last ones ended, and what needs a person."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from shardmill.build.sense import Request, changes
from shardmill.build.stages import rounds
from shardmill.catalog.build_states import state_now, why_over
from shardmill.catalog.builds import PROOF, Build, open_builds
from shardmill.catalog.folder import Folder
from shardmill.catalog.leases import LEASE_SECONDS, Lease
from shardmill.catalog.refusals import refusals
from shardmill.catalog.reported import reported
from shardmill.catalog.versions import latest, newest_number
from shardmill.catalog.waiting import to_decide
from shardmill.documents import digest
from shardmill.errors import STOPPED, ShardmillError
from shardmill.format.manifest import Manifest
from shardmill.format.parts import Progress, Round
from shardmill.maintenance.problems import Problem, problems
from shardmill.spec.spec import Spec

_QUIET_SECONDS = 900
"""A killed build cannot say so. After this long without a sign of it, the page says that it is quiet."""

_SHOWN = 10
_NOTHING = Progress(started=0, updated=0)


@dataclass(frozen=True)
class Pace:
    """How far a build has come. Its steps are the rounds that it is sure to need, and then publishing."""

    step: int
    steps: int
    doing: str
    round: Round | None = None
    """The one that workers are busy with."""
    done: Progress = _NOTHING

    @property
    def share(self) -> float:
        """Of the whole build. Within a step it goes by bytes, since a compressed file is one unit."""
        size = self.round.bytes if self.round and rounds()[self.round.name].counted else 0
        return (self.step - 1 + (min(1, self.done.bytes / size) if size else 0)) / self.steps

    @property
    def rate(self) -> float:
        """Bytes of source per second."""
        seconds = self.done.updated - self.done.started
        return self.done.bytes / seconds if seconds > 0 else 0

    @property
    def seconds_left(self) -> float | None:
        return max(0, self.round.bytes - self.done.bytes) / self.rate if self.round and self.rate else None


@dataclass(frozen=True)
class CurrentBuild:
    id: str
    lease: Lease
    pace: Pace | None = None
    about: str | None = None
    """What a gate has blocked."""
    asked: bool = False
    """Whether Airflow has asked a person about its block."""

    @property
    def seen(self) -> datetime:
        """When it last gave a sign."""
        return datetime.fromtimestamp(
            max(self.lease.renewed, self.pace.done.updated if self.pace else 0), UTC
        )

    @property
    def state(self) -> str:
        silence = time.time() - self.seen.timestamp()
        if self.lease.state != "running" or silence < _QUIET_SECONDS:
            return self.lease.state
        return "quiet" if silence < LEASE_SECONDS["running"] else "abandoned"


@dataclass(frozen=True)
class DatasetStatus:
    version: int
    """The newest, or 0."""
    builds: list[CurrentBuild]
    problems: list[Problem]
    """Those that are neither a build nor a refusal."""
    refused: int
    held_by_pause: int | None = None
    """How many uploads wait, if the DAG is paused."""

    @property
    def stamp(self) -> str:
        """A name that changes whenever more of the page does than a build's progress."""
        states = (f"{build.id} {build.state}" for build in self.builds)
        causes = (problem.cause for problem in self.problems)
        return digest(self.version, self.refused, repr(self.held_by_pause), *states, *causes)


def status(folder: Folder, spec: Spec | None = None, *, paused: bool = False) -> DatasetStatus:
    """Read how a dataset stands. Without its configured spec, less can be told."""
    found = problems(spec, ("rebuild", "missing source", "overdue")) if spec else []
    held = _files_waiting(folder, spec) if spec and paused else None
    return DatasetStatus(newest_number(folder), current_builds(folder), found, len(refusals(folder)), held)


def _files_waiting(folder: Folder, spec: Spec) -> int:
    with suppress(ShardmillError):  # a source that cannot be listed is a problem of its own
        return len(changes(spec, Request(at_once=True), latest(folder), to_prove=False).new)
    return 0


def current_builds(folder: Folder) -> list[CurrentBuild]:
    """List the builds that run or wait for a person, and the last one if it failed or was stopped."""
    found, leased = [], [(build, lease) for build, lease in open_builds(folder) if lease.state != "done"]
    waiting = {
        one.build.id: one.about
        for one in (to_decide(folder) if any(lease.blocked for _, lease in leased) else ())
    }
    told = reported(folder) if waiting else None
    for place, (build, lease) in enumerate(leased):
        if place and lease.state != "running" and build.id not in waiting:
            continue
        state = state_now(build, lease)
        if state != lease.state:  # its process has died
            lease = lease.but(state=state, message=lease.blocked.message if lease.blocked else STOPPED)
        pace = _pace(build, lease) if state == "running" else None
        asked = bool(told and lease.blocked and "approval" in told.causes.get(lease.blocked.request, ()))
        current = CurrentBuild(build.id, lease, pace, waiting.get(build.id), asked)
        if state != "done" and not (place and current.state in ("stopped", "abandoned")):
            found.append(current)
    return found


def _pace(build: Build, lease: Lease) -> Pace | None:
    """Place a build by the last round that has started. One that is not counted belongs to the next step."""
    if (plan := build.find_plan()) is None:
        return None
    stages = [stage for stage in rounds().values() if stage.when.of_plan(plan)]
    steps = [*(stage.description for stage in stages if stage.counted), "Checking and publishing"]
    if lease.step in ("validate", "publish"):
        return Pace(len(steps), len(steps), steps[-1])
    for place, stage in reversed(list(enumerate(stages))):
        if (round_ := build.round(stage.name)) and (done := build.progress(stage.name)):
            step = 1 + sum(earlier.counted for earlier in stages[:place])
            if done.units < round_.units:
                return Pace(step, len(steps), stage.description, round_, done)
            step += stage.counted
            return Pace(step, len(steps), steps[step - 1], None, done)
    return Pace(1, len(steps), steps[0])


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
            if not (message or name in made or folder.store.stat(folder / build.path(PROOF))):
                message = "It changes published rows, so it was planned again with their files."
            outcome = "published" if name in made else "ended" if message else "finished"
        elif outcome == "done":
            outcome, message = "ended", f"It was {lease.state}, and {why_over(build)}."
        uris = [cut.table.file.uri for cut in plan.cuts]
        return PastBuild(
            name, datetime.fromtimestamp(times[name], UTC), uris, outcome, message, made.get(name)
        )

    newest = sorted(times, key=times.__getitem__, reverse=True)[:_SHOWN]
    return list(filter(None, folder.overlapped(describe, newest)))
