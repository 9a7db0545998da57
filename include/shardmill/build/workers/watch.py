"""Telling from the workers' progress files whether a round is stuck, or held up by a few, on any runner."""

import time
from dataclasses import dataclass
from statistics import median

from shardmill.catalog.builds import Build
from shardmill.errors import NotFoundError
from shardmill.format.parts import Progress, Round
from shardmill.messages import few
from shardmill.storage import Entry

_LAG_SECONDS = 60
"""About as long as a backup takes to start, so one for a shorter delay would gain nothing."""
_SLOWER = 3
"""A worker is slow if the finished ones got this many times its share of a core. Shares, unlike rates, do not
depend on the data: a worker with a long gzip file is busy, whereas one on a bad node or link waits."""


@dataclass(frozen=True)
class RoundState:
    finished: bool = False
    """Whether every worker did its part so long ago that its runner should have said so."""
    lagging: tuple[int, ...] = ()
    """The unfinished workers, once others have finished and all of these are silent or slow."""
    stalled: str | None = None
    """Why the round should be given up."""


class Watch:
    """Follows one run of a round. That began when its step took the lease, and older files do not count."""

    def __init__(self, build: Build, work: Round, stall_timeout: float) -> None:
        self._build, self._work, self._timeout = build, work, stall_timeout
        self._lag = min(_LAG_SECONDS, stall_timeout / 3)
        if (since := build.leased_at()) is None:
            raise NotFoundError(f"{build.uri} has no lease.")
        self._since = since
        self._read: dict[Entry, Progress | None] = {}

    def poll(self, *, starting: float = 0) -> RoundState:
        """Judge the round now. `starting` is how long the runner itself waits while no worker runs."""
        beats, now = self._beats(), time.time()
        done = [(at, progress) for at, progress in beats.values() if progress.finished]
        left = [
            index for index in range(self._work.workers) if not (index in beats and beats[index][1].finished)
        ]
        silence = now - max((at for at, _ in beats.values()), default=self._since)
        if not left:
            return RoundState(finished=silence > self._lag)
        if silence > max(self._timeout, 0 if len(beats) > len(done) else starting):
            return RoundState(stalled=self._reason(left, silence))
        if not done or now - max(at for at, _ in done) < self._lag:
            return RoundState()
        usual = median(_share_of_a_core(progress) for _, progress in done)

        def lags(at: float, progress: Progress) -> bool:
            long_enough = progress.updated - progress.started > self._lag
            return now - at > self._lag or (long_enough and _SLOWER * _share_of_a_core(progress) < usual)

        # Many that have not begun are waiting for their turn, and a backup would wait as well.
        waiting = sum(index not in beats for index in left)
        held_up = waiting <= len(done) and all(lags(*beats[index]) for index in left if index in beats)
        return RoundState(lagging=tuple(left) if held_up else ())

    def _beats(self) -> dict[int, tuple[float, Progress]]:
        """Give each worker's last progress by its index, with the time at which it was stored."""
        build, name = self._build, self._work.name
        listed = build.folder.list(build.path(f"{name}/progress/"))
        paths = {index: build.worker_path(name, "progress", index) for index in range(self._work.workers)}
        fresh = {
            path: entry
            for path in paths.values()
            if (entry := listed.get(path)) and entry.modified >= self._since
        }
        unread = [path for path, entry in fresh.items() if entry not in self._read]
        self._read |= zip(
            map(fresh.__getitem__, unread), build.folder.find_each(unread, Progress), strict=True
        )
        self._read = {entry: self._read[entry] for entry in fresh.values()}
        return {
            index: (fresh[path].modified, progress)
            for index, path in paths.items()
            if path in fresh and (progress := self._read[fresh[path]])
        }

    def _reason(self, left: list[int], silence: float) -> str:
        return (
            f"No worker has made progress for {silence:,.0f} seconds. Not finished: "
            f"{few([f'worker {index}' for index in left], 5)}. Finished work is kept. If work can be "
            "silent for that long, raise runner.stall_timeout."
        )


def _share_of_a_core(progress: Progress) -> float:
    return progress.cpu_seconds / max(progress.updated - progress.started, 1e-3)
