"""How a round on another service stands: by its job, by any backup job, and by its workers' progress."""

from dataclasses import dataclass, replace
from functools import cached_property

from shardmill.airflow.runners.jobs import Jobs, JobStatus
from shardmill.build.workers.watch import Watch
from shardmill.catalog.builds import Build
from shardmill.format.parts import Round
from shardmill.spec.runners import KubernetesRunner, Runner


@dataclass(frozen=True)
class Verdict:
    status: JobStatus
    """How the round stands as a whole."""
    running: tuple[str, ...] = ()
    """The jobs whose workers may still run."""
    lagging: tuple[int, ...] = ()
    """The workers that should get a backup."""


class Supervision:
    def __init__(self, service: Jobs, runner: Runner, build: Build, round_uri: str) -> None:
        self._service, self._runner, self._build, self._round_uri = service, runner, build, round_uri

    @cached_property
    def watch(self) -> Watch:
        work = Round.parse(self._build.folder.store.read(self._round_uri), self._round_uri)
        return Watch(self._build, work, self._runner.stall_timeout)

    def poll(self, job: str, backup: str | None) -> Verdict:
        statuses = {name: self._service.poll(name) for name in (job, backup) if name}
        status, running = statuses[job], tuple(name for name, one in statuses.items() if one.active)
        # A backup has every part that was unfinished, so it decides too, though its failure harms nothing.
        if backup and not statuses[backup].active and not statuses[backup].failed:
            return Verdict(
                JobStatus(f"The backup {backup} did the parts of the workers that lagged."), running
            )
        if status.decided:
            return Verdict(status, running)
        starting = self._runner.start_timeout if isinstance(self._runner, KubernetesRunner) else 0
        state = self.watch.poll(starting=starting)
        if state.stalled:
            return Verdict(
                replace(status, summary=f"{state.stalled}\n{status.summary}", failed=True), running
            )
        if state.finished:
            return Verdict(JobStatus("Every worker has done its part, though some have not ended."), running)
        return Verdict(status, running, () if backup else state.lagging)
