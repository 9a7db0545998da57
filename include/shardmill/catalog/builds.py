"""A build's folder, `builds/ID/`, through which its steps and workers hand work to one another."""

import re
import secrets
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self, TypeVar

from shardmill.catalog.folder import Folder
from shardmill.catalog.leases import FINISHED, GateBlock, Lease, Process, State
from shardmill.catalog.sources import changed
from shardmill.documents import Document
from shardmill.errors import (
    STOPPED,
    ConflictError,
    FormatError,
    GateError,
    ShardmillError,
    SourceChangedError,
    StorageError,
    UsageError,
)
from shardmill.format.parts import Failure, Progress, Round
from shardmill.format.plans import Plan
from shardmill.format.receipts import Settlement
from shardmill.remedies import Remedy
from shardmill.spec.gates import GateResult
from shardmill.storage import absolute

D = TypeVar("D", bound=Document)

PLAN, SETTLEMENT, PROOF = "plan.json", "settlement.json", "proof.json"
CHECKED, DEDUPLICATED = "checked.json", "deduplicated.json"
WITH_HISTORY, ENCODED = "with_history.json", "encoded.json"
"""Later states of the settlement: after expressions, `unique`, `history` and the giving out of ids."""
ANNOUNCED = "announced.json"
"""Exists once Airflow has announced the build's version."""


class BuildOverError(ShardmillError):
    """A build is published or cleaned up, so none of its steps can run again. A new plan makes a new one."""


class ReplanError(ConflictError):
    """A build has found published sources that it must convert too. The next plan has them."""


class BlockedError(GateError):
    """Gates blocked a build. `shown` names them and the uploads, which is all that an approval covers."""

    shown: tuple[str, ...] = ()
    gates: tuple[GateResult, ...] = ()


@dataclass(frozen=True)
class Build:
    folder: Folder
    id: str
    in_one_process: bool = False
    """Whether this process runs every step, so that the build has stopped once the process is gone."""

    @classmethod
    def at(cls, uri: str) -> Self:
        """Find the build that a URI names or lies in."""
        dataset, found, rest = absolute(uri).rpartition("/builds/")
        if not found:
            raise UsageError(f"{uri} is not in a dataset's builds/ folder.")
        return cls(Folder(dataset), rest.partition("/")[0])

    @classmethod
    def open_at(cls, uri: str) -> Self:
        """Find a build as `at` does, but raise if it is over, as when a task of an old run is cleared."""
        build = cls.at(uri)
        if (lease := build.lease()) and lease.state == "done":
            raise BuildOverError(f"The build {build.uri} has already finished.")
        build.check_can_go_on()
        return build

    def check_can_go_on(self) -> None:
        """Raise if the build has been cleaned up, or is another release's."""
        if not self.folder.store.stat(self.folder / self.path(PLAN)):
            raise self._gone()
        if not self.plan.can_go_on:
            raise BuildOverError(f"Another release planned the build {self.uri}. The next run plans again.")

    def _gone(self) -> BuildOverError:
        return BuildOverError(f"The build {self.uri} has been cleaned up. The next run plans again.")

    @property
    def uri(self) -> str:
        return self.folder / f"builds/{self.id}"

    @property
    def lease_path(self) -> str:
        return f"leases/{self.id}.json"

    def path(self, name: str) -> str:
        return f"builds/{self.id}/{name}"

    @cached_property
    def plan(self) -> Plan:
        if plan := self.find_plan():
            return plan
        raise self._gone()

    def locations(self) -> list[str]:
        """List where its workers read and write: its own folder, and its sources."""
        return [self.uri, *(cut.table.file.uri for cut in self.plan.cuts)]

    def find_plan(self) -> Plan | None:
        """Read the plan. None if it is gone, or if another release stored it in another form."""
        with suppress(FormatError):
            return self.folder.find(self.path(PLAN), Plan)
        return None

    def settlement(self) -> Settlement | None:
        """Read the settlement that names the build's final shards. None if it has not come so far."""
        recipe = self.plan.recipe
        name = ENCODED if recipe.counting else CHECKED if recipe.rejects_rest_on_types else SETTLEMENT
        return self.folder.find(self.path(name), Settlement)

    def is_proven(self) -> bool:
        return bool(self.folder.store.stat(self.folder / self.path(PROOF)))

    def counted_settlement(self) -> Settlement:
        """Read the settlement that ends a first pass. Its reports count only the rows that are kept."""
        if self.plan.finds_history:
            return self.folder.get(self.path(WITH_HISTORY), Settlement)
        return self.deduplicated_settlement()

    def deduplicated_settlement(self) -> Settlement:
        """Read the settlement whose reports are without the duplicates."""
        return self.folder.get(self.path(DEDUPLICATED if self.plan.deduplicates else CHECKED), Settlement)

    def check_unchanged(self, only: Container[str] | None = None) -> None:
        """Raise unless the build's sources, or those with these ids, are still as it pinned them."""
        files = [cut.table.file for cut in self.plan.cuts if only is None or cut.table.file.id in only]
        if gone := changed(files):
            raise SourceChangedError(
                f"{gone[0].uri} changed while it was being converted. Run again to take it as it is now."
            )

    def delete_unpacked(self) -> None:
        """Delete the unpacked copies of the build's sources, once it needs them no more."""
        for table in (cut.table for cut in self.plan.cuts if cut.table.unpacked):
            copies = self.folder.list(f"unpacked/{table.file.id}-")
            list(self.folder.overlapped(self.folder.delete, copies))

    def delete_parsed(self) -> None:
        """Delete the rows that first passes have kept of the build's sources."""
        sources = {cut.table.file.id for cut in self.plan.cuts}
        own = [path for path in self.folder.list("parsed/") if re.split("[/-]", path)[1] in sources]
        list(self.folder.overlapped(self.folder.delete, own))

    def delete_results(self) -> None:
        """Delete the history that was found for the build's rows, once its shards have it."""
        own = self.folder.list(f"events/{self.id}-") if self.plan.finds_history else ()
        list(self.folder.overlapped(self.folder.delete, own))

    def round(self, name: str) -> Round | None:
        """Read the work for workers in this round. None if there is none."""
        return self.folder.find(self.path(f"{name}.json"), Round)

    def round_uri(self, name: str) -> str:
        """Give the argument for `shardmill worker`."""
        return self.folder / self.path(f"{name}.json")

    def worker_path(self, name: str, kind: Literal["parts", "progress", "failures"], index: int) -> str:
        return self.path(f"{name}/{kind}/{index:05d}.json")

    def report_path(self, part: str) -> str:
        """Name a report by the digest of its part, so that `reconvert` keeps those of unchanged parts."""
        return self.path(f"reports/{part}.json")

    def correction_path(self, source: str) -> str:
        return self.path(f"corrections/{source}.json")

    def progress(self, name: str) -> Progress | None:
        """Add up the progress of the round's workers. None if none has started."""
        workers = self._all(f"{name}/progress/", Progress)
        if not workers:
            return None
        return Progress(
            units=sum(worker.units for worker in workers),
            bytes=sum(worker.bytes for worker in workers),
            started=min(worker.started for worker in workers),
            updated=max(worker.updated for worker in workers),
        )

    def failures(self, name: str, since: float = 0) -> list[Failure]:
        """List the errors of the workers whose last attempt failed, at that time or later."""
        return self._all(f"{name}/failures/", Failure, since)

    def lease(self) -> Lease | None:
        return self.folder.find(self.lease_path, Lease)

    def leased_at(self) -> float | None:
        """Tell when a step last took the lease, by the clock that dates the build's other files."""
        entry = self.folder.store.stat(self.folder / self.lease_path)
        return entry.modified if entry else None

    def renew(
        self,
        step: str,
        state: State = "running",
        message: str = "",
        block: GateBlock | None = None,
        remedies: tuple[Remedy, ...] = (),
        *,
        starts_round: bool = False,
    ) -> None:
        now, held = time.time(), self.lease()
        process = Process.this() if self.in_one_process else None
        going_on = held if held and held.state == state == "running" and held.process == process else None
        # A bucket takes one write a second to a name, so quick steps share a renewal.
        # A round has its own, since its `Watch` ignores the progress that was stored before that.
        fresh = going_on if going_on and now - going_on.renewed < 1 else None
        if fresh and (step == fresh.step or not starts_round):
            return
        lease = Lease(
            state=state,
            step=step,
            started=going_on.started if going_on else now,
            renewed=now,
            message=message,
            remedies=remedies,
            process=process,
            blocked=block or (held.blocked if held else None),
        )
        self.folder.put(
            self.lease_path, FINISHED if state == "done" and not (lease.blocked or message) else lease
        )

    @contextmanager
    def step(self, name: str, *, starts_round: bool = False) -> Iterator[None]:
        """Hold the lease for a step, and record why the step ended if it does not finish."""
        self.check_can_go_on()
        self.renew(name, starts_round=starts_round)
        try:
            yield
        except BaseException as error:
            try:
                self._record_end(name, error)
            except StorageError:  # as on a full disk, where the lease would keep gc from making room
                with suppress(StorageError):
                    self.folder.delete(self.lease_path)
            raise

    def record_block(self, step: str, error: BlockedError, now: float) -> None:
        held = self.lease()
        earlier = held.blocked if held else None
        first = earlier.first if earlier and earlier.shown == error.shown else now
        block = GateBlock(
            first=first,
            last=now,
            message=str(error),
            remedies=error.remedies,
            shown=error.shown,
            gates=error.gates,
        )
        self.renew(step, "blocked", block.message, block)

    def _record_end(self, step: str, error: BaseException) -> None:
        held = self.lease()
        earlier = held.blocked if held else None
        interrupted = isinstance(error, StorageError) or not isinstance(error, ShardmillError)
        if isinstance(error, BlockedError):
            self.record_block(step, error, time.time())
        elif isinstance(error, ReplanError):  # if it stood in for a blocked build, that one still waits
            self.folder.put(self.lease_path, FINISHED)
        elif interrupted and held and (held.state == "done" or held.process not in (None, Process.this())):
            return  # another process has the same build in hand
        elif interrupted and earlier:
            self.renew(step, "blocked", earlier.message)
        elif isinstance(error, Exception):
            self.renew(step, "failed", str(error), remedies=getattr(error, "remedies", ()))
        else:
            self.renew(step, "stopped", STOPPED)

    def _all(self, prefix: str, kind: type[D], since: float = 0) -> list[D]:
        listed = self.folder.list(self.path(prefix)).items()
        paths = [path for path, entry in listed if path.endswith(".json") and entry.modified >= since]
        return [document for document in self.folder.find_each(paths, kind) if document]


def open_builds(folder: Folder) -> list[tuple[Build, Lease]]:
    """List the builds that have not finished or were once blocked, the most recently renewed first."""
    finished = len(FINISHED.sealed())
    paths = [
        path
        for path, entry in folder.list("leases/").items()
        if re.fullmatch(r"leases/[0-9a-f]{24}\.json", path) and entry.size != finished
    ]
    builds = [Build(folder, path.removeprefix("leases/").removesuffix(".json")) for path in paths]
    leased = [
        (build, lease) for build, lease in zip(builds, folder.find_each(paths, Lease), strict=True) if lease
    ]
    return sorted(leased, key=lambda pair: -pair[1].renewed)


@contextmanager
def leased(folder: Folder, step: str) -> Iterator[Build]:
    """Hold a lease for work that has no plan, so that gc keeps the files which it writes."""
    holder = Build(folder, secrets.token_hex(8), in_one_process=True)
    holder.renew(step)
    try:
        yield holder
    finally:
        with suppress(StorageError):  # it lapses by itself
            folder.delete(holder.lease_path)
