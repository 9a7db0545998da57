"""The task that runs a round of workers: as its own processes, or as one job on another service."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowSkipException

from shardmill.airflow.context import step_context
from shardmill.airflow.runners.job_trigger import JobTrigger
from shardmill.airflow.runners.jobs import PERMANENT_STATUSES, Exit, Jobs
from shardmill.airflow.runners.services import RemoteRunner, connect, run_in_task, with_store_settings
from shardmill.airflow.runners.supervision import Supervision, Verdict
from shardmill.catalog.builds import Build
from shardmill.documents import digest
from shardmill.errors import PermanentError, WorkerError
from shardmill.format.parts import Round
from shardmill.messages import few
from shardmill.spec.spec import Spec

_EXITS_SHOWN = 5
"""A thousand workers can fail for one reason, which the first few show."""


class RoundOperator(BaseOperator):
    """Runs one round of a build's workers on the spec's runner. It is skipped if the round has no work.

    On Kubernetes or Cloud Run it starts a job or joins it, and waits in the triggerer. That service does the
    fan-out and retries single workers. The job is stopped if the task is killed or marked.
    """

    template_fields = ("build",)

    def __init__(self, *, build: Any, round_name: str, spec: Callable[[], Spec], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.build = build
        self.round_name = round_name
        self._choose_spec = spec
        self._jobs: tuple[str, ...] = ()
        self._killed = False

    @cached_property
    def _spec(self) -> Spec:
        return self._choose_spec()

    @property
    def _runner(self) -> RemoteRunner:
        return cast(RemoteRunner, self._spec.runner)

    @cached_property
    def _service(self) -> Jobs:
        return connect(self._runner, self._spec.connections)

    def execute(self, context: Context) -> None:
        with step_context(self._spec.connections):
            build = Build.open_at(self.build)
            if (work := build.round(self.round_name)) is None:
                raise AirflowSkipException("This build has no such work.")
            self.log.info("Running %d workers on %d units.", work.workers, work.units)
            if self._spec.runner.kind == "local":
                run_in_task(build, self.round_name)
                return
            with build.step(self.round_name, starts_round=True):
                job = self._start(build, build.round_uri(self.round_name), work)
            self.log.info("They are the job %s.", job)
            self._wait(build, job)

    def conclude(self, context: Context, job: str, event: Any = None, backup: str | None = None) -> None:
        """Resume after the trigger: succeed, fail, or wait again. Airflow's database holds this name.

        Only this task's own look decides, so a triggerer that cannot see the job does no harm.
        """
        with step_context(self._spec.connections):
            build = Build.at(self.build)
            supervision = Supervision(self._service, self._runner, build, build.round_uri(self.round_name))
            verdict = supervision.poll(job, backup)
            if not verdict.status.decided:
                self._wait(build, job, self._back_up(build, verdict.lagging) if verdict.lagging else backup)
            if verdict.status.failed:
                since = build.leased_at() or 0
                with build.step(self.round_name):
                    raise self._failure(build, job, verdict, since)
            self._stop(verdict.running)
            self.log.info("%s: %s", job, verdict.status.summary)

    def on_kill(self) -> None:
        self._killed = True
        self._stop(self._jobs)

    def _start(self, build: Build, round_uri: str, work: Round) -> str:
        runner = with_store_settings(self._runner, build.locations())
        return connect(runner, self._spec.connections).start(round_uri, work)

    def _stop(self, jobs: Sequence[str]) -> None:
        for job in jobs:
            self._service.stop(job)

    def _wait(self, build: Build, job: str, backup: str | None = None) -> None:
        self._jobs = (job, backup) if backup else (job,)
        if self._killed:  # while the job was being started
            self.on_kill()
            raise WorkerError(f"The task was killed, so {job} was stopped.")
        runner, round_uri = self._runner.model_dump(mode="json"), build.round_uri(self.round_name)
        trigger = JobTrigger(runner, self._spec.connections, job, round_uri, backup)
        self.defer(trigger=trigger, method_name="conclude", kwargs={"job": job, "backup": backup})

    def _back_up(self, build: Build, indexes: tuple[int, ...]) -> str:
        """Start a second job for these workers' parts. Receipts are create-only, so both may do a unit."""
        work = build.folder.get(build.path(f"{self.round_name}.json"), Round)
        work = work.but(workers=len(indexes), indexes=indexes)
        path = build.path(f"backups/{digest(work.dump())}.json")
        build.folder.create(path, work)
        backup = self._start(build, build.folder / path, work)
        self.log.info("%s does the parts of the workers that lag: %s.", backup, few([*map(str, indexes)], 10))
        return backup

    def _failure(self, build: Build, job: str, verdict: Verdict, since: float) -> Exception:
        """Stop what is left of a failed round, and make the error. Its type says whether a retry can help."""
        # The service forgets a worker whose node is gone, but what that worker stored is still there.
        stored = build.failures(self.round_name, since)
        ends = {said.index: Exit(said.index, said.exit_status, said.message) for said in stored}
        ends |= {end.index: end for end in self._service.exits(job) if end.status or end.index not in ends}
        exits = sorted(ends.values(), key=lambda end: (end.status not in PERMANENT_STATUSES, end.index))
        self._stop(verdict.running)
        build.check_unchanged()  # no retry of this build could read a source that changed
        error = PermanentError if exits and exits[0].status in PERMANENT_STATUSES else WorkerError
        return error("\n".join([f"{job} failed: {verdict.status.summary}", *self._explain(build, exits)]))

    def _explain(self, build: Build, exits: list[Exit]) -> list[str]:
        """Say why each worker failed: in its own words if it could store them, or else in the service's."""
        told = {(said.index, said.exit_status): said.message for said in build.failures(self.round_name)}
        lines = [
            f"Worker {end.index} exited with {end.status}: {told.get((end.index, end.status), end.message)}"
            if end.status
            else f"Worker {end.index} failed. {end.message}"
            for end in exits[:_EXITS_SHOWN]
        ]
        if len(exits) > _EXITS_SHOWN:
            lines.append(f"{len(exits) - _EXITS_SHOWN} more workers failed.")
        if exits and not told and not build.folder.store.is_remote:
            lines.append(f"Workers can reach {build.folder.uri} only if it is mounted there. Use a bucket.")
        return lines
